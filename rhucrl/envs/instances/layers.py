"""Walking through an environment's wrappers."""

from collections.abc import Iterator

import gymnasium as gym
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from rhucrl.envs.types import Env


def iterate_layers(env: Env) -> Iterator[Env]:
    """The wrappers from the outside in, then the unwrapped environment."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from iterate_layers(env.env)


def strip_default_wrappers(env: Env) -> Env:
    """Remove the outermost checkers and time limits, such as those that `gym.make` adds."""
    while isinstance(env, TimeLimit | OrderEnforcing | PassiveEnvChecker):
        env = env.env
    return env
