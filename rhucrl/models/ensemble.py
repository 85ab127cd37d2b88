"""A probabilistic ensemble: members disagree by epistemic σ, and each predicts aleatoric σ."""

from itertools import pairwise
from typing import Self

import torch
from torch import Tensor

from rhucrl.models.base import Model, ModelMemory, Prediction
from rhucrl.nn.mlp import MLP
from rhucrl.nn.optimizer import Regression
from rhucrl.settings.model import EnsembleSettings, ModelSettings
from rhucrl.streams import Streams

PRIME = 2**31 - 1
POISSON_CDF = (0.3679, 0.7358, 0.9197, 0.9810, 0.9963)  # of a row's count in a bootstrap sample
MIN_NOISE, MAX_NOISE = 1e-4, 2.0  # in standardised units


class Ensemble(Model):
    salt: Tensor

    def __init__(
        self,
        settings: EnsembleSettings,
        activation: str,
        inputs: int,
        outputs: int,
        streams: Streams,
    ) -> None:
        super().__init__()
        self.settings, self.sizes = settings, [inputs, outputs]
        widths = [inputs, *settings.hidden, 2 * outputs]
        self.network = MLP(widths, settings.members, streams, activation, settings.layer_norm)
        self.register_buffer("salt", (streams.uniform(settings.members, 1) * PRIME).long())
        self._regression = Regression(
            self.network.weights, self._compute_loss, settings.learning_rate, settings.weight_decay
        )

    @classmethod
    def from_settings(
        cls, settings: ModelSettings, input_size: int, output_size: int, streams: Streams
    ) -> Self:
        return cls(settings.ensemble, settings.activation, input_size, output_size, streams)

    @classmethod
    def estimate_memory(
        cls, settings: ModelSettings, input_size: int, output_size: int, row_count: int
    ) -> ModelMemory:
        ensemble = settings.ensemble
        widths = [input_size, *ensemble.hidden, 2 * output_size]
        weight_count = sum(inputs * outputs for inputs, outputs in pairwise(widths))
        row_size = 3 * sum(widths)
        indices = 6 * (ensemble.steps * ensemble.batch_size + row_count)
        fixed = 6 * weight_count + ensemble.batch_size * 2 * row_size + indices
        return ModelMemory(4 * ensemble.members * fixed, 4 * ensemble.members * row_size)

    def count_bootstrap_rows(self, rows: int) -> Tensor:
        """How often each member sees each row, [seeds, members, rows].

        The counts are a hash of member and row, so a member keeps its sample as the data grows.
        """
        hashed = torch.arange(rows, device=self.salt.device) + self.salt
        for _ in range(3):
            hashed = (hashed * hashed + self.salt) % PRIME
        return torch.bucketize(hashed / PRIME, torch.tensor(POISSON_CDF, device=hashed.device))

    def fit(self, inputs: Tensor, targets: Tensor, valid: Tensor, streams: Streams) -> None:
        counts = self.count_bootstrap_rows(valid.shape[-1]) * valid[:, None]
        shape = self.settings.steps, self.settings.batch_size
        batches = torch.stack([streams.choice(own, *shape) for own in counts.unbind(1)], 2)
        self._regression.fit(torch.cat([inputs, targets], -1), batches.transpose(0, 1))

    def forward(self, inputs: Tensor) -> Prediction:
        shared = inputs[:, None].expand(-1, self.settings.members, -1, -1)
        means, raw_noise = self.network.bind(self.network.weights.detach())(shared).chunk(2, -1)
        mean = means.mean(1)
        variance = (means - mean[:, None]).square().sum(1) / (self.settings.members - 1)
        return Prediction(
            mean, (variance + 1e-12).sqrt(), _compute_noise_std(raw_noise.detach().mean(1))
        )

    def _compute_loss(self, rows: Tensor) -> Tensor:
        """The Gaussian negative log-likelihood, each term weighted by its σ.

        Unweighted, it would attribute early misfit to noise, and then stop reducing it (β-NLL).
        """
        inputs, targets = rows.split(self.sizes, -1)
        means, raw_noise = self.network.bind(self.network.weights)(inputs).chunk(2, -1)
        noise = _compute_noise_std(raw_noise)
        negative_log_likelihood: Tensor = ((targets - means) / noise).square() / 2 + noise.log()
        return (noise.detach() * negative_log_likelihood).mean((-2, -1)).sum()


def _compute_noise_std(raw: Tensor) -> Tensor:
    return MIN_NOISE + MAX_NOISE * torch.sigmoid(raw - 2)
