"""Checking keys against the settings' dataclasses, and building those from assignments."""

import copy
import dataclasses
import difflib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rhucrl.config.assignments import Assignment
from rhucrl.config.conversion import convert_value
from rhucrl.errors import InputError
from rhucrl.settings.identity import flatten_settings
from rhucrl.settings.migrations import REMOVED_SETTINGS
from rhucrl.settings.run import RunSettings
from rhucrl.settings.serialization import infer_types


class Schema[Settings: RunSettings]:
    def __init__(self, kind: type[Settings]) -> None:
        self._kind = kind
        self._defaults = dict(flatten_settings(kind, {}))
        self.sections = {parent for key in self._defaults for parent in _list_parents(key)}

    def expand_sections(self, assignments: Iterable[Assignment]) -> Iterator[Assignment]:
        """Turn each section's mapping into an assignment for each setting in it.

        A section, mapping or list whose lines are all commented out is None, and sets nothing.
        """
        for each in assignments:
            is_section = each.key in self.sections
            is_container = is_section or isinstance(self._defaults.get(each.key), dict | list)
            if is_section and isinstance(each.value, Mapping):
                yield from self.expand_sections(
                    dataclasses.replace(each, key=f"{each.key}.{name}", value=value)
                    for name, value in each.value.items()
                )
            elif not (is_container and each.value is None):
                yield each

    def check_key(self, key: str) -> None:
        parents = _list_parents(key)
        if key in self._defaults or any(isinstance(self._defaults.get(x), dict) for x in parents):
            return
        if key in self.sections:
            raise InputError(f"{key} is a section; set the keys in it, as in {key}.KEY=VALUE")
        for removed_key in REMOVED_SETTINGS.keys() & {key, *parents}:
            raise InputError(f"{removed_key} was removed; {REMOVED_SETTINGS[removed_key]}")
        similar = [known for known in self._defaults if known.endswith(f".{key.split('.')[-1]}")]
        closest = difflib.get_close_matches(key, self._defaults, n=1, cutoff=0.8)
        similar = list(dict.fromkeys(closest + similar))
        hint = f"did you mean {' or '.join(similar)}?" if similar else "--show lists them all"
        raise InputError(f"unknown setting {key!r}; {hint}")

    def build_settings(self, assignments: Iterable[Assignment]) -> Settings:
        """Later assignments win. A mapping is replaced as a whole, unless one entry is named."""
        values: dict[str, Any] = {}
        for key, value in [*self._defaults.items(), *((x.key, x.value) for x in assignments)]:
            self.check_key(key)
            _set_nested_value(values, key, value)
        if "${" in repr(values) or "???" in repr(values):
            values = _merge_interpolated(values, resolve_interpolations(values))
        return cast(Settings, convert_value(self._kind, values))


def _list_parents(key: str) -> list[str]:
    return [key[:index] for index, character in enumerate(key) if character == "."]


def _set_nested_value(values: dict[str, Any], key: str, value: Any) -> None:
    # A parameter's name may have dots, as in adversary.ranges.motor.gain.
    *sections, name = key.split(".", 2 if key.startswith("adversary.ranges.") else -1)
    for section in sections:
        if not isinstance(values.get(section), dict):
            values[section] = {}
        values = values[section]
    values[name] = copy.deepcopy(value) if isinstance(value, dict) else value


def resolve_interpolations(values: dict[str, Any]) -> Any:
    try:
        config = OmegaConf.create(infer_types(values), flags={"allow_objects": True})
        return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{error.full_key}: {reason}" if error.full_key else reason) from None


def _merge_interpolated(value: Any, resolved: Any) -> Any:
    """Take from `resolved` only what has an interpolation, so that all else stays as typed."""
    if isinstance(value, dict):
        pairs = zip(value.items(), resolved.values(), strict=True)
        return {key: _merge_interpolated(item, other) for (key, item), other in pairs}
    return resolved if "${" in repr(value) else value
