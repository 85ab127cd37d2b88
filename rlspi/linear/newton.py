"""Solving the projected equation by linear solves, in place of hundreds of plain steps."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from rlspi.linear.equation import ProjectedEquation

REUSE_RATIO = 0.7  # a factorisation is reused while it multiplies the residual by at most this


class Iterate(NamedTuple):
    weights: Tensor  # [..., F, A]
    direction: Tensor  # A w + b + C(w)
    residual: Tensor  # [...]

    def where(self, condition: Tensor, other: "Iterate") -> "Iterate":
        matrix_condition = condition[..., None, None]
        return Iterate(
            self.weights.where(matrix_condition, other.weights),
            self.direction.where(matrix_condition, other.direction),
            self.residual.where(condition, other.residual),
        )


def solve_by_newton(
    equation: ProjectedEquation, weights: Tensor, threshold: Tensor, max_solves: int
) -> tuple[Iterate, int]:
    """Return the last iterate, and the number of factorisations.

    Each one fixes the greedy actions and the worst cases, which makes the equation linear: for
    LSPI, this is LSTD-Q. A member whose residual is within `threshold` is no longer updated.
    """
    current, solve_count = _evaluate(equation, weights), 0
    while (current.residual > threshold).any() and solve_count < max_solves:
        solve = _factorize(equation.compute_system_matrix(current.weights))
        solve_count += 1
        max_residual = torch.full_like(current.residual, torch.inf)
        while True:
            candidate = _evaluate(equation, current.weights + solve(current.direction))
            accepted = (current.residual > threshold) & ~(candidate.residual > max_residual)
            current = candidate.where(accepted, current)
            max_residual = REUSE_RATIO * current.residual
            if not (accepted & (current.residual > threshold)).any():
                break
    return current, solve_count


def _evaluate(equation: ProjectedEquation, weights: Tensor) -> Iterate:
    direction = equation.compute_direction(weights)
    return Iterate(weights, direction, equation.compute_norm(equation.project(direction)))


def _factorize(system: Tensor) -> Callable[[Tensor], Tensor]:
    factors, pivots, _ = torch.linalg.lu_factor_ex(system)

    def solve(direction: Tensor) -> Tensor:
        solved: Tensor = torch.linalg.lu_solve(factors, pivots, direction.flatten(-2)[..., None])
        return solved.reshape(direction.shape)

    return solve
