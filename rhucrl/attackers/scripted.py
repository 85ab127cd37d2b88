"""Attackers without a network: constant, random and bang-bang."""

import torch
from torch import Tensor

from rhucrl.attackers.base import Attacker, Cost
from rhucrl.attackers.budget import Budget
from rhucrl.attackers.env import AttackEnv
from rhucrl.attackers.evaluator import PolicyEvaluator
from rhucrl.nn.rows import take_rows
from rhucrl.streams import Streams

HALF_PERIODS = (1, 2, 4, 6, 8, 12, 16, 24, 32, 48)  # of the square waves, in steps
MIN_TRIALS = 2  # episodes for each candidate


class RandomAttacker(Attacker):
    """Uniform noise, drawn at every step."""

    def fit(self, evaluator: PolicyEvaluator) -> None:
        self._streams = evaluator.create_streams("random")

    def __call__(self, env: AttackEnv) -> Tensor:
        return 2 * self._streams.uniform(env.shape[1], env.attack_size) - 1


class ConstantAttacker(Attacker):
    """The worst corner of the adversary's box, or point of a finer grid if the budget allows.

    A candidate is a vector of parameters. Subclasses define other families of candidates.
    """

    def fit(self, evaluator: PolicyEvaluator) -> None:
        max_count = max(4, evaluator.budget.search_episodes // MIN_TRIALS)
        self.select_worst(evaluator, self.create_candidates(evaluator, max_count))
        if type(self) is ConstantAttacker:
            evaluator.space.held_attack = self.worst

    def __call__(self, env: AttackEnv) -> Tensor:
        return self.compute_attack(self.worst.expand(*env.shape, -1), env)

    def estimate_cost(self, budget: Budget) -> Cost:
        return Cost(budget.scored_episodes, budget.search_episodes * budget.horizon)

    def create_candidates(self, evaluator: PolicyEvaluator, max_count: int) -> Tensor:
        """[seeds, candidates, parameters]."""
        size = evaluator.attack_size
        side = next((side for side in (5, 3) if side**size <= max_count), 2)
        return sample_grid(size, side, max_count, evaluator.create_streams("constant"))

    def compute_attack(self, parameters: Tensor, env: AttackEnv) -> Tensor:
        return parameters

    def select_worst(self, evaluator: PolicyEvaluator, candidates: Tensor) -> None:
        trials = max(MIN_TRIALS, evaluator.budget.search_episodes // candidates.shape[1])
        seeds = evaluator.get_episode_seeds("search", trials)
        returns = self.evaluate_candidates(evaluator, candidates, seeds)
        self.worst = take_rows(candidates, returns.argmin(1, keepdim=True))

    def evaluate_candidates(
        self, evaluator: PolicyEvaluator, candidates: Tensor, episode_seeds: Tensor
    ) -> Tensor:
        """Mean returns [seeds, candidates], all on the same episodes to reduce the variance."""
        count, trials = candidates.shape[1], episode_seeds.shape[1]
        results = evaluator.run_episodes(
            lambda env: self.compute_attack(candidates[:, env.episode_index // trials], env),
            episode_seeds.repeat(1, count),
        )
        return results.returns.reshape(-1, count, trials).mean(-1)


class BangBangAttacker(ConstantAttacker):
    """Plays a corner, or the opposite one while a signal is negative.

    The signal is a square wave, an observation or an action. So it can excite a resonance, push
    along a velocity or oppose the agent. A candidate is the corner and the index of the signal.
    """

    def create_candidates(self, evaluator: PolicyEvaluator, max_count: int) -> Tensor:
        streams, device = evaluator.create_streams("bang_bang"), evaluator.device
        self._half_periods = torch.tensor(HALF_PERIODS, device=device)
        corners = sample_grid(evaluator.attack_size, 2, max_count, streams)
        num_signals = len(HALF_PERIODS) + evaluator.feature_size
        pairs = streams.uniform(corners.shape[1] * num_signals).argsort(1)[:, :max_count]
        signal = (pairs % num_signals)[..., None]
        return torch.cat([take_rows(corners, pairs // num_signals), signal], -1)

    def compute_attack(self, parameters: Tensor, env: AttackEnv) -> Tensor:
        corner, signal = parameters[..., :-1], parameters[..., -1:].long()
        waves = env.step_index // self._half_periods % 2 == 1
        is_negative = torch.cat([waves.expand(*env.shape, -1), env.features < 0], -1)
        return torch.where(is_negative.gather(-1, signal), -corner, corner)


class GradientAttacker(ConstantAttacker):
    """Shifts observations so as to move the action towards a corner, or along or against itself.

    A candidate is a point of the reduced space, and a gain on the sign of the action.
    """

    uses_reduced_space = True

    def create_candidates(self, evaluator: PolicyEvaluator, max_count: int) -> Tensor:
        streams = evaluator.create_streams("gradient")
        corners = sample_grid(evaluator.attack_size, 2, max_count - 2, streams)
        candidates = torch.nn.functional.pad(corners, (0, 1, 0, 2))
        candidates[:, -2:, -1] = corners.new_tensor([-1, 1])
        return candidates

    def compute_attack(self, parameters: Tensor, env: AttackEnv) -> Tensor:
        attack, gain = parameters[..., :-1].clone(), parameters[..., -1:]
        if env.space and env.space.direction_size:
            attack[..., -env.space.direction_size :] += gain * env.encode_action(env.action).sign()
        return attack


def sample_grid(size: int, side: int, max_count: int, streams: Streams) -> Tensor:
    """[seeds, points, size]: the grid over [-1, 1]^size, or `max_count` random points of it."""
    levels = torch.linspace(-1, 1, side, device=streams.device)
    if side**size > max_count:
        return levels[(side * streams.uniform(max_count, size)).long()]
    points = torch.cartesian_prod(*[levels] * size).view(-1, size)
    return points.expand(len(streams.generators), -1, -1)
