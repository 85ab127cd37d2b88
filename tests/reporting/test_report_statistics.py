import numpy as np
import pytest
from scipy import stats

from rhucrl.reporting.statistics import (
    Curve,
    Estimate,
    compute_iqm_interval,
    pool_curves,
    pool_rates,
    pool_values,
)
from rhucrl.reporting.text import format_number

DISTRIBUTIONS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "exponential": lambda rng, size: -rng.exponential(size=size),
    "lognormal": lambda rng, size: -rng.lognormal(size=size),
    "two equal modes": lambda rng, size: rng.normal(size=size) - 4 * (rng.random(size) < 0.5),
    "occasional failure": lambda rng, size: rng.normal(size=size) - 10 * (rng.random(size) < 0.2),
}


@pytest.mark.parametrize("seed_count", [2, 3, 5, 40])
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_intervals_cover_the_true_iqm(seed_count, distribution):
    sample, rng = DISTRIBUTIONS[distribution], np.random.default_rng(0)
    true_iqm = stats.trim_mean(sample(rng, 200_000), 0.25)
    trial_count = 500 if seed_count == 5 else 4000  # only five seeds need the slow bootstrap
    low, high = compute_iqm_interval(sample(rng, (seed_count, trial_count)))
    assert 0.9 <= np.mean((low <= true_iqm) & (true_iqm <= high)) < 0.995


def test_the_iqm_ignores_the_lowest_and_highest_quarter():
    assert pool_values([1000.0, 1.0, 2.0, 6.0, -1000.0]).value == 3


def test_with_many_seeds_the_interval_is_as_narrow_as_the_bootstraps():
    values = np.random.default_rng(0).exponential(100, 200)
    expected = stats.bootstrap(
        (values,), lambda x, axis: stats.trim_mean(x, 0.25, axis=axis), method="percentile", rng=1
    ).confidence_interval
    tolerance = 0.1 * (expected.high - expected.low)
    assert pool_values(list(values)).interval == pytest.approx(tuple(expected), abs=tolerance)


def test_the_order_of_seeds_does_not_matter():
    values = [3.0, -1.0, 8.0, 2.0, 40.0]
    assert pool_values(values).interval == pool_values(values[::-1]).interval


def test_one_seed_has_no_interval():
    assert pool_values([3.0]).interval is None


@pytest.mark.parametrize("seed_count", [2, 3, 5])
@pytest.mark.parametrize("true_rate", [0.02, 0.3])
def test_pooled_rates_cover_the_true_rate_and_stay_probabilities(seed_count, true_rate):
    rates = [Estimate(k / 16, tuple(stats.binomtest(k, 16).proportion_ci())) for k in range(17)]
    counts = np.random.default_rng(0).binomial(16, true_rate, (60, seed_count))
    low, high = np.array([pool_rates([rates[k] for k in row]).interval for row in counts]).T
    assert np.mean((low <= true_rate) & (true_rate <= high)) >= 0.9
    assert 0 <= low.min() < high.max() <= 1


def test_curves_are_pooled_only_where_all_seeds_have_data():
    def make_line(x, slope):
        return Curve(np.array(x), slope * np.array(x))

    pooled = pool_curves([make_line([0.0, 4, 10], 1), make_line([2.0, 5, 8], 3)])
    assert pooled.x.tolist() == [2, 4, 5, 8]
    assert pooled.y == pytest.approx(2 * pooled.x)
    assert pool_curves([make_line([0.0, 1], 1), make_line([2.0, 3], 1)]) is None


@pytest.mark.parametrize("seed_count", [2, 5])
def test_a_band_is_the_tables_interval_at_each_point(seed_count):
    samples = np.random.default_rng(0).exponential(size=(seed_count, 3))
    band = pool_curves([Curve(np.arange(3.0), y) for y in samples]).band
    assert pytest.approx(np.array([pool_values(list(y)).interval for y in samples.T])) == band.T


@pytest.mark.parametrize(
    ("value", "expected"),
    [(-312.34, "−312.3"), (12345.6, "12,346"), (0.0123456, "0.0123"), (4e-5, "4e−05"), (0.0, "0")],
)
def test_numbers_keep_their_leading_digits(value, expected):
    assert format_number(value) == expected
