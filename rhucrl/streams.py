"""Random numbers with a leading seed axis."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor


def derive_seed(seed: int, *purpose: int | str) -> int:
    """A seed for one purpose, such as `("collect", 7)`, unrelated to that of any other."""
    words = [zlib.crc32(word.encode()) if isinstance(word, str) else word for word in purpose]
    return int(np.random.SeedSequence(seed, spawn_key=words).generate_state(1)[0])


class Streams:
    """One generator for each seed, so that a seed draws the same alone as in a batch.

    Each piece of work opens its own streams, named by `purpose`. A resumed run then draws what an
    uninterrupted one would, and checkpoints need no generator state.
    """

    def __init__(self, seeds: Sequence[int], device: torch.device, *purpose: int | str) -> None:
        self.device = device
        self.generators = [
            torch.Generator(device).manual_seed(derive_seed(seed, *purpose)) for seed in seeds
        ]

    def normal(self, *shape: int) -> Tensor:
        """[seeds, *shape], standard normal."""
        return self._draw(torch.randn, shape)

    def uniform(self, *shape: int) -> Tensor:
        """[seeds, *shape], in [0, 1)."""
        return self._draw(torch.rand, shape)

    def choice(self, weights: Tensor, *shape: int) -> Tensor:
        """[seeds, *shape] indices, in proportion to the boolean or integer `weights` [seeds, n]."""
        ranks = weights.cumsum(-1)
        target_ranks = (self.uniform(*shape).flatten(1) * ranks[:, -1:]).long() + 1
        return (
            torch.searchsorted(ranks, target_ranks)
            .clamp(max=weights.shape[-1] - 1)
            .view(-1, *shape)
        )

    def _draw(self, sampler: Callable[..., Tensor], shape: tuple[int, ...]) -> Tensor:
        return torch.stack(
            [sampler(shape, generator=own, device=self.device) for own in self.generators]
        )
