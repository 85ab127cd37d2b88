"""Reward and termination functions of Gymnasium's tasks, as torch functions of observations.

Thresholds and weights are read from the environment, so the functions follow `env.kwargs`.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rhucrl.envs.sparse_pendulum import SparsePendulumEnv
from rhucrl.envs.types import Env, Reward, Termination


def find_reward_function(env: Env) -> Reward | None:
    build = _REWARDS.get(_get_module_name(env))
    return build(env) if build else None


def find_termination_function(env: Env) -> Termination | None:
    build = _TERMINATIONS.get(_get_module_name(env))
    if build is None:
        return None
    return build(env) if getattr(env, "_terminate_when_unhealthy", True) else _never_terminate


def _get_module_name(env: Env) -> str:
    """Matching by module needs no import of MuJoCo, and excludes users' subclasses."""
    return type(env).__module__.removeprefix("gymnasium.envs.")


def _compute_pendulum_reward(
    observation: Tensor, torque: Tensor, next_observation: Tensor
) -> Tensor:
    cos, sin, speed = observation.unbind(-1)
    return -(torch.atan2(sin, cos).square() + 0.1 * speed.square() + 1e-3 * torque[..., 0].square())


def _build_reacher_reward(env: Any) -> Reward:
    distance_weight, control_weight = env._reward_dist_weight, env._reward_control_weight

    def compute_reward(observation: Tensor, action: Tensor, next_observation: Tensor) -> Tensor:
        distance: Tensor = torch.linalg.vector_norm(next_observation[..., -2:], dim=-1)
        return -distance.mul(distance_weight) - action.square().sum(-1).mul(control_weight)

    return compute_reward


def _never_terminate(observation: Tensor) -> Tensor:
    return torch.zeros_like(observation[..., 0], dtype=torch.bool)


def _has_pole_fallen(observation: Tensor) -> Tensor:
    return observation[..., 1].abs() > 0.2


def _build_walker_termination(env: Any) -> Termination:
    index = 0 if env._exclude_current_positions_from_observation else 1
    heights, angles = env._healthy_z_range, env._healthy_angle_range
    return lambda x: ~(_is_within(x[..., index], *heights) & _is_within(x[..., index + 1], *angles))


def _build_hopper_termination(env: Any) -> Termination | None:
    """Observations don't show the limit on velocities, but the default ±100 is never reached."""
    low, high = env._healthy_state_range
    return _build_walker_termination(env) if low <= -100 and high >= 100 else None


def _build_ant_termination(env: Any) -> Termination:
    index = 0 if env._exclude_current_positions_from_observation else 2
    low, high = env._healthy_z_range
    return lambda x: (x[..., index] < low) | (x[..., index] > high)


def _build_humanoid_termination(env: Any) -> Termination:
    index = 0 if env._exclude_current_positions_from_observation else 2
    heights = env._healthy_z_range
    return lambda x: ~_is_within(x[..., index], *heights)


def _is_within(value: Tensor, low: float, high: float) -> Tensor:
    return (low < value) & (value < high)


_REWARDS: dict[str, Callable[[Any], Reward]] = {
    "classic_control.pendulum": lambda env: _compute_pendulum_reward,
    # A copy, because an adversary may later change the parameters of `env`.
    SparsePendulumEnv.__module__: lambda env: copy.copy(env).compute_reward,
    "mujoco.reacher_v5": _build_reacher_reward,
}

_TERMINATIONS: dict[str, Callable[[Any], Termination | None]] = {
    "classic_control.pendulum": lambda env: _never_terminate,
    SparsePendulumEnv.__module__: lambda env: _never_terminate,
    "mujoco.inverted_pendulum_v5": lambda env: _has_pole_fallen,
    "mujoco.reacher_v5": lambda env: _never_terminate,
    "mujoco.swimmer_v5": lambda env: _never_terminate,
    "mujoco.half_cheetah_v5": lambda env: _never_terminate,
    "mujoco.hopper_v5": _build_hopper_termination,
    "mujoco.walker2d_v5": _build_walker_termination,
    "mujoco.ant_v5": _build_ant_termination,
    "mujoco.humanoid_v5": _build_humanoid_termination,
}
