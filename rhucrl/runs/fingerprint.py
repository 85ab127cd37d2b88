"""What a run's results depend on besides its settings: the environment and the user's code."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import gymnasium as gym

from rhucrl.envs import (
    Adversary,
    Task,
    build_adversary,
    compute_env_fingerprint,
    describe_fingerprint_change,
)
from rhucrl.plugins import import_object
from rhucrl.runs.policies import compute_digest, find_policy_files
from rhucrl.settings.identity import compute_short_hash
from rhucrl.settings.run import RunSettings, TrainSettings

Fingerprint = dict[str, Any]

LIBRARY_NAMES = {"rhucrl", "rlspi", *sys.stdlib_module_names}
DIGEST_STEPS = 20  # of each trajectory; later, chaotic dynamics amplify rounding errors


def compute_fingerprint(settings: RunSettings, task: Task) -> Fingerprint:
    return {
        "env": compute_env_fingerprint(task, _build_plugin_adversary(settings, task)),
        "model": hash_model(settings),
        "initial_policy": _hash_initial_policy(settings),
    }


def describe_change(stored: Fingerprint, settings: RunSettings, task: Task) -> str | None:
    """What differs from `stored`, if anything. Attackers don't count: they affect no training."""
    adversary = _build_plugin_adversary(settings, task)
    if change := describe_fingerprint_change(stored["env"], task, adversary):
        return f"the environment has changed ({change})"
    if stored["model"] != hash_model(settings):
        return "the code of the model has changed"
    if stored.get("initial_policy") != _hash_initial_policy(settings):
        return "initial_policy has changed"
    return None


def hash_attackers(settings: RunSettings) -> dict[str, str | None]:
    names = settings.audit.attackers or []
    return {name: hash_plugin(name, "audit.attackers") for name in names if ":" in name}


def hash_audit_code(settings: RunSettings, task: Task) -> str:
    """An edit may change an audit's results in states that no fingerprint reaches."""
    hashes = hash_attackers(settings), hash_adversaries(settings), hash_env_modules(task)
    return compute_short_hash(hashes)


def hash_adversaries(settings: RunSettings) -> dict[str, str | None]:
    names = settings.adversary.name, *settings.adversary.parts
    return {name: hash_plugin(name, "adversary") for name in names if ":" in name}


def hash_env_modules(task: Task) -> str:
    """Of the files that register, define and wrap the environment.

    This notices an edit that acts only in states which the fingerprint's actions don't reach.
    """
    names = {task.settings.id.rpartition(":")[0]}
    with task.borrow_env() as env:
        while isinstance(env, gym.Wrapper):
            names.add(type(env).__module__)
            env = env.env
        names.add(type(env).__module__)
    paths = [getattr(sys.modules.get(name), "__file__", None) for name in sorted(names)]
    files = [Path(path) for path in paths if path]
    return compute_short_hash([file.read_bytes() for file in files if file.is_file()])


def compute_env_digest(task: Task) -> str | None:
    """None if the environment can't be seeded. Floats are rounded, since processors differ."""
    trajectories = compute_env_fingerprint(task)["trajectories"]
    if trajectories is None:
        return None
    values = (value for steps in trajectories for step in steps[:DIGEST_STEPS] for value in step)
    return compute_short_hash([f"{round(value, 6) + 0.0:.4g}" for value in values])


def _build_plugin_adversary(settings: RunSettings, task: Task) -> Adversary | None:
    return build_adversary(settings.adversary, task) if hash_adversaries(settings) else None


def hash_model(settings: RunSettings) -> str | None:
    """A plug-in model has no behaviour before it is trained, so its code stands for it."""
    return (
        hash_plugin(settings.model.name, "model") if isinstance(settings, TrainSettings) else None
    )


def _hash_initial_policy(settings: RunSettings) -> str | None:
    name = settings.initial_policy if isinstance(settings, TrainSettings) else None
    if not name or "initial_policy" in settings.inputs:  # an object, which `name` can't import
        return None
    files = find_policy_files(name, 0)
    return compute_digest(files) if files else hash_plugin(name, "initial_policy")


def hash_plugin(name: str, setting: str) -> str | None:
    """Of the code behind `module:name`. None for any other `name`."""
    if ":" not in name:
        return None
    plugin = import_object(name, setting)
    own = getattr(plugin, "__mro__", [plugin if inspect.isroutine(plugin) else type(plugin)])
    own = [base for base in own if base.__module__.partition(".")[0] not in ("rhucrl", "torch")]
    visited: set[object] = set()
    return compute_short_hash([text for base in own for text in _list_sources(base, visited)])


def _list_sources(definition: Any, visited: set[object]) -> Iterator[str]:
    """Its code without comments, and the functions, classes and constants that it names."""
    if definition in visited or definition.__module__ in sys.stdlib_module_names:
        return
    visited.add(definition)
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(definition)))
    except (OSError, TypeError, SyntaxError):  # defined interactively, or compiled
        return
    yield ast.unparse(tree)
    for name in sorted({node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}):
        value = getattr(inspect.getmodule(definition), name, None)
        if _is_literal(value):
            yield f"{name} = {value!r}"
        elif isinstance(value, ModuleType) and _is_user_code(value):
            yield ast.unparse(ast.parse(inspect.getsource(value)))
        elif isinstance(value, FunctionType | type) and (
            value.__module__ == definition.__module__ or _is_user_code(value)
        ):
            yield from _list_sources(value, visited)


def _is_literal(value: Any) -> bool:
    """A list or a dict may be a cache that changes during a run, so it does not count."""
    return isinstance(value, int | float | str) or (
        isinstance(value, tuple) and all(map(_is_literal, value))
    )


def _is_user_code(value: Any) -> bool:
    module = inspect.getmodule(value)
    path = Path(getattr(module, "__file__", None) or "")
    is_library = getattr(module, "__name__", "").partition(".")[0] in LIBRARY_NAMES
    return path.suffix == ".py" and "site-packages" not in path.parts and not is_library
