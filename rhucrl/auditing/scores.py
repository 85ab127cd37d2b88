"""Mean returns and termination rates, with their confidence intervals."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, stdtrit

from rhucrl.attackers import EpisodeResults

type Returns = NDArray[np.float64]


@dataclass(frozen=True)
class Score:
    """An estimate of an expected return."""

    samples: Returns
    standard_error: float
    support: tuple[float, float]  # the range of returns that an episode not yet seen might have

    @property
    def mean(self) -> float:
        return float(self.samples.mean())

    def compute_bound(self, level: float) -> float:
        """A lower confidence bound for `level` below 0.5, or else an upper one.

        It is the wider of Student's t and Gaffke's bound, which accounts for failures too rare to
        show in the samples. Gaffke's is a quantile of a Dirichlet-weighted mean of the samples
        and one end of the support. That distribution is approximated by the Beta with the same
        moments, which gives exactly the Clopper-Pearson bound where there are two outcomes.
        """
        student = self.mean + self.standard_error * float(stdtrit(len(self.samples) - 1, level))
        values = np.append(self.samples, self.support[level > 0.5])
        gaffke, width = float(values.min()), float(np.ptp(values))
        if width > 0:
            unit = (values - gaffke) / width
            mean, variance = unit.mean(), unit.var() / (len(unit) + 1)
            size = mean * (1 - mean) / variance - 1
            gaffke += width * float(betaincinv(mean * size, (1 - mean) * size, level))
        return max(student, gaffke) if level > 0.5 else min(student, gaffke)


def compute_score(returns: Returns, partial_returns: Collection[float] = ()) -> Score:
    """`partial_returns` are what the episodes would have returned had they ended early."""
    possible = [returns.min(), returns.max(), *partial_returns]
    error = float(np.sqrt(returns.var(ddof=1) / len(returns)))
    return Score(returns, error, (min(possible), max(possible)))


def adjust_score(score: Score, reference: Returns) -> Score:
    """The score of a costly attacker that played only the first of `reference`'s episodes.

    Much of a return's variance comes from the start state. The cheap attacker behind `reference`
    shows how much harder than usual the shared episodes were, and that is subtracted: the
    regression estimator of two-phase sampling.
    """
    returns = score.samples
    shared = reference[: len(returns)]
    (shared_variance, covariance), _ = np.cov(shared, returns)
    slope = np.clip(covariance / shared_variance, 0, 1) if shared_variance > 0 else 0.0
    adjusted = returns - slope * (shared - reference.mean())
    variance = returns.var(ddof=1) / len(reference)
    variance += adjusted.var(ddof=1) * (1 / len(returns) - 1 / len(reference))
    return replace(score, samples=adjusted, standard_error=float(np.sqrt(variance)))


def score_attackers(results: Mapping[str, EpisodeResults], index: int) -> dict[str, Score]:
    """Each attacker's score for the seed at `index`, with `trained` as the reference."""
    scores = {}
    for name, result in results.items():
        ends = result.min_partial_return[index].min(), result.max_partial_return[index].max()
        scores[name] = compute_score(result.returns[index].cpu().numpy(), list(map(float, ends)))
    if "trained" in scores:
        reference = scores["trained"].samples
        for name, score in scores.items():
            if len(score.samples) < len(reference):
                scores[name] = adjust_score(score, reference)
    return scores


def compute_minimum_interval(scores: Collection[Score], confidence: float) -> tuple[float, float]:
    """A confidence interval for the lowest of the expected returns behind `scores`.

    The lowest of several means is biased low, so the upper end has Bonferroni's correction.
    """
    tail = (1 - confidence) / 2
    return (
        min(score.compute_bound(tail) for score in scores),
        min(score.compute_bound(1 - tail / len(scores)) for score in scores),
    )


def compute_binomial_interval(count: int, total: int, confidence: float) -> tuple[float, float]:
    """The exact (Clopper-Pearson) interval of a rate."""
    tail = (1 - confidence) / 2
    return (
        float(betaincinv(count, total - count + 1, tail)) if count > 0 else 0.0,
        float(betaincinv(count + 1, total - count, 1 - tail)) if count < total else 1.0,
    )
