"""Sufficient statistics of earlier chunks. Their size does not depend on their number."""

import torch
from torch import Tensor

from rlspi.tensors import ResizableModule

SUMS = ("count", "gram", "slope", "offset", "mass", "next_mean", "next_gram")


class Statistics(ResizableModule):
    """Sums over samples; the paper's A, B and b are these over `count`. Initially scalar 0."""

    count: Tensor  # [...]
    gram: Tensor  # B [..., A, F, F]: it has one block for each action
    slope: Tensor  # A [..., F, A, F · A], with each sample's own part of C(w)
    offset: Tensor  # b [..., F, A]
    mass: Tensor  # Σ discount · z [..., F, A], which the shared part of σ multiplies
    next_mean: Tensor  # Σ φ(s′) [..., F, A] and
    next_gram: Tensor  # Σ φ(s′) φ(s′)ᵀ [..., A, F, F] give the variance of V(s′) under any weights
    trace: Tensor  # z [..., F, A] of the last sample, or 0 if that ended an episode
    last_state: Tensor  # [..., 1, state size], that sample's successor

    def __init__(self) -> None:
        super().__init__()
        for name in (*SUMS, "trace", "last_state"):
            self.register_buffer(name, torch.zeros((), dtype=torch.float64))

    def add(self, **terms: Tensor) -> None:
        for name, term in terms.items():
            # Contiguous like a loaded buffer, since rounding depends on the layout.
            setattr(self, name, (getattr(self, name) + term).contiguous())

    def clear(self) -> None:
        for name, buffer in list(self.named_buffers()):
            setattr(self, name, buffer.new_zeros(()))

    def compute_direction(self, weights: Tensor) -> Tensor:
        """A w + b, [..., F, A]."""
        return self.offset + apply_slope(self.slope, weights)

    def sum_next_values(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Σ V(s′) and Σ V(s′)², each [...]."""
        if not self.next_gram.dim():
            return self.next_mean, self.next_gram
        return (self.next_mean * weights).sum((-2, -1)), compute_squared_norm(
            self.next_gram, weights
        )


def apply_slope(slope: Tensor, weights: Tensor) -> Tensor:
    return torch.einsum("...fac,...c->...fa", slope, weights.flatten(-2))


def apply_blocks(blocks: Tensor, weights: Tensor) -> Tensor:
    """Each action's matrix [..., A, F, F] times its column of `weights` [..., F, A]."""
    return torch.einsum("...afg,...ga->...fa", blocks, weights)


def compute_squared_norm(gram: Tensor, weights: Tensor) -> Tensor:
    """wᵀ B w, [...]."""
    return (weights * apply_blocks(gram, weights)).sum((-2, -1))
