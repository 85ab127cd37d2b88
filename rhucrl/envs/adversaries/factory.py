"""From an adversary's settings to an adversary that fits an environment, or an InputError."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from rhucrl.envs.actions import create_actions
from rhucrl.envs.adversaries.base import Adversary
from rhucrl.envs.adversaries.checks import (
    check_interface,
    check_perturbation_effect,
    is_perturbation_shared,
    saturates_actions,
)
from rhucrl.envs.adversaries.combined import CombinedAdversary
from rhucrl.envs.adversaries.wrappers import TwoPlayers
from rhucrl.envs.instances.layers import iterate_layers
from rhucrl.envs.instances.seeding import seed_global_generators
from rhucrl.envs.instances.spaces import flatten_observations
from rhucrl.envs.mujoco_access import redirect_mujoco_warnings
from rhucrl.envs.task import Task
from rhucrl.envs.types import Env
from rhucrl.plugins import instantiate, register_class, resolve_class
from rhucrl.settings.env import ADVERSARY_OPTIONS, AdversarySettings

BUILT_IN_ADVERSARIES = {
    "none": "rhucrl.envs.adversaries.base:Adversary",
    "noisy_action": "rhucrl.envs.adversaries.action:NoisyActionAdversary",
    "probabilistic_action": "rhucrl.envs.adversaries.action:ProbabilisticActionAdversary",
    "force": "rhucrl.envs.adversaries.physical:ForceAdversary",
    "physics": "rhucrl.envs.adversaries.physical:PhysicsAdversary",
    "parameter": "rhucrl.envs.adversaries.physical:ParameterAdversary",
    "observation": "rhucrl.envs.adversaries.observation:ObservationAdversary",
    "delay": "rhucrl.envs.adversaries.delay:DelayAdversary",
}


def build_adversary(settings: AdversarySettings, task: Task) -> Adversary:
    """The same settings give the same object, so each is tried on the environment only once."""
    if settings.name == "none":
        return Adversary(task.actions)
    key, family_key = repr(settings), f"effect of {replace(settings, strength=0.0, bounds=[])!r}"
    if key not in task.cache:
        with task.pool.borrow_pair() as (env, other):
            # An effect at one strength suffices: a lower one may round an integer to nominal.
            adversary = _create_adversary(settings, env, task.horizon, family_key not in task.cache)
            if adversary.perturbs_env and other is not env:
                is_shared = is_perturbation_shared(adversary, env, other, task.horizon)
                adversary.has_shared_perturbation = is_shared
        task.cache[key] = adversary
        if settings.strength > 0:
            task.cache[family_key] = True
    cached: Adversary = task.cache[key]
    return cached


def add_adversary(
    env: Env, name: str | type[Adversary], strength: float, **choices: Any
) -> TwoPlayers:
    """Wrap any environment. `choices` are options such as `bodies`, or a plug-in's kwargs.

    The environment is stepped first, to check that the adversary fits it.
    """
    settings = create_adversary_settings(name, strength, choices)
    redirect_mujoco_warnings()
    with _preserve_generators_and_statistics(env):
        adversary = _create_adversary(settings, flatten_observations(env), sys.maxsize, True)
    if adversary.perturbs_observations:
        env = flatten_observations(env)
    return TwoPlayers(adversary.prepare_env(env), adversary)


def create_adversary_settings(
    name: str | type[Adversary], strength: float, choices: dict[str, Any]
) -> AdversarySettings:
    name = name if isinstance(name, str) else register_class(name)
    if ":" in name:
        return AdversarySettings(name, strength, kwargs=choices)
    return AdversarySettings(name, strength, **choices)


def _create_adversary(
    settings: AdversarySettings, env: Env, horizon: int, require_effect: bool
) -> Adversary:
    if settings.name == "none":  # it ignores all options
        return Adversary(create_actions(env.action_space))
    adversary: Adversary
    if settings.name == "combined":
        parts = settings.list_parts()
        adversary = CombinedAdversary(
            [_create_single_adversary(part, env, horizon, require_effect) for part in parts],
            settings.strength,
        )
    else:
        adversary = _create_single_adversary(settings, env, horizon, require_effect)
    # Only a perturbation of the environment can tell a saturated action from its bound.
    if adversary.perturbs_env and not adversary.perturbs_actions:
        adversary.clips_actions = not saturates_actions(env, horizon)
    return adversary


def _create_single_adversary(
    settings: AdversarySettings, env: Env, horizon: int, require_effect: bool
) -> Adversary:
    adversary_class = resolve_class(settings.name, Adversary, BUILT_IN_ADVERSARIES, "adversary")
    options = {key: value for key in ADVERSARY_OPTIONS if (value := getattr(settings, key))}
    options, actions = options.get("kwargs", options), create_actions(env.action_space)
    adversary = instantiate(
        adversary_class, "adversary.kwargs", options, actions, settings.strength
    )
    adversary.horizon = horizon
    adversary.configure(env)
    check_interface(adversary, settings.name, env)
    if adversary.perturbs_env and settings.strength > 0:
        # The values of a plug-in may act only together, such as a magnitude and a direction.
        is_built_in = settings.name in BUILT_IN_ADVERSARIES
        check_perturbation_effect(adversary, env, horizon, require_effect and is_built_in)
    return adversary


@contextmanager
def _preserve_generators_and_statistics(env: Env) -> Iterator[None]:
    generator = env.np_random
    updating: list[Any] = [
        layer for layer in iterate_layers(env) if getattr(layer, "update_running_mean", False)
    ]
    for layer in updating:
        layer.update_running_mean = False
    try:
        with seed_global_generators(0):
            yield
    finally:
        env.np_random = generator
        for layer in updating:
            layer.update_running_mean = True
