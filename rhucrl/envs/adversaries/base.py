"""The base class of all adversaries, built-in ones and plug-ins alike."""

import sys
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rhucrl.envs.actions import Actions
from rhucrl.envs.perturbations.base import Perturbation
from rhucrl.envs.types import Array, Env


class Adversary:
    """What an attack, a vector of `size` numbers in [-1, 1], does. This class does nothing.

    A subclass sets `size`, and overrides any of `perturb_observation`, `perturb_action` and
    `create_perturbation`. One object serves all instances of an environment, so it holds no state
    of an episode.
    """

    size = 0
    per_episode = False  # the attack of an episode's first step holds until its end
    strength_unit = ""  # for reports, such as "N"
    required_history_length = 0  # the past actions that a model needs to predict the next state
    # `build_adversary` sets these.
    horizon = sys.maxsize  # before `configure`, whose instance may have no time limit
    clips_actions = True  # to their bounds; false where the environment does that itself
    uses_chance = False  # `perturb_action` depends on `chance`
    has_shared_perturbation = False  # perturbing one instance also changes the others

    def __init__(self, actions: Actions, strength: float = 0.0) -> None:
        self.actions, self.strength = actions, strength

    def configure(self, env: Env) -> None:
        """Inspect one instance before use. Raise InputError if the adversary doesn't fit it."""

    def perturb_observation(self, observation: Tensor, attack: Tensor) -> Tensor:
        """What the agent sees, [..., obs] in the observation's own units, from the true one.

        It must be differentiable and elementwise, and work on any device.
        """
        return observation

    def perturb_action(self, action: Tensor, attack: Tensor, chance: Tensor) -> Tensor:
        """The executed action, from the agent's. It must be differentiable and elementwise.

        `action` [..., act] and `attack` [..., size] are in [-1, 1], and `chance` [..., 1] is
        uniform in [0, 1). The result is clipped to [-1, 1].
        """
        return action

    def create_perturbation(self, env: Env) -> Perturbation | None:
        """The object that changes the instance `env`, after `prepare_env`."""
        return None

    def prepare_env(self, env: Env) -> Env:
        """`env`, with any wrapper that the perturbation needs."""
        return env

    # The physical meaning of each number of the attack. A subclass may assign these.

    @cached_property
    def labels(self) -> list[str]:
        return [f"attack_{index}" for index in range(self.size)]

    @cached_property
    def units(self) -> list[str]:
        return [self.strength_unit] * self.size

    @cached_property
    def low(self) -> Array:
        return np.full(self.size, -self.strength, float)

    @cached_property
    def high(self) -> Array:
        return np.full(self.size, self.strength, float)

    @cached_property
    def nominal(self) -> Array:
        return np.zeros(self.size)

    @cached_property
    def includes_nominal(self) -> bool:
        """Whether some attack leaves the system nominal."""
        return bool(((self.nominal - self.low) * (self.high - self.nominal) >= 0).all())

    def compute_values(self, attacks: Array) -> Array:
        """The physical values [..., size] that a perturbation receives: `low` to `high`."""
        fraction = (np.asarray(attacks, float) + 1) / 2
        values = (1 - fraction) * self.low + fraction * self.high
        return np.where(self.low == self.high, self.low, values)

    # The rest follows from the methods above.

    def overrides(self, method_name: str) -> bool:
        return getattr(type(self), method_name) is not getattr(Adversary, method_name)

    @cached_property
    def perturbs_env(self) -> bool:
        return self.overrides("create_perturbation")

    @cached_property
    def perturbs_actions(self) -> bool:
        return self.overrides("perturb_action")

    @cached_property
    def perturbs_observations(self) -> bool:
        return self.overrides("perturb_observation")

    @cached_property
    def held_columns(self) -> Array:
        """Which numbers of the attack keep their first value throughout an episode."""
        return np.full(self.size, self.per_episode)

    @cached_property
    def observation_columns(self) -> Array:
        """Which numbers of the attack only change the observation, anew at each step."""
        is_excluded = self.per_episode or self.perturbs_env or self.perturbs_actions
        return np.full(self.size, self.perturbs_observations and not is_excluded)

    @property
    def effect_size(self) -> int:
        return self.actions.size + self.size * self.perturbs_env

    def effect(self, action: Tensor, attack: Tensor, chance: Tensor) -> Tensor:
        """All that the simulator receives, [..., effect_size]: the dynamics model's input.

        That is the executed action in [-1, 1], then the attack if it perturbs the environment.
        """
        if self.perturbs_actions:
            action = self.perturb_action(action, attack, chance).clamp(-1, 1)
        return torch.cat([action, attack], -1) if self.perturbs_env else action

    def execute(self, actions: Array, attacks: Array, chances: Array) -> Array:
        """`perturb_action` for simulators: `actions` and the result are in their units."""
        if not self.perturbs_actions:
            return actions
        inputs = (self.actions.to_unit(actions), attacks, chances)
        action, attack, chance = (torch.tensor(x, dtype=torch.float32) for x in inputs)
        with torch.no_grad():
            executed = self.perturb_action(action.clone(), attack, chance)
        return self.actions.shift(actions, (executed - action).numpy())

    def compute_real_effect(self, executed: Array, attacks: Array) -> Array:
        """`effect`, from the result of `execute`. A discrete action appears as its index."""
        action = self.actions.to_unit(executed)
        return np.concatenate([action, attacks], -1) if self.perturbs_env else action
