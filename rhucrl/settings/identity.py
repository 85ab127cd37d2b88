"""Which settings make two runs the same run."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from rhucrl.settings.run import RunSettings


def flatten_settings(
    schema: Any, values: Mapping[str, Any], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Dotted keys and values. Whatever `values` lacks has the default of the dataclass `schema`."""
    for field in dataclasses.fields(schema):
        default = field.default_factory() if callable(field.default_factory) else field.default
        if dataclasses.is_dataclass(default):
            yield from flatten_settings(
                default, values.get(field.name) or {}, f"{prefix}{field.name}."
            )
        else:
            yield prefix + field.name, values.get(field.name, default)


def find_differences(
    settings: RunSettings, stored: Mapping[str, Any]
) -> dict[str, tuple[Any, Any]]:
    """The stored and the requested value of each setting that makes them different runs.

    A setting added after the run was stored counts as having had its default, so a new setting's
    default must be the earlier behaviour. A stored setting that no longer exists is ignored.
    """
    stored_values = dict(flatten_settings(settings, stored))
    return {
        key: (stored_values[key], value)
        for key, value in flatten_settings(settings, dataclasses.asdict(settings))
        if key not in settings.adjustable and stored_values[key] != value
    }


def compute_settings_hash(kind: type[RunSettings], values: Mapping[str, Any]) -> str:
    """Defaults are left out, so that adding a setting changes no hash."""
    defaults = dict(flatten_settings(kind, {}))
    leaves = (leaf for leaf in flatten_settings(kind, values) if leaf[0] not in kind.adjustable)
    return compute_short_hash({key: value for key, value in leaves if value != defaults[key]})


def compute_short_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:8]
