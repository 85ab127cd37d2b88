"""Overrides such as `learner.batch_size=256`, in Hydra's grammar, as keys and values."""

import glob
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Glob, QuotedString, RangeSweep
from hydra.errors import HydraException

from rhucrl.errors import InputError
from rhucrl.settings.serialization import UntypedText

PATH_KEYS = ("out", "policy", "config")
ALIASES = {"hydra.run.dir": "out", "hydra.sweep.dir": "out"}
MAX_JOBS = 10_000


@dataclass(frozen=True)
class Assignment:
    key: str
    value: Any
    source: str = ""  # the file that it is from; empty for the command line and for Python


@dataclass(frozen=True)
class Sweep:
    """Several values for one key, one for each job. A `Glob` selects among a group's presets."""

    values: list[Any] | Glob


def collect_last_values(assignments: Iterable[Assignment]) -> dict[str, Any]:
    return {each.key: each.value for each in assignments}


def is_hydra_key(key: str) -> bool:
    return key.startswith(("hydra.", "hydra/"))


def parse_override(text: str) -> Assignment:
    """A leading `+` changes nothing: every key must exist in the schema either way."""
    key, equals, value = text.lstrip("+").partition("=")
    if not equals or not key or key.startswith("~"):
        raise InputError(f"can't read {text!r}: settings are given as key=value")
    key = ALIASES.get(key, key)
    parse = _parse_paths if key in PATH_KEYS else _parse_value
    return Assignment(key, parse(key, value))


def _parse_value(key: str, text: str) -> Any:
    if set(text).isdisjoint(",([{'\"\\"):
        return UntypedText(text.strip())
    parser = OverridesParser.create()
    try:
        override = parser.parse_override(f"key={text}")
    except HydraException as error:
        if text.startswith(("[", "{", "'", '"')) or text.endswith(")"):
            raise InputError(f"can't read {key}={text}: {str(error).splitlines()[0]}") from None
        return text  # the grammar excludes non-ASCII letters, which names and paths may have
    if not override.is_sweep_override():
        return _mark_unquoted(parser.parse_rule(text, "value"))  # `value()` forgets the quotes
    match sweep := override.value():
        case Glob():
            return Sweep(sweep)
        case ChoiceSweep():
            return Sweep(_mark_unquoted(sweep.list))
        case RangeSweep() if sweep.step:
            values = list(itertools.islice(sweep.range(), MAX_JOBS + 1))
            if len(values) > MAX_JOBS:
                raise InputError(f"{key}={text} has too many values; the limit is {MAX_JOBS:,}")
            return Sweep(values)
    raise InputError(f"{key}={text} has no fixed number of values; list them or use range()")


def _mark_unquoted(value: Any) -> Any:
    match value:
        case list():
            return [_mark_unquoted(item) for item in value]
        case dict():
            return {key: _mark_unquoted(item) for key, item in value.items()}
        case QuotedString():
            return value.text
    return UntypedText(value) if isinstance(value, str) else value


def _parse_paths(key: str, text: str) -> str | Sweep:
    """A path is taken as typed. An input path that does not exist may be a list or a pattern."""
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    if key == "out" or Path(text).exists():
        return UntypedText(text)
    if "*" in text and (matches := sorted(glob.glob(text))):  # noqa: PTH207  it may be absolute
        return Sweep(matches)
    return Sweep(text.split(",")) if "," in text else text
