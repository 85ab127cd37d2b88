"""Standardisation, for each seed and column."""

import torch
from torch import Tensor, nn

CONSTANT_BELOW = 1e-6  # a standard deviation this small, relative to the mean, is rounding error


def compute_moments(values: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and standard deviation [seeds, 1, columns] over the `valid` [seeds, n] rows."""
    weights = (valid / valid.sum(-1, keepdim=True).clamp(min=1).double())[:, None]
    mean = weights @ values.double()
    return mean.float(), (weights @ (values - mean).square()).sqrt().float()


class Scaler(nn.Module):
    """Maps [seeds, n, columns] to mean 0 and variance 1. A constant column is only shifted."""

    def __init__(self, seed_count: int, column_count: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(seed_count, 1, column_count))
        self.std = nn.Buffer(torch.ones_like(self.mean))
        self.divisor = nn.Buffer(torch.ones_like(self.mean))

    def fit(self, values: Tensor, valid: Tensor) -> None:
        mean, std = compute_moments(values, valid)
        self.mean.copy_(mean)
        self.std.copy_(std)
        self.divisor.copy_(torch.where(std > CONSTANT_BELOW * mean.abs(), std, 1.0))

    def get_tensors(self, prefix: str) -> dict[str, Tensor]:
        """The statistics, under their names in a checkpoint."""
        tensors = {"mean": self.mean, "std": self.std, "divisor": self.divisor}
        return {f"{prefix}_{name}": tensor for name, tensor in tensors.items()}

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.divisor
