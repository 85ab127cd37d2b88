"""The environment, and what the adversary may do to it."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

from rhucrl.errors import InputError
from rhucrl.settings.checks import Checks

ADVERSARIES = (
    *("none", "noisy_action", "probabilistic_action", "force", "physics", "parameter"),
    *("observation", "delay", "combined"),
)
PLUGIN = "module:Class"
# Each option, and the adversaries that take it.
ADVERSARY_OPTIONS = {
    "bodies": ("force",),
    "parameters": ("physics", "parameter"),
    "ranges": ("parameter",),
    "bounds": ("observation",),
    "max_steps": ("delay",),
    "kwargs": (PLUGIN,),
    "parts": ("combined",),
}
MAX_HISTORY_LENGTH = 32


@dataclass
class EnvSettings:
    name: str = "gym"  # of the preset
    id: str = ""  # a Gymnasium id, or "module:id" to import the module that registers it
    kwargs: dict[str, Any] = field(default_factory=dict)
    # Applied in order. Each is "module:Class", or {"module:Class": {keyword: value}}.
    wrappers: list[Any] = field(default_factory=list)
    horizon: int | None = None  # steps in a full episode; None keeps the environment's own limit
    action_limit: float | None = None  # replaces infinite action bounds
    known_reward: bool = False  # use the built-in formula, where the environment has one
    known_termination: bool = False
    threads: int = 1  # that step the copies of a simulator
    history_length: int = 0  # past observations and actions that the agent sees, at most 32
    # An observation's index or name -> [low, high], its allowed range. An end may be infinite.
    limits: dict[str, list[float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        checks = Checks(self, "env")
        checks.positive("horizon", "action_limit", "threads")
        _check_history_length(checks, "history_length", 0)
        for name, ends in self.limits.items():
            if len(ends) != 2 or not ends[0] < ends[1]:
                raise InputError(
                    f"env.limits.{name} must be [low, high] with low < high, not {ends}"
                )
        for entry in self.wrappers:
            parse_wrapper(entry)


def _check_history_length(checks: Checks, key: str, minimum: int) -> None:
    expected = f"between {minimum} and {MAX_HISTORY_LENGTH}"
    checks.require(expected, lambda length: minimum <= length <= MAX_HISTORY_LENGTH, key)


def parse_wrapper(entry: Any) -> tuple[str, dict[str, Any]]:
    """The import path and the keyword arguments in one entry of `env.wrappers`."""
    if isinstance(entry, str):
        return entry, {}
    if isinstance(entry, dict) and len(entry) == 1:
        ((path, kwargs),) = entry.items()
        if isinstance(path, str) and isinstance(kwargs, dict | None):
            return path, kwargs or {}
    raise InputError(
        f"env.wrappers takes module:Class or {{module:Class: {{keyword: value}}}}, not {entry!r}"
    )


@dataclass
class AdversarySettings:
    name: str = "none"  # one of ADVERSARIES, or "module:Class"
    strength: float = 0.0
    bodies: list[str] = field(default_factory=list)  # force
    parameters: list[str] = field(default_factory=list)  # physics and parameter
    ranges: dict[str, list[float]] = field(default_factory=dict)  # parameter: name -> [low, high]
    kwargs: dict[str, Any] = field(default_factory=dict)  # for the constructor of a plug-in
    bounds: list[float] = field(default_factory=list)  # observation: one for each, or one for all
    max_steps: int = 0  # delay
    parts: dict[str, float] = field(default_factory=dict)  # combined: name -> strength

    def __post_init__(self) -> None:
        checks = Checks(self, "adversary")
        if ":" not in self.name:
            checks.one_of("name", (*ADVERSARIES, PLUGIN))
        if self.name == "physics":
            checks.require("0 or more and below 1", lambda x: 0 <= x < 1, "strength")
        elif self.name in ("noisy_action", "probabilistic_action", "parameter", "delay"):
            checks.fraction("strength")
        checks.not_negative("strength", "bounds")
        _check_history_length(checks, "max_steps", int(self.name == "delay"))
        for name, ends in self.ranges.items():
            if len(ends) != 2 or not all(map(math.isfinite, ends)) or ends[0] > ends[1]:
                raise InputError(f"adversary.ranges.{name} must be [low, high], not {ends}")
        if self.bounds and not any(self.bounds):
            raise InputError(f"adversary.bounds must have a positive entry, not {self.bounds}")
        if self.name == "combined":
            self._check_parts()
        # `none` takes anything, so that one sweep can hold an adversary and its absence.
        names = [self.name, *(self.parts if self.name == "combined" else ())]
        for key, owners in ADVERSARY_OPTIONS.items():
            is_used = self.name == "none" or any(_takes_option(name, key) for name in names)
            if getattr(self, key) and not is_used:
                raise InputError(
                    f"adversary.{key} does nothing for adversary={self.name}; "
                    f"it belongs to {' and '.join(owners)}"
                )

    def replace_strength(self, strength: float) -> Self:
        """The same adversary at another strength. `bounds` change in proportion."""
        factor = strength / self.strength if strength and self.strength else 1.0
        return replace(self, strength=strength, bounds=[factor * bound for bound in self.bounds])

    def list_parts(self) -> list["AdversarySettings"]:
        """Each of `parts`, with the options that it takes."""
        return [
            AdversarySettings(
                name,
                self.strength * strength,
                **{
                    key: getattr(self, key) for key in ADVERSARY_OPTIONS if _takes_option(name, key)
                },
            )
            for name, strength in self.parts.items()
        ]

    def _check_parts(self) -> None:
        if not self.parts or self.parts.keys() & {"none", "combined"}:
            raise InputError(
                "adversary.parts must map adversaries other than none and combined to their "
                f"strengths, as in {{force:5,observation:0.1}}, not {self.parts}"
            )
        if self.parts.keys() >= {"physics", "parameter"}:
            raise InputError("adversary.parts can't hold both physics and parameter")
        try:
            self.list_parts()
        except InputError as error:
            raise InputError(f"in adversary.parts={self.parts}, {error}") from error


def _takes_option(adversary_name: str, key: str) -> bool:
    return (PLUGIN if ":" in adversary_name else adversary_name) in ADVERSARY_OPTIONS[key]
