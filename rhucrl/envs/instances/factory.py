"""Constructing an environment as the user describes it, by id or by function, with wrappers."""

import copy
import inspect
import logging
import sys
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

from rhucrl.envs.instances.layers import iterate_layers
from rhucrl.envs.instances.seeding import seed_global_generators
from rhucrl.envs.mujoco_access import redirect_mujoco_warnings
from rhucrl.envs.types import Env, Factory
from rhucrl.errors import InputError
from rhucrl.plugins import import_object
from rhucrl.settings.env import EnvSettings, parse_wrapper

logger = logging.getLogger(__name__)


class EnvFactory:
    """Constructs instances whose normalisation statistics are frozen at those of the first."""

    def __init__(self, settings: EnvSettings, function: Factory | None) -> None:
        if function is not None and not callable(function):
            raise InputError(
                "pass a function that makes the environment, not the environment itself"
            )
        self._settings = settings
        self._function = partial(function or partial(_make_by_id, settings.id), **settings.kwargs)
        self._statistics: dict[tuple[int, str], Any] = {}

    def construct(self, index: int, render_mode: str | None = None) -> Env:
        """`index` seeds the global generators, from which a constructor may draw."""
        keywords = {"render_mode": render_mode} if render_mode else {}
        if keywords:
            try:
                inspect.signature(self._function).bind(**keywords)
            except TypeError:
                raise InputError(
                    "to render, the environment's factory must take render_mode"
                ) from None
        with seed_global_generators(index):
            env = self._function(**keywords)
            if not isinstance(env, gym.Env):
                raise InputError(
                    f"the factory must return a gymnasium.Env, not {type(env).__name__}"
                )
            for entry in self._settings.wrappers:
                env = _apply_wrapper(env, *parse_wrapper(entry))
        redirect_mujoco_warnings()
        self._freeze_statistics(env)
        return env

    def _freeze_statistics(self, env: Env) -> None:
        """With running statistics, each result would depend on the episodes before it."""
        for depth, layer in enumerate(iterate_layers(env)):
            for name, value in list(vars(layer).items()):
                if _is_running_statistic(value):
                    if (depth, name) not in self._statistics:
                        self._statistics[depth, name] = _create_frozen_copy(value, layer)
                    setattr(layer, name, self._statistics[depth, name])
            if hasattr(type(layer), "update_running_mean") or "update_running_mean" in vars(layer):
                layer.update_running_mean = False  # type: ignore[attr-defined]


def _is_running_statistic(value: Any) -> bool:
    """Whether `value` is like Gymnasium's and Stable-Baselines3's `RunningMeanStd`."""
    attributes = getattr(value, "__dict__", ())
    return "mean" in attributes and "count" in attributes and hasattr(type(value), "update")


def _create_frozen_copy(statistic: Any, layer: Env) -> Any:
    if statistic.count < 1:
        logger.warning(
            "%s is frozen with its initial statistics, so it does not normalise. To audit a policy "
            "that was trained behind it, load the saved statistics in the environment's factory.",
            type(layer).__name__,
        )
    frozen = copy.deepcopy(statistic)
    frozen.update = lambda *arguments, **keywords: None
    return frozen


def _make_by_id(env_id: str, /, **kwargs: Any) -> Env:
    if not env_id:
        raise InputError("env.id is missing: name a Gymnasium environment, as in env.id=Hopper-v5")
    # A console script, unlike `python -m`, does not search the working directory.
    if ":" in env_id and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return gym.make(env_id, **{"disable_env_checker": True} | kwargs)
    except (gym.error.Error, ImportError, LookupError, OSError, TypeError, ValueError) as error:
        raise InputError(f"env.id={env_id} can't be made: {error}") from error


def _apply_wrapper(env: Env, path: str, kwargs: dict[str, Any]) -> Env:
    wrapper = import_object(path, "env.wrappers")
    # Checked before the call: the path may come from the config.yaml of someone else's run.
    if not (isinstance(wrapper, type) and issubclass(wrapper, gym.Wrapper)):
        raise InputError(f"env.wrappers: {path} must name a subclass of gymnasium.Wrapper")
    try:
        return wrapper(env, **kwargs)
    except (gym.error.Error, AssertionError, TypeError, ValueError) as error:
        raise InputError(f"env.wrappers: {path} can't wrap the environment: {error}") from error
