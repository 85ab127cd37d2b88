"""Pendulum-v1 as an exploration problem, with the reward of H-UCRL (Curi et al., 2020).

It starts at rest at the bottom, torque has a cost, and only balancing is rewarded.
"""

import math
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.classic_control.pendulum import PendulumEnv
from torch import Tensor

from rhucrl.envs.types import Array


def compute_tolerance(excess: Tensor, margin: float) -> Tensor:
    """1 up to an excess of 0, then a Gaussian that is down to 0.1 at `margin`."""
    return torch.exp(math.log(0.1) * (excess.clamp(min=0) / margin).square())


class SparsePendulumEnv(PendulumEnv):
    def __init__(self, render_mode: str | None = None, g: float = 10.0, action_cost: float = 0.1):
        super().__init__(render_mode, g)
        self._action_cost = action_cost

    def compute_reward(
        self, observation: Tensor, torque: Tensor, next_observation: Tensor
    ) -> Tensor:
        upright = compute_tolerance(0.95 - observation[..., 0], margin=0.1)
        still = compute_tolerance(observation[..., 2].abs() - 0.5, margin=0.5)
        idle = compute_tolerance(torque[..., 0].abs() / self.max_torque - 0.1, margin=0.1)
        return upright * still - self._action_cost * (1 - idle)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = np.array([math.pi, 0.0])
        return self._get_observation(), {}

    def step(self, u: Array) -> tuple[Array, Any, bool, bool, dict[str, Any]]:
        # Like its parent's, this step also takes a whole batch along a trailing axis.
        observation = self._get_observation()
        next_observation: Array = super().step(u)[0]  # type: ignore[no-untyped-call]
        reward = self.compute_reward(
            *(torch.tensor(np.transpose(x)) for x in (observation, u, next_observation))
        )
        return next_observation, reward.numpy()[()], False, False, {}

    def _get_observation(self) -> Array:
        return np.asarray(self._get_obs())  # type: ignore[no-untyped-call]


gym.register("rhucrl/SparsePendulum-v0", f"{__name__}:SparsePendulumEnv", max_episode_steps=200)
