"""Gymnasium's tables and CRAAM's files, as arguments for `RobustMDP`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from rlspi import checks
from rlspi.tabular.tables import Table


def read_table(table: Any) -> dict[str, Any]:
    """`table[state][action]` lists (probability, successor, reward, terminated)."""
    try:
        records = [
            (state, action, successor, probability, reward, terminated)
            for state, actions in _enumerate(table)
            for action, outcomes in _enumerate(actions)
            for probability, successor, reward, terminated in outcomes
        ]
        columns = torch.tensor([list(map(float, row)) for row in records], dtype=torch.float64)
        states, actions, successors, probabilities, rewards, terminated = columns.T
    except (TypeError, ValueError) as error:
        raise ValueError(
            "table[state][action] must list (probability, successor, reward, terminated), "
            f"as Gymnasium's env.unwrapped.P does: {error}"
        ) from None
    state_count = len(table)
    states = checks.require_indices("the table's states", states, state_count)
    successors = checks.require_indices(
        "the table's successors", successors.where(terminated == 0, 0), state_count
    ).masked_fill(terminated != 0, state_count)
    actions = checks.require_indices("the table's actions", actions, 2**31)
    state_count += bool(terminated.any())
    return _build_arguments(state_count, states, actions, successors, probabilities, rewards)


def read_csv(path: str | os.PathLike[str], encoding: str, allow_gaps: bool) -> dict[str, Any]:
    """`allow_gaps` accepts state numbers that occur in no row."""
    from rlspi.tabular.csv_columns import read_columns  # only this function needs pandas

    *indices, probabilities, rewards = map(torch.tensor, read_columns(path, encoding))
    states, actions, successors = (index.long() for index in indices)
    state_count = int(states.maximum(successors).max()) + 1
    arguments = _build_arguments(state_count, states, actions, successors, probabilities, rewards)
    unused = arguments["terminal_states"].index_fill(0, successors, False)
    if unused.any() and not allow_gaps:
        raise ValueError(
            f"state {int(unused.nonzero()[0])} occurs nowhere in {path}, but the set could move "
            "mass to it: number the states from 0 without gaps, or set support_only=True"
        )
    return arguments


def _enumerate(container: Any) -> Iterable[tuple[Any, Any]]:
    return container.items() if isinstance(container, Mapping) else enumerate(container)


def _build_arguments(
    state_count: int,
    states: Tensor,
    actions: Tensor,
    successors: Tensor,
    probabilities: Tensor,
    rewards: Tensor,
) -> dict[str, Any]:
    """Outcomes with one successor and different rewards stay separate.

    Each reward is split into the pair's mean and a deviation. So a successor that is not listed,
    which a set may reach, earns the mean.
    """
    checks.require_non_negative("transition probabilities", probabilities)
    checks.require_finite("rewards", rewards)
    action_count = int(actions.max()) + 1
    shape = state_count, action_count
    checks.require_memory(
        f"{state_count} states with {action_count} actions",
        state_count * action_count,
        "number both from 0 without gaps",
    )
    keys = (states * action_count + actions) * state_count + successors
    order = rewards.argsort()
    order = order[keys[order].argsort(stable=True)]
    keys, probabilities, rewards = keys[order], probabilities[order], rewards[order]
    is_first = torch.ones_like(keys, dtype=torch.bool)
    is_first[1:] = (keys.diff() != 0) | (rewards.diff() != 0)
    keys, rewards = keys[is_first], rewards[is_first]
    merged = torch.zeros_like(rewards).index_add_(0, is_first.cumsum(0) - 1, probabilities)

    transitions, pairs = Table(keys, merged, *shape), keys // state_count
    means = (Table(keys, merged * rewards, *shape).sum_rows() / transitions.sum_rows()).nan_to_num()
    action_mask = torch.zeros_like(means, dtype=torch.bool).index_fill_(0, pairs, True).view(shape)
    varies = ((pairs.diff() == 0) & (rewards.diff() != 0)).any()
    return {
        "transitions": transitions,
        "rewards": means.view(shape),
        "transition_rewards": Table(keys, rewards - means[pairs], *shape) if varies else None,
        "terminal_states": ~action_mask.any(-1),
        "action_mask": action_mask,
    }
