"""Transition rows as the uncertainty sets receive them: rectangular, with each column's outcome."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from rlspi.tensors import gather_broadcast

CANCELLATION_ERROR = 1e-14  # a variance below this fraction of its prefix sum is rounding error


class Moments(NamedTuple):
    """Of a set of outcomes, each [..., R, 1]."""

    size: Tensor
    mean: Tensor
    squared_deviation: Tensor  # the sum of squares about the mean


class SortedOutcomes:
    """The outcomes [..., S] of all states, with prefix sums over their ascending order."""

    def __init__(self, outcomes: Tensor) -> None:
        self.values = outcomes.sort(-1).values
        excess = torch.nn.functional.pad(self.values - self.values[..., :1], (1, 0))
        self.sums, self.squares = excess.cumsum(-1), excess.square().cumsum(-1)


@dataclass(frozen=True)
class Complement:
    """The states that are not among a row's columns, in O(W + log S) a row instead of O(S)."""

    all_states: SortedOutcomes
    excluded: Tensor  # [..., R, W]: the outcomes of the row's distinct successors, and else NaN

    def compute_moments(self, threshold: Tensor) -> Moments:
        """Of the outcomes that are at most `threshold` [..., R, 1]."""
        values = self.all_states.values
        bounds = threshold[..., 0]
        if values.dim() > 1:
            values = values.expand(*bounds.shape[:-1], -1).contiguous()
        counts = torch.searchsorted(values, bounds.contiguous(), right=True)
        total = gather_broadcast(self.all_states.sums.expand(*counts.shape[:-1], -1), counts, -1)
        squares = gather_broadcast(
            self.all_states.squares.expand(*total.shape[:-1], -1), counts, -1
        )

        minimum, below = values[..., :1], self.excluded <= threshold
        excess = torch.where(below, self.excluded - minimum[..., None], 0)
        size = (counts - below.sum(-1)).double()
        mean = torch.where(size > 0, (total - excess.sum(-1)) / size, 0)
        deviation = squares - excess.square().sum(-1) - size * mean**2
        deviation = deviation.where((deviation > CANCELLATION_ERROR * squares) & (size > 1), 0)
        return Moments(size[..., None], (minimum + mean)[..., None], deviation[..., None])


@dataclass(frozen=True)
class Rows:
    """R rows of W columns. Every tensor broadcasts to [..., R, W]."""

    pairs: Tensor  # [R]: state · A + action
    successors: Tensor
    nominal: Tensor
    outcomes: Tensor  # r(s, a, s′) + discount · V(s′)
    allowed: Tensor | None  # the columns that may receive mass; None for all
    radius: Tensor  # [..., R or 1, 1]
    parameters: dict[str, Tensor]  # the entries of the set's own tables
    complement: Complement | None = None

    def fill_disallowed(self, outcomes: Tensor, value: Tensor | float) -> Tensor:
        return outcomes if self.allowed is None else outcomes.where(self.allowed, value)

    def append_columns(self, states: Tensor, outcomes: Tensor, allowed: Tensor | None) -> "Rows":
        """Add `states` [..., 1, K] as successors with no nominal mass."""
        if allowed is not None or self.allowed is not None:
            true = torch.ones((), dtype=torch.bool, device=states.device)
            allowed = _concatenate(
                true.expand_as(self.successors) if self.allowed is None else self.allowed,
                true.expand_as(states) if allowed is None else allowed,
            )
        return replace(
            self,
            successors=_concatenate(self.successors, states),
            nominal=torch.nn.functional.pad(self.nominal, (0, states.shape[-1])),
            outcomes=_concatenate(self.outcomes, outcomes),
            allowed=allowed,
        )


def _concatenate(left: Tensor, right: Tensor) -> Tensor:
    """Along the last axis. The others broadcast."""
    shape = torch.broadcast_tensors(left[..., 0], right[..., 0])[0].shape
    return torch.cat([left.expand(*shape, -1), right.expand(*shape, -1)], dim=-1)
