"""An adversary that delays the agent's actions."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from rhucrl.envs.actions import Actions
from rhucrl.envs.adversaries.base import Adversary
from rhucrl.envs.instances.layers import iterate_layers
from rhucrl.envs.perturbations.base import Perturbation
from rhucrl.envs.types import Array, Env


class DelayAdversary(Adversary):
    """Chooses a delay for each episode, from 0 to `strength` times `max_steps`, rounded down."""

    size = 1
    per_episode = True

    def __init__(self, actions: Actions, strength: float, max_steps: int) -> None:
        super().__init__(actions, strength)
        self.required_history_length = math.floor(strength * max_steps + 1e-9)
        self.low, self.high = np.zeros(1), np.full(1, self.required_history_length, float)
        self.labels, self.units = ["delay"], ["steps"]

    def compute_values(self, attacks: Array) -> Array:
        """Each delay has an equal share of [-1, 1]."""
        fraction = (np.asarray(attacks, float) + 1) / 2
        return np.asarray(np.floor(fraction * (self.high + 1)).clip(0, self.high))

    def prepare_env(self, env: Env) -> Env:
        return DelayedActions(env)

    def create_perturbation(self, env: Env) -> Perturbation:
        return DelayPerturbation(env)


class DelayedActions(gym.ActionWrapper[Any, Any, Any], RecordConstructorArgs):
    """Until the first action arrives, it plays the action nearest to 0, or the first discrete one.

    Its state is in plain attributes, which `Simulators.save` copies.
    """

    def __init__(self, env: Env) -> None:
        RecordConstructorArgs.__init__(self)
        gym.ActionWrapper.__init__(self, env)
        self._delay = 0
        self._queue: list[Any] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._queue = []
        return self.env.reset(seed=seed, options=options)

    def action(self, action: Any) -> Any:
        self._queue.append(action)
        if len(self._queue) > self._delay:
            return self._queue.pop(0)
        if isinstance(space := self.action_space, gym.spaces.Box):
            return np.zeros_like(space.low).clip(space.low, space.high)
        return self._queue[0]


class DelayPerturbation(Perturbation):
    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._wrapper = next(x for x in iterate_layers(env) if isinstance(x, DelayedActions))

    def apply(self, values: Sequence[float]) -> None:
        self._wrapper._delay = int(values[0])
