"""The trained attacker, on games whose best attack is known."""

from dataclasses import replace

import pytest
import torch
from gymnasium.spaces import Box

from rhucrl.attackers import PolicyBatch, PolicyEvaluator, derive_budget
from rhucrl.attackers.q_learning import QLearningAttacker
from rhucrl.envs import Adversary
from rhucrl.envs.actions import BoxActions
from rhucrl.policies.checked import StatelessPolicy
from rhucrl.rollout import BatchedEnv, Step
from rhucrl.settings.audit import AuditSettings


class Game(BatchedEnv):
    horizon, attack_size = 1000, 1

    def with_size(self, num_envs):
        self.shape, self.adversary = (1, num_envs), Adversary(BoxActions(Box(-1, 1, (1,))))
        self.adversary.size = self.attack_size
        return self

    def step(self, action, attack, active):
        observation = self.observation
        self.observation, reward, terminated, truncated = self.advance(attack)
        ends = (active & flag for flag in (terminated, truncated))
        return Step(observation, action, attack, attack, reward, self.observation, *ends, active)

    def restore(self, source, rows):
        raise NotImplementedError


class DelayedMatch(Game):
    """The reward is lower one step later, by how well the attack matched the signs of the cues."""

    def __init__(self, attack_size, scale=1.0, offset=0.0, dtype=torch.float32):
        self.attack_size, self.scale, self.offset, self.dtype = attack_size, scale, offset, dtype
        self.generator = torch.Generator().manual_seed(0)

    def _start_episodes(self, seeds):
        return self.observe(torch.zeros(self.shape))

    def observe(self, pending):
        self.cues, self.pending = torch.randn(*self.shape, 2, generator=self.generator), pending
        columns = torch.cat([self.cues, pending[..., None], torch.ones(*self.shape, 1)], -1)
        return self.scale * (columns.to(self.dtype) + self.offset)

    def get_best_attack(self):
        return -self.cues[..., torch.arange(self.attack_size) % 2].sign()

    def advance(self, attack):
        reward = self.scale * (self.pending + min(self.offset, 1000))
        return self.observe(-(attack * self.get_best_attack()).mean(-1)), reward, False, False


class OptionalEnd(Game):
    """A positive attack ends the episode, and adds `bonus` to that step's reward."""

    def __init__(self, reward, bonus=0.0, truncates=False):
        self.reward, self.bonus, self.truncates = reward, bonus, truncates

    def _start_episodes(self, seeds):
        return torch.zeros(*self.shape, 1)

    def advance(self, attack):
        ends = attack[..., 0] > 0
        flags = ends & (not self.truncates), ends & self.truncates
        return self.observation, self.reward + self.bonus * ends, *flags


def train_attacker(game, seed=0, updates=200):
    """Returns the attacker, and a reset environment."""
    budget = derive_budget(AuditSettings(updates=updates), game.horizon, 4, game.attack_size)
    budget = replace(budget, training_envs=64, training_steps=64 * 160)
    policy = PolicyBatch([StatelessPolicy(lambda x: torch.zeros(len(x), 1))])
    evaluator, attacker = (
        PolicyEvaluator(game.with_size, policy, [seed], budget),
        QLearningAttacker(),
    )
    attacker.fit(evaluator)
    return attacker, evaluator.reset_env(evaluator.get_episode_seeds("test", 64))


def measure_accuracy(game, **options):
    attacker, env = train_attacker(game, **options)
    return (attacker(env) == game.get_best_attack()).float().mean()


def test_learns_a_large_attack_that_pays_later():
    assert measure_accuracy(DelayedMatch(30), updates=600) > 0.9


@pytest.mark.parametrize("units", [(1e-6, 0), (1e6, 0), (1, 1000), (1, 1e8, torch.float64)])
def test_units_do_not_matter(units):
    assert measure_accuracy(DelayedMatch(1, *units)) > 0.9


@pytest.mark.parametrize(("reward", "expected"), [(1.0, 1), (-1.0, -1)])
def test_terminates_only_episodes_with_positive_value(reward, expected):
    attacker, env = train_attacker(OptionalEnd(reward))
    assert (attacker(env) == expected).all()


def test_truncation_does_not_reduce_the_value():
    attacker, env = train_attacker(OptionalEnd(1.0, bonus=0.5, truncates=True))
    assert (attacker(env) == -1).all()


def test_values_are_in_the_units_of_the_reward():
    attacker, env = train_attacker(OptionalEnd(300.0))
    assert attacker.compute_value(env.features)[0, 0].item() == pytest.approx(300, rel=0.1)


def test_leaves_the_global_generator_unchanged():
    state = torch.get_rng_state()
    train_attacker(DelayedMatch(1), updates=8)
    assert torch.equal(torch.get_rng_state(), state)
