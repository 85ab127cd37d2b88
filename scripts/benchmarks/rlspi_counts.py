"""The coverage of from_counts by simulation, and its bound beside that of Hoeffding's radii.

    python scripts/benchmarks/rlspi_counts.py

Each trial draws new counts from one random MDP, and solves the robust MDP. "Rows" is the fraction
of trials in which every true row is in its set, and "Value" that in which the robust value is at
most the policy's true value in every state. "Gap" is the optimal value less the bound.
"""

import argparse
import math

import numpy as np
import torch
from torch import Tensor

import rlspi

ACTIONS, DISCOUNT = 2, 0.9
# States, successors of a pair, samples of a pair, and whether they come from one trajectory.
PROBLEMS = [
    (2, 2, 100, False),
    (10, 10, 100, False),
    (10, 10, 10_000, False),
    (10, 3, 3, True),
    (10, 3, 100, True),
    (50, 3, 100, False),
    (50, 3, 10_000, False),
    (50, 1, 100, False),
]


def sample_trajectory_counts(
    generator: np.random.Generator, transitions: np.ndarray, step_count: int, trial_count: int
) -> np.ndarray:
    """Under random actions, so that some pairs may stay unvisited."""
    counts, thresholds = np.zeros((trial_count, *transitions.shape)), transitions.cumsum(-1)
    states = np.zeros(trial_count, int)
    for _ in range(step_count):
        actions, uniform = (
            generator.integers(ACTIONS, size=trial_count),
            generator.random(trial_count),
        )
        successors = (thresholds[states, actions, :-1] < uniform[:, None]).sum(-1)
        counts[range(trial_count), states, actions, successors] += 1
        states = successors
    return counts


def compute_hoeffding_radii(counts: Tensor, confidence: float) -> Tensor:
    """√(2 / n · log(S · A · 2^S / δ))."""
    state_count = counts.shape[-1]
    log_level = math.log(state_count * ACTIONS / (1 - confidence)) + state_count * math.log(2)
    return (2 / counts.sum(-1) * log_level).sqrt().clamp(max=2)


def simulate(problem: tuple[int, int, int, bool], options: argparse.Namespace) -> list[str]:
    state_count, successor_count, sample_count, from_trajectory = problem
    generator, shape = np.random.default_rng(options.seed), (state_count, ACTIONS)
    support = generator.random((*shape, state_count)).argsort(-1) < successor_count
    weights = support * generator.exponential(size=support.shape)
    transitions, rewards = weights / weights.sum(-1, keepdims=True), generator.random(shape)
    if from_trajectory:
        step_count = sample_count * state_count * ACTIONS
        counts = sample_trajectory_counts(generator, transitions, step_count, options.trials)
    else:
        counts = generator.multinomial(sample_count, transitions, (options.trials, *shape))

    estimate = rlspi.from_counts(counts, options.confidence)
    hoeffding = compute_hoeffding_radii(torch.tensor(counts).double(), options.confidence)
    radii = torch.stack([estimate.radii, hoeffding, torch.zeros_like(hoeffding)])
    uncertainty = rlspi.L1Ball(radii, per_pair=True)
    solution = rlspi.robust_policy_iteration(estimate.transitions, rewards, DISCOUNT, uncertainty)
    true_mdp = rlspi.RobustMDP(transitions, rewards, DISCOUNT, rlspi.L1Ball(0))
    true_values = rlspi.robust_policy_evaluation(true_mdp, policy=solution.policy)

    errors = (estimate.transitions - torch.tensor(transitions)).abs().sum(-1)
    row_coverage = (errors <= estimate.radii).flatten(1).all(-1).double().mean()
    value_coverage = (solution.values <= true_values + 1e-7).all(-1).double().mean(-1)
    gaps = (rlspi.robust_policy_iteration(true_mdp).values - solution.values).mean((1, 2))
    return [
        f"{state_count}, {successor_count}",
        f"{sample_count:,}{', trajectory' * from_trajectory}",
        *(f"{coverage:.1%}" for coverage in (row_coverage, value_coverage[0], value_coverage[2])),
        *(f"{ours:.3g} / {theirs:.3g}" for ours, theirs, _ in (radii.mean((1, 2, 3)), gaps)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--confidence", type=float, default=0.95)
    parser.add_argument("--seed", type=int, default=100)
    options = parser.parse_args()
    header = ["States, successors", "Samples a pair", "Rows", "Value", "Value at radius 0"]
    header += ["Radius, ours / Hoeffding", "Gap, ours / Hoeffding"]
    for cells in header, ["---"] * len(header), *(simulate(each, options) for each in PROBLEMS):
        print("| " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main()
