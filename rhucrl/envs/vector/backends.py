"""The interface for stepping many instances, and the backend that steps them one by one."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any, Protocol

import numpy as np

from rhucrl.envs.adversaries.base import Adversary
from rhucrl.envs.mujoco_access import find_simulation
from rhucrl.envs.perturbations.base import PerturbedEnv
from rhucrl.envs.types import Array, Env
from rhucrl.envs.vector.states import State, restore_state, save_state

StepBatch = tuple[Array, Array, Array, Array]  # observations, rewards, terminated, truncated


class VectorBackend(Protocol):
    def reset(self, index: int, seed: int | None) -> Array: ...

    def step(self, indices: Array, actions: Array, values: Array) -> StepBatch:
        """Step the instances at `indices`, with their perturbations at `values`.

        The other arguments and the results have a row for each index. Divergence is a NaN reward.
        """

    def save(self) -> Sequence[Any]: ...

    def restore(self, states: Any, sources: Array) -> None: ...

    def close(self) -> None:
        """Remove all perturbations. The instances stay open."""


class _Instance:
    """One environment, with the adversary's perturbation."""

    def __init__(self, env: Env, adversary: Adversary) -> None:
        self._env = adversary.prepare_env(env)
        perturbation = adversary.create_perturbation(self._env)
        self._perturbed_env = perturbation and PerturbedEnv(
            perturbation, adversary.has_shared_perturbation
        )
        self._outer_env = self._perturbed_env or self._env
        self._simulation = find_simulation(env)

    def reset(self, seed: int | None) -> Array:
        observation = np.asarray(self._outer_env.reset(seed=seed)[0])
        if self._simulation:  # a reset may load a new model, or keep the last episode's warnings
            self._simulation = find_simulation(self._env)
            assert self._simulation is not None
            self._simulation.data.warning.number[:] = 0
        return observation

    def step(self, action: Any, values: list[float]) -> tuple[Any, ...]:
        if self._perturbed_env:
            self._perturbed_env.values = values
        try:
            observation, reward, terminated, truncated, _ = self._outer_env.step(action)
        except OverflowError:  # Python's floats raise where NumPy's become infinite
            return np.zeros(self._env.observation_space.shape or ()), np.nan, False, False
        if self._simulation and self._simulation.has_diverged():
            reward = np.nan
        if not isinstance(reward, float):
            reward = np.asarray(reward).item()
        return np.array(observation), reward, bool(terminated), bool(truncated)

    def save(self) -> State:
        self.remove_perturbation()
        return save_state(self._env, self._simulation)

    def restore(self, state: State) -> None:
        self.remove_perturbation()
        restore_state(self._env, self._simulation, state)

    def remove_perturbation(self) -> None:
        if self._perturbed_env:
            self._perturbed_env.perturbation.remove()


class SequentialBackend:
    """Any environment. Threads help where a step releases the interpreter, as MuJoCo's does."""

    def __init__(self, envs: Sequence[Env], adversary: Adversary, threads: int) -> None:
        self._instances = [_Instance(env, adversary) for env in envs]
        self._actions = adversary.actions
        self._threads = min(threads, len(envs))
        self._executor = ThreadPoolExecutor(self._threads)

    def reset(self, index: int, seed: int | None) -> Array:
        return self._instances[index].reset(seed)

    def step(self, indices: Array, actions: Array, values: Array) -> StepBatch:
        instances = [self._instances[index] for index in indices.tolist()]
        # The actions are copied, since an environment may change the array that it is given.
        jobs = list(
            zip(instances, self._actions.unbatch(actions.copy()), values.tolist(), strict=True)
        )
        size = -(-len(jobs) // self._threads)
        futures = [
            self._executor.submit(_step_all, jobs[start : start + size])
            for start in range(size, len(jobs), size)
        ]
        results = chain(_step_all(jobs[:size]), *(future.result() for future in futures))
        observations, rewards, terminated, truncated = map(np.array, zip(*results, strict=True))
        return observations, rewards, terminated, truncated

    def save(self) -> Sequence[Any]:
        return [instance.save() for instance in self._instances]

    def restore(self, states: Any, sources: Array) -> None:
        for instance, source in zip(self._instances, sources.tolist(), strict=True):
            instance.restore(states[source])

    def close(self) -> None:
        self._executor.shutdown()
        for instance in self._instances:
            instance.remove_perturbation()


def _step_all(jobs: list[tuple[_Instance, Any, list[float]]]) -> list[tuple[Any, ...]]:
    return [instance.step(action, values) for instance, action, values in jobs]
