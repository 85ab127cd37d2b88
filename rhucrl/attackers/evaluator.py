"""Runs whole episodes of frozen policies under attack."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from rhucrl.attackers.base import Attacker
from rhucrl.attackers.budget import Budget
from rhucrl.attackers.env import BRANCH_SEED_OFFSET, AttackEnv, AttackFunction, BatchedPolicy
from rhucrl.attackers.space import ReducedSpace
from rhucrl.errors import InputError
from rhucrl.rollout import BatchedEnv
from rhucrl.streams import Streams, derive_seed


class EpisodeResults(NamedTuple):
    """Each field leads with [seeds, episodes]."""

    returns: Tensor
    terminated: Tensor
    diverged: Tensor
    violated: Tensor  # crossed a limit, or diverged
    length: Tensor  # valid steps
    min_partial_return: Tensor  # over all steps at which the episode could have ended
    max_partial_return: Tensor
    trajectory: Tensor  # [seeds, recorded episodes, horizon, obs + act + attack]


class PolicyEvaluator:
    """One policy for each of `seeds`, in the environments that `make_env(num_envs)` creates."""

    def __init__(
        self,
        make_env: Callable[[int], BatchedEnv],
        policy: BatchedPolicy,
        seeds: Sequence[int],
        budget: Budget,
        on_step: Callable[[int], None] = lambda num_envs: None,
    ) -> None:
        self.seeds = seeds
        self.attackers: dict[str, Attacker] = {}  # those that are fitted
        self._create_env = partial(AttackEnv, make_env, policy, on_step=on_step)
        self._env = env = self._create_env(1)
        self.horizon, self.device = env.horizon, env.device
        self.space = ReducedSpace(env.adversary, env.device)
        self._current_space: ReducedSpace | None = None  # of the attacker that is running
        self.budget = replace(budget, num_corners=min(budget.num_corners, 2**self.space.size))
        self.reward_floor = env.reward_floor  # the lowest reward so far, and at most 0

    @property
    def attack_size(self) -> int:
        return (self._current_space or self._env.adversary).size

    @cached_property
    def can_restore(self) -> bool:
        return self._env.can_restore

    @cached_property
    def feature_size(self) -> int:
        return self.reset_env(self.get_episode_seeds("probe", 1)).features.shape[-1]

    def create_streams(self, purpose: str) -> Streams:
        return Streams(self.seeds, self.device, "attack", purpose)

    def get_episode_seeds(self, purpose: str, count: int) -> Tensor:
        """[seeds, count], the same for all attackers and strengths. Scoring uses "score"."""
        first = [derive_seed(seed, "audit", purpose) % BRANCH_SEED_OFFSET for seed in self.seeds]
        return torch.tensor(first)[:, None] + torch.arange(count)

    def reset_env(self, episode_seeds: Tensor) -> AttackEnv:
        """Valid until the next call. Simulators are slow to create, so they are reused."""
        if self._env.shape != episode_seeds.shape:
            self._env.close()
            self._env = self._create_env(episode_seeds.shape[1])
        self._env.reward_floor = self.reward_floor
        self._env.select_space(self._current_space)
        self._env.reset(episode_seeds)
        return self._env

    def run_episodes(
        self,
        select_attack: AttackFunction,
        episode_seeds: Tensor,
        num_branches: int = 0,
        record_count: int = 0,
    ) -> EpisodeResults:
        """One episode for each of `episode_seeds` [seeds, episodes], in batches of equal size.

        Each step that an episode loses by diverging counts as `reward_floor`. The first
        `record_count` episodes are recorded.
        """
        count = episode_seeds.shape[1]
        num_batches = -(-count // max(1, self.budget.parallel // max(1, num_branches)))
        num_envs = -(-count // num_batches)
        batches = []
        for start in range(0, count, num_envs):
            index = torch.arange(start, start + num_envs).clamp(max=count - 1)
            env = self.reset_env(episode_seeds[:, index])
            env.episode_index = index.to(self.device)
            env.active[:, count - start :] = False
            batches.append(self._run_batch(env, select_attack, max(0, record_count - start)))
        fields = (torch.cat(field, 1)[:, :count] for field in zip(*batches, strict=True))
        results = EpisodeResults(*fields)
        lost_steps = results.diverged * (self.horizon - results.length)
        return results._replace(returns=results.returns + lost_steps * self.reward_floor.double())

    def run_attacker(self, name: str, attacker: Attacker, record_count: int = 0) -> EpisodeResults:
        """Fit `attacker`, and score it on episodes that no attacker is fitted on."""
        self._current_space = self.space if attacker.uses_reduced_space else None
        attacker.fit(self)
        self.attackers[name] = attacker
        cost = attacker.estimate_cost(self.budget)
        seeds = self.get_episode_seeds("score", cost.episodes)
        results = self.run_episodes(
            partial(_call_checked, name, attacker), seeds, cost.num_branches, record_count
        )
        self._current_space = None
        return results

    def close(self) -> None:
        self._env.close()

    def _run_batch(
        self, env: AttackEnv, select_attack: AttackFunction, record_count: int
    ) -> EpisodeResults:
        columns = []
        row = torch.cat([env.features, env.last_attack], -1)[:, :record_count]
        trajectory = row.new_zeros(*row.shape[:2], self.horizon, row.shape[-1])
        for index, step in enumerate(env.run(select_attack, self.horizon)):
            is_outside = env.find_violations(step.next_observation)
            columns.append((step.reward, step.terminated, step.truncated, step.valid, is_outside))
            if record_count:
                row = torch.cat([step.observation, step.action, env.last_attack], -1)
                trajectory[:, :, index] = row[:, :record_count]
        reward, terminated, truncated, valid, is_outside = map(
            torch.stack, zip(*columns, strict=True)
        )
        reward = reward.where(valid, 0)
        self.reward_floor = self.reward_floor.minimum(reward.amin((0, 2))[:, None])
        partial_returns = reward.double().cumsum(0)
        return EpisodeResults(
            returns=partial_returns[-1],
            terminated=terminated.any(0),
            diverged=(truncated & ~valid).any(0),
            violated=torch.where(valid, is_outside, truncated).any(0),
            length=valid.sum(0),
            min_partial_return=partial_returns.amin(0),
            max_partial_return=partial_returns.amax(0),
            trajectory=trajectory,
        )


def _call_checked(name: str, attacker: Attacker, env: AttackEnv) -> Tensor:
    attack, expected = attacker(env), [*env.shape, env.attack_size]
    if not isinstance(attack, Tensor) or list(attack.shape) != expected:
        actual = list(attack.shape) if isinstance(attack, Tensor) else type(attack).__name__
        raise InputError(f"attacker {name} must return a tensor of shape {expected}, not {actual}")
    if attack.is_cpu and attack.isnan().any():  # the simulator would report a divergence
        raise InputError(f"attacker {name} returned NaN at step {env.step_index}")
    return attack
