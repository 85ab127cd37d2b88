"""Finding the length of a full episode, and overriding the environment's own limits."""

import logging
import math
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.wrappers import TimeLimit

from rhucrl.envs.instances.layers import iterate_layers
from rhucrl.envs.instances.probing import (
    TERMINATED,
    TRUNCATED,
    generate_extreme_actions,
    generate_random_actions,
    generate_steps,
)
from rhucrl.envs.types import Env, StepResult
from rhucrl.errors import InputError

FALLBACK_HORIZON = 1000
MAX_TRIAL_STEPS = 10_000
MIN_DISTINCTIVE_LENGTH = 50  # trials with different actions don't end this late together by chance
LIMIT_ATTRIBUTE = re.compile(
    r"_?(max_?(episode_|num_|n_)?(time_?)?steps|horizon|episode_len(gth)?)"
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Horizon:
    steps: int
    overrides_time_limits: bool = False
    overridden_step_limit: int | None = None  # at which the environment truncates by itself

    def apply(self, env: Env) -> Env:
        """`env`, with no limit of its own that ends an episode before `steps`."""
        if self.overrides_time_limits:
            for layer in _find_time_limits(env):
                layer._max_episode_steps = sys.maxsize
        if self.overridden_step_limit:
            return _IgnoreStepLimit(env, self.overridden_step_limit)
        return env


def find_horizon(original: Env, env: Env, requested: int | None) -> Horizon:
    """`env` is `original` with flat spaces and without its outermost time limits."""
    if limit := _measure_time_limit(original, env):
        return Horizon(requested or limit, requested not in (None, limit))
    if requested:
        limit = _find_step_limit(_run_trials(env, min(requested - 1, MAX_TRIAL_STEPS)))
        horizon = Horizon(requested, overridden_step_limit=limit)
        if limit:
            _check_continues(horizon, env, limit)
        return horizon
    trials = _run_trials(env, MAX_TRIAL_STEPS)
    if limit := _find_step_limit(trials):
        return Horizon(limit)
    # A horizon that is too long is harmless: the environment still ends its own episodes.
    lengths = [trial.length for trial in trials]
    candidates = [
        trial.length for trial in trials if trial.truncated or lengths.count(trial.length) > 1
    ]
    steps = max(FALLBACK_HORIZON, *candidates, *_find_declared_limits(env), 0)
    logger.warning(
        "The environment states no time limit, so episodes end after at most %d steps. "
        "Set env.horizon to change that.",
        steps,
    )
    return Horizon(steps)


def get_time_limit(env: Env) -> int:
    """The lowest limit that a TimeLimit wrapper states."""
    return min((layer._max_episode_steps for layer in _find_time_limits(env)), default=sys.maxsize)


def _find_time_limits(env: Env) -> list[TimeLimit[Any, Any]]:
    return [layer for layer in iterate_layers(env) if isinstance(layer, TimeLimit)]


def _measure_time_limit(original: Env, env: Env) -> int | None:
    """In outer steps: below a wrapper that repeats actions, a TimeLimit counts several for each."""
    inner_limits, limits = _find_time_limits(env), []
    for layer in _find_time_limits(original):
        if layer not in inner_limits:
            limits.append(layer._max_episode_steps)
            continue
        env.reset(seed=0)
        start = layer._elapsed_steps or 0
        env.step(next(generate_random_actions(env, 0, amplitude=0)))
        increment = max((layer._elapsed_steps or 0) - start, 1)
        limits.append(math.ceil((layer._max_episode_steps - start) / increment))
    return min(limits, default=None)


class _Trial(NamedTuple):
    length: int
    truncated: bool


def _run_trials(env: Env, max_steps: int) -> list[_Trial]:
    """Episodes under different actions. Empty if one does not end within `max_steps`."""
    amplitudes = (0, 0.01, 0.1, 1)
    sequences = [generate_random_actions(env, 0, amplitude=amplitude) for amplitude in amplitudes]
    sequences += [generate_extreme_actions(env, sign) for sign in (1, -1)]
    trials = []
    for seed, actions in enumerate(sequences):
        steps = islice(generate_steps(env, actions, seed, sys.maxsize), max_steps)
        for length, step in enumerate(steps, 1):
            if step[TERMINATED] or step[TRUNCATED]:
                trials.append(_Trial(length, bool(step[TRUNCATED])))
                break
        else:
            return []
    return trials


def _find_step_limit(trials: list[_Trial]) -> int | None:
    """The step at which the environment's own counter truncates, unless the state caused it."""
    longest = max((trial.length for trial in trials), default=0)
    count = trials.count(_Trial(longest, True))
    is_unanimous = count == sum(trial.truncated for trial in trials)
    return longest if count >= 3 and (is_unanimous or longest >= MIN_DISTINCTIVE_LENGTH) else None


def _find_declared_limits(env: Env) -> Iterator[int]:
    """Random actions may always fail before a limit that a good policy reaches."""
    core = env.unwrapped
    for name in filter(LIMIT_ATTRIBUTE.fullmatch, map(str.lower, dir(core))):
        value = getattr(core, name, None) or getattr(core, name.upper(), None)
        if isinstance(value, int) and value <= 100 * FALLBACK_HORIZON:
            yield value


def _check_continues(horizon: Horizon, env: Env, limit: int) -> None:
    actions = generate_random_actions(env, 0, amplitude=0)
    try:
        list(islice(generate_steps(horizon.apply(env), actions, 0, horizon.steps), limit + 2))
    except Exception as error:
        raise InputError(
            f"env.horizon={horizon.steps} exceeds the environment's own limit of {limit} steps, "
            f"after which it fails: {error!r}"
        ) from error


class _IgnoreStepLimit(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, limit: int) -> None:
        super().__init__(env)
        self._limit, self._step_count = limit, 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._step_count = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._step_count += 1
        return observation, reward, terminated, truncated and self._step_count < self._limit, info
