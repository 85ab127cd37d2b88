"""Several adversaries at once."""

from collections.abc import Sequence
from itertools import accumulate, pairwise, starmap

import numpy as np
import torch
from torch import Tensor

from rhucrl.envs.adversaries.base import Adversary
from rhucrl.envs.perturbations.base import Perturbation
from rhucrl.envs.types import Array, Env

CONCATENATED_ARRAYS = ("low", "high", "nominal", "held_columns", "observation_columns")


class CombinedAdversary(Adversary):
    """Its attack concatenates those of the configured `parts`, which apply in order."""

    strength_unit = "factor"

    def __init__(self, parts: Sequence[Adversary], strength: float) -> None:
        super().__init__(parts[0].actions, strength)
        offsets = [0, *accumulate(part.size for part in parts)]
        self._parts = list(zip(parts, starmap(slice, pairwise(offsets)), strict=True))
        self.size = offsets[-1]
        self.per_episode = all(part.per_episode for part in parts)
        self.uses_chance = any(part.uses_chance for part in parts)
        self.required_history_length = max(part.required_history_length for part in parts)
        self.labels = [label for part in parts for label in part.labels]
        self.units = [unit for part in parts for unit in part.units]
        for name in CONCATENATED_ARRAYS:
            setattr(self, name, np.concatenate([getattr(part, name) for part in parts]))

    def overrides(self, method_name: str) -> bool:
        return any(part.overrides(method_name) for part, _ in self._parts)

    def perturb_observation(self, observation: Tensor, attack: Tensor) -> Tensor:
        for part, columns in self._parts:
            observation = part.perturb_observation(observation, attack[..., columns])
        return observation

    def perturb_action(self, action: Tensor, attack: Tensor, chance: Tensor) -> Tensor:
        return self.effect(action, attack, chance)[..., : self.actions.size]

    def create_perturbation(self, env: Env) -> Perturbation | None:
        created = [(part.create_perturbation(env), columns) for part, columns in self._parts]
        perturbations = [(each, columns) for each, columns in created if each]
        return CombinedPerturbation(env, perturbations) if perturbations else None

    def prepare_env(self, env: Env) -> Env:
        for part, _ in self._parts:
            env = part.prepare_env(env)
        return env

    def compute_values(self, attacks: Array) -> Array:
        values = [part.compute_values(attacks[..., columns]) for part, columns in self._parts]
        return np.concatenate(values, -1)

    @property
    def effect_size(self) -> int:
        return self.actions.size + sum(part.size for part, _ in self._parts if part.perturbs_env)

    def effect(self, action: Tensor, attack: Tensor, chance: Tensor) -> Tensor:
        for part, columns in self._parts:
            action = part.effect(action, attack[..., columns], chance)[..., : self.actions.size]
        return torch.cat([action, *self._select_env_attacks(attack)], -1)

    def execute(self, actions: Array, attacks: Array, chances: Array) -> Array:
        for part, columns in self._parts:
            actions = part.execute(actions, attacks[..., columns], chances)
        return actions

    def compute_real_effect(self, executed: Array, attacks: Array) -> Array:
        blocks = [self.actions.to_unit(executed), *self._select_env_attacks(attacks)]
        return np.concatenate(blocks, -1)

    def _select_env_attacks[Batch: (Tensor, Array)](self, attack: Batch) -> list[Batch]:
        return [attack[..., columns] for part, columns in self._parts if part.perturbs_env]


class CombinedPerturbation(Perturbation):
    def __init__(self, env: Env, parts: Sequence[tuple[Perturbation, slice]]) -> None:
        super().__init__(env)
        self._parts = parts

    def apply(self, values: Sequence[float]) -> None:
        for part, columns in self._parts:
            part.apply(values[columns])

    def remove(self) -> None:
        for part, _ in reversed(self._parts):
            part.remove()
