"""Trials that show what an environment does, where Gymnasium's interface only promises it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from rhucrl.envs.instances.probing import (
    REWARD,
    compute_moments,
    find_different_means,
    generate_extreme_actions,
    generate_random_actions,
    generate_steps,
)
from rhucrl.envs.instances.seeding import (
    GLOBAL_GENERATORS,
    GlobalGenerator,
    SeededEnv,
    find_used_global_generators,
    has_private_generators,
    seed_global_generators,
)
from rhucrl.envs.types import Array, Env
from rhucrl.errors import InputError

TRIAL_STEPS = 16
MAX_TRIAL_HORIZON = 8  # so that a trial includes a reset without a seed
INTERFERENCE_SAMPLES = 48


@dataclass(frozen=True)
class Randomness:
    needs_seeding: bool  # `reset(seed)` alone does not determine the episodes
    global_generators: list[GlobalGenerator]  # those that the environment draws from
    is_reproducible: bool  # after `apply`
    first_trial: Array  # of a new instance
    trial_horizon: int

    def apply(self, env: Env) -> Env:
        return SeededEnv(env, self.global_generators) if self.needs_seeding else env


def inspect_randomness(env: Env, horizon: int) -> Randomness:
    """`env` must be a new instance. No episode of a trial exceeds `horizon`."""
    horizon = min(horizon, MAX_TRIAL_HORIZON)
    seeded_env = SeededEnv(env, GLOBAL_GENERATORS)
    with seed_global_generators(0):
        first_trial = _record_first_trial(seeded_env, horizon)
        global_generators = find_used_global_generators(lambda: _record_trial(env, horizon))
        needs_seeding = bool(
            global_generators or has_private_generators(env) or not _repeats_itself(env, horizon)
        )
        is_reproducible = not needs_seeding or _repeats_itself(seeded_env, horizon)
    return Randomness(needs_seeding, global_generators, is_reproducible, first_trial, horizon)


def choose_observation_dtype(env: Env, randomness: Randomness) -> type[np.floating[Any]]:
    """float64 if the space declares it, or if float32 would round away the observed variation."""
    observations = randomness.first_trial[:, :REWARD]
    rounding_errors = np.abs(observations - observations.astype(np.float32)).max(0)
    ranges = np.ptp(observations, axis=0)
    loses_variation = ((ranges > 0) & (rounding_errors > 0.01 * ranges)).any()
    is_declared = env.observation_space.dtype == np.float64
    return np.float64 if is_declared or loses_variation else np.float32


def are_independent(first: Env, second: Env, randomness: Randomness) -> bool:
    """Whether two instances can run side by side, and give independent episodes.

    Both are without `randomness.apply`, and `second` must be new.
    """
    horizon = randomness.trial_horizon
    with seed_global_generators(0):
        second_trial = _record_first_trial(SeededEnv(second, GLOBAL_GENERATORS), horizon)
        first, second = randomness.apply(first), randomness.apply(second)
        if randomness.is_reproducible:
            _record_trial(first, horizon)
            return np.array_equal(
                _record_trial(first, horizon), _record_interleaved_trial(first, second, horizon)
            )
        if np.array_equal(second_trial, randomness.first_trial):
            return False  # an inaccessible generator with a fixed seed: all instances would agree
        moments = [
            compute_moments(_sample_jumps(first, other, horizon)) for other in (None, second)
        ]
        return not find_different_means(*moments).any()


def _generate_trial(env: Env, horizon: int) -> Iterator[Array]:
    steps = generate_steps(env, generate_random_actions(env, 0), 0, horizon)
    return islice(steps, TRIAL_STEPS)


def _record_trial(env: Env, horizon: int) -> Array:
    return np.array(list(_generate_trial(env, horizon)))


def _record_first_trial(env: Env, horizon: int) -> Array:
    """Bad kwargs, Gym's old interface and wrongly declared spaces only show in use."""
    action = next(generate_random_actions(env, 0))
    try:
        env.reset(seed=0)
        observation, _, _, _, _ = env.step(action)
    except (TypeError, ValueError) as error:
        raise InputError(f"the environment fails on its first reset and step: {error}") from error
    if np.shape(observation) != env.observation_space.shape:
        raise InputError(
            f"the environment gives observations of shape {np.shape(observation)}, "
            f"but its observation space has {env.observation_space.shape}"
        )
    return _record_trial(env, horizon)


def _repeats_itself(env: Env, horizon: int) -> bool:
    return np.array_equal(_record_trial(env, horizon), _record_trial(env, horizon))


def _record_interleaved_trial(env: Env, other: Env, horizon: int) -> Array:
    other_steps = generate_steps(other, generate_random_actions(other, 1), 1, max(horizon - 1, 1))
    return np.array(
        [step for step, _ in zip(_generate_trial(env, horizon), other_steps, strict=False)]
    )


def _sample_jumps(env: Env, other: Env | None, horizon: int) -> Array:
    """How far a first step moves the observation, with `other` running after the reset."""
    action, jumps = next(generate_random_actions(env, 0, amplitude=0)), []
    for _ in range(INTERFERENCE_SAMPLES):
        start = np.array(env.reset(seed=0)[0], np.float64)
        if other is not None:
            actions = generate_extreme_actions(other, 1)
            list(islice(generate_steps(other, actions, 1, horizon), max(horizon - 1, 1)))
        jumps.append(np.abs(env.step(action)[0] - start))
    return np.array(jumps)
