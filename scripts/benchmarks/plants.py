"""Small plants whose robust control game is solved by backward induction on a grid.

Each has two state variables, one actuator and a disturbance `load`, which is nominally 1 and which
the adversary sets within 1 ± STRENGTH at every step. Each pays best next to a safety limit.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

HORIZON, STRENGTH = 100, 0.3
type Bounds = tuple[tuple[float, float], tuple[float, float]]  # low and high of both variables
type Controller = Callable[[Tensor], Tensor]  # states [n, 2] -> actions [n, 1]


class Plant(gym.Env[Any, Any]):
    state_bounds: ClassVar[Bounds]
    start_bounds: ClassVar[Bounds]
    action_bounds: ClassVar[tuple[float, float]]

    def __init__(self) -> None:
        self.load = 1.0
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
        self.action_space = gym.spaces.Box(*self.action_bounds, (1,))

    @staticmethod
    def compute_step(x: Any, y: Any, action: Any, load: Any) -> tuple[Any, Any, Any, Any]:
        """The next x and y, the reward, and whether a limit is crossed. For floats or tensors."""
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.np_random.uniform(*self.start_bounds)
        return self.state.astype(np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = np.clip(action[0], *self.action_bounds).item()
        x, y, reward, crossed = self.compute_step(*self.state.tolist(), action, self.load)
        self.state = np.clip([x, y], *self.state_bounds)
        return self.state.astype(np.float32), reward, crossed, False, {}


class Convoy(Plant):
    """A truck drafts behind another (gap in m, closing speed in m/s), which brakes at will."""

    state_bounds, start_bounds = ((0, -8), (41, 8)), ((15, -1), (25, 1))
    action_bounds = (-3, 2)

    @staticmethod
    def compute_step(x: Any, y: Any, action: Any, load: Any) -> tuple[Any, Any, Any, Any]:
        speed = y + 0.25 * (action + 4 * (load - 1) - 0.1 * y)
        gap = x - 0.25 * speed
        return gap, speed, 10 / (8 + gap) - 0.005 * action**2, (gap < 2) | (gap > 40)


class Spindle(Plant):
    """A motor (rad/s, °C) pays by its speed. It trips on a derating line in both variables."""

    state_bounds, start_bounds = ((0, 20), (320, 130)), ((20, 25), (80, 50))
    action_bounds = (0, 30)

    @staticmethod
    def compute_step(x: Any, y: Any, action: Any, load: Any) -> tuple[Any, Any, Any, Any]:
        speed = x + 1.5 * action - 0.12 * load * x
        temperature = y + 0.02 * action**2 - 0.05 * (y - 20)
        return speed, temperature, speed / 100, temperature + 0.2 * speed > 125


class Boiler(Plant):
    """A slow burner (MW) holds a drum's pressure (bar) under its relief valve, as demand varies."""

    state_bounds, start_bounds = ((0, 0), (61, 12)), ((15, 2), (30, 4))
    action_bounds = (0, 12)

    @staticmethod
    def compute_step(x: Any, y: Any, action: Any, load: Any) -> tuple[Any, Any, Any, Any]:
        heat = y + 0.15 * (action - y)
        pressure = x + 0.9 * (heat - 0.1 * load * x)
        return pressure, heat, pressure**2 / 1000 - 0.05 * action, pressure > 60


PLANTS = {plant.__name__.lower(): plant for plant in (Convoy, Spindle, Boiler)}


class GridSolver:
    """The grid's values only choose moves: every return comes from the plant's own equations."""

    def __init__(self, plant: type[Plant], resolution: int = 301) -> None:
        self._plant, self._resolution = plant, resolution
        self._low, self._high = torch.tensor(plant.state_bounds, dtype=torch.float32)
        self._nodes = _fill_box(plant.state_bounds, torch.linspace(0, 1, resolution))
        self._starts = _fill_box(plant.start_bounds, torch.linspace(1 / 24, 23 / 24, 12))
        self._actions = torch.linspace(*plant.action_bounds, 25)

    def find_best_controller(self) -> Controller:
        values = self._solve(self._actions[None])[-1]

        def control(states: Tensor) -> Tensor:
            worst = self._evaluate(values, *self._step(states, self._actions[None])).amin(-1)
            return self._actions[worst.argmax(-1), None]

        return control

    def compute_worst_case(self, controller: Controller) -> float:
        """The mean over the start states of the return under the optimal adversary.

        Beside a limit the grid may expect a trip that never comes, so constant loads compete.
        """
        states = self._starts.repeat(3, 1)
        rows, returns, alive = torch.arange(len(states)), torch.zeros(len(states)), 1.0
        for values in reversed(self._solve(controller(self._nodes))):
            outcome = self._step(states, controller(states))
            loads = self._evaluate(values, *outcome)[:, 0].argmin(-1).view(3, -1)
            loads[1], loads[2] = 0, 1
            states, reward, survived = (part[rows, 0, loads.flatten()] for part in outcome)
            returns, alive = returns + alive * reward, alive * survived
        return float(returns.view(3, -1).amin(0).mean())

    def compute_constant_baseline(self) -> float:
        """The worst case of the best constant action."""
        coarse = GridSolver(self._plant, 61)
        return max(
            coarse.compute_worst_case(lambda states, action=action: action.expand(len(states), 1))
            for action in self._actions
        )

    def _step(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Next states, rewards and survival, [n, actions, both extreme loads, ...]."""
        loads = torch.tensor([1 - STRENGTH, 1 + STRENGTH])
        actions = actions.clamp(*self._plant.action_bounds)[..., None]
        inputs = torch.broadcast_tensors(*states.T[..., None, None], actions, loads)
        x, y, reward, crossed = self._plant.compute_step(*inputs)
        return torch.stack([x, y], -1).clamp(self._low, self._high), reward, ~crossed

    def _evaluate(self, values: Tensor, states: Tensor, reward: Tensor, survived: Tensor) -> Tensor:
        position = 2 * (states - self._low) / (self._high - self._low) - 1
        table = values.view(self._resolution, self._resolution).T[None, None]
        interpolated = torch.nn.functional.grid_sample(
            table, position.view(1, -1, 1, 2), align_corners=True
        )
        return reward + survived * interpolated.view_as(reward)

    def _solve(self, actions: Tensor) -> list[Tensor]:
        """The nodes' values with 0 to HORIZON - 1 steps to go, for `actions` [nodes or 1, k]."""
        outcome, values = self._step(self._nodes, actions), [torch.zeros(len(self._nodes))]
        while len(values) < HORIZON:
            values.append(self._evaluate(values[-1], *outcome).amin(-1).amax(-1))
        return values


def _fill_box(bounds: Bounds, fractions: Tensor) -> Tensor:
    low, high = torch.tensor(bounds, dtype=torch.float32)
    return low + (high - low) * torch.cartesian_prod(fractions, fractions)
