"""Sums against the eligibility trace z_t = φ_t + decay_t · z_(t−1), which is never materialised.

φ(s, a) holds the state's features f(s) in the column of action a, so φ, z and w are all [F, A].
"""

import functools

import torch
from torch import Tensor

from rlspi.tensors import gather_broadcast

NEGLIGIBLE_DECAY = 1e-17
BLOCK_SIZE = 512


def compute_discounted_sums(rows: Tensor, decays: Tensor) -> tuple[Tensor, Tensor]:
    """The coefficients of each φ_t [..., n, C] and of z_(−1) [..., 1, C] in Σ z_t rows_tᵀ.

    The first is G_t = rows_t + decay_(t+1) · G_(t+1), for `decays` [..., n]. Each pass doubles
    the number of later rows that G_t includes.
    """
    factors, offset = _shift_left(decays[..., None], 1), 1
    while factors.max() > NEGLIGIBLE_DECAY:
        rows = torch.addcmul(rows, factors, _shift_left(rows, offset))
        factors, offset = factors * _shift_left(factors, offset), 2 * offset
    return rows, decays[..., :1, None] * rows[..., :1, :]


def sum_grouped_products(features: Tensor, coefficients: Tensor, rows: Tensor) -> Tensor:
    """[..., G, F, C]: for each group, Σ coefficient_t · f_t rows_tᵀ.

    features [..., n, F], coefficients [..., G, n], rows [..., n, C]. Most coefficients are 0, so
    each group's samples are gathered first. Blocks are never shortened to the number of nonzeros,
    which would make a member's rounding depend on the other members' data.
    """
    features, rows, totals = features.contiguous(), rows.contiguous(), []
    for group in coefficients.unbind(-2):
        ranked, order = group[..., None].sort(dim=-2, descending=True, stable=True)
        nonzero_count = max(1, int(group.count_nonzero(-1).max()))
        blocks = (slice(start, start + BLOCK_SIZE) for start in range(0, nonzero_count, BLOCK_SIZE))
        products = (
            (ranked[..., block, :] * gather_broadcast(features, order[..., block, :], dim=-2)).mT
            @ gather_broadcast(rows, order[..., block, :], dim=-2)
            for block in blocks
        )
        totals.append(functools.reduce(Tensor.add_, products))
    return torch.stack(totals, dim=-3)


def _shift_left(rows: Tensor, offset: int) -> Tensor:
    return torch.nn.functional.pad(rows[..., offset:, :], (0, 0, 0, min(offset, rows.shape[-2])))
