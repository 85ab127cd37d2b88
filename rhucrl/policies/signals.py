"""The names and bounds of a policy's inputs and outputs, as JSON data."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rhucrl.envs import Task
from rhucrl.envs.instances.spaces import list_column_names


def describe_signals(task: Task) -> dict[str, list[dict[str, Any]]]:
    """`name`, `low` and `high` for each column. An infinite bound is None."""
    actions = task.action_space
    if isinstance(actions, spaces.Discrete):  # the policy returns the index, not a one-hot vector
        actions = spaces.Box(int(actions.start), int(actions.start + actions.n - 1), (1,), np.int64)
    return {
        "observations": _describe_space(task.observation_space, "observation"),
        "actions": _describe_space(actions, "action"),
    }


def _describe_space(space: spaces.Space[Any], name: str) -> list[dict[str, Any]]:
    flat = spaces.flatten_space(space)
    assert isinstance(flat, spaces.Box)
    columns = zip(
        list_column_names(space, name), flat.low.tolist(), flat.high.tolist(), strict=True
    )
    return [
        {
            "name": column,
            "low": low if np.isfinite(low) else None,
            "high": high if np.isfinite(high) else None,
        }
        for column, low, high in columns
    ]
