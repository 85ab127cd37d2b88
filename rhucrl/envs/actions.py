"""Conversion between normalised actions in [-1, 1] and an environment's own actions.

Batches of actions are rows: [n, size] numbers for a Box, [n, 1] integers for a Discrete space.
"""

from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor, nn

from rhucrl.envs.types import Array
from rhucrl.errors import InputError


class ActionMap(nn.Module):
    """[..., size] in [-1, 1] -> the environment's own flat actions."""

    low: Tensor
    high: Tensor

    def __init__(self, low: Array, high: Array) -> None:
        super().__init__()
        self.register_buffer("low", torch.tensor(low, dtype=torch.float32))
        self.register_buffer("high", torch.tensor(high, dtype=torch.float32))

    def forward(self, action: Tensor) -> Tensor:
        # lerp is exact at both ends, so rounding never takes an action out of its bounds.
        return torch.lerp(self.low, self.high, (action + 1) / 2)


class BoxActions:
    def __init__(self, space: Box) -> None:
        self.space = space
        self.size = self.attack_size = space.low.size
        self.low, self.high = space.low.ravel(), space.high.ravel()
        self._center = self.low / 2 + self.high / 2
        self._half_range = self.high / 2 - self.low / 2
        self._divisor = np.where(self._half_range > 0, self._half_range, 1)

    def to_batch(self, actions: Array, clip: bool = True) -> Array:
        """Rows clipped to the bounds. MuJoCo would clamp too, but charge the unclipped cost."""
        rows = np.asarray(actions, self.low.dtype).reshape(-1, self.size)
        clipped = np.asarray(np.minimum(np.maximum(rows, self.low), self.high))
        return clipped if clip else np.where(np.isfinite(rows), rows, clipped)

    def from_attack(self, attacks: Array) -> Array:
        return self.to_batch(self._center + self._half_range * attacks)

    def to_unit(self, rows: Array) -> Array:
        return np.asarray((rows - self._center) / self._divisor)

    def shift(self, rows: Array, unit_change: Array) -> Array:
        """`rows` after a change in the units of `to_unit`. A change of 0 is exact."""
        return self.to_batch(rows + self._half_range * unit_change)

    def unbatch(self, rows: Array) -> Iterable[Any]:
        """The rows as `env.step` takes them."""
        return rows.reshape(-1, *self.space.shape)


class DiscreteActions:
    """An attack holds one score for each action, and selects the highest."""

    size = 1

    def __init__(self, space: Discrete[Any]) -> None:
        self.space = space
        self.attack_size = int(space.n)

    def to_batch(self, actions: Array, clip: bool = True) -> Array:
        return np.asarray(actions, np.int64).reshape(-1, 1)

    def from_attack(self, attacks: Array) -> Array:
        return self.to_batch(self.space.start + attacks.argmax(-1))

    def to_unit(self, rows: Array) -> Array:
        """Discrete actions have no scale, so they keep their indices."""
        return rows

    def shift(self, rows: Array, unit_change: Array) -> Array:
        first = self.space.start
        return self.to_batch(np.rint(rows + unit_change).clip(first, first + self.space.n - 1))

    def unbatch(self, rows: Array) -> Iterable[Any]:
        return list(rows[:, 0].tolist())


Actions = BoxActions | DiscreteActions


def create_actions(space: gym.Space[Any]) -> Actions:
    if isinstance(space, Discrete):
        return DiscreteActions(space)
    if not (isinstance(space, Box) and space.dtype is not None and space.dtype.kind == "f"):
        raise InputError(f"the action space must be a Box of floats or Discrete, not {space}")
    if not space.is_bounded():
        raise InputError(
            f"the action space {space} has an infinite bound; "
            "set env.action_limit to the largest useful action"
        )
    if not (space.low < space.high).any():
        raise InputError(f"the action space {space} contains a single action")
    return BoxActions(space)


def convert_attack(actions: Actions, attack: Array) -> Any:
    """The single action, as `env.step` takes it, that `attack` [attack_size] selects."""
    (action,) = actions.unbatch(actions.from_attack(attack[None]))
    return action


def sample_action(actions: Actions, generator: np.random.Generator) -> Any:
    return convert_attack(actions, generator.uniform(-1, 1, actions.attack_size))
