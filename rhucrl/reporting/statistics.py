"""The interquartile mean (IQM) over seeds, and its confidence interval."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # imports scipy.stats on first use, which under four seeds never need
from numpy.typing import NDArray

Array = NDArray[np.float64]

CONFIDENCE = 0.95
UNTRIMMED_CONFIDENCE = 0.97  # below four seeds, Student's t at 95% undercovers bimodal returns
TRIMMED_FRACTION = 0.25
RESAMPLE_COUNT = 2000
MAX_BOOTSTRAP_SEEDS = 32  # beyond this the two intervals agree, and resampling only costs time
MAX_CURVE_POINTS = 100


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Curve:
    """`y` against an increasing `x`, both [points], with an optional interval [2, points]."""

    x: Array
    y: Array
    band: Array | None = None


def compute_iqm(samples: Array, axis: int = 0) -> Array:
    if TRIMMED_FRACTION * samples.shape[axis] < 1:
        return np.asarray(samples.mean(axis))
    return np.asarray(scipy.stats.trim_mean(samples, TRIMMED_FRACTION, axis=axis))


def compute_iqm_interval(samples: Array) -> Array:
    """[seeds, ...] -> [2, ...]: the union of the trimmed t interval and the percentile bootstrap.

    The bootstrap stays within the range of `samples`, so it undercovers with few seeds. The t
    interval (Tukey and McLaughlin) undercovers when trimming removes one of two modes.
    """
    samples = np.sort(samples, axis=0)  # the result must not depend on the order of the seeds
    seed_count = len(samples)
    trim_count = int(TRIMMED_FRACTION * seed_count)
    kept_count = seed_count - 2 * trim_count
    winsorized = samples.clip(samples[trim_count], samples[-1 - trim_count])
    error = np.sqrt(seed_count * winsorized.var(axis=0) / (kept_count * (kept_count - 1)))
    confidence = CONFIDENCE if trim_count else UNTRIMMED_CONFIDENCE
    margin = scipy.special.stdtrit(kept_count - 1, (1 + confidence) / 2) * error
    iqm = compute_iqm(samples)
    low, high = iqm - margin, iqm + margin
    if trim_count and seed_count <= MAX_BOOTSTRAP_SEEDS:
        bootstrap = scipy.stats.bootstrap(
            (samples,),
            compute_iqm,
            n_resamples=RESAMPLE_COUNT,
            confidence_level=CONFIDENCE,
            method="percentile",
            rng=0,
        ).confidence_interval
        low, high = np.minimum(low, bootstrap.low), np.maximum(high, bootstrap.high)
    return np.stack([low, high])


def pool_values(values: Sequence[float]) -> Estimate:
    """One seed gives no variance between seeds, so it gets no interval."""
    if len(values) == 1:
        return Estimate(values[0])
    low, high = compute_iqm_interval(np.array(values)).tolist()
    return Estimate(float(compute_iqm(np.array(values))), (low, high))


def pool_rates(rates: Sequence[Estimate]) -> Estimate:
    """The interval includes the seeds' binomial ones: equal counts don't make a rate certain."""
    pooled = pool_values([rate.value for rate in rates])
    bounds = np.array([rate.interval or (rate.value, rate.value) for rate in rates])
    candidates = np.clip([*compute_iqm(bounds), *(pooled.interval or ())], 0, 1).tolist()
    return Estimate(pooled.value, (min(candidates), max(candidates)))


def pool_curves(curves: Sequence[Curve]) -> Curve | None:
    """The IQM of the seeds' curves, over the range of x that they all cover."""
    if len(curves) < 2:
        return Curve(curves[0].x, curves[0].y) if curves else None
    x = np.unique(np.concatenate([curve.x for curve in curves]))
    x = x[(x >= max(c.x[0] for c in curves)) & (x <= min(c.x[-1] for c in curves))]
    if len(x) == 0:
        return None
    x = x[np.linspace(0, len(x) - 1, min(len(x), MAX_CURVE_POINTS)).round().astype(int)]
    samples = np.stack([np.interp(x, curve.x, curve.y) for curve in curves])
    return Curve(x, compute_iqm(samples), compute_iqm_interval(samples))
