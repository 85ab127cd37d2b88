"""Adversaries that act on the simulator: by forces, or by its physical parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rhucrl.envs.actions import Actions
from rhucrl.envs.adversaries.base import Adversary
from rhucrl.envs.mujoco_access import find_simulation
from rhucrl.envs.perturbations.action_noise import ACTION_NOISE, ActionNoise
from rhucrl.envs.perturbations.base import Perturbation
from rhucrl.envs.perturbations.forces import ForcePerturbation, find_movable_bodies
from rhucrl.envs.perturbations.parameters import (
    Parameter,
    ParameterPerturbation,
    describe_parameters,
    find_parameters,
    select_parameters,
)
from rhucrl.envs.types import Array, Env
from rhucrl.errors import InputError

DEFAULT_PARAMETERS = ("gravity", "mass")
DEFAULT_RANGE = (0.5, 1.5)  # times the nominal value


class ForceAdversary(Adversary):
    strength_unit = "N"

    def __init__(self, actions: Actions, strength: float, bodies: Sequence[str] = ()) -> None:
        super().__init__(actions, strength)
        self._bodies = bodies

    def configure(self, env: Env) -> None:
        if find_simulation(env) is None:
            raise InputError("adversary=force needs a MuJoCo environment; try adversary=physics")
        movable = find_movable_bodies(env)
        if not movable:
            raise InputError("adversary=force finds no body whose centre of mass can move")
        bodies = dict.fromkeys(self._bodies or list(movable)[:1])
        if unknown := [body for body in bodies if body not in movable]:
            raise InputError(
                f"can't push {unknown[0]!r}; the movable bodies are {', '.join(movable)}"
            )
        self._components = [component for body in bodies for component in movable[body]]
        self.labels = [f"{body} {'xyz'[axis]}" for body in bodies for _, axis in movable[body]]
        self.size = len(self.labels)

    def create_perturbation(self, env: Env) -> Perturbation:
        return ForcePerturbation(env, self._components)


class PhysicsAdversary(Adversary):
    """Scales each parameter within 1 ± `strength`, at every step."""

    def __init__(self, actions: Actions, strength: float, parameters: Sequence[str] = ()) -> None:
        super().__init__(actions, strength)
        self.labels = list(parameters)

    def configure(self, env: Env) -> None:
        if not self.labels:
            env.reset(seed=0)
            available = find_parameters(env)
            self.labels = [name for name in DEFAULT_PARAMETERS if name in available]
        if not self.labels:
            raise InputError(f"set adversary.parameters; {describe_parameters(env)}")
        self.parameters, bounds = [], []
        for name, selected in select_parameters(env, self.labels).items():
            parameter, ends = self._choose_range(name, selected)
            lowest, highest = parameter.limits
            if outside := [value for value in ends if not lowest <= value <= highest]:
                raise InputError(
                    f"the adversary could set {name} to {outside[0]:g}, which is not physical"
                )
            self.parameters.append(parameter)
            bounds.append(ends)
        self.size = len(self.labels)
        self.low, self.high = np.transpose(bounds)
        self.nominal = np.array([parameter.nominal for parameter in self.parameters])
        self.units = [parameter.unit for parameter in self.parameters]
        self._is_integer = np.array([p.is_integer and not p.is_sampled for p in self.parameters])

    def compute_values(self, attacks: Array) -> Array:
        values = super().compute_values(attacks)
        if not self._is_integer.any():
            return values
        lowest, highest = np.sort([self.low, self.high], axis=0)
        rounded = np.rint(values).clip(np.ceil(lowest - 1e-9), np.floor(highest + 1e-9))
        return np.where(self._is_integer, rounded, values)

    def prepare_env(self, env: Env) -> Env:
        return ActionNoise(env) if ACTION_NOISE in self.labels else env

    def create_perturbation(self, env: Env) -> Perturbation:
        return ParameterPerturbation(env, self.parameters)

    def _choose_range(self, name: str, parameter: Parameter) -> tuple[Parameter, Array]:
        parameter = _express_as_factor(parameter)
        return parameter, parameter.nominal * np.array([1 - self.strength, 1 + self.strength])


class ParameterAdversary(PhysicsAdversary):
    """Sets each parameter for a whole episode. A `strength` below 1 narrows `ranges`."""

    per_episode = True

    def __init__(
        self,
        actions: Actions,
        strength: float,
        parameters: Sequence[str] = (),
        ranges: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        self._ranges = ranges or {}
        super().__init__(actions, strength, parameters or list(self._ranges))

    def configure(self, env: Env) -> None:
        super().configure(env)
        available = find_parameters(env)  # to catch a misspelt range that `parameters` leaves out
        if unknown := [name for name in self._ranges if name not in available]:
            raise InputError(f"unknown parameter {unknown[0]!r}; {describe_parameters(env)}")

    def _choose_range(self, name: str, parameter: Parameter) -> tuple[Parameter, Array]:
        if name in self._ranges:
            ends = np.array(self._ranges[name], float)
            is_integer = parameter.is_integer and bool((ends % 1 == 0).all())
            parameter = replace(parameter, range_weight=self.strength, is_integer=is_integer)
        else:
            parameter = _express_as_factor(parameter)
            ends = np.sort(parameter.nominal * np.array(DEFAULT_RANGE))
        return parameter, self.strength * ends + (1 - self.strength) * parameter.nominal


def _express_as_factor(parameter: Parameter) -> Parameter:
    """A parameter that `reset` samples has no single nominal value to report multiples of."""
    return replace(parameter, nominal=1.0, unit="factor") if parameter.is_sampled else parameter
