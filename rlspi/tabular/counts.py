"""Nominal rows and L1 radii from transition counts, with a confidence guarantee.

‖P̂ − P‖₁ is twice the largest P̂(B) − P(B) over sets B of successors, and the count of each B is
binomial. The failure probability is divided among the visited pairs, then among the sizes of B,
then among the sets of each size. The maximum is attained at a set of observed successors, so a
row with k of them pays only for the sizes up to k: about k · log S nats, where Hoeffding's
inequality with a union over all sets pays S · log 2.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from rlspi import checks
from rlspi.tabular.sets import L1Ball
from rlspi.tabular.tables import Table, TableLike, convert_table

BISECTION_STEPS = 50
MAX_RADIUS = 2.0  # contains every distribution


class Estimate(NamedTuple):
    transitions: Tensor  # [..., S, A, S]; a COO tensor if the counts are sparse
    uncertainty: L1Ball

    @property
    def radii(self) -> Tensor:
        """[..., S, A]."""
        return self.uncertainty.radius


def from_counts(counts: TableLike, confidence: float = 0.95) -> Estimate:
    """The empirical rows of `counts` [..., S, A, S], and L1 balls around them.

    With probability `confidence`, every true row is in its ball. The robust value of every policy
    is then a lower bound on its true value. An unvisited pair's ball holds all distributions.
    """
    checks.require("confidence", confidence, "above 0 and below 1", lambda x: (x > 0) & (x < 1))
    table = convert_table("counts", counts)
    checks.require("counts", table.values, "whole numbers from 0", lambda x: x == x.floor().abs())
    totals, pairs = table.sum_rows(), table.keys // table.state_count
    radius = _compute_radii(table, totals, 1 - confidence).unflatten(-1, table.shape[:2])

    all_pairs = torch.arange(totals.shape[-1], device=pairs.device)
    self_loops = all_pairs * table.state_count + all_pairs // table.action_count
    frequencies = table.values / totals[..., pairs].clamp(min=1)
    values = torch.cat([frequencies, (totals == 0).double()], dim=-1)
    rows = replace(table, keys=torch.cat([table.keys, self_loops]), values=values)
    return Estimate(rows.to_tensor(), L1Ball(radius, per_pair=True))


def _compute_radii(counts: Table, totals: Tensor, failure_probability: float) -> Tensor:
    """[..., S · A], like the row sums `totals`. Pairs are numbered across the whole batch."""
    state_count, pair_count = counts.state_count, totals.shape[-1]
    values = counts.values.reshape(totals.numel() // pair_count, len(counts.keys))
    members, positions = values.nonzero(as_tuple=True)
    pairs = members * pair_count + counts.keys[positions] // state_count
    entries = values[members, positions]
    order = entries.argsort()
    entries = entries[order[pairs[order].argsort(stable=True)]]  # ascending within each row

    # A row's entry number j stands for its sets of size j, whose counts are in [least, most].
    starts, ends = (torch.searchsorted(pairs, pairs, right=right) for right in (False, True))
    sizes = torch.arange(1, len(pairs) + 1, device=pairs.device) - starts
    cumulative = torch.nn.functional.pad(entries.cumsum(0), (1, 0))
    least = cumulative[starts + sizes] - cumulative[starts]
    most = cumulative[ends] - cumulative[ends - sizes]
    visited_counts = totals.count_nonzero(-1).double().flatten()[members]
    log_level = (failure_probability / visited_counts).log()
    log_level += _compute_log_weight(sizes.double(), state_count)

    gaps = _bound_binomial_gap(least, most, totals.take(pairs), log_level)
    gaps = gaps.where(sizes < state_count, 0)  # the set of all states has probability 1
    radii = totals.new_zeros(totals.numel()).scatter_reduce_(0, pairs, 2 * gaps, "amax")
    return radii.view_as(totals).where(totals > 0, MAX_RADIUS)


def _compute_log_weight(sizes: Tensor, state_count: int) -> Tensor:
    """The weight of one set of each size. Over all sets, the weights sum to at most 1.

    Half is uniform over the sets, which suits dense rows. The rest is 1 / (j (j + 1)) for size j.
    """
    complements = state_count - sizes
    log_count = math.lgamma(state_count + 1) - (sizes + 1).lgamma() - (complements + 1).lgamma()
    by_size = -log_count - (sizes * (sizes + 1)).log()
    return by_size.logaddexp(sizes.new_tensor(-state_count * math.log(2))) - math.log(2)


def _bound_binomial_gap(least: Tensor, most: Tensor, total: Tensor, log_level: Tensor) -> Tensor:
    """An upper bound on count / total − p at level exp(`log_level`), for counts in [least, most].

    It is the smaller of two tail bounds: Chernoff's, P(X ≥ c) ≤ exp(−n KL(c / n, p)), and that
    of Zubkov and Serov, P(X ≥ c) ≤ Φ(−√(2 n KL((c − 1) / n, p))).
    """
    chernoff = _maximize_gap(least / total, most / total, -log_level / total)
    quantile = torch.special.ndtri(log_level.exp())  # −∞ on underflow, where Chernoff's applies
    divergence = quantile**2 / (2 * total)
    normal = _maximize_gap((least - 1) / total, (most - 1) / total, divergence) + 1 / total
    return chernoff.minimum(normal)


def _maximize_gap(low: Tensor, high: Tensor, divergence: Tensor) -> Tensor:
    """The largest x − p with low ≤ x ≤ high and KL(x, p) ≤ divergence, a convex problem.

    Without the bounds on x, the optimum is on the curve p = 1 / t − 1 / (eᵗ − 1),
    x = p + t p (1 − p), along which the divergence grows with t.
    """
    lower, upper = torch.full_like(low, -15.0), torch.full_like(low, 15.0)  # of log t
    for _ in range(BISECTION_STEPS):
        middle = (lower + upper) / 2
        tilt = middle.exp()
        probability = 1 / tilt - 1 / tilt.expm1()
        frequency = (probability + tilt * probability * (1 - probability)).clamp(max=1)
        inside = _compute_binary_kl(frequency, probability) <= divergence
        lower, upper = middle.where(inside, lower), upper.where(inside, middle)
    frequency = frequency.clamp(low, high)

    lower, upper = torch.zeros_like(low), frequency  # of p
    for _ in range(BISECTION_STEPS):
        middle = (lower + upper) / 2
        inside = _compute_binary_kl(frequency, middle) <= divergence
        lower, upper = lower.where(inside, middle), middle.where(inside, upper)
    return frequency - lower


def _compute_binary_kl(x: Tensor, p: Tensor) -> Tensor:
    return x.xlogy(x / p) + (1 - x).xlogy(1 - x) - (1 - x) * (-p).log1p()
