"""A few of the data's points, whose kernel functions stand in for those of all the others."""

from typing import NamedTuple

import torch
from torch import Tensor

from rhucrl.models.gp.kernel import compute_correlation

MIN_VARIANCE = 1e-11  # a point that the others explain better than this would add only rounding


class Basis(NamedTuple):
    """f(x) ≈ features(x) · weights, where the weights' prior is independent with variance 1."""

    centres: Tensor  # [..., m, inputs], divided by the lengthscales
    mixing: Tensor  # [..., m, m]

    def compute_features(self, points: Tensor) -> Tensor:
        """[..., n, inputs], divided by the lengthscales -> [..., n, m]."""
        return compute_correlation(points, self.centres) @ self.mixing

    def decorrelate(self, scatter: Tensor) -> tuple["Basis", Tensor, Tensor]:
        """Rotate so that `scatter`, the data's featuresᵀ features, becomes diagonal.

        The weights' posterior is then independent too, whatever an output's noise, so all outputs
        share the one large product in `features`. Returns the basis, rotation and diagonal.
        """
        energy, rotation = torch.linalg.eigh(scatter)
        return Basis(self.centres, self.mixing @ rotation), rotation, energy.clamp(min=0)


def choose_basis(points: Tensor, size: int) -> Basis:
    """Up to `size` of points [n, inputs], by a pivoted Cholesky factorisation.

    Each centre is the point with the most prior variance left by the centres before it.
    """
    factor = points.new_zeros(size, len(points))
    variance = points.new_ones(len(points))
    chosen: list[int] = []
    while len(chosen) < size and variance.max() > MIN_VARIANCE:
        done, pivot = factor[: len(chosen)], int(variance.argmax())
        covariance = compute_correlation(points[pivot, None], points)[0] - done[:, pivot] @ done
        factor[len(chosen)] = row = covariance / variance[pivot].sqrt()
        variance -= row.square()
        chosen.append(pivot)
    triangle = factor[: len(chosen), chosen]
    identity = torch.eye(len(chosen)).to(points)
    return Basis(points[chosen], torch.linalg.solve_triangular(triangle, identity, upper=True))
