"""The exact GP: a dense Cholesky solve over all data, projected onto a basis for rollouts."""

from collections.abc import Iterator

import torch
from linear_operator.utils.cholesky import psd_safe_cholesky
from torch import Tensor

from rhucrl.errors import InputError
from rhucrl.models.base import Prediction
from rhucrl.models.gp.base import ROUNDING, GaussianProcess, Posterior
from rhucrl.models.gp.basis import choose_basis
from rhucrl.models.gp.kernel import CHUNK, compute_correlation, compute_gram_matrix
from rhucrl.settings.gp import GPSettings
from rhucrl.streams import Streams


class ExactGP(GaussianProcess):
    """A fit takes time cubic in the number of points, and memory quadratic in it."""

    def __init__(self, settings: GPSettings, inputs: int, outputs: int, streams: Streams) -> None:
        super().__init__(settings, inputs, outputs, streams, settings.rank)

    @staticmethod
    def check_size(settings: GPSettings, points: int) -> None:
        if points > settings.max_points:
            raise InputError(
                f"model=gp takes at most {settings.max_points:,} transitions "
                f"(model.gp.max_points), and this run needs {points:,}. "
                "Use model=sparse_gp, or fewer episodes."
            )

    @classmethod
    def estimate_fit_memory(
        cls, settings: GPSettings, points: int, inputs: int, outputs: int
    ) -> int:
        """The kernel matrix, the factor in use and the next one, the features, and one chunk."""
        numbers = points * (3 * points + 6 * settings.rank + 5 * CHUNK)
        return super().estimate_fit_memory(settings, points, inputs, outputs) + 8 * numbers

    def fit(self, inputs: Tensor, targets: Tensor, valid: Tensor, streams: Streams) -> None:
        self.check_size(self.settings, int(valid.sum(1).max()))
        super().fit(inputs, targets, valid, streams)

    def posterior(
        self, inputs: Tensor, targets: Tensor, valid: Tensor, queries: Tensor
    ) -> Prediction:
        """What `forward` approximates: the full posterior given the data that `fit` was given.

        Float64, differentiable in queries [seeds, n, inputs], and as slow as a fit.
        """
        seeds = [
            self._compute_seed_posterior(
                seed, inputs[seed, rows], targets[seed, rows], queries[seed]
            )
            for seed, rows in enumerate(valid)
        ]
        return Prediction(*map(torch.stack, zip(*seeds, strict=True)))

    def _compute_seed_posterior(
        self, seed: int, inputs: Tensor, targets: Tensor, queries: Tensor
    ) -> Prediction:
        learned = self.get_hyperparameters(seed)
        points = inputs.double() / learned.lengthscale
        cross = compute_correlation(queries.double() / learned.lengthscale, points)
        solved = [
            _condition_on(factor, target, cross)
            for factor, target in zip(
                _compute_cholesky_factors(points, learned.ridge), targets.double().T, strict=True
            )
        ]
        mean, explained = (torch.stack(part, 1) for part in zip(*solved, strict=True))
        epistemic = learned.signal * (1 - explained).clamp(min=ROUNDING).sqrt()
        return Prediction(mean, epistemic, learned.noise.expand_as(mean))

    def _condition(self, points: Tensor, targets: Tensor, ridge: Tensor) -> Posterior:
        basis = choose_basis(points, self.settings.rank)
        features = basis.compute_features(points)
        basis, rotation, _ = basis.decorrelate(features.T @ features)
        cross = (features @ rotation).T  # the weights' covariance with the data
        solved = [
            (*_condition_on(factor, target, cross), (factor.diagonal() / noise.sqrt()).log().sum())
            for factor, target, noise in zip(
                _compute_cholesky_factors(points, ridge), targets.T, ridge, strict=True
            )
        ]
        return Posterior(basis, *(torch.stack(part, -1) for part in zip(*solved, strict=True)))


def _compute_cholesky_factors(points: Tensor, ridge: Tensor) -> Iterator[Tensor]:
    """The Cholesky factor of K + ridge · I for each output, one at a time to save memory."""
    matrix = compute_gram_matrix(points)
    for noise in ridge:
        matrix.diagonal().fill_(1 + noise)
        yield psd_safe_cholesky(matrix)


def _condition_on(factor: Tensor, target: Tensor, cross: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and explained variance of m values, given their covariance [m, n] with the data."""
    whitened = torch.linalg.solve_triangular(factor, cross.T, upper=False)
    innovation = torch.linalg.solve_triangular(factor, target[:, None], upper=False)
    return whitened.T @ innovation[:, 0], whitened.square().sum(0)
