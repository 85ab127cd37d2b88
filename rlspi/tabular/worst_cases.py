"""Minimising Pᵀv over sets that have no closed form. All rows are solved at once."""

from collections.abc import Callable

import torch
from torch import Tensor

from rlspi.tabular.rows import Complement, Moments

LOG_TILT_RANGE = (-60.0, 60.0)
KL_TOLERANCE = 4e-15
KL_ITERATIONS = 100


def minimize_in_ellipsoid(
    nominal: Tensor, values: Tensor, scale: Tensor, budget: Tensor, complement: Complement | None
) -> tuple[Tensor, Tensor]:
    """The worst P with Σ (P − P°)² / scale ≤ budget and P = 0 where scale = 0, and its Pᵀv.

    Given the states that keep some mass, the minimiser has a closed form. A state that it makes
    negative has no mass in the true minimiser either, so those are removed until none is left.
    The states of `complement` have scale 1, and their mass is not among the returned columns.
    """
    removal_cost = torch.where(scale > 0, nominal**2 / scale, 0)
    removed = scale == 0
    shape = torch.broadcast_tensors(*(x[..., :1] for x in (nominal, values, scale, budget)))[
        0
    ].shape
    threshold = values.new_full(shape, torch.inf)
    zero = values.new_zeros(())
    tail = complement.compute_moments(threshold) if complement else Moments(zero, zero, zero)
    while True:
        weight = scale * ~removed
        # Relative to the minimum, ties are exactly 0 and have no variance by rounding.
        minimum = values.where(~removed, torch.inf).amin(-1, keepdim=True)
        minimum = minimum.minimum(tail.mean.where(tail.size > 0, torch.inf))
        excess, tail_excess = values - minimum, tail.mean - minimum
        total = _sum(weight) + tail.size
        mean = (_sum(weight * excess) + tail.size * tail_excess) / total
        deviation = _sum(weight * (excess - mean) ** 2) + tail.squared_deviation
        deviation = deviation + tail.size * (tail_excess - mean) ** 2
        freed = _sum(nominal * removed)
        remaining = (budget - _sum(removal_cost * removed) - freed**2 / total).clamp(min=0)
        slope = torch.where(deviation > 0, remaining / deviation, 0).sqrt()
        worst = nominal * ~removed + weight * (freed / total - slope * (excess - mean))

        converged = not (worst < 0).any()
        if complement:
            zero_crossing = (
                minimum + mean + torch.where(slope > 0, freed / total / slope, torch.inf)
            )
            threshold = threshold.minimum(zero_crossing)
            previous_size, tail = tail.size, complement.compute_moments(threshold)
            converged &= tail.size.equal(previous_size)
        if converged:
            kept = _sum(nominal * ~removed * excess)
            return worst, (minimum + kept + freed * mean - slope * deviation)[..., 0]
        removed = removed | (worst < 0)


def minimize_in_kl_ball(nominal: Tensor, values: Tensor, radius: Tensor) -> Tensor:
    """The worst distribution with KL(P ‖ P°) ≤ radius.

    It is P ∝ P° · exp(−tilt · v), and its divergence grows with the tilt. Newton's method finds
    the logarithm of the tilt, and bisection takes over whenever a step leaves the bracket.
    """
    minimum = values.where(nominal > 0, torch.inf).amin(-1, keepdim=True)
    values = torch.where(nominal > 0, values - minimum, 0)
    values = values / values.amax(-1, keepdim=True).clamp(min=1e-300)
    minimizer_mass = nominal * (values == 0)
    unconstrained = radius >= -_sum(minimizer_mass).log()
    converged = unconstrained | (radius == 0)

    low, high = (torch.full_like(converged, end, dtype=values.dtype) for end in LOG_TILT_RANGE)
    log_tilt = (radius / 2).sqrt().log().clamp(low, high)
    for _ in range(KL_ITERATIONS):
        tilt = log_tilt.exp()
        worst, divergence, variance = _apply_tilt(nominal, values, tilt)
        excess = divergence - radius
        converged = converged | (excess.abs() <= KL_TOLERANCE * (1 + radius))
        if converged.all():
            break
        low, high = torch.where(excess < 0, log_tilt, low), torch.where(excess > 0, log_tilt, high)
        newton = log_tilt - (divergence / radius).log() * divergence / (tilt**2 * variance)
        bracketed = torch.where((newton > low) & (newton < high), newton, (low + high) / 2)
        log_tilt = torch.where(converged, log_tilt, bracketed)
    return torch.where(unconstrained, minimizer_mass / _sum(minimizer_mass), worst)


def maximize_within_budget(
    solve_relaxation: Callable[[Tensor], tuple[Tensor, Tensor, Tensor]], budget: Tensor
) -> Tensor:
    """The solution [..., C] of a linear program with the largest gain at a cost within `budget`.

    `solve_relaxation(λ)` returns the solution that maximises gain − λ · cost, with its cost and
    gain [..., 1]; the zero solution must be feasible. Two solutions bracket the budget, and the
    slope between them is the next λ. That finds a new vertex or proves their mixture optimal, so
    the result is exact after finitely many steps.
    """
    upper = solve_relaxation(torch.zeros_like(budget))
    lower = tuple(map(torch.zeros_like, upper))
    active = upper[1] > budget
    while active.any():
        multiplier = ((upper[2] - lower[2]) / (upper[1] - lower[1])).where(active, 0)
        vertex = solve_relaxation(multiplier)
        active = active & (vertex[1] > lower[1]) & (vertex[1] < upper[1])
        over_budget = vertex[1] > budget
        upper = _select(active & over_budget, vertex, upper)
        lower = _select(active & ~over_budget, vertex, lower)
    fraction = torch.where(upper[1] > budget, (budget - lower[1]) / (upper[1] - lower[1]), 1)
    return torch.lerp(lower[0], upper[0], fraction)


def _select(
    condition: Tensor, first: tuple[Tensor, ...], second: tuple[Tensor, ...]
) -> tuple[Tensor, Tensor, Tensor]:
    solution, cost, gain = (
        torch.where(condition, *pair) for pair in zip(first, second, strict=True)
    )
    return solution, cost, gain


def _apply_tilt(nominal: Tensor, values: Tensor, tilt: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """P ∝ P° · exp(−tilt · v), its divergence from P°, and the variance of v under it."""
    weights = nominal * (-tilt * values).exp()
    total = _sum(weights)
    tilted = weights / total
    mean = _sum(tilted * values)
    return tilted, -tilt * mean - total.log(), _sum(tilted * (values - mean) ** 2)


def _sum(rows: Tensor) -> Tensor:
    return rows.sum(-1, keepdim=True)
