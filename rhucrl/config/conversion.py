"""Text and plain values into the types that the settings' dataclasses declare."""

import dataclasses
import json
import typing
from contextlib import suppress
from types import NoneType, UnionType
from typing import Any

from rhucrl.errors import InputError
from rhucrl.settings.serialization import UntypedText, infer_types

TYPE_DESCRIPTIONS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list, as in [a,b]",
    dict: "a mapping, as in {name:value}",
}


def convert_value(hint: Any, value: Any, key: str = "") -> Any:
    """Return `value` as the type `hint`. An error names `key`."""
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint is Any:
        return _convert_free_value(value, key)
    if origin is UnionType:
        is_null = NoneType in arguments and infer_types(value) is None
        return None if is_null else convert_value(arguments[0], value, key)
    if dataclasses.is_dataclass(origin) and isinstance(value, dict):
        hints, prefix = typing.get_type_hints(hint), f"{key}." if key else ""
        if unknown_names := sorted(value.keys() - hints.keys()):
            raise InputError(f"unknown setting {unknown_names[0]!r} in {key}")
        fields = {name: convert_value(hints[name], value[name], prefix + name) for name in value}
        return hint(**fields)
    if origin is list and isinstance(value, list):
        return [convert_value(arguments[0], item, f"each item of {key}") for item in value]
    if origin is dict and isinstance(value, dict):
        return {
            str(name): convert_value(arguments[1], item, f"{key}.{name}")
            for name, item in value.items()
        }
    if (scalar := _convert_scalar(origin, value)) is None:
        expected = TYPE_DESCRIPTIONS.get(origin, TYPE_DESCRIPTIONS[dict])
        raise InputError(f"{key} must be {expected}, not {infer_types(value)!r}")
    return scalar


def _convert_scalar(scalar_type: type, value: Any) -> Any:
    if scalar_type is str:
        return str(value) if isinstance(value, str) or type(value) is int else None
    if isinstance(value, str):
        value = infer_types(UntypedText(value))
    if type(value) is scalar_type:
        return value
    if scalar_type in (int, float) and type(value) in (int, float):
        with suppress(OverflowError):
            if scalar_type is float or value.is_integer():
                return scalar_type(value)
    return None


def _convert_free_value(value: Any, key: str) -> Any:
    """A value without a declared type, as in `env.kwargs`. config.yaml must be able to hold it."""
    value = infer_types(value)
    try:
        json.dumps(value)
    except TypeError:
        raise InputError(f"{key} must be a number, text, list or mapping, not {value!r}") from None
    return value
