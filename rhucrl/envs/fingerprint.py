"""A record of an environment's behaviour, to detect that it changed between two starts of a run.

It holds responses to fixed actions rather than a hash, because another processor rounds
differently. An environment that does not repeat itself is compared by its mean responses.
"""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rhucrl.envs.adversaries.base import Adversary
from rhucrl.envs.adversaries.checks import record_perturbed_steps
from rhucrl.envs.instances.probing import (
    REWARD,
    compute_moments,
    find_different_means,
    generate_extreme_actions,
    generate_random_actions,
    record_steps,
)
from rhucrl.envs.task import Task
from rhucrl.envs.types import Array, Env

FEATURE_COUNT = 4  # observations are projected onto at most this many columns
COLUMN_NAMES = ("dynamics",) * FEATURE_COUNT + ("reward", "termination", "truncation")
SHORT_STEPS, LONG_STEPS = 100, 1000
MOMENT_STEPS, MOMENT_SAMPLES = 20, 64
TOLERANCE = 1e-4  # relative to a column's range
ROUNDING = 4e-7  # relative to a value: a few units in the last place of float32
EARLY_STEPS = 10  # rounding errors don't reach TOLERANCE within these


def compute_env_fingerprint(task: Task, adversary: Adversary | None = None) -> dict[str, Any]:
    """JSON data for `describe_fingerprint_change`. It covers `adversary` too, if given."""
    if "fingerprint" not in task.cache:
        task.cache["fingerprint"] = {
            "horizon": task.horizon,
            "observation space": _describe_space(task.observation_space),
            "action space": _describe_space(task.action_space),
            **_evaluate_functions(task),
            **_record_behaviour(task),
        }
    fingerprint: dict[str, Any] = task.cache["fingerprint"]
    return fingerprint | {"adversary": adversary and _record_attacks(task, adversary)}


def describe_fingerprint_change(
    stored: dict[str, Any], task: Task, adversary: Adversary | None = None
) -> str | None:
    """A clause such as "its reward changed", or None if `task` behaves as `stored` records."""
    current = compute_env_fingerprint(task, adversary)
    for key in ("horizon", "observation space", "action space"):
        if stored[key] != current[key]:
            return f"its {key} changed from {stored[key]} to {current[key]}"
    for key in ("reward function", "termination function"):
        # Without a function on one side, the settings differ, and they are compared elsewhere.
        if stored[key] and current[key] and not np.allclose(stored[key], current[key], 1e-4, 1e-6):
            return f"its {key} changed"
    columns = np.zeros(len(COLUMN_NAMES), bool)
    if stored["trajectories"] and current["trajectories"]:
        for pair in zip(stored["trajectories"], current["trajectories"], strict=True):
            columns |= _compare_trajectories(*map(np.array, pair))
    elif stored["moments"] and current["moments"]:
        columns = _compare_moments(np.array(stored["moments"]), np.array(current["moments"]))
    if columns.any():
        return f"its {COLUMN_NAMES[columns.argmax()]} changed"
    if stored["adversary"] and current["adversary"]:
        for key in stored["adversary"].keys() & current["adversary"].keys():
            old, new = np.array(stored["adversary"][key]), np.array(current["adversary"][key])
            if old.shape != new.shape or _compare_trajectories(old, new).any():
                return "its adversary changed"
    return None


def _describe_space(space: gym.Space[Any]) -> str:
    def format_bounds(bounds: Array) -> str:
        values = [f"{value:.5g}" for value in bounds.ravel().tolist()]
        return values[0] if len(set(values)) == 1 else f"[{', '.join(values)}]"

    if isinstance(space, gym.spaces.Discrete):
        return f"Discrete({space.n}, start={space.start})"
    flat_space = gym.spaces.flatten_space(space)
    assert isinstance(flat_space, gym.spaces.Box)
    low, high = format_bounds(flat_space.low), format_bounds(flat_space.high)
    shape = space.shape or flat_space.shape
    return f"{type(space).__name__}({low}, {high}, {shape}, {flat_space.dtype})"


def _evaluate_functions(task: Task) -> dict[str, list[float] | None]:
    """The functions that replace learned ones, at fixed inputs of several magnitudes."""
    generator, scales = np.random.default_rng(0), np.logspace(-2, 2, 256)[None, :, None]
    observations, actions, next_observations = (
        torch.tensor(scales * generator.uniform(-1, 1, (scales.size, size)), dtype=torch.float32)
        for size in (task.observation_size, task.action_size, task.observation_size)
    )
    with torch.no_grad():
        outputs = {
            "reward function": task.reward
            and task.reward(observations, actions, next_observations),
            "termination function": task.terminated and task.terminated(next_observations),
        }
    return {
        key: None if output is None else output.float().nan_to_num().flatten().tolist()
        for key, output in outputs.items()
    }


def _record_behaviour(task: Task) -> dict[str, Any]:
    """Only what two instances agree on: a constructor may draw parameters at random."""
    with task.pool.borrow_pair() as envs:
        first, second = (list(_record_trajectories(env, task.horizon)) for env in envs)
        if all(map(np.array_equal, first, second)):
            moments = _record_moments(envs[0], task.horizon, 1)
            return {"trajectories": [rows.tolist() for rows in first], "moments": moments.tolist()}
        moments, other = (_record_moments(env, task.horizon, MOMENT_SAMPLES) for env in envs)
    instances_differ = _compare_moments(moments, other).any()
    return {"trajectories": None, "moments": None if instances_differ else moments.tolist()}


def _record_attacks(task: Task, adversary: Adversary) -> dict[str, Any]:
    """The adversary's effect on fixed actions, and on a reproducible environment's steps."""
    generator, actions = np.random.default_rng(0), task.actions
    attacks = generator.uniform(-1, 1, (EARLY_STEPS, adversary.size)).astype(np.float32)
    batch = actions.from_attack(generator.uniform(-1, 1, (EARLY_STEPS, actions.attack_size)))
    executed = adversary.execute(batch, attacks, np.linspace(0, 0.99, EARLY_STEPS)[:, None])
    values = adversary.compute_values(attacks)
    flags = np.full((EARLY_STEPS, 1), adversary.per_episode)
    is_reproducible = task.cache["fingerprint"]["trajectories"] is not None
    record = {"actions": np.hstack([executed, flags], dtype=float).tolist()}
    # Settings define the built-in adversaries, whose reference varies with the rounding.
    if adversary.perturbs_observations and not type(adversary).__module__.startswith("rhucrl."):
        observations = generator.uniform(-1, 1, (EARLY_STEPS, task.observation_size))
        with torch.no_grad():
            seen = adversary.perturb_observation(
                torch.tensor(observations).float(), torch.tensor(attacks)
            )
        record["observations"] = seen.tolist()
    if adversary.perturbs_env and is_reproducible:
        with task.pool.borrow() as (env,):
            trials = [
                record_perturbed_steps(adversary, env, row, 10, task.horizon) for row in values
            ]
        record["steps"] = np.hstack([_project(steps) for steps in trials]).tolist()
    return record


def _record_trajectories(env: Env, horizon: int) -> Iterator[Array]:
    long_steps = min(max(horizon, SHORT_STEPS), LONG_STEPS)
    for seed, (actions, step_count) in enumerate(
        [
            (generate_extreme_actions(env, 1), SHORT_STEPS),
            (generate_extreme_actions(env, -1), SHORT_STEPS),
            (generate_random_actions(env, 0, hold_steps=10), SHORT_STEPS),
            (generate_random_actions(env, 1, amplitude=0.3), long_steps),
        ]
    ):
        yield _project(record_steps(env, actions, step_count, horizon, seed))


def _record_moments(env: Env, horizon: int, sample_count: int) -> Array:
    """[2, 2 * MOMENT_STEPS, columns]: the steps, and their increments, which cancel the start."""
    samples = []
    for _ in range(sample_count + 1):
        steps = _project(record_steps(env, generate_extreme_actions(env, 1), MOMENT_STEPS, horizon))
        samples.append(np.vstack([steps, steps - steps[0]]))
    return compute_moments(np.array(samples[1:]))  # the first may depend on earlier episodes


def _project(steps: Array) -> Array:
    """[steps, len(COLUMN_NAMES)]. Unequal weights make a permutation of observations visible."""
    observations = steps[:, :REWARD]
    weighted = observations * (1 + np.arange(observations.shape[1]) // FEATURE_COUNT % 7 / 7)
    features = [weighted[:, column::FEATURE_COUNT].sum(1) for column in range(FEATURE_COUNT)]
    return np.column_stack([*features, steps[:, REWARD:]])


def _compute_tolerance(values: Array) -> Array:
    """For each column. One that varies by less than float32 resolves was computed in float64."""
    magnitude, spread = np.abs(values).max(0), np.ptp(values, axis=0)
    is_float64 = (spread > 0) & (spread < ROUNDING * magnitude)
    return np.asarray(
        TOLERANCE * spread + np.where(is_float64, 1e-12, ROUNDING) * magnitude + 1e-12
    )


def _compare_trajectories(stored: Array, current: Array) -> Array:
    """The columns in which the trajectories first differ, unless rounding explains it.

    Chaotic dynamics amplify a rounding error gradually. A change shows early or abruptly.
    """
    errors = np.abs(current - stored) / _compute_tolerance(stored)
    largest = errors.max(1)
    step = int((largest > 1).argmax())
    is_change = step < EARLY_STEPS or largest[: step - 1].max() < 1e-4 * largest[step]
    return np.asarray((errors[step] > 1) & is_change)


def _compare_moments(stored: Array, current: Array) -> Array:
    different = find_different_means(stored, current, 10 * _compute_tolerance(stored[0]))
    return np.asarray(different.any(0))
