"""The physical parameters of an environment, by name, and the perturbation that sets them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np
from gymnasium.envs.classic_control import PendulumEnv
from gymnasium.envs.toy_text import FrozenLakeEnv

from rhucrl.envs.mujoco_access import find_simulation
from rhucrl.envs.perturbations.action_noise import ACTION_NOISE, get_action_noise, set_action_noise
from rhucrl.envs.perturbations.attributes import find_numeric_attributes, get_attribute
from rhucrl.envs.perturbations.base import Perturbation
from rhucrl.envs.perturbations.derived_attributes import find_dependents, set_with_dependents
from rhucrl.envs.perturbations.mujoco_parameters import (
    ModelParameter,
    ModelPerturbation,
    find_model_parameters,
)
from rhucrl.envs.types import Env
from rhucrl.errors import InputError

POSITIVE = (math.ulp(0.0), math.inf)
POSITIVE_NAMES = ("m", "l", "mass", "length", "masscart", "masspole")
CONTINUOUS_NAMES = (*POSITIVE_NAMES, "g", "gravity")  # even if written as `mass = 1`
PENDULUM_ALIASES = {"g": "gravity", "m": "mass", "l": "length"}
MUJOCO_SETTINGS = ("width", "height", "frame_skip", "camera_id")
RESET_SAMPLES = 16  # to see whether `reset` draws a parameter at random


@dataclass(frozen=True)
class Parameter:
    """A value that the adversary sets. It describes any instance of the environment."""

    nominal: float = 1.0
    limits: tuple[float, float] = (-math.inf, math.inf)  # of physically meaningful values
    unit: str = ""
    # Either a factor on a MuJoCo model,
    scaling: ModelParameter | None = None
    # or a number in the unwrapped environment.
    get_value: Callable[[Any], Any] | None = None
    set_value: Callable[[Any, Any], None] | None = None
    path: tuple[str, ...] = ()  # if that number is an attribute
    written_paths: tuple[tuple[str, ...], ...] = ()  # `path`, and attributes derived from it
    is_integer: bool = False
    is_sampled: bool = False  # by `reset`; then `nominal` is its mean
    # None: values are multiples of `nominal`, and scale what `reset` sampled. Otherwise they are
    # absolute, and this fraction of the sampled deviation from `nominal` is removed.
    range_weight: float | None = None

    def compute_target(self, value: Any, current: Any) -> Any:
        """What the attribute becomes under `value`, if it would otherwise be `current`."""
        if current != self.nominal:
            if self.range_weight is not None:
                deviation = current - self.nominal
                value = current + (value - self.nominal) - self.range_weight * deviation
            else:
                value = current * (value / self.nominal) if self.nominal else current
        if np.ndim(value):  # one value for each instance of a broadcast environment
            return value
        if self.is_integer:
            return type(current)(round(value))
        return type(current)(value) if isinstance(current, np.floating) else value


def find_parameters(env: Env) -> dict[str, Parameter]:
    """Every parameter of `env`, which must have been reset."""
    core = env.unwrapped
    parameters = {ACTION_NOISE: _create_probability(core, get_action_noise, set_action_noise)}
    if isinstance(core, FrozenLakeEnv):
        if _find_slippery_moves(core):
            parameters["success_rate"] = _create_probability(core, _get_rate, _set_rate)
    else:
        parameters |= _find_attribute_parameters(core)
    if simulation := find_simulation(env):
        for name in MUJOCO_SETTINGS:
            parameters.pop(name, None)
        for name, scaling in find_model_parameters(simulation.model):
            limits = POSITIVE if scaling.must_be_positive else (0.0, math.inf)
            parameters[name] = Parameter(scaling.nominal, limits, scaling.unit, scaling)
    return parameters


def select_parameters(env: Env, names: Sequence[str]) -> dict[str, Parameter]:
    """The parameters `names`, with their dependents and what resets show about them."""
    env.reset(seed=0)
    available = find_parameters(env)
    if unknown := [name for name in names if name not in available]:
        raise InputError(f"unknown parameter {unknown[0]!r}; {describe_parameters(env)}")
    selected = {name: _inspect_attribute(env, available[name]) for name in names}
    for first, second in permutations(names, 2):
        if _overlaps(selected[first], selected[second]):
            raise InputError(f"the parameters {first} and {second} set the same thing")
    return selected


def describe_parameters(env: Env) -> str:
    return f"this environment has {', '.join(find_parameters(env))}"


class ParameterPerturbation(Perturbation):
    """Sets parameters relative to the values that they would otherwise have."""

    def __init__(self, env: Env, parameters: Sequence[Parameter]) -> None:
        super().__init__(env)
        self._core, self._parameters = env.unwrapped, parameters
        scalings = [parameter.scaling for parameter in parameters if parameter.scaling]
        self._model_perturbation = ModelPerturbation(env, scalings) if scalings else None
        self._values: Sequence[float] | None = None
        self._changes: list[tuple[Any, Any, Any]] = []  # parameter, original, applied

    def apply(self, values: Sequence[Any]) -> None:
        if values == self._values:
            return
        self._restore_attributes()
        self._values, factors = list(values), []
        for parameter, value in zip(self._parameters, values, strict=True):
            if parameter.get_value and parameter.set_value:
                original = parameter.get_value(self._core)
                target = parameter.compute_target(value, original)
                if np.ndim(target) or target != original:
                    parameter.set_value(self._core, target)
                    self._changes.append((parameter, original, parameter.get_value(self._core)))
            else:
                factors.append(value / parameter.nominal)
        if self._model_perturbation:
            self._model_perturbation.apply(factors)

    def remove(self) -> None:
        self._values = None
        self._restore_attributes()
        if self._model_perturbation:
            self._model_perturbation.remove()

    def _restore_attributes(self) -> None:
        while self._changes:
            parameter, original, applied = self._changes.pop()
            current = parameter.get_value(self._core)
            if current is not applied and current != applied:
                original += current - applied  # the environment's own change, such as fuel burned
            parameter.set_value(self._core, original)


def _overlaps(first: Parameter, second: Parameter) -> bool:
    if first.scaling and second.scaling:
        is_same_group = first.scaling.group == second.scaling.group
        return is_same_group and first.scaling.part in (None, second.scaling.part)
    return first is second or second.path in first.written_paths


def _find_attribute_parameters(core: Any) -> Iterator[tuple[str, Parameter]]:
    for path in find_numeric_attributes(core):
        name, value = ".".join(path), get_attribute(core, path)
        parameter = Parameter(
            nominal=float(value),
            limits=POSITIVE if path[-1] in POSITIVE_NAMES and value > 0 else Parameter.limits,
            get_value=partial(get_attribute, path=path),
            path=path,
            is_integer=isinstance(value, int | np.integer) and path[-1] not in CONTINUOUS_NAMES,
        )
        if isinstance(core, PendulumEnv) and name in PENDULUM_ALIASES:
            yield PENDULUM_ALIASES[name], parameter
        yield name, parameter


def _inspect_attribute(env: Env, parameter: Parameter) -> Parameter:
    if not parameter.path:
        return parameter
    samples = []
    for seed in range(RESET_SAMPLES):
        env.reset(seed=seed)
        samples.append(get_attribute(env.unwrapped, parameter.path))
    is_sampled = len(set(samples)) > 1
    formulas = find_dependents(env.unwrapped, parameter.path)
    return replace(
        parameter,
        nominal=float(np.mean(samples)) if is_sampled else parameter.nominal,
        is_sampled=is_sampled,
        written_paths=(parameter.path, *(formula.path for formula in formulas)),
        set_value=lambda core, value: set_with_dependents(core, parameter.path, formulas, value),
    )


def _create_probability(
    core: Any, get_value: Callable[[Any], float], set_value: Callable[[Any, Any], None]
) -> Parameter:
    return Parameter(
        get_value(core), (0, 1), "probability", get_value=get_value, set_value=set_value
    )


def _find_slippery_moves(core: Any) -> list[list[tuple[Any, ...]]]:
    """FrozenLake keeps its success rate only in its table: [slip left, success, slip right]."""
    return [move for state in core.P.values() for move in state.values() if len(move) == 3]


def _get_rate(core: Any) -> float:
    return float(_find_slippery_moves(core)[0][1][0])


def _set_rate(core: Any, rate: float) -> None:
    probabilities = ((1 - rate) / 2, rate, (1 - rate) / 2)
    for move in _find_slippery_moves(core):
        move[:] = [(new, *old[1:]) for new, old in zip(probabilities, move, strict=True)]
