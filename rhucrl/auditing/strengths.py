"""The strength of the adversary at which the robust return falls below a threshold."""

from collections.abc import Callable, Iterable
from typing import NamedTuple


class BreakingPoint(NamedTuple):
    strength: float  # interpolated between the audited strengths on either side
    passing: float
    failing: float


def find_breaking_point(
    get_return: Callable[[float], float],
    strengths: Iterable[float],
    threshold: float,
    bisections: int,
) -> BreakingPoint | None:
    """Where the return first falls below `threshold`; None if it does at none of `strengths`."""
    ordered = sorted(strengths)
    first = next((i for i, each in enumerate(ordered) if get_return(each) < threshold), None)
    if first is None:
        return None
    if first == 0:
        return BreakingPoint(ordered[0], ordered[0], ordered[0])
    low, high = ordered[first - 1 : first + 1]
    for _ in range(bisections):
        middle = (low + high) / 2
        low, high = (low, middle) if get_return(middle) < threshold else (middle, high)
    above, below = get_return(low), get_return(high)
    return BreakingPoint(low + (high - low) * (above - threshold) / (above - below), low, high)
