"""Solving (I − discount · P) x = b for the transition matrix P of a chain."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from rlspi.tabular.mdp import MatrixRows, RobustChain

MAX_DIRECT_STATES = 1024  # larger systems are factorised only if their rows are dense
MIN_DIRECT_DENSITY = 0.1
MAX_DIRECT_ENTRIES = 2**27  # of the whole batch


def solve_discounted_system(
    chain: RobustChain, parts: list[MatrixRows], right_side: Tensor, threshold: Tensor
) -> Tensor:
    """x [..., S] for the rows in `parts`, with a residual of at most `threshold` [...]."""
    mdp = chain.mdp
    size, entry_count = mdp.state_count, sum(part.successors.shape[-2:].numel() for part in parts)
    direct = size <= MAX_DIRECT_STATES or entry_count >= MIN_DIRECT_DENSITY * size**2
    if direct and right_side.numel() * size <= MAX_DIRECT_ENTRIES:
        system = chain.sum_rows(parts).mul_(-mdp.discount)
        system.diagonal(dim1=-2, dim2=-1).add_(1)
        solution: Tensor = torch.linalg.solve(system, right_side[..., None])[..., 0]
        return solution

    multiply = _build_product(parts, right_side.shape, mdp.action_count)
    stochastic = not mdp.terminal_mask.any()
    solution, residual = torch.zeros_like(right_side), right_side
    while True:  # the Neumann series
        solution += residual
        residual = multiply(residual).mul_(mdp.discount)
        low, high = residual.aminmax(dim=-1, keepdim=True)
        if stochastic:  # P maps a constant to itself, so that part of the series sums at once
            center = (low + high) / 2
            solution += center / (1 - mdp.discount)
            residual -= center
            low, high = low - center, high - center
        if not (high.maximum(-low)[..., 0] > threshold).any():
            return solution


def _build_product(
    parts: list[MatrixRows], shape: torch.Size, action_count: int
) -> Callable[[Tensor], Tensor]:
    """x → P x for x of `shape` [..., S], with the batch as one block-diagonal CSR matrix."""
    size, device = shape.numel(), parts[0].pairs.device
    offsets = torch.arange(0, size, shape[-1], device=device).view(*shape[:-1], 1)
    entry_count = sum(part.probabilities.numel() for part in parts)
    dtype = torch.int32 if max(size, entry_count) < 2**31 else torch.int64
    states = [(offsets + part.pairs // action_count).flatten() for part in parts]
    columns = [(offsets[..., None] + part.successors).to(dtype).flatten() for part in parts]
    lengths = [
        torch.full_like(own_states, part.successors.shape[-1])
        for own_states, part in zip(states, parts, strict=True)
    ]
    row_states = torch.cat(states)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # CSR is "in beta"
        matrix = torch.sparse_csr_tensor(
            torch.nn.functional.pad(torch.cat(lengths).cumsum(0), (1, 0)).to(dtype),
            torch.cat(columns),
            torch.cat([part.probabilities.flatten() for part in parts]),
            (len(row_states), size),
            check_invariants=False,
        )

    def multiply(vector: Tensor) -> Tensor:
        products = matrix @ vector.flatten()
        return vector.new_zeros(size).index_add_(0, row_states, products).view(shape)

    return multiply
