"""Type aliases that this package shares."""

from collections.abc import Callable
from typing import Any, SupportsFloat

import gymnasium as gym
from numpy.typing import NDArray
from torch import Tensor

type Array = NDArray[Any]
type Env = gym.Env[Any, Any]
type StepResult = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]
type Factory = Callable[..., Env]

# (observation, executed action in the environment's units, next observation) -> [...]
type Reward = Callable[[Tensor, Tensor, Tensor], Tensor]
# next observation -> bool [...]
type Termination = Callable[[Tensor], Tensor]
