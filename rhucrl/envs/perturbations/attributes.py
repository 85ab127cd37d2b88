"""Numeric attributes of an environment, also nested ones, addressed by dotted paths."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from functools import reduce
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

MAX_DEPTH = 4
NON_PHYSICAL_PREFIXES = ("_", "screen_", "SCREEN_", "render_")
NON_PHYSICAL_NAMES = ("metadata", "spec", "np_random_seed", "mujoco_renderer", "viewer", "logger")


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)


def get_attribute(root: Any, path: Sequence[str]) -> Any:
    return reduce(_get_child, path, root)


def set_attribute(root: Any, path: Sequence[str], value: Any) -> None:
    owner = get_attribute(root, path[:-1])
    if isinstance(owner, dict):
        owner[path[-1]] = value
    elif is_dataclass(owner):
        object.__setattr__(owner, path[-1], value)  # also if it is frozen
    else:
        setattr(owner, path[-1], value)


def find_numeric_attributes(
    owner: Any, ancestors: tuple[Any, ...] = ()
) -> Iterator[tuple[str, ...]]:
    """The path of each public, writable number in `owner`, its attributes and its dictionaries."""
    for name, value, is_writable in _iterate_children(owner):
        if is_number(value):
            if is_writable:
                yield (name,)
        elif len(ancestors) + 1 < MAX_DEPTH and _may_hold_parameters(value):
            lineage = (*ancestors, owner)
            if not any(value is ancestor for ancestor in lineage):
                yield from ((name, *path) for path in find_numeric_attributes(value, lineage))


def _get_child(owner: Any, name: str) -> Any:
    return owner[name] if isinstance(owner, dict) else getattr(owner, name)


def _may_hold_parameters(value: Any) -> bool:
    if isinstance(value, type | ModuleType | gym.Space) or inspect.isroutine(value):
        return False
    if type(value).__module__.partition(".")[0] in ("dm_control", "mujoco", "numpy", "torch"):
        return False
    return isinstance(value, dict) or hasattr(value, "__dict__") or is_dataclass(value)


def _iterate_children(owner: Any) -> Iterator[tuple[str, Any, bool]]:
    for name in list(owner) if isinstance(owner, dict) else dir(owner):
        if not isinstance(name, str) or name.startswith(NON_PHYSICAL_PREFIXES):
            continue
        if name in NON_PHYSICAL_NAMES:
            continue
        is_writable = True
        if not isinstance(owner, Mapping):
            member = inspect.getattr_static(owner, name, None)
            if isinstance(member, property):
                is_writable = member.fset is not None
                # Other properties compute their value, which may be slow or have side effects.
                if not (is_writable or f"_{name}" in getattr(owner, "__dict__", ())):
                    continue
            elif hasattr(member, "__get__") and not inspect.ismemberdescriptor(member):
                continue
        try:
            yield name, _get_child(owner, name), is_writable
        except AttributeError:
            continue
