"""Recording how an instance responds to fixed actions. Every behavioural check uses this."""

from collections.abc import Iterable, Iterator
from itertools import islice, repeat
from typing import Any

import numpy as np

from rhucrl.envs.actions import convert_attack, create_actions
from rhucrl.envs.types import Array, Env

# A recorded step is the next observation followed by these columns.
REWARD, TERMINATED, TRUNCATED = -3, -2, -1


def generate_random_actions(
    env: Env, seed: int, hold_steps: int = 1, amplitude: float = 1.0
) -> Iterator[Any]:
    """Uniform actions. Holding each for several steps reaches more distant states."""
    actions, generator = create_actions(env.action_space), np.random.default_rng(seed)
    while True:
        attack = generator.uniform(-amplitude, amplitude, actions.attack_size)
        for _ in range(hold_steps):
            yield convert_attack(actions, attack)


def generate_extreme_actions(env: Env, sign: int) -> Iterator[Any]:
    """The upper (`sign` 1) or lower (-1) bound of the action space, at every step."""
    actions = create_actions(env.action_space)
    attack = sign * np.arange(1.0, actions.attack_size + 1)  # for Discrete: the last or the first
    return (convert_attack(actions, attack) for attack in repeat(attack))


def generate_steps(env: Env, actions: Iterable[Any], seed: int, horizon: int) -> Iterator[Array]:
    """Steps of consecutive episodes. One that diverges is all zeros, and ends its episode."""
    size, step_count = len(env.reset(seed=seed)[0]), 0
    for action in actions:
        try:
            observation, reward, terminated, truncated, _ = env.step(action)
            columns: list[Any] = [observation, reward, terminated, truncated]
            step = np.hstack(columns, dtype=np.float64)
        except OverflowError:
            step = np.array([np.inf])
        has_diverged = not (np.abs(step) <= np.finfo(np.float32).max).all()
        yield np.zeros(size + 3) if has_diverged else step
        step_count += 1
        if has_diverged or step[TERMINATED] or step[TRUNCATED] or step_count == horizon:
            env.reset()
            step_count = 0


def record_steps(
    env: Env, actions: Iterable[Any], step_count: int, horizon: int, seed: int = 0
) -> Array:
    """[step_count, observation_size + 3]"""
    return np.array(list(islice(generate_steps(env, actions, seed, horizon), step_count)))


def compute_moments(samples: Array) -> Array:
    """The mean and its standard error over the first axis, stacked."""
    return np.stack([samples.mean(0), samples.std(0) / np.sqrt(max(len(samples) - 1, 1))])


def find_different_means(first: Array, second: Array, tolerance: Array | float = 0.0) -> Array:
    """Where two results of `compute_moments` differ by `tolerance` plus 6 standard errors."""
    return np.asarray(np.abs(first[0] - second[0]) > tolerance + 6 * np.hypot(first[1], second[1]))
