"""Argument validation. Each range check also rejects NaN and infinity."""

from collections.abc import Callable, Sequence
from decimal import Decimal

import torch
from torch import Tensor

Numbers = float | Sequence[float] | Tensor

MAX_ARRAY_BYTES = 2**32
_SCALAR = torch.zeros(())


def require(
    name: str, value: Numbers, expected: str, predicate: Callable[[Tensor], Tensor]
) -> Tensor:
    """Return `value` as a float64 tensor. Raise `ValueError` if an entry fails `predicate`."""
    try:
        numbers = torch.as_tensor(value, dtype=torch.float64)
    except (TypeError, OverflowError) as error:
        raise ValueError(f"{name} must be {expected}: {error}") from None
    valid = (numbers < torch.inf) & (numbers > -torch.inf) & predicate(numbers)
    if not valid.all():
        raise ValueError(f"{name} must be {expected}, not {numbers[~valid][0].item():g}")
    return numbers


def require_finite(name: str, value: Numbers) -> Tensor:
    return require(name, value, "finite", lambda x: x == x)


def require_positive(name: str, value: Numbers) -> Tensor:
    return require(name, value, "positive", lambda x: x > 0)


def require_non_negative(name: str, value: Numbers) -> Tensor:
    return require(name, value, "0 or more", lambda x: x >= 0)


def require_fraction(name: str, value: Numbers) -> Tensor:
    return require(name, value, "between 0 and 1", lambda x: (x >= 0) & (x <= 1))


def require_below_one(name: str, value: Numbers) -> Tensor:
    return require(name, value, "0 or more and below 1", lambda x: (x >= 0) & (x < 1))


def require_indices(name: str, value: Numbers, count: int) -> Tensor:
    """Return `value` as integers, each of which must be in [0, count)."""
    expected = f"whole numbers from 0 to {count - 1}"
    return require(
        name, value, expected, lambda x: (x >= 0) & (x < count) & (x == x.floor())
    ).long()


def broadcast_batch_shapes(**shapes: Sequence[int]) -> torch.Size:
    """Return the shape that the named batch shapes broadcast to."""
    # The first call of torch.broadcast_shapes imports SymPy, which takes a second.
    try:
        tensors = [_SCALAR.expand(shape) for shape in shapes.values()]
        return torch.Size(torch.broadcast_tensors(*tensors)[0].shape)
    except RuntimeError:
        listed = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
        raise ValueError(f"the batch shapes don't broadcast: {listed}") from None


def require_memory(name: str, entry_count: int, remedy: str) -> None:
    """Raise `ValueError` for a float64 array that is larger than `MAX_ARRAY_BYTES`."""
    if 8 * entry_count > MAX_ARRAY_BYTES:
        gibibytes = Decimal(8 * entry_count) / 2**30  # a grid's size can overflow a float
        raise ValueError(
            f"{name} would take {gibibytes:.3g} GiB of memory, and the limit is "
            f"{MAX_ARRAY_BYTES // 2**30} GiB: {remedy}"
        )
