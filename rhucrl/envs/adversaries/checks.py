"""Trying an adversary on the real environment, before anything relies on it."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from gymnasium.spaces import Box, flatdim

from rhucrl.envs.adversaries.base import Adversary
from rhucrl.envs.adversaries.physical import PhysicsAdversary
from rhucrl.envs.instances.probing import generate_random_actions, generate_steps, record_steps
from rhucrl.envs.perturbations.base import PerturbedEnv
from rhucrl.envs.types import Array, Env
from rhucrl.errors import InputError

PROBE_LENGTHS = (5, 100, 1000)  # most values show at once; friction and speed limits take longer
HOLD_STEPS = 10
EXCESS_FACTORS = (0.05, 10.0)  # beyond an action bound, relative to the range


def check_interface(adversary: Adversary, name: str, env: Env) -> None:
    """Refuse a plug-in that does nothing or returns the wrong shape, and set `uses_chance`."""
    if not (isinstance(adversary.size, int) and adversary.size > 0):
        raise InputError(
            f"adversary={name} must set `size` to a positive integer, not {adversary.size!r}"
        )
    if not (
        adversary.perturbs_actions or adversary.perturbs_env or adversary.perturbs_observations
    ):
        raise InputError(
            f"adversary={name} must override perturb_action or create_perturbation "
            "or perturb_observation"
        )
    generator, shape = torch.Generator().manual_seed(0), (2, 256)
    action, attack, observation = (
        2 * torch.rand(*shape, size, generator=generator) - 1
        for size in (adversary.actions.size, adversary.size, flatdim(env.observation_space))
    )
    chance = torch.linspace(0, 1 - 1e-7, shape[1]).expand(shape)[..., None]
    first, second = (
        adversary.perturb_action(action.clone(), attack, x) for x in (chance, chance.flip(1))
    )
    for kind, expected, result in (
        ("action", action, first),
        ("observation", observation, adversary.perturb_observation(observation.clone(), attack)),
    ):
        if not isinstance(result, torch.Tensor) or result.shape != expected.shape:
            actual = list(result.shape) if torch.is_tensor(result) else type(result).__name__
            raise InputError(
                f"adversary={name}: perturb_{kind} must return a tensor of the {kind}'s shape "
                f"{list(expected.shape)}, not {actual}"
            )
    adversary.uses_chance = adversary.uses_chance or not torch.equal(first, second)


def check_perturbation_effect(
    adversary: Adversary, env: Env, horizon: int, require_effect: bool
) -> None:
    """Refuse a value that makes a step fail, or with `require_effect` one that changes nothing."""
    ineffective = list(range(adversary.size))
    for step_count in PROBE_LENGTHS:
        nominal = record_perturbed_steps(adversary, env, adversary.nominal, step_count, horizon)
        ineffective = [
            index
            for index in ineffective
            if not _has_effect(adversary, env, index, nominal, horizon)
        ]
        if not (ineffective and require_effect):
            return
    index = ineffective[0]
    hint = "Only steps see a perturbation: every reset happens on the nominal system."
    if isinstance(adversary, PhysicsAdversary) and adversary.parameters[index].is_integer:
        hint = "It is an integer and stays one: make it a float if it is continuous."
    raise InputError(
        f"{adversary.labels[index]} from {adversary.low[index]:g} to {adversary.high[index]:g} "
        f"changed nothing in {step_count} steps of this environment, so it would test no "
        f"robustness. {hint}"
    )


def is_perturbation_shared(adversary: Adversary, env: Env, other: Env, horizon: int) -> bool:
    """Whether perturbing `other` changes `env`, as through a common configuration object."""

    def record_trial() -> Array:
        return np.array(list(islice(_generate_probe(env, horizon), PROBE_LENGTHS[1])))

    expected = record_trial()
    perturbation = adversary.create_perturbation(adversary.prepare_env(other))
    assert perturbation is not None
    for sign in (1, -1):
        other.reset(seed=0)
        try:
            perturbation.apply(adversary.compute_values(np.full(adversary.size, sign)).tolist())
            if not np.array_equal(record_trial(), expected):
                return True
        finally:
            perturbation.remove()
    return False


def saturates_actions(env: Env, horizon: int) -> bool:
    """Whether actions matter, and `env` treats one beyond a bound exactly as that bound."""
    if not isinstance(space := env.action_space, Box):
        return False
    step_count = PROBE_LENGTHS[1]
    signs = np.random.default_rng(0).choice([-1, 1], (step_count // 2, *space.shape)).repeat(2, 0)

    def record_trial(signs: Array, excess: float = 0.0) -> Array:
        bounds = np.where(signs > 0, space.high, space.low)
        actions = bounds + excess * signs * (space.high - space.low)
        return record_steps(env, actions.astype(space.dtype), step_count, horizon)

    expected = record_trial(signs)
    if np.array_equal(record_trial(-signs), expected):
        return False
    try:  # the first trial shows whether `env` repeats itself, before any action exceeds a bound
        return all(np.array_equal(record_trial(signs, x), expected) for x in (0, *EXCESS_FACTORS))
    except Exception:  # it validates its actions
        return False


def _has_effect(adversary: Adversary, env: Env, index: int, nominal: Array, horizon: int) -> bool:
    has_effect = False
    for sign in (-1, 1):
        values = np.array(adversary.nominal, float)
        values[index] = adversary.compute_values(np.full(adversary.size, sign))[index]
        try:
            steps = record_perturbed_steps(adversary, env, values, len(nominal), horizon)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            label = adversary.labels[index]
            raise InputError(
                f"the environment fails with {label}={values[index]}: {error}"
            ) from error
        has_effect |= not np.array_equal(steps, nominal)
    return has_effect


def record_perturbed_steps(
    adversary: Adversary, env: Env, values: Array, step_count: int, horizon: int
) -> Array:
    perturbation = adversary.create_perturbation(adversary.prepare_env(env))
    assert perturbation is not None
    perturbed_env = PerturbedEnv(perturbation)
    perturbed_env.values = np.asarray(values, float).tolist()
    try:
        return np.array(list(islice(_generate_probe(perturbed_env, horizon), step_count)))
    finally:
        perturbation.remove()


def _generate_probe(env: Env, horizon: int) -> Iterator[Array]:
    return generate_steps(env, generate_random_actions(env, 0, HOLD_STEPS), 0, horizon)
