"""The sparse GP: the variational posterior over inducing points, in closed form."""

from torch import Tensor

from rhucrl.models.gp.base import GaussianProcess, Posterior
from rhucrl.models.gp.basis import choose_basis
from rhucrl.models.gp.kernel import CHUNK
from rhucrl.settings.gp import GPSettings
from rhucrl.streams import Streams

CANDIDATES = 4  # random points for each inducing point; among all data, outliers would be chosen


class SparseGP(GaussianProcess):
    """A fit is one pass over the data, in chunks. Its information gain is an upper bound."""

    def __init__(self, settings: GPSettings, inputs: int, outputs: int, streams: Streams) -> None:
        super().__init__(settings, inputs, outputs, streams, settings.inducing_points)

    @classmethod
    def estimate_fit_memory(
        cls, settings: GPSettings, points: int, inputs: int, outputs: int
    ) -> int:
        """The factor over the candidates, and some square matrices."""
        numbers = (CANDIDATES + 10) * settings.inducing_points**2
        return super().estimate_fit_memory(settings, points, inputs, outputs) + 8 * numbers

    def _condition(self, points: Tensor, targets: Tensor, ridge: Tensor) -> Posterior:
        size = self.settings.inducing_points
        basis = choose_basis(points[: CANDIDATES * size], size)
        scatter = basis.mixing.new_zeros(basis.mixing.shape)
        moments = targets.new_zeros(len(scatter), targets.shape[1])
        for first in range(0, len(points), CHUNK):
            features = basis.compute_features(points[first : first + CHUNK])
            scatter.addmm_(features.T, features)
            moments.addmm_(features.T, targets[first : first + CHUNK])
        basis, rotation, energy = basis.decorrelate(scatter)
        precision = energy[:, None] + ridge
        return Posterior(
            basis,
            weights=rotation.T @ moments / precision,
            explained=energy[:, None] / precision,
            gain=_compute_gain_bound(energy, ridge, len(points)),
        )


def _compute_gain_bound(energy: Tensor, ridge: Tensor, count: int) -> Tensor:
    """The gain of the basis, plus the most that the variance it misses could add.

    With Q the kernel matrix that the basis gives, log det(I + K / ridge) is at most
    log det(I + Q / ridge) + n log(1 + trace(K − Q) / (n · ridge)).
    """
    missed = (1 - energy.sum() / count).clamp(min=0)
    return ((energy[:, None] / ridge).log1p().sum(0) + count * (missed / ridge).log1p()) / 2
