"""Intervals must cover the true value as often as they state."""

import numpy as np
import pytest
from scipy import stats

from rhucrl.auditing.scores import (
    adjust_score,
    compute_binomial_interval,
    compute_minimum_interval,
    compute_score,
)

TRIALS = 600


def measure_coverage(intervals, expected):
    return np.mean([low <= expected <= high for low, high in intervals])


@pytest.mark.parametrize("count", [0, 1, 7, 20])
def test_binomial_interval_is_exact(count):
    expected = stats.binomtest(count, 20).proportion_ci(0.9)
    assert compute_binomial_interval(count, 20, 0.9) == pytest.approx(expected)


def test_without_a_sampled_failure_the_bound_is_clopper_pearsons():
    interval = compute_minimum_interval([compute_score(np.full(16, 1000.0), [0])], 0.95)
    assert interval == pytest.approx((1000 * stats.binomtest(16, 16).proportion_ci().low, 1000))


@pytest.mark.parametrize("episodes", [4, 16, 100])
@pytest.mark.parametrize("failure_rate", [0, 0.01, 0.15, 0.5])
def test_occasional_falls_are_covered(failure_rate, episodes):
    generator, shape = np.random.default_rng(0), (TRIALS, episodes)
    lengths = np.where(generator.random(shape) < failure_rate, generator.random(shape), 1)
    samples = lengths * generator.normal(3000, 30, shape)
    intervals = [compute_minimum_interval([compute_score(row, [3])], 0.95) for row in samples]
    assert measure_coverage(intervals, 3000 * (1 - failure_rate / 2)) >= 0.93


def test_interval_approaches_students_for_many_normal_returns():
    returns = np.random.default_rng(0).normal(size=1000)
    expected = stats.ttest_1samp(returns, 0).confidence_interval(0.9)
    actual = compute_minimum_interval([compute_score(returns)], 0.9)
    assert actual == pytest.approx(expected, abs=0.01)


def test_lowest_of_equally_good_attackers_is_covered():
    samples = np.random.default_rng(0).normal(size=(TRIALS, 5, 30))
    intervals = [compute_minimum_interval(list(map(compute_score, each)), 0.9) for each in samples]
    assert measure_coverage(intervals, 0) >= 0.9


@pytest.mark.parametrize(("shared_std", "max_error"), [(5.0, 0.35), (0.0, 0.2)])
def test_adjusted_score_has_low_variance_and_covers(shared_std, max_error):
    """Without the adjustment, 40 episodes with shared_std=5 would have an error of 0.8."""
    start, own, other = np.random.default_rng(0).normal(size=(3, TRIALS, 1000))
    pairs = zip(shared_std * start + own - 7, shared_std * start + other, strict=True)
    scores = [adjust_score(compute_score(returns[:40]), reference) for returns, reference in pairs]
    assert np.std([score.mean for score in scores]) < max_error
    intervals = [compute_minimum_interval([score], 0.9) for score in scores]
    assert measure_coverage(intervals, -7) > 0.87
