"""One episode as JSON data of a bounded size, for the plots of a report."""

import math
from typing import Any

import numpy as np

from rhucrl.attackers import EpisodeResults
from rhucrl.envs import Task
from rhucrl.policies import describe_signals

MAX_STEPS, MAX_OBSERVATIONS, MAX_ACTIONS = 100, 12, 6


def describe_limits(task: Task) -> dict[str, list[float | None]]:
    """By the name of each observation that has a limit. An infinite end is None."""
    columns = zip(describe_signals(task)["observations"], *task.limits or ([], []), strict=False)
    return {
        signal["name"]: [float(end) if math.isfinite(end) else None for end in ends]
        for signal, *ends in columns
        if np.isfinite(ends).any()
    }


def describe_episode(task: Task, results: EpisodeResults, episode: int) -> dict[str, Any]:
    """Evenly spaced steps of the first columns. Observations with limits take precedence."""
    length, limits = max(1, int(results.length[episode])), describe_limits(task)
    steps = np.linspace(0, length - 1, min(length, MAX_STEPS)).round().astype(int).tolist()
    columns = iter(results.trajectory[episode, steps].T.tolist())
    observations, actions = (
        [(signal["name"], next(columns)) for signal in signals]
        for signals in describe_signals(task).values()
    )
    observations.sort(key=lambda column: column[0] not in limits)
    return {
        "steps": steps,
        "observations": dict(observations[:MAX_OBSERVATIONS]),
        "actions": dict(actions[:MAX_ACTIONS]),
    }
