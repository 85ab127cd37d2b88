"""The `data` settings: which logs to learn from, and what their columns hold."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from rhucrl.errors import InputError

LOGS_ENV = "logs"  # the value of `env` that reads these settings


@dataclass
class DataSettings:
    path: Any = None  # a file, a directory or a glob pattern, or a list of those
    observations: list[str] = field(default_factory=list)
    actions: dict[str, list[float]] = field(default_factory=dict)  # column -> [low, high]
    reward: str | None = None  # a column, or module:function
    terminated: str | None = None
    disturbances: dict[str, list[float]] = field(default_factory=dict)  # the adversary's bounds
    time: str | None = None
    episode: str | None = None  # None: each file is one episode

    def __post_init__(self) -> None:
        if not all(isinstance(pattern, str) for pattern in self.patterns):
            raise InputError(f"data.path must be a path or a list of paths, not {self.path!r}")
        for key in ("actions", "disturbances"):
            for name, ends in getattr(self, key).items():
                if len(ends) != 2 or not -math.inf < ends[0] < ends[1] < math.inf:
                    raise InputError(f"data.{key}.{name} must be finite [low, high], not {ends}")
        inputs = [*self.observations, *self.actions, *self.disturbances]
        if repeated := [name for name in inputs if inputs.count(name) > 1]:
            raise InputError(
                f"the column {repeated[0]!r} appears twice in data.observations, data.actions "
                "and data.disturbances"
            )

    @property
    def patterns(self) -> list[str]:
        return self.path if isinstance(self.path, list) else [self.path] if self.path else []

    @property
    def reward_function(self) -> str | None:
        """`reward` if it is an import path."""
        return self.reward if re.fullmatch(r"[\w.]+:[\w.<>]+", self.reward or "") else None

    @property
    def reward_column(self) -> str | None:
        return None if self.reward_function else self.reward

    @property
    def columns(self) -> list[str]:
        optional = filter(None, [self.reward_column, self.terminated, self.time, self.episode])
        return [*dict.fromkeys([*self.observations, *self.actions, *self.disturbances, *optional])]
