"""GPyTorch's Matérn 5/2 kernel, in a form that traces as one graph and has a cheap backward."""

from typing import Any

import torch
from torch import Tensor

CHUNK = 512  # rows of a large kernel matrix that are computed at once


def compute_correlation(left: Tensor, right: Tensor) -> Tensor:
    """(1 + r + r²/3) exp(−r), with r = √5 |left − right|.

    [..., n, inputs] and [..., m, inputs], both divided by the lengthscales -> [..., n, m].
    Differentiable in `left` alone.
    """
    values: Tensor = _Matern.apply(left, right)
    return values


def compute_gram_matrix(points: Tensor) -> Tensor:
    """`compute_correlation(points, points)` [n, n], with no temporaries of that size."""
    matrix = points.new_empty(len(points), len(points))
    for rows, chunk in zip(torch.split(matrix, CHUNK), torch.split(points, CHUNK), strict=True):
        rows.copy_(compute_correlation(chunk, points))
    return matrix


class _Matern(torch.autograd.Function):
    """The gradient is −5/3 (1 + r) exp(−r) (left − right), which is also finite at r = 0."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        squared = (-10 * left) @ right.mT
        squared += 5 * left.square().sum(-1, keepdim=True)
        squared += 5 * right.square().sum(-1).unsqueeze(-2)
        distance = squared.clamp_(min=0).sqrt()
        decay = distance.neg().exp_()
        slope = torch.addcmul(decay, distance, decay)
        ctx.save_for_backward(left, right, slope)
        return torch.addcmul(slope, squared, decay, value=1 / 3)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        left, right, slope = ctx.saved_tensors
        pull = gradient * slope
        return 5 / 3 * (pull @ right - pull.sum(-1, keepdim=True) * left), None
