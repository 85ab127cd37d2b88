"""Classic control tasks whose instances all step in one NumPy call, on one environment object."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv
from gymnasium.utils import seeding

from rhucrl.envs.adversaries.base import Adversary
from rhucrl.envs.adversaries.physical import ParameterAdversary, PhysicsAdversary
from rhucrl.envs.sparse_pendulum import SparsePendulumEnv
from rhucrl.envs.types import Array, Env
from rhucrl.envs.vector.backends import StepBatch


class BroadcastBackend(ABC):
    """The state and the perturbed parameters get a trailing axis, with an entry per instance."""

    state_size: int

    def __init__(self, env: Any, adversary: Adversary, count: int) -> None:
        self._env = env
        self._perturbation = adversary.create_perturbation(env)
        self._states = np.zeros((self.state_size, count))
        self._generators: dict[int, np.random.Generator] = {}

    def reset(self, index: int, seed: int | None) -> Array:
        if seed is not None:
            self._generators[index] = seeding.np_random(seed)[0]
        self._env.np_random = self._generators[index]
        observation: Array = self._env.reset()[0]
        self._states[:, index] = self._env.state
        return observation

    def step(self, indices: Array, actions: Array, values: Array) -> StepBatch:
        if self._perturbation:
            self._perturbation.remove()
            self._perturbation.apply(list(values.T))
        columns = slice(None) if len(indices) == self._states.shape[1] else indices
        self._env.state = self._states[:, columns]
        observations, rewards, terminated = self._step_env(actions.T)
        self._states[:, columns] = self._env.state
        return observations.T, rewards, terminated, np.zeros(len(actions), bool)

    def save(self) -> Sequence[Any]:
        return [self._states.copy()]

    def restore(self, states: Any, sources: Array) -> None:
        self._states = states[0][:, sources]

    def close(self) -> None:
        if self._perturbation:
            self._perturbation.remove()

    @abstractmethod
    def _step_env(self, actions: Array) -> tuple[Array, Array, Array]:
        """Advance `env.state`, and return the observations, rewards and terminations."""


class PendulumBackend(BroadcastBackend):
    """Gymnasium's own step is elementwise."""

    state_size = 2

    def _step_env(self, actions: Array) -> tuple[Array, Array, Array]:
        observations, rewards, *_ = self._env.step(actions)
        return observations, rewards, np.zeros(len(rewards), bool)


class CartPoleBackend(BroadcastBackend):
    """Gymnasium's step branches on scalars, so this restates its equations for arrays."""

    state_size = 4

    def _step_env(self, actions: Array) -> tuple[Array, Array, Array]:
        env = self._env
        position, velocity, angle, angular_velocity = env.state
        cos, sin = np.cos(angle), np.sin(angle)
        force = np.where(actions[0] == 1, env.force_mag, -env.force_mag)
        push = (force + env.polemass_length * angular_velocity**2 * sin) / env.total_mass
        angular_acceleration = (env.gravity * sin - cos * push) / (
            env.length * (4 / 3 - env.masspole * cos**2 / env.total_mass)
        )
        acceleration = push - env.polemass_length * angular_acceleration * cos / env.total_mass
        rates = np.array([velocity, acceleration, angular_velocity, angular_acceleration])
        env.state = env.state + env.tau * rates
        position, _, angle, _ = np.abs(env.state)
        terminated = (position > env.x_threshold) | (angle > env.theta_threshold_radians)
        rewards = -1.0 * terminated if env._sutton_barto_reward else np.ones(len(terminated))
        return env.state, rewards, terminated


def find_broadcast_backend(env: Env, adversary: Adversary) -> type[BroadcastBackend] | None:
    """Only for unwrapped environments. A plug-in's perturbation expects a single instance."""
    is_plugin = type(adversary) not in (PhysicsAdversary, ParameterAdversary)
    if env.render_mode or (adversary.perturbs_env and is_plugin):
        return None
    env = adversary.prepare_env(env)
    if type(env) is CartPoleEnv and env.kinematics_integrator == "euler":
        return CartPoleBackend
    return PendulumBackend if type(env) in (PendulumEnv, SparsePendulumEnv) else None
