"""What the exact and the sparse GP share: the fit of each seed, and the form that rollouts use."""

import math
from abc import abstractmethod
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from rhucrl.models.base import Model, ModelMemory, Prediction
from rhucrl.models.gp.basis import Basis
from rhucrl.models.gp.hyperparameters import (
    Hyperparameters,
    fit_hyperparameters,
    get_initial_hyperparameters,
)
from rhucrl.settings.gp import GPSettings
from rhucrl.settings.model import ModelSettings
from rhucrl.streams import Streams

ROUNDING = 1e-14  # a smaller fraction of the prior variance is rounding error, and may be negative


class Posterior(NamedTuple):
    """One seed's belief about the weights of a basis."""

    basis: Basis
    weights: Tensor  # [m, outputs], their mean
    explained: Tensor  # [m, outputs], the fraction of their prior variance that the data removes
    gain: Tensor  # [outputs], the information gain in nats


class GaussianProcess(Model):
    """A Matérn 5/2 GP for each seed and output, which predicts through `size` basis functions.

    All is float64 inside: near the data the variance is a difference of two numbers that agree
    to eight digits.
    """

    def __init__(
        self, settings: GPSettings, inputs: int, outputs: int, streams: Streams, size: int
    ) -> None:
        super().__init__()
        self.settings = settings

        def buffer(value: float, *shape: int) -> Tensor:
            shape = (len(streams.generators), *shape)
            return nn.Buffer(torch.full(shape, value, dtype=torch.float64, device=streams.device))

        lengthscale, signal, noise = get_initial_hyperparameters(inputs)
        self.lengthscale = buffer(lengthscale, inputs)
        self.signal = buffer(signal, outputs)
        self.noise = buffer(noise, outputs)
        self.centres = buffer(0, size, inputs)
        self.mixing = buffer(0, size, size)
        self.weights = buffer(0, size, outputs)
        self.explained = buffer(0, size, outputs)
        self.gain = buffer(0, outputs)

    @classmethod
    def from_settings(
        cls, settings: ModelSettings, input_size: int, output_size: int, streams: Streams
    ) -> Self:
        return cls(settings.gp, input_size, output_size, streams)  # type: ignore[call-arg]

    @classmethod
    def estimate_memory(
        cls, settings: ModelSettings, input_size: int, output_size: int, row_count: int
    ) -> ModelMemory:
        gp = settings.gp
        cls.check_size(gp, row_count)
        size = gp.inducing_points if settings.name == "sparse_gp" else gp.rank
        fit = cls.estimate_fit_memory(gp, row_count, input_size, output_size)
        return ModelMemory(8 * size * (size + input_size + 2 * output_size), 64 * size, fit)

    @staticmethod
    def check_size(settings: GPSettings, points: int) -> None:
        """Refuse a run that would collect more `points` for a seed than the model takes."""

    @classmethod
    def estimate_fit_memory(
        cls, settings: GPSettings, points: int, inputs: int, outputs: int
    ) -> int:
        """Peak bytes of a fit to `points` rows a seed, whatever the number of seeds."""
        data = 4 * points * (inputs + outputs)
        search = 20 * (outputs + 2) * min(points, settings.fit_points) ** 2
        return 8 * (data + search)

    def forward(self, inputs: Tensor) -> Prediction:
        points = inputs.double() / self.lengthscale.unsqueeze(1)
        features = Basis(self.centres, self.mixing).compute_features(points)
        mean = (features @ self.weights).to(inputs.dtype)
        left = 1 - (features * features) @ self.explained
        epistemic = self.signal.unsqueeze(1) * left.clamp(min=ROUNDING).sqrt()
        aleatoric = self.noise.unsqueeze(1).to(mean.dtype, copy=True).expand_as(mean)
        return Prediction(mean, epistemic.to(mean.dtype), aleatoric)

    @torch.no_grad()
    def fit(self, inputs: Tensor, targets: Tensor, valid: Tensor, streams: Streams) -> None:
        """Seeds are fitted in turn: each has its own number of rows, and memory is needed once.

        A seed with no rows stays as it is. One with non-finite data predicts NaN, so that its
        failure is seen.
        """
        for seed, generator in enumerate(streams.generators):
            data = inputs[seed, valid[seed]].double(), targets[seed, valid[seed]].double()
            if not all(part.isfinite().all() for part in data):
                self.weights[seed] = self.explained[seed] = self.gain[seed] = math.nan
            elif valid[seed].any():
                self._fit_seed(seed, *data, generator)

    def get_hyperparameters(self, seed: int) -> Hyperparameters:
        """Those of the seed at this index in the batch."""
        return Hyperparameters(self.lengthscale[seed], self.signal[seed], self.noise[seed])

    def information_gain(self) -> Tensor:
        """[seeds, outputs]: ½ log det(I + K / noise²) over the last fit's data, in nats."""
        return self.gain.float()

    def theoretical_scale(self) -> Tensor:
        """[seeds, outputs]: β = norm bound + √(2 (gain + log(outputs / failure probability)))."""
        log_odds = math.log(self.gain.shape[1] / self.settings.failure_probability)
        return self.settings.norm_bound + (2 * (self.information_gain() + log_odds)).sqrt()

    def metrics(self) -> dict[str, Tensor]:
        """The outputs are independent, so their gains add up. The scale is their largest."""
        return {
            "information_gain": self.information_gain().sum(1),
            "theoretical_scale": self.theoretical_scale().amax(1),
        }

    @abstractmethod
    def _condition(self, points: Tensor, targets: Tensor, ridge: Tensor) -> Posterior:
        """Condition a kernel of variance 1, with noise variances `ridge` [outputs].

        points [n, inputs] are divided by the lengthscales, and come in random order.
        """

    def _fit_seed(
        self, seed: int, inputs: Tensor, targets: Tensor, generator: torch.Generator
    ) -> None:
        order = torch.randperm(len(inputs), generator=generator, device=inputs.device)
        inputs, targets = inputs[order], targets[order]
        learned = fit_hyperparameters(
            self.get_hyperparameters(seed), inputs, targets, self.settings
        )
        posterior = self._condition(inputs / learned.lengthscale, targets, learned.ridge)
        self.lengthscale[seed], self.signal[seed], self.noise[seed] = learned
        self.gain[seed] = posterior.gain
        _pad_into(self.centres[seed], posterior.basis.centres)
        _pad_into(self.mixing[seed], posterior.basis.mixing)
        _pad_into(self.weights[seed], posterior.weights)
        _pad_into(self.explained[seed], posterior.explained)


def _pad_into(buffer: Tensor, matrix: Tensor) -> None:
    rows, columns = matrix.shape
    buffer.zero_()[:rows, :columns] = matrix
