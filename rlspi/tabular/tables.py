"""One sparse representation for every array that is indexed by (state, action, successor)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

# A dense or sparse [..., S, A, S], a sparse [S · A, S], or a sequence of A sparse [S, S].
type TableLike = Any


@dataclass(frozen=True)
class Table:
    """The stored entries of an array [..., S, A, S]. The members of a batch share their keys."""

    keys: Tensor  # [n], sorted: (state · A + action) · S + successor
    values: Tensor  # [..., n], float64
    state_count: int
    action_count: int
    is_dense: bool = False  # whether the source was

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.state_count, self.action_count, self.state_count

    def lookup(self, keys: Tensor) -> Tensor:
        """The entries [..., len(keys)] at sorted `keys`, with 0 where none is stored."""
        own_keys, values = self.keys.to(keys.device), self.values.to(keys.device)
        if own_keys.equal(keys):
            return values
        if not len(own_keys):
            return values.new_zeros(*values.shape[:-1], len(keys))
        positions = torch.searchsorted(own_keys, keys).clamp_(max=len(own_keys) - 1)
        return values[..., positions].where(own_keys[positions] == keys, 0)

    def sum_rows(self) -> Tensor:
        """[..., S · A]."""
        pair_count = self.state_count * self.action_count
        row_starts = self.state_count * torch.arange(pair_count + 1, device=self.keys.device)
        offsets = torch.searchsorted(self.keys, row_starts).expand(*self.values.shape[:-1], -1)
        axis = self.values.dim() - 1
        return torch.segment_reduce(self.values, "sum", offsets=offsets.contiguous(), axis=axis)

    def to_tensor(self) -> Tensor:
        """[..., S, A, S], in COO layout unless `is_dense`. Entries with equal keys add up."""
        return assemble_tensor(self.keys, self.values, self.shape, self.is_dense)


def convert_table(name: str, source: TableLike) -> Table:
    if isinstance(source, Table):
        return source
    if isinstance(source, Tensor) and source.layout == torch.strided:
        return _convert_dense(name, source.detach())
    if _is_sparse(source):
        return _convert_sparse(name, source)
    if isinstance(source, list | tuple | np.ndarray) and len(source) and _is_sparse(source[0]):
        return _stack_actions(name, [_convert_sparse(name, matrix) for matrix in source])
    try:
        return _convert_dense(name, torch.as_tensor(source, dtype=torch.float64))
    except TypeError as error:
        raise ValueError(f"{name} must be a dense or sparse array: {error}") from None


def assemble_tensor(keys: Tensor, values: Tensor, shape: tuple[int, ...], dense: bool) -> Tensor:
    """The array [..., *shape] with `values` [..., n] added at the flat indices `keys` [..., n]."""
    batch_shape, size = values.shape[:-1], math.prod(shape)
    if dense:
        flat = values.new_zeros(*batch_shape, size).scatter_add_(-1, keys.expand_as(values), values)
        return flat.view(*batch_shape, *shape)
    offsets = size * torch.arange(batch_shape.numel(), device=keys.device).view(*batch_shape, 1)
    nonzero, full_shape = values != 0, (*batch_shape, *shape)
    remainder, indices = (keys + offsets)[nonzero], []
    for length in reversed(full_shape):
        indices.append(remainder % length)
        remainder = remainder // length
    stacked = torch.stack(indices[::-1])
    coo = torch.sparse_coo_tensor(stacked, values[nonzero], full_shape, check_invariants=False)
    return coo.coalesce()


def _is_sparse(source: object) -> bool:
    if isinstance(source, Tensor):
        return source.layout != torch.strided
    return hasattr(source, "tocsr")  # SciPy


def _convert_dense(name: str, source: Tensor) -> Table:
    *batch_shape, state_count, action_count, _ = _check_shape(name, source.shape)
    size = state_count * action_count * state_count
    nonzero = source.bool().reshape(-1, size)
    keys = (nonzero.any(0) if batch_shape else nonzero[0]).nonzero()[:, 0]
    if len(keys) == size:
        values = source.flatten(-3)
    else:  # unlike flatten, take does not copy a transposed array
        offsets = size * torch.arange(len(nonzero), device=source.device).view(*batch_shape, 1)
        values = source.take(keys + offsets)
    return Table(keys, values.double(), state_count, action_count, is_dense=True)


def _convert_sparse(name: str, source: Any) -> Table:
    shape = tuple(source.shape)
    if len(shape) == 2 and shape[1] and shape[0] % shape[1] == 0:
        shape = shape[1], shape[0] // shape[1], shape[1]
    *batch_shape, state_count, action_count, _ = _check_shape(name, shape)
    if isinstance(source, Tensor) and source.dense_dim():
        return _convert_dense(name, source.detach().to_dense().reshape(shape))
    keys, values = _list_entries(source)
    if batch_shape:
        size = state_count * action_count * state_count
        members, (keys, positions) = keys // size, (keys % size).unique(return_inverse=True)
        batched = values.new_zeros(math.prod(batch_shape), len(keys))
        values = batched.index_put_((members, positions), values).view(*batch_shape, len(keys))
    return Table(keys, values, state_count, action_count)


def _list_entries(source: Any) -> tuple[Tensor, Tensor]:
    """The sorted flat indices and the values of a torch or SciPy sparse array."""
    if isinstance(source, Tensor):
        coo = source.detach().to_sparse().coalesce()
        keys, *indices = coo.indices().unbind()
        for index, length in zip(indices, source.shape[1:], strict=True):
            keys = index.add(keys, alpha=length)
        return keys, coo.values().double()
    matrix = source.reshape(-1, source.shape[-1]).tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    flat_indices = (matrix.shape[1] * np.arange(matrix.shape[0])).repeat(np.diff(matrix.indptr))
    flat_indices += matrix.indices
    return torch.from_numpy(flat_indices), torch.as_tensor(matrix.data, dtype=torch.float64)


def _stack_actions(name: str, tables: list[Table]) -> Table:
    size, action_count = tables[0].state_count, len(tables)
    if any(table.shape != (size, 1, size) for table in tables):
        raise ValueError(f"the matrix of each action in {name} must have shape [{size}, {size}]")
    keys = [
        (table.keys // size * action_count + action) * size + table.keys % size
        for action, table in enumerate(tables)
    ]
    sorted_keys, order = torch.cat(keys).sort()
    values = torch.cat([table.values for table in tables], dim=-1)
    return Table(sorted_keys, values[..., order], size, action_count)


def _check_shape(name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) < 3 or shape[-3] != shape[-1] or 0 in shape:
        actions_first = len(shape) == 3 and shape[1] == shape[2]
        hint = "; for [A, S, S], swap the first two axes" if actions_first else ""
        raise ValueError(
            f"{name} must have shape [..., S, A, S], or [S · A, S] if sparse, "
            f"not {list(shape)}{hint}"
        )
    return shape
