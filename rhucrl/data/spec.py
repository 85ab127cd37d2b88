"""All that an algorithm or a model needs to know about an environment, as plain data."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from torch import Tensor

# (observation, executed action in the environment's units, next observation) -> [...]
type RewardFunction = Callable[[Tensor, Tensor, Tensor], Tensor]
# next observation -> bool [...]
type TerminationFunction = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class EnvSpec:
    """Bounds are flat vectors, and those of observations may be infinite."""

    observation_low: NDArray[Any]
    observation_high: NDArray[Any]
    action_low: NDArray[Any]
    action_high: NDArray[Any]
    horizon: int
    reward: RewardFunction | None = None  # None: the model learns it
    terminated: TerminationFunction | None = None
    limits: tuple[NDArray[Any], NDArray[Any]] | None = None  # low and high, of allowed observations

    @property
    def observation_size(self) -> int:
        return len(self.observation_low)

    @property
    def action_size(self) -> int:
        return len(self.action_low)

    def find_violations(self, observation: Tensor) -> Tensor:
        """Whether each of `observation` [..., obs] lies outside `limits`."""
        low, high = map(observation.new_tensor, self.limits or (-math.inf, math.inf))
        return ((observation < low) | (observation > high)).any(-1)
