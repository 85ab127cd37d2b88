"""The interface of a perturbation, and the wrapper that applies one at the right moments."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import gymnasium as gym
import numpy as np

from rhucrl.envs.types import Array, Env, StepResult


class Perturbation(ABC):
    """An adversary's access to one environment instance."""

    def __init__(self, env: Env) -> None:
        self.env = env

    @abstractmethod
    def apply(self, values: Sequence[float]) -> None:
        """Called before every step, with one physical value for each number of the attack."""

    def remove(self) -> None:  # noqa: B027
        """Undo any lasting change. Called before every reset, and whenever the state is saved."""


class PerturbedEnv(gym.Wrapper[Any, Any, Any, Any]):
    """Applies `values` in each step. Every reset happens on the nominal system."""

    def __init__(self, perturbation: Perturbation, is_shared: bool = False) -> None:
        """`is_shared`: the perturbation reaches other instances, so it must not outlast a step."""
        super().__init__(perturbation.env)
        self.perturbation, self._is_shared = perturbation, is_shared
        self.values: Sequence[float] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self.perturbation.remove()
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> StepResult:
        self.perturbation.apply(self.values)
        try:
            return self.env.step(action)
        finally:
            if self._is_shared:
                self.perturbation.remove()


class ArrayPatch:
    """Overwrites the array `owner.field`. Entries that the environment writes become nominal."""

    def __init__(self, owner: Any, field: str) -> None:
        self._owner, self._get_array = owner, attrgetter(field)
        self._nominal: Array = self._get_array(owner).copy()
        self._written = self._nominal

    def get_nominal(self) -> Array:
        """A copy that the caller may change and pass to `write`."""
        current = self._get_array(self._owner)
        self._nominal = np.where(current == self._written, self._nominal, current)
        return self._nominal.copy()

    def write(self, values: Array) -> None:
        self._get_array(self._owner)[...] = self._written = values

    def restore(self) -> None:
        self.write(self.get_nominal())
