"""A task: an environment with flat spaces, a horizon, and whatever formulas are known for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rhucrl.data.spec import EnvSpec
from rhucrl.envs.actions import ActionMap, Actions, BoxActions, DiscreteActions
from rhucrl.envs.analytic_functions import find_reward_function, find_termination_function
from rhucrl.envs.instances.factory import EnvFactory
from rhucrl.envs.instances.layers import strip_default_wrappers
from rhucrl.envs.instances.pool import EnvPool
from rhucrl.envs.instances.spaces import cast_observations, list_column_names
from rhucrl.envs.limits import resolve_limits
from rhucrl.envs.types import Array, Env, Factory, Reward, Termination
from rhucrl.errors import InputError
from rhucrl.settings.env import EnvSettings


@dataclass(frozen=True)
class Task:
    settings: EnvSettings
    pool: EnvPool
    horizon: int
    observation_space: gym.Space[Any]  # the environment's own, before flattening
    observation_size: int
    actions: Actions
    reward: Reward | None  # None: unknown, to be learned
    terminated: Termination | None
    limits: tuple[Array, Array] | None = None  # low and high, of allowed observations
    # Results of trials on the environment, which each run needs only once.
    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def max_instances(self) -> int | None:
        """1 if instances can't run side by side or would repeat each other's episodes."""
        return self.pool.max_instances

    @property
    def observation_dtype(self) -> type[np.floating[Any]]:
        return self.pool.observation_dtype

    @property
    def action_space(self) -> gym.Space[Any]:
        return self.actions.space

    @property
    def action_size(self) -> int:
        return self.actions.size

    @property
    def spec(self) -> EnvSpec:
        """For Box actions only."""
        observations = gym.spaces.flatten_space(self.observation_space)
        assert isinstance(observations, gym.spaces.Box) and isinstance(self.actions, BoxActions)
        bounds = observations.low, observations.high, self.actions.low, self.actions.high
        return EnvSpec(*bounds, self.horizon, self.reward, self.terminated, self.limits)

    @property
    def discrete(self) -> bool:
        return isinstance(self.actions, DiscreteActions)

    @property
    def action_map(self) -> ActionMap:
        """A new module at each use, so that moving one to a device does not move the others."""
        if not isinstance(self.actions, BoxActions):
            raise InputError(f"continuous actions are needed here, not {self.action_space}")
        return ActionMap(self.actions.low, self.actions.high)

    def make(self, render_mode: str | None = None) -> Env:
        """A new instance with flat spaces and the task's horizon, which the caller closes."""
        return self._wrap(self.pool.construct_unpooled(render_mode))

    @contextmanager
    def borrow_env(self) -> Iterator[Env]:
        """Like `make`, but it reuses an idle instance, and seeds the global generators."""
        with self.pool.borrow() as (env,):
            yield self._wrap(env)

    def sample_start_observations(self, seed: int, count: int) -> Array:
        """[count, observation_size], from `count` resets and no steps."""
        with self.borrow_env() as env:
            return np.stack([env.reset(seed=None if index else seed)[0] for index in range(count)])

    def close(self) -> None:
        """Close the idle instances. The task stays usable, and opens new ones when needed."""
        self.pool.close()

    def _wrap(self, env: Env) -> Env:
        return gym.wrappers.TimeLimit(cast_observations(env, self.observation_dtype), self.horizon)


def build_task(
    settings: EnvSettings,
    factory: Factory | None = None,
    reward: Reward | None = None,
    terminated: Termination | None = None,
) -> Task:
    """`factory` replaces `settings.id`; `reward` and `terminated` replace what would be learned."""
    env_factory = EnvFactory(settings, factory)
    original = env_factory.construct(0)
    pool = EnvPool(settings, env_factory, original)
    size = gym.spaces.flatdim(original.observation_space)
    observations, actions = torch.zeros(2, 3, size), torch.zeros(2, 3, pool.actions.size)
    try:
        _check_output_shape("reward", reward, observations, actions, observations)
        _check_output_shape("terminated", terminated, observations)
        names = list_column_names(original.observation_space, "observation")
        limits = resolve_limits(settings.limits, names)
    except BaseException:
        pool.close()
        raise
    core = strip_default_wrappers(original)  # behind any other wrapper, a formula may not hold
    if reward is None and settings.known_reward:
        reward = find_reward_function(core)
    if terminated is None and settings.known_termination:
        terminated = find_termination_function(core)
    return Task(
        settings=settings,
        pool=pool,
        horizon=pool.horizon.steps,
        observation_space=original.observation_space,
        observation_size=size,
        actions=pool.actions,
        reward=reward,
        terminated=terminated,
        limits=limits,
    )


def _check_output_shape(
    name: str, function: Callable[..., torch.Tensor] | None, *inputs: torch.Tensor
) -> None:
    """An extra axis would broadcast silently in the learner."""
    if function is None:
        return
    result, expected = function(*inputs), inputs[0].shape[:-1]
    if not isinstance(result, torch.Tensor) or result.shape != expected:
        actual = list(result.shape) if isinstance(result, torch.Tensor) else type(result).__name__
        raise InputError(
            f"{name} must map observations {list(inputs[0].shape)} "
            f"to a tensor of shape {list(expected)}, not {actual}"
        )
