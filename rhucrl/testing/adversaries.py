"""The contract that every adversary must satisfy, as a test that users can run."""

from contextlib import closing
from typing import Any

import numpy as np
import torch

from rhucrl.envs import (
    Adversary,
    Array,
    Factory,
    Simulators,
    Task,
    build_adversary,
    build_task,
)
from rhucrl.envs.adversaries.factory import create_adversary_settings
from rhucrl.settings.env import EnvSettings

STEP_COUNT = 30


def check_adversary(
    adversary: str | type[Adversary],
    env: str | Factory = "Pendulum-v1",
    strength: float = 0.2,
    **kwargs: Any,
) -> None:
    """Raise AssertionError or InputError if `adversary` breaks the contract on `env`.

    `env` is a Gymnasium id or a factory, and `reset(seed)` must determine its episodes.
    `kwargs` go to the adversary's constructor.
    """
    task = (
        build_task(EnvSettings(id=env)) if isinstance(env, str) else build_task(EnvSettings(), env)
    )
    with closing(task):
        nominal = _run_episode(task, Adversary(task.actions), 0)
        full, zero = (
            build_adversary(create_adversary_settings(adversary, value, kwargs), task)
            for value in (strength, 0.0)
        )
        _require(
            _are_equal(_run_episode(task, zero, 0), nominal),
            "strength 0 must leave the environment unchanged",
        )
        attacked = _run_episode(task, full, 0)
        _require(not _are_equal(attacked, nominal), "random attacks must change the trajectory")
        _require(
            _are_equal(_run_episode(task, Adversary(task.actions), 0), nominal),
            "Perturbation.remove must undo every lasting change",
        )
        _run_episode(task, full, 1)
        _require(
            _are_equal(_run_episode(task, full, 0), attacked),
            "an episode must depend only on its seed and attacks: keep no state in the adversary",
        )
        if not task.discrete:  # no model is trained on discrete actions
            _check_effect(task, full)
        if full.perturbs_observations:
            _check_perturbed_observation(task, full)


def _run_episode(task: Task, adversary: Adversary, seed: int) -> Array:
    """For each step: the next observation, the agent's view of it, and the reward."""
    generator = np.random.default_rng(seed)
    scores = generator.uniform(-1, 1, (STEP_COUNT, 1, task.actions.attack_size))
    attacks = generator.uniform(-1, 1, (STEP_COUNT, 1, adversary.size))
    with Simulators(task, adversary, 1) as simulators:
        simulators.reset([seed])
        steps = list(map(simulators.step, map(task.actions.from_attack, scores), attacks))
    observations = np.concatenate([step.next_observation for step in steps])
    with torch.no_grad():
        seen = adversary.perturb_observation(
            torch.tensor(observations), torch.tensor(attacks[:, 0]).float()
        )
    return np.hstack([observations, seen.numpy(), np.stack([step.reward for step in steps])])


def _are_equal(first: Array, second: Array) -> bool:
    return np.allclose(first, second, rtol=1e-6, atol=1e-7)


def _check_perturbed_observation(task: Task, adversary: Adversary) -> None:
    generator = torch.Generator().manual_seed(0)
    observation, attack = (
        2 * torch.rand(3, 64, size, generator=generator) - 1
        for size in (task.observation_size, adversary.size)
    )
    argument = observation.clone()
    seen = adversary.perturb_observation(argument, attack.requires_grad_())
    _require(
        torch.equal(argument, observation), "perturb_observation must not change its arguments"
    )
    _require(seen.requires_grad, "perturb_observation must be differentiable in the attack")
    _require(
        torch.allclose(adversary.perturb_observation(argument[0, :1], attack[0, :1]), seen[0, :1]),
        "perturb_observation must treat each row alone, and draw no random numbers",
    )


def _check_effect(task: Task, adversary: Adversary) -> None:
    """Model rollouts call `effect` with several batch axes, and differentiate through it."""
    generator = torch.Generator().manual_seed(0)
    action, attack, chance = (
        torch.rand(3, 64, size, generator=generator)
        for size in (task.action_size, adversary.size, 1)
    )
    action, attack = 2 * action - 1, (2 * attack - 1).requires_grad_()
    original_action = action.clone()
    effect = adversary.effect(action, attack, chance)
    _require(torch.equal(action, original_action), "perturb_action must not change its arguments")
    _require(
        effect.shape == (3, 64, adversary.effect_size),
        f"effect must have {adversary.effect_size} columns, not the shape {list(effect.shape)}",
    )
    if adversary.perturbs_actions:
        _require(effect.requires_grad, "perturb_action must be differentiable in the attack")
        (gradient,) = torch.autograd.grad(effect.sum(), attack)
        _require(bool(gradient.isfinite().all()), "the gradient of perturb_action must be finite")

    actions, attacks, chances = (
        x[0].detach().numpy() for x in (task.action_map(action), attack, chance)
    )
    executed = adversary.execute(task.actions.to_batch(actions), attacks, chances)
    _require(
        np.allclose(
            adversary.compute_real_effect(executed, attacks), effect[0].detach(), atol=1e-5
        ),
        "perturb_action must treat each row alone, and draw no random numbers but `chance`",
    )


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise AssertionError(message)
