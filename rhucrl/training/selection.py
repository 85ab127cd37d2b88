"""The output rule: the snapshot with the best pessimistic return under the final model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rhucrl.algorithms.deep.agent import AgentBatch, AgentWeights
from rhucrl.algorithms.deep.algorithm import DeepAlgorithm
from rhucrl.attackers import Attacker, PolicyEvaluator, create_attackers, derive_budget
from rhucrl.attackers.budget import MAX_SMALL_OBSERVATION_SIZE, MAX_TRAINING_ENVS
from rhucrl.attackers.q_learning import QLearningAttacker
from rhucrl.auditing.scores import Score, score_attackers
from rhucrl.nn.scaler import compute_moments
from rhucrl.settings.audit import AuditSettings
from rhucrl.training.model_env import ModelEnv

STEPS_PER_UPDATE = 128
PARALLEL_ENVS = 1024  # for each snapshot
SCRIPTED_EPISODES = 32
BEAM_EPISODES = (
    4  # few and wide, since an attack that only a wide beam finds works from most starts
)
BEAM_WIDTHS = 8, 128
STANDARD_ERRORS = 2  # subtracted from the estimate, for its sampling error
# Also subtracted, for attacks that the search missed: this many standard deviations of the reward
# for each step of the horizon.
SEARCH_ALLOWANCE = 0.02


class WorstScore(NamedTuple):
    mean: float
    std: float  # of one episode's return
    episode_count: int
    start_error: float  # the standard error that the worst attacker's few start states alone cause


@torch.no_grad()
def select_agents(
    algorithm: DeepAlgorithm, candidates: AgentWeights, extra_starts: Tensor | None = None
) -> tuple[Tensor, Sequence[float | None]]:
    """The index [seeds, 1] of each seed's best candidate, and that one's pessimistic return.

    Scripted attackers screen the candidates. The finalists, always including the last, then face
    all attackers side by side, while η follows the value that each one's trained attacker learns.
    An algorithm without a pessimistic game outputs its last candidate, with no estimate.
    `extra_starts` [seeds, n, obs] are first observations of episodes, besides the algorithm's.
    """
    seeds, count, device = algorithm.seeds, candidates.network.shape[1], algorithm.device
    if "pessimistic" not in algorithm.settings.algorithm.games:
        return torch.full((len(seeds), 1), count - 1, device=device), [None] * len(seeds)
    settings, adversary = algorithm.settings.learner.selection, algorithm.adversary
    steps, horizon = settings.attack_steps, algorithm.spec.horizon
    observation_size = algorithm.sizes.state
    starts, start_counts = algorithm.list_starts(settings.starts, extra_starts)
    audit = AuditSettings(
        parallel=PARALLEL_ENVS,
        episodes=max(2, min(settings.starts, SCRIPTED_EPISODES)),
        search_steps=math.ceil(steps / 16),
        updates=math.ceil(steps / STEPS_PER_UPDATE),
    )
    budget = derive_budget(audit, horizon, observation_size, adversary.size)
    beam_width = steps // (horizon * BEAM_EPISODES * budget.num_corners)
    budget = replace(
        budget,
        beam_episodes=min(BEAM_EPISODES, budget.scored_episodes),
        beam_width=min(max(beam_width, BEAM_WIDTHS[0]), BEAM_WIDTHS[1]),
        trained_episodes=max(2, settings.starts),
        training_envs=MAX_TRAINING_ENVS,
        training_steps=MAX_TRAINING_ENVS * math.ceil(steps / MAX_TRAINING_ENVS),
    )

    def attack(indices: list[list[int]], attackers: dict[str, Attacker]) -> list[list[WorstScore]]:
        """The lowest score of each seed's snapshots at `indices`."""
        width, trained = len(indices[0]), attackers.get("trained")
        gradient = (
            trained.compute_value_gradient if isinstance(trained, QLearningAttacker) else None
        )
        weights = candidates.take(torch.tensor(indices, device=device))
        agents = AgentBatch(algorithm.learner.policies.agent, weights)
        rows = [seed for seed in seeds for _ in range(width)]
        noisy, exact = (
            PolicyEvaluator(
                partial(ModelEnv, algorithm, starts, width, gradient, is_noisy),
                agents,
                rows,
                budget,
            )
            for is_noisy in (True, False)
        )
        # Among its many paths the beam would choose the unluckiest, which no replay could repeat.
        exact.attackers = noisy.attackers
        results = {
            name: (exact if name == "beam" else noisy).run_attacker(name, attacker)
            for name, attacker in attackers.items()
        }
        scores = [_find_worst_score(score_attackers(results, row)) for row in range(len(rows))]
        return [scores[first : first + width] for first in range(0, len(scores), width)]

    scripted = ["constant"] if adversary.per_episode else ["constant", "bang_bang"]
    scripted, search = scripted if adversary.size else [], []
    is_small = observation_size <= MAX_SMALL_OBSERVATION_SIZE
    if is_small and "bang_bang" in scripted and not adversary.uses_chance:
        search = ["beam"]

    finalists = [list(reversed(range(count)))[: settings.finalists] for _ in seeds]
    if scripted and 1 < settings.finalists < count:
        screened = attack([list(range(count - 1))] * len(seeds), create_attackers(scripted, {}))
        for chosen, scores in zip(finalists, screened, strict=True):
            ranked = sorted(range(count - 1), key=lambda i: scores[i].mean)[::-1]
            chosen[1:] = ranked[: settings.finalists - 1]

    data = algorithm.buffer.transitions
    reward_stds = compute_moments(data.reward[..., None], data.valid)[1].flatten().tolist()
    final = attack(finalists, create_attackers(["trained", *scripted, *search], {}))
    best_indices, returns = [], []
    for row, (chosen, scores) in enumerate(zip(finalists, final, strict=True)):
        allowance = SEARCH_ALLOWANCE * horizon * reward_stds[row]
        # An earlier agent must lead the last one by more than the search's noise.
        means = [score.mean for score in scores]
        means[0] += allowance + scores[0].start_error
        best = means.index(max(means))
        # More episodes than start states don't reduce the error that comes from the start states.
        error = scores[best].std / math.sqrt(min(start_counts[row], scores[best].episode_count))
        best_indices.append([chosen[best]])
        returns.append(scores[best].mean - STANDARD_ERRORS * error - allowance)
    return torch.tensor(best_indices, device=device), returns


def _find_worst_score(scores: Mapping[str, Score]) -> WorstScore:
    """The lowest mean. An attacker with few episodes takes its variance from the one with most."""
    worst = min(scores.values(), key=lambda score: np.nan_to_num(score.mean, nan=-math.inf))
    samples = max((score.samples for score in scores.values()), key=len)
    std = max(float(samples.std()), worst.standard_error * math.sqrt(len(samples)))
    start_error = float(samples.std()) / math.sqrt(len(worst.samples))
    return WorstScore(
        float(np.nan_to_num(worst.mean, nan=-math.inf)), std, len(samples), start_error
    )
