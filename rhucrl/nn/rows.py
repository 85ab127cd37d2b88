"""Indexing along the axis that follows the seeds."""

import torch
from torch import Tensor


def take_rows(table: Tensor, rows: Tensor) -> Tensor:
    """Each seed's own `rows` [seeds, *shape] of `table` [seeds, n, ...]."""
    seeds = torch.arange(len(table), device=table.device)
    return table[seeds.view(-1, *[1] * (rows.dim() - 1)), rows]
