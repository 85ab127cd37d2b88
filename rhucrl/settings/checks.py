"""Range checks for settings. Each one also rejects NaN and infinity."""

import math
from collections.abc import Callable, Collection

from rhucrl.errors import InputError


class Checks:
    """Checks the fields of `settings`, and names a bad one as `prefix.field`."""

    def __init__(self, settings: object, prefix: str = "") -> None:
        self._settings = settings
        self._prefix = f"{prefix}." if prefix else ""

    def positive(self, *fields: str) -> None:
        self.require("positive", lambda x: x > 0, *fields)

    def not_negative(self, *fields: str) -> None:
        self.require("0 or more", lambda x: x >= 0, *fields)

    def fraction(self, *fields: str) -> None:
        self.require("between 0 and 1", lambda x: 0 <= x <= 1, *fields)

    def open_fraction(self, *fields: str) -> None:
        self.require("above 0 and below 1", lambda x: 0 < x < 1, *fields)

    def require(self, requirement: str, holds: Callable[[float], bool], *fields: str) -> None:
        """A list is checked item by item, and None passes."""
        for field in fields:
            value = getattr(self._settings, field)
            for number in value if isinstance(value, list | tuple) else [value]:
                if number is not None and not (math.isfinite(number) and holds(number)):
                    raise InputError(f"{self._prefix}{field} must be {requirement}, not {number}")

    def one_of(self, field: str, choices: Collection[str]) -> None:
        value = getattr(self._settings, field)
        if value not in choices:
            listed = ", ".join(choices)
            raise InputError(f"{self._prefix}{field} must be one of {listed}, not {value!r}")
