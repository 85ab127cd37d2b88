"""A system that is known only from its logs: its task, its adversary and its transitions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from rhucrl.data import Transitions
from rhucrl.data.logs import Log, LoggedSteps
from rhucrl.envs import Adversary, Array, Reward, Termination, build_adversary, build_task
from rhucrl.envs.actions import BoxActions
from rhucrl.envs.limits import resolve_limits
from rhucrl.errors import InputError
from rhucrl.plugins import import_object
from rhucrl.settings.run import TrainSettings

MAX_DEFAULT_HORIZON = 2000  # a longer episode counts as several of this length


class LoggedSystem:
    """`transitions` [1, n] are those of all `logs` in order, and `episode_ends` count them."""

    def __init__(
        self,
        settings: TrainSettings,
        logs: Mapping[str, Log],
        reward: Reward | None = None,
        terminated: Termination | None = None,
    ) -> None:
        data, env = settings.data, settings.env
        if reward is None and data.reward_function:
            reward = import_object(data.reward_function, "data.reward")
        if not (callable(reward) or data.reward_column):
            raise InputError("data.reward must name a column, or a function as module:function")
        self.digests = {name: log.compute_digest() for name, log in logs.items()}
        fields = zip(*(log.steps for log in logs.values()), strict=True)
        steps = LoggedSteps(*map(np.concatenate, fields))
        horizon = env.horizon or min(int(steps.step_index.max()) + 1, MAX_DEFAULT_HORIZON)
        action_space = _create_box(data.actions)
        task = build_task(
            replace(env, horizon=horizon, limits={}),
            lambda: _ReplayEnv(steps.observation, action_space),
            reward,
            terminated,
        )
        self.task = task = replace(task, limits=resolve_limits(env.limits, data.observations))
        self.adversary = build_adversary(settings.adversary, task)
        if self.adversary.perturbs_env:
            raise InputError(f"adversary={settings.adversary.name} needs a simulator")
        disturbance = torch.empty(len(steps.reward), 0)
        if data.disturbances:
            self.adversary = DisturbanceAdversary(self.adversary, len(data.disturbances))
            disturbance = _normalize(steps.disturbance, _create_box(data.disturbances))

        observation, successor = map(torch.from_numpy, (steps.observation, steps.next_observation))
        action = _normalize(steps.action, action_space).clamp(-1, 1)
        rewards, is_terminal = torch.from_numpy(steps.reward), torch.from_numpy(steps.terminated)
        if reward:
            rewards = reward(observation, task.action_map(action), successor).detach().float()
            if not rewards.isfinite().all():
                raise InputError("the reward function is not finite for some rows of the logs")
        if terminated:
            is_terminal = is_terminal | terminated(successor)
        self.step_index = torch.from_numpy(steps.step_index % horizon)
        is_last = torch.from_numpy(steps.is_last) | (self.step_index == horizon - 1) | is_terminal
        self.episode_ends: list[int] = (is_last.nonzero()[:, 0] + 1).tolist()
        if env.history_length:  # a history can't span a gap; elsewhere, a gap is no start state
            is_last = is_last | (observation.roll(-1, 0) != successor).any(-1)
        attack = torch.nn.functional.pad(
            disturbance, (self.adversary.size - disturbance.shape[1], 0)
        )
        effect = torch.cat([action, disturbance], -1)
        flags = is_terminal, is_last & ~is_terminal, torch.ones_like(is_last)
        columns = observation, action, attack, effect, rewards, successor, *flags
        self.transitions = Transitions(*(column[None] for column in columns))

    def compute_return(self, rows: slice = slice(None)) -> float:
        """The mean return, by Kaplan-Meier, so that gaps and truncation don't bias it."""
        data, index = self.transitions, self.step_index[rows]
        counts = index.bincount().clamp(min=1)
        reward, hazard = (
            index.bincount(values[0, rows].double()) / counts
            for values in (data.reward, data.terminated)
        )
        return float(reward[0] + (reward[1:] * (1 - hazard[:-1]).cumprod(0)).sum())


class DisturbanceAdversary(Adversary):
    """Sets `count` logged inputs of the system, and attacks as `inner` does besides."""

    def __init__(self, inner: Adversary, count: int) -> None:
        super().__init__(inner.actions)
        self.inner, self.count, self.size = inner, count, inner.size + count
        self.uses_chance = inner.uses_chance
        if inner.per_episode or inner.perturbs_observations:
            raise InputError("data.disturbances combines only with attacks on the actions")

    @property
    def effect_size(self) -> int:
        return self.inner.effect_size + self.count

    def effect(self, action: Tensor, attack: Tensor, chance: Tensor) -> Tensor:
        own, disturbance = attack.split([self.inner.size, self.count], -1)
        return torch.cat([self.inner.effect(action, own, chance), disturbance], -1)


class _ReplayEnv(gym.Env[Any, Any]):
    """Gives a task its spaces, and gives checks logged observations. Nothing learns from it."""

    def __init__(self, observations: Array, action_space: gym.spaces.Box) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, observations.shape[1:])
        self.action_space, self._observations = action_space, observations

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self.np_random.choice(self._observations), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.np_random.choice(self._observations), 0.0, False, False, {}


def _create_box(bounds: Mapping[str, list[float]]) -> gym.spaces.Box:
    low, high = np.array([*bounds.values()], np.float32).T
    return gym.spaces.Box(low, high)


def _normalize(values: Array, space: gym.spaces.Box) -> Tensor:
    return torch.from_numpy(BoxActions(space).to_unit(values))
