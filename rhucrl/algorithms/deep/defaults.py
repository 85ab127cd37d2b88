"""The one recipe: values for the settings that are None, derived from the problem."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any

import torch

from rhucrl.data import EnvSpec
from rhucrl.settings.learner import LearnerSettings
from rhucrl.settings.run import TrainSettings

MAX_SMALL_SIZE = 8  # of observation and action together


def derive_defaults(spec: EnvSpec, device: torch.device) -> dict[str, Any]:
    """By dotted key. Nothing depends on `episodes`, so an extended run equals a longer one."""
    horizon, is_small = spec.horizon, spec.observation_size + spec.action_size <= MAX_SMALL_SIZE
    by_problem = {
        "learner.discount": min(max(1 - 1 / horizon, 0.9), 0.995),
        # A small system reaches a limit only with little noise. A gait is found only with much.
        "learner.agent_entropy": -1 - 1 / spec.action_size if is_small else -0.5,
        # Short episodes give little data, so each of their steps must yield more progress.
        "learner.updates_per_step": min(max((100 / horizon) ** 2, 0.5 if is_small else 0.7), 2.0),
    }
    if is_small:
        return by_problem | derive_small_defaults(horizon)
    return by_problem | _derive_large_defaults(horizon, device.type == "cuda")


def derive_small_defaults(horizon: int) -> dict[str, Any]:
    """Data covers a small state space, so the model is accurate and can be trusted near it."""
    return {
        "learner.optimism": 0.1,
        "learner.random_episodes": 1,
        "learner.batch_size": 64,
        "learner.learning_rate": 6e-3,
        "learner.restarts": 1,
        "learner.round_updates": 50,
        "learner.imagined_steps": 40,
        "learner.imagined_rollouts": 64,
        "learner.initial_share": 0.25,
        "learner.scattered_share": 0.1,
        "learner.agent_hidden": [64, 64],
        "learner.critic_hidden": [64, 64],
        "learner.activation": "relu",
        "learner.mixed_precision": False,
        "learner.selection.pessimism": 0.25,
        "learner.selection.finalists": 4,
        "model.margin": 0.2,
        "model.epistemic_noise": 1.0,
        "model.ensemble.hidden": [64, 64],
        "model.ensemble.steps": min(max(3 * horizon // 2, 100), 500),
        "model.ensemble.batch_size": 128,
        "model.ensemble.learning_rate": 1e-2,
        "model.ensemble.weight_decay": 0.0,
        "model.ensemble.layer_norm": False,
    }


def _derive_large_defaults(horizon: int, has_gpu: bool) -> dict[str, Any]:
    """Here the model is easy to exploit, so it is regularised and rollouts start at real states."""
    scale = 2 if has_gpu else 1  # a GPU's time per update hardly depends on these sizes
    width = 128 * scale
    return {
        "learner.optimism": 0.05,
        "learner.random_episodes": 2,
        "learner.batch_size": 128 * scale,
        "learner.learning_rate": 1e-3,
        "learner.restarts": 0,
        "learner.round_updates": 100,
        "learner.imagined_steps": 40,
        "learner.imagined_rollouts": 256 * scale**2,
        "learner.initial_share": 0.05,
        "learner.scattered_share": 0.0,
        "learner.agent_hidden": [width] * 2,
        "learner.critic_hidden": [width] * 2,
        "learner.activation": "hardswish",
        "learner.mixed_precision": True,
        "learner.compile_after": 3 if has_gpu else None,
        "learner.selection.pessimism": 0.1,
        "learner.selection.finalists": 2,
        "model.margin": 0.1,
        "model.epistemic_noise": 1.5,
        "model.ensemble.hidden": [width] * 3,
        "model.ensemble.steps": min(max(horizon, 200), 1000),
        "model.ensemble.batch_size": 256 * scale**2,
        "model.ensemble.learning_rate": 1e-2 / scale,
        "model.ensemble.weight_decay": 0.1,
        "model.ensemble.layer_norm": True,
    }


def derive_fine_tune_settings(settings: LearnerSettings) -> LearnerSettings:
    """Exploration needs updates at the edge of the data; the exported agent, where it will be."""
    return replace(
        settings,
        learning_rate=1.5 * settings.learning_rate,  # at the start of a decay to 0
        initial_share=min(2 * settings.initial_share, 1 - settings.scattered_share / 2),
        scattered_share=settings.scattered_share / 2,
        # Trained for a smaller set, agents would stay too near a limit for the output rule.
        pessimism=max(settings.pessimism, settings.selection.pessimism),
    )


def apply_defaults(settings: TrainSettings, defaults: Mapping[str, Any]) -> TrainSettings:
    """A copy of `settings` with `defaults` in place of None."""
    settings = copy.deepcopy(settings)
    for key, value in defaults.items():
        section_path, _, name = key.rpartition(".")
        section = attrgetter(section_path)(settings)
        if getattr(section, name) is None:
            setattr(section, name, value)
    return settings
