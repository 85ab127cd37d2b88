"""The features φ(s, a) of a chunk, grouped by action so that products skip their zeros."""

from collections.abc import Callable

import torch
from torch import Tensor

from rlspi.tensors import gather_broadcast

BLOCKS_PER_ACTION = 8  # on average; each action's last block is padded, which adds 1/8 at most


class ActionBlocks:
    """Equal blocks of samples, each of a single action.

    Shapes depend on the numbers of samples and actions alone. So a member's rounding is
    independent of the other members' data, and a GPU never waits for the host.
    """

    def __init__(
        self, states: Tensor, action_mask: Tensor, features: Callable[[Tensor], Tensor]
    ) -> None:
        """`action_mask` [..., A, n] is one-hot, and 0 for invalid samples.

        `features` maps [..., n, state size] to [..., F, n].
        """
        *batch_shape, action_count, sample_count = action_mask.shape
        block_size = -(-sample_count // (BLOCKS_PER_ACTION * action_count))
        block_count = min(sample_count, sample_count // block_size + action_count)
        self._layout = block_count, block_size

        mask = action_mask.long()
        block_counts = (mask.sum(-1, keepdim=True) + block_size - 1) // block_size
        ends = block_counts.cumsum(-2)  # [..., A, 1]
        starts = ends - block_counts
        blocks = torch.arange(block_count, device=mask.device)
        self._block_actions = ((blocks >= starts) & (blocks < ends)).double()  # [..., A, blocks]

        # Slots and samples are numbered from 1 here, so that 0 means invalid or padding.
        slots = (mask * (starts * block_size + mask.cumsum(-1))).sum(-2)
        numbers = torch.arange(1, sample_count + 1, device=mask.device).expand_as(slots)
        numbers = mask.new_zeros(*batch_shape, 1 + block_count * block_size).scatter_(
            -1, slots, numbers
        )[..., 1:]
        self._samples = (numbers - 1).clamp(min=0)

        occupied = (numbers > 0).unflatten(-1, self._layout)
        states = gather_broadcast(states, self._samples[..., None], dim=-2)
        self._features = features(states.unflatten(-2, self._layout))  # [..., blocks, F, size]
        self._features *= occupied[..., None, :]

    def compute_gram(self) -> Tensor:
        """Σ f(s) f(s)ᵀ for each action, [..., A, F, F]."""
        *batch_shape, action_count, _ = self._block_actions.shape
        size = self._features.shape[-2]
        gram = self._features.new_zeros(*batch_shape, action_count, size, size)
        actions = self._block_actions.argmax(-2)
        for block, action in zip(self._features.unbind(-3), actions.unbind(-1), strict=True):
            product = (block @ block.mT)[..., None, :, :]
            gram.scatter_add_(-3, action[..., None, None, None].expand_as(product), product)
        return gram

    def sum_features(self, signal: Tensor) -> Tensor:
        """Σ φ(s_t, a_t) · signal_t, from [..., n] to [..., F, A]."""
        blocked = gather_broadcast(signal, self._samples, dim=-1).unflatten(-1, self._layout)
        sums = torch.einsum("...bfm,...bm->...bf", self._features, blocked)
        return (self._block_actions @ sums).mT
