"""Scaling σ so that intervals hold a chosen fraction of transitions that the model has not seen."""

from statistics import NormalDist

import torch
from torch import Tensor, nn

from rhucrl.models.base import Prediction


def compute_normal_quantile(coverage: float) -> float:
    """The z for which ±z holds `coverage` of a standard normal."""
    return NormalDist().inv_cdf((1 + coverage) / 2)


def compute_required_scale(error: Tensor, prediction: Prediction, coverage: float) -> Tensor:
    """The least t for which each error lies within z · √((t σ_e)² + (min(t, 1) σ_a)²).

    Intervals that are too wide shrink as a whole. Those that are too narrow grow by their epistemic
    part alone, and only by as much of the error as the noise does not explain.
    """
    deviation = (error / compute_normal_quantile(coverage)).square()
    epistemic, aleatoric = prediction.epistemic.square(), prediction.aleatoric.square()
    shrunk = deviation / (epistemic + aleatoric)
    return torch.where(shrunk <= 1, shrunk, (deviation - aleatoric) / epistemic).sqrt()


class Calibration(nn.Module):
    """The scale t of each seed and output: a quantile of what the latest episodes required."""

    scale: Tensor
    window: Tensor

    def __init__(self, seeds: int, outputs: int, coverage: float, window: int) -> None:
        super().__init__()
        self.coverage = coverage
        self.register_buffer("scale", torch.ones(seeds, 1, outputs))
        self.register_buffer("window", torch.full((seeds, window, outputs), torch.nan))

    def update(self, error: Tensor, prediction: Prediction, valid: Tensor) -> None:
        """Learn from the raw `prediction`'s `error` [seeds, n, outputs] on unseen transitions."""
        required = compute_required_scale(error, prediction, self.coverage).where(
            valid[..., None], torch.nan
        )
        self.window.copy_(torch.cat([self.window, required], 1)[:, -self.window.shape[1] :])
        self.scale.copy_(self.window.nanquantile(self.coverage, 1, keepdim=True).nan_to_num(1.0))

    def set_half_width(self, half_width: Tensor) -> None:
        """Take the confidence set's half-width [seeds, outputs], in raw σ_e, from theory."""
        self.scale.copy_(half_width[:, None] / compute_normal_quantile(self.coverage))

    def covers(self, error: Tensor, prediction: Prediction, coverage: float) -> Tensor:
        """Whether the calibrated interval of nominal `coverage` holds each error."""
        return compute_required_scale(error, prediction, coverage) <= self.scale

    def compute_factors(self) -> tuple[Tensor, Tensor]:
        """What turns the raw σ_e into the confidence set's half-width, and σ_a into the noise."""
        return compute_normal_quantile(self.coverage) * self.scale, self.scale.clamp(max=1)
