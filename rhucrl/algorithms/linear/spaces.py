"""Observations as the learner's states, and an action space as a finite list."""

from typing import Any

import gymnasium as gym
import torch
from torch import Tensor, nn

from rhucrl.envs.actions import ActionMap
from rhucrl.errors import InputError
from rhucrl.settings.linear import LinearSettings

MAX_ACTIONS = 100
UNBOUNDED = 1e30  # environments often write the largest float32 for an infinite bound


class StateEncoder(nn.Module):
    """Scales observations [..., n, obs] from the box [..., 1, obs] to [-1, 1].

    For tabular features, the state is the index of the one-hot observation instead.
    """

    low: Tensor
    high: Tensor

    def __init__(self, low: Tensor, high: Tensor, tabular: bool) -> None:
        super().__init__()
        self.register_buffer("low", low)
        self.register_buffer("high", high)
        self.tabular = tabular

    def forward(self, observations: Tensor) -> Tensor:
        if self.tabular:
            return observations.argmax(-1, keepdim=True).double()
        return (2 * observations.double() - self.low - self.high) / (self.high - self.low)

    def fit_infinite_bounds(self, observations: Tensor) -> None:
        """Replace them by the range of `observations` [..., n, obs]."""
        minimum, maximum = observations.double().aminmax(dim=-2, keepdim=True)
        unbounded = (self.low < -UNBOUNDED) | (self.high > UNBOUNDED)
        low, high = minimum.where(unbounded, self.low), maximum.where(unbounded, self.high)
        margin = (low == high) * (1 + low.abs())  # of a constant observation
        self.low, self.high = low - margin, high + margin

    def copy_seeds(self, index: int | slice) -> "StateEncoder":
        return StateEncoder(self.low[index].clone(), self.high[index].clone(), self.tabular)


def build_state_encoder(
    settings: LinearSettings, space: gym.Space[Any], num_seeds: int, tabular: bool
) -> StateEncoder:
    box = gym.spaces.flatten_space(space)
    assert isinstance(box, gym.spaces.Box)
    bounds = settings.low or box.low.tolist(), settings.high or box.high.tolist()
    if len(bounds[0]) != len(box.low):
        raise InputError(
            f"linear.low and linear.high need {len(box.low)} entries, "
            f"one for each observation, not {len(bounds[0])}"
        )
    low, high = (torch.tensor(side, dtype=torch.float64).repeat(num_seeds, 1, 1) for side in bounds)
    return StateEncoder(low, high, tabular)


def list_actions(settings: LinearSettings, space: gym.Space[Any]) -> Tensor:
    """The environment's own actions: [A] integers, or a grid [A, act] over a Box."""
    if isinstance(space, gym.spaces.Discrete):
        _check_action_count(int(space.n), f"{space} has {space.n}")
        return int(space.start) + torch.arange(int(space.n))
    assert isinstance(space, gym.spaces.Box)
    levels, size = settings.action_levels, space.low.size
    _check_action_count(levels**size, f"linear.action_levels={levels} gives {levels}^{size}")
    grid = torch.cartesian_prod(*[torch.linspace(-1, 1, levels)] * size)
    return ActionMap(space.low.ravel(), space.high.ravel()).forward(grid.reshape(-1, size))


def _check_action_count(count: int, cause: str) -> None:
    if count > MAX_ACTIONS:
        raise InputError(f"RLSPI and LSPI choose among at most {MAX_ACTIONS} actions, but {cause}")
