import itertools
import math

import numpy as np
import pytest
import scipy.stats
import torch
from mdp_cases import create_random_mdp

import rlspi


@pytest.mark.parametrize("total", [1, 3, 20, 1000])
@pytest.mark.parametrize("state_count", [2, 5])
def test_radii_exceed_the_exact_binomial_bound_of_every_set(state_count, total):
    generator = np.random.default_rng(total)
    counts = generator.multinomial(
        total, generator.dirichlet([0.5] * state_count, (state_count, 1))
    )
    radii = rlspi.from_counts(counts, confidence=0.9).radii
    for row, radius in zip(counts[:, 0], radii[:, 0], strict=True):
        gaps = []
        for size in range(1, state_count):
            weight = (1 / (size * (size + 1) * math.comb(state_count, size)) + 0.5**state_count) / 2
            for count in map(sum, itertools.combinations(row[row > 0], size)):
                lower = scipy.stats.beta.ppf(0.1 / state_count * weight, count, total - count + 1)
                gaps.append(2 * (count / total - lower))
        assert max(gaps) - 1e-9 <= radius <= 1.3 * max(gaps) + 2 / total


@pytest.mark.parametrize("total", [5, 40, 300])
def test_the_exact_miss_probability_of_a_coin_is_within_the_confidence(total):
    heads = np.arange(total + 1)
    counts = np.zeros((total + 1, 2, 1, 2))
    counts[:, 0, 0] = np.c_[heads, total - heads]
    radii = rlspi.from_counts(counts, confidence=0.8).radii[:, 0, 0].numpy()
    probabilities = np.linspace(0, 1, 201)[:, None]
    missed = 2 * abs(heads / total - probabilities) > radii
    miss_probability = (scipy.stats.binom.pmf(heads, total, probabilities) * missed).sum(-1)
    assert 0.005 < miss_probability.max() <= 0.2


def test_the_robust_value_bounds_the_true_value_with_unvisited_pairs():
    transitions, rewards = create_random_mdp(0, states=6, successors=3)
    generator = np.random.default_rng(0)
    totals = generator.choice([0, 5, 300], (40, 6, 2))
    estimate = rlspi.from_counts(generator.multinomial(totals, transitions.numpy()))
    assert (estimate.radii[torch.tensor(totals == 0)] == 2).all()

    def compute_coverage(uncertainty):
        solution = rlspi.robust_policy_iteration(estimate.transitions, rewards, 0.9, uncertainty)
        problem = transitions, rewards, 0.9, rlspi.L1Ball(0)
        true_values = rlspi.robust_policy_evaluation(*problem, solution.policy)
        return (solution.values <= true_values + 1e-7).all(-1).double().mean()

    assert compute_coverage(estimate.uncertainty) >= 0.95
    assert compute_coverage(rlspi.L1Ball(0)) < 0.5


def test_sparse_counts_give_sparse_rows_and_radii_far_below_hoeffdings():
    counts = (1000 * create_random_mdp(1, states=200, successors=3)[0]).round()
    dense, sparse = rlspi.from_counts(counts), rlspi.from_counts(counts.to_sparse())
    assert sparse.transitions.is_sparse
    assert sparse.transitions.to_dense().equal(dense.transitions)
    assert sparse.radii.equal(dense.radii)
    hoeffding = (2 / counts.sum(-1) * (200 * math.log(2) + math.log(400 / 0.05))).sqrt()
    assert (dense.radii < 0.4 * hoeffding).all()


def test_no_data_gives_the_largest_radius():
    assert (rlspi.from_counts(torch.zeros(3, 2, 3)).radii == 2).all()


@pytest.mark.parametrize(
    ("value", "confidence", "message"),
    [(-1, 0.9, "whole numbers from 0"), (0.5, 0.9, "whole numbers"), (1, 95, "confidence must be")],
)
def test_invalid_arguments_are_named(value, confidence, message):
    with pytest.raises(ValueError, match=message):
        rlspi.from_counts(torch.full((2, 1, 2), value), confidence)
