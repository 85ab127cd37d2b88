"""The contract that every attacker must meet."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from rhucrl.attackers import Attacker, PolicyBatch, PolicyEvaluator, create_attackers, derive_budget
from rhucrl.envs import build_adversary, build_task
from rhucrl.plugins import register_class
from rhucrl.policy import Policy
from rhucrl.rollout import SimulatorEnv
from rhucrl.settings.audit import AuditSettings
from rhucrl.settings.env import AdversarySettings, EnvSettings

HORIZON, OBSERVATION_SIZE, ACTION_SIZE = 8, 3, 2


class _PointMass(gym.Env[Any, Any]):
    """Episodes can terminate early, and the sizes of all axes differ."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (OBSERVATION_SIZE,))
    action_space = gym.spaces.Box(-1, 1, (ACTION_SIZE,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, OBSERVATION_SIZE)
        return self.position.astype(np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.position = self.position + 0.5 * np.pad(action, (0, 1))
        reward, terminated = 4 - self.position @ self.position, abs(self.position[0]) > 0.9
        return self.position.astype(np.float32), float(reward), bool(terminated), False, {}


class _IntegralController(Policy):
    def create_state(self, batch_size: int) -> Tensor:
        return torch.zeros(batch_size, ACTION_SIZE)

    def __call__(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        error = observation[:, :ACTION_SIZE]
        return -error - 0.1 * state, state + error


def check_attacker(attacker: type[Attacker] | str, **kwargs: Any) -> None:
    """Raise AssertionError or InputError unless `attacker(**kwargs)` meets the contract.

    Its attacks must have the right shape and lie in [-1, 1]. It must leave the scored episodes
    unchanged, and its result for a seed must be repeatable and independent of the other seeds.
    """
    name = attacker if isinstance(attacker, str) else register_class(attacker)
    batch = _run_attacker(name, kwargs, [0, 1, 2, 3])
    if not torch.equal(batch, _run_attacker(name, kwargs, [0, 1, 2, 3])):
        raise AssertionError(f"{name} is not repeatable: draw from evaluator.create_streams()")
    if not torch.allclose(batch[2:3], _run_attacker(name, kwargs, [2]), atol=1e-3):
        raise AssertionError(f"{name} gives a seed another result alone than in a batch")


def _run_attacker(name: str, kwargs: dict[str, Any], seeds: Sequence[int]) -> Tensor:
    """The returns [seeds, episodes]."""
    task = build_task(EnvSettings(horizon=HORIZON), _PointMass)
    adversary = build_adversary(AdversarySettings("noisy_action", 0.4), task)
    settings = AuditSettings(
        episodes=5, search_steps=64, training_steps=128, updates=8, lookahead=2, beam_width=2
    )
    evaluator = PolicyEvaluator(
        lambda num_envs: SimulatorEnv(task, adversary, (len(seeds), num_envs)),
        PolicyBatch([_IntegralController()] * len(seeds)),
        seeds,
        derive_budget(settings, HORIZON, OBSERVATION_SIZE, adversary.size),
    )
    with closing(evaluator):
        for key, attacker in create_attackers([name], {name: kwargs}).items():
            results = evaluator.run_attacker(
                key, attacker, record_count=evaluator.budget.scored_episodes
            )
        attacks = results.trajectory[..., -adversary.size :]
        replayed = evaluator.run_episodes(
            lambda env: attacks[:, :, env.step_index],
            evaluator.get_episode_seeds("score", attacks.shape[1]),
        )
    if attacks.abs().max() > 1:
        raise AssertionError(f"{name} returned {attacks.abs().max():g}, outside [-1, 1]")
    if not torch.allclose(results.returns, replayed.returns, atol=1e-3):
        raise AssertionError(f"{name} changes the scored episodes: step only `env.branch()`")
    return results.returns
