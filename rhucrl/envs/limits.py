"""From `env.limits` to a pair of bounds on the flat observation."""

from collections.abc import Mapping, Sequence

import numpy as np

from rhucrl.envs.types import Array
from rhucrl.errors import InputError


def resolve_limits(
    limits: Mapping[str, Sequence[float]], names: Sequence[str]
) -> tuple[Array, Array] | None:
    """Low and high for each of the observations `names`. A key is a name or an index."""
    if not limits:
        return None
    indices = {key: index for index, name in enumerate(names) for key in (str(index), name)}
    low, high = np.full(len(names), -np.inf), np.full(len(names), np.inf)
    for key, ends in limits.items():
        if (index := indices.get(str(key))) is None:
            raise InputError(
                f"env.limits names the unknown observation {key!r}; use an index from 0 to "
                f"{len(names) - 1} or one of {', '.join(names)}"
            )
        low[index], high[index] = max(low[index], ends[0]), min(high[index], ends[1])
    return low, high
