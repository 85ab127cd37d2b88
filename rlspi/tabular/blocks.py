"""Sparse rows, padded to rectangular blocks of similar length.

Padding at most doubles the number of entries, however uneven the rows are. Rows that cover much
of the state space are stored in full, and share one vector of successors.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from rlspi.tabular.rows import Complement, Rows, SortedOutcomes
from rlspi.tabular.sets import RowSet
from rlspi.tabular.tables import Table

FULL_ROW_DENSITY = 0.25  # longer rows, as a fraction of the states, are stored in full
BLOCK_ENTRIES = 2**22  # limits the temporaries of the construction
CPU_SLICE_ENTRIES = 2**17  # of a sweep, so that its temporaries stay in the cache
GPU_SLICE_ENTRIES = 2**25


@dataclass(frozen=True)
class RowBlock:
    pairs: Tensor  # [R]: state · A + action
    successors: Tensor | None  # [R, W], int32, padded by repetition; None: all states in order
    entries: dict[str, Tensor]  # each [..., R, W]: nominal, and any allowed mask and other tables

    @property
    def width(self) -> int:
        return self.entries["nominal"].shape[-1]

    def select(self, rows: Tensor | slice) -> "RowBlock":
        successors = None if self.successors is None else self.successors[rows]
        entries = {name: entry[..., rows, :] for name, entry in self.entries.items()}
        return RowBlock(self.pairs[rows], successors, entries)


def build_blocks(
    transitions: Table, tables: dict[str, Table], active: Tensor, uncertainty: RowSet
) -> list[RowBlock]:
    """The rows of the pairs that are `active` [S · A], with their entries in the other `tables`."""
    state_count, keys = transitions.state_count, transitions.keys
    has_duplicates = bool((keys[1:] == keys[:-1]).any())
    if has_duplicates and uncertainty.tables:
        raise ValueError(
            f"{type(uncertainty).__name__} has one entry for each successor, but this MDP has "
            "several rewards for one (state, action, successor)"
        )
    extra_keys = [table.keys.to(keys.device) for table in tables.values()]
    if not uncertainty.support_only and not all(map(keys.equal, extra_keys)):
        keys = torch.cat([keys, *extra_keys]).unique()
    columns = {name: table.lookup(keys) for name, table in tables.items()}
    columns["nominal"] = transitions.lookup(keys)

    if len(keys) == len(active) * state_count and not has_duplicates:  # no entry is missing
        entries = {
            name: column.unflatten(-1, (len(active), -1)) for name, column in columns.items()
        }
        block = RowBlock(torch.arange(len(active)).to(keys), None, entries)
        return [_finalize(block if active.all() else block.select(active), None, uncertainty)]

    offsets = torch.searchsorted(keys, state_count * torch.arange(len(active) + 1).to(keys))
    lengths = offsets.diff()
    full = (lengths > FULL_ROW_DENSITY * state_count) & (not has_duplicates)
    length_classes = lengths.clamp(min=1).double().log2().ceil().masked_fill(full, -1)
    blocks = []
    for length_class in length_classes[active].unique().tolist():
        members = (active & (length_classes == length_class)).nonzero()[:, 0]
        width = int(lengths[members].max())
        for pairs in members.split(max(1, BLOCK_ENTRIES // width)):
            positions = offsets[pairs, None] + torch.arange(width, device=keys.device)
            ends = offsets[pairs + 1, None]
            stored, positions = positions < ends, positions.minimum(ends - 1)
            successors = keys.take(positions) - state_count * pairs[:, None]
            entries = {
                name: _gather_states(column, positions).where(stored, 0)
                for name, column in columns.items()
            }
            block = RowBlock(pairs, successors.int(), entries)
            if length_class < 0:
                block = _expand_rows(block, state_count)
            blocks.append(_finalize(block, None if length_class < 0 else stored, uncertainty))
    return blocks


def iterate_rows(
    blocks: list[RowBlock],
    outcomes: Tensor,
    radius: Tensor,
    uncertainty: RowSet,
    explicit: bool,
) -> Iterator[Rows]:
    """Slices of `blocks`, extended to the states outside them that the set may move mass to.

    `outcomes` [..., S] is discount · V, and `radius` is [..., S · A] or [..., 1]. A set that
    spreads mass over all states gets a `Complement`, or every column if `explicit`.
    """
    state_count = outcomes.shape[-1]
    states = torch.arange(state_count, device=outcomes.device)
    max_entries = CPU_SLICE_ENTRIES if outcomes.is_cpu else GPU_SLICE_ENTRIES
    sort_outcomes = cache(lambda: SortedOutcomes(outcomes))

    @cache
    def find_receivers(excluded_count: int) -> tuple[Tensor, Tensor]:
        """The states [..., K] that may receive mass, and each state's index among them or K."""
        receivers = uncertainty.find_receivers(outcomes, excluded_count)
        count = receivers.shape[-1]
        indices = receivers.new_full((*receivers.shape[:-1], state_count), count)
        return receivers, indices.scatter_(-1, receivers, states[:count].expand_as(receivers))

    for block in blocks:
        extends = block.successors is not None and uncertainty.reaches_all_states
        implicit = extends and uncertainty.spreads_mass and not explicit
        # A successor must not appear a second time with another reward, or take mass twice.
        distinct = "transition_rewards" in block.entries or uncertainty.spreads_mass
        width = block.width
        if extends and not implicit:
            receivers, receiver_indices = find_receivers(block.width if distinct else 0)
            width += receivers.shape[-1]
        row_count = max(1, max_entries // (width * outcomes.shape[:-1].numel()))
        for start in range(0, len(block.pairs), row_count):
            part = block.select(slice(start, start + row_count))
            if part.successors is None:
                successors, reached = states[None], outcomes[..., None, :]
            else:
                successors = part.successors.long()
                reached = _gather_states(outcomes, successors)
            rows = _create_rows(part, successors, reached, radius)
            if implicit:
                repeated = successors.diff(prepend=successors[:, :1] - 1) == 0
                excluded = reached.masked_fill(repeated, torch.nan)
                rows = replace(rows, complement=Complement(sort_outcomes(), excluded))
            elif extends:
                allowed = None
                if distinct:
                    indices = _gather_states(receiver_indices, successors)
                    shape = *indices.shape[:-1], receivers.shape[-1] + 1
                    allowed = indices.new_ones(shape, dtype=torch.bool)
                    allowed = allowed.scatter_(-1, indices, False)[..., :-1]
                received = outcomes.gather(-1, receivers)[..., None, :]
                rows = rows.append_columns(receivers[..., None, :], received, allowed)
            yield rows


def _create_rows(block: RowBlock, successors: Tensor, reached: Tensor, radius: Tensor) -> Rows:
    entries = dict(block.entries)
    outcomes = (
        reached + entries.pop("transition_rewards") if "transition_rewards" in entries else reached
    )
    radius = radius if radius.shape[-1] == 1 else radius[..., block.pairs]
    nominal, allowed = entries.pop("nominal"), entries.pop("allowed", None)
    return Rows(block.pairs, successors, nominal, outcomes, allowed, radius[..., None], entries)


def _gather_states(source: Tensor, indices: Tensor) -> Tensor:
    """`source[..., indices]`, which is 3 times as slow."""
    flat = indices.flatten().expand(*source.shape[:-1], -1)
    return torch.unflatten(source.gather(-1, flat), -1, indices.shape)


def _expand_rows(block: RowBlock, state_count: int) -> RowBlock:
    assert block.successors is not None
    successors = block.successors.long()
    entries = {
        name: entry.new_zeros(*entry.shape[:-1], state_count).scatter_add_(
            -1, successors.expand_as(entry), entry
        )
        for name, entry in block.entries.items()
    }
    return RowBlock(block.pairs, None, entries)


def _finalize(block: RowBlock, stored: Tensor | None, uncertainty: RowSet) -> RowBlock:
    """Normalise the rows in float64, and mark the columns that may receive mass."""
    nominal = block.entries["nominal"]
    entries = block.entries | {"nominal": nominal / nominal.sum(-1, keepdim=True)}
    allowed = nominal > 0 if uncertainty.support_only else stored
    if allowed is not None and not allowed.all():
        entries["allowed"] = allowed
    return replace(block, entries=entries)
