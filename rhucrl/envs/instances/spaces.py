"""Giving an environment flat observation and action spaces."""

from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import FlattenObservation, TransformAction, TransformObservation

from rhucrl.envs.types import Env
from rhucrl.errors import InputError


def flatten_observations(env: Env) -> Env:
    """Observations as `gymnasium.spaces.flatten` gives them. A flat Box needs no wrapper."""
    space, flat_space = env.observation_space, None
    with suppress(NotImplementedError):  # a custom space
        flat_space = gym.spaces.flatten_space(space)
    if not isinstance(flat_space, Box) or flat_space.low.size == 0:
        raise InputError(f"the observation space {space} doesn't flatten to a vector of numbers")
    return env if isinstance(space, Box) and len(space.shape) == 1 else FlattenObservation(env)


def list_column_names(space: gym.Space[Any], name: str) -> list[str]:
    """A name for each number of the flattened `space`: `name` or a Dict's key, with an index."""
    if isinstance(space, gym.spaces.Dict):
        return [column for key in space for column in list_column_names(space[key], str(key))]
    size = gym.spaces.flatdim(space)
    return [name] if size == 1 else [f"{name}_{index}" for index in range(size)]


def cast_observations(env: Env, dtype: type[np.floating[Any]]) -> Env:
    space = env.observation_space
    assert isinstance(space, Box)
    with np.errstate(over="ignore"):  # bounds beyond the range of `dtype` become infinite
        cast_space = Box(space.low.astype(dtype), space.high.astype(dtype), dtype=dtype)
    cast_env: Env = TransformObservation(env, lambda values: np.array(values, dtype), cast_space)
    return cast_env


def flatten_actions(env: Env, limit: float | None) -> Env:
    """Box actions as one vector, with ±`limit` in place of infinite bounds."""
    space = env.action_space
    if not isinstance(space, Box):
        return env
    low, high = space.low.ravel(), space.high.ravel()
    if limit is not None:
        low, high = np.where(np.isinf(low), -limit, low), np.where(np.isinf(high), limit, high)
        if (low > high).any():
            raise InputError(f"env.action_limit={limit} lies outside the action space {space}")
    flat_space = Box(low, high, dtype=low.dtype.type)
    if flat_space == space:
        return env
    return TransformAction(env, lambda action: np.reshape(action, space.shape), flat_space)
