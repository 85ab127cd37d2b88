"""Saving the state of one instance, and loading it into another of the same environment."""

__lazy_modules__ = ["mujoco"]

from collections import deque
from itertools import islice
from typing import Any, NamedTuple

import mujoco
import numpy as np

from rhucrl.envs.instances.layers import iterate_layers
from rhucrl.envs.instances.probing import generate_random_actions
from rhucrl.envs.instances.seeding import seed_instance_generators
from rhucrl.envs.mujoco_access import Simulation, find_simulation
from rhucrl.envs.types import Array, Env

TRIAL_STEPS = 20
_IMMUTABLE = (int, float, np.generic, str, type(None))
_UNSUPPORTED = object()


class State(NamedTuple):
    """Random generators are left out, so that a planner can't foresee the noise."""

    scalars: list[dict[str, Any]]  # the attributes of each layer that can be shared
    containers: list[dict[str, Any]]  # and those that must be copied
    physics: tuple[Array, Array] | None  # MuJoCo's state, and the bodies' last positions


def save_state(env: Env, simulation: Simulation | None) -> State:
    all_scalars, all_containers = [], []
    for layer in iterate_layers(env):
        scalars, containers = {}, {}
        for name, value in vars(layer).items():
            if isinstance(value, _IMMUTABLE):
                scalars[name] = value
            elif (duplicate := _copy_value(value)) is not _UNSUPPORTED:
                containers[name] = duplicate
        all_scalars.append(scalars)
        all_containers.append(containers)
    physics = None
    if simulation:
        model, data, signature = *simulation, mujoco.mjtState.mjSTATE_INTEGRATION
        physics = np.empty(mujoco.mj_stateSize(model, signature)), data.xpos.copy()
        mujoco.mj_getState(model, data, physics[0], signature)
    return State(all_scalars, all_containers, physics)


def restore_state(env: Env, simulation: Simulation | None, state: State) -> None:
    for layer, scalars, containers in zip(
        iterate_layers(env), state.scalars, state.containers, strict=True
    ):
        attributes = vars(layer)
        attributes.update(scalars)
        for name, value in containers.items():
            attributes[name] = _copy_value(value)
    if simulation and state.physics:
        model, data = simulation
        mujoco.mj_setState(model, data, state.physics[0], mujoco.mjtState.mjSTATE_INTEGRATION)
        data.xpos = state.physics[1]  # Ant measures its velocity from here
        data.warning.number[:] = 0


def check_state_transfer(source: Env, target: Env, horizon: int) -> bool:
    """Whether `target`, given the state of `source`, continues exactly as `source` does."""
    source.reset(seed=0)
    target.reset(seed=1)
    episode_steps = 0
    for index, action in enumerate(islice(generate_random_actions(source, 0), TRIAL_STEPS)):
        envs = [source]
        if index >= TRIAL_STEPS // 4:
            state = save_state(source, find_simulation(source))
            restore_state(target, find_simulation(target), state)
            envs.append(target)
        results: list[tuple[Any, ...]] = []
        for env in envs:
            seed_instance_generators(env, index)
            observation, *outcome, _ = env.step(_copy_value(action))
            results.append((np.array(observation), *outcome))
        if not all(map(np.array_equal, results[0], results[-1])):
            return False
        episode_steps += 1
        if any(results[0][2:]) or episode_steps == horizon:
            source.reset()
            episode_steps = 0
    return True


def _copy_value(value: Any) -> Any:
    """A deep copy of numbers in arrays, lists, tuples and deques, or else `_UNSUPPORTED`."""
    if isinstance(value, np.ndarray):
        return _UNSUPPORTED if value.dtype.hasobject else value.copy()
    if isinstance(value, _IMMUTABLE):
        return value
    if not isinstance(value, list | tuple | deque):
        return _UNSUPPORTED
    items = list(map(_copy_value, value))
    if any(item is _UNSUPPORTED for item in items):
        return _UNSUPPORTED
    if isinstance(value, deque):
        return deque(items, value.maxlen)
    return getattr(value, "_make", type(value))(items)  # named tuples have `_make`
