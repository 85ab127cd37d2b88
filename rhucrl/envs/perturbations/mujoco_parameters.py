"""The quantities of a MuJoCo model that can be scaled, and how to scale each one consistently."""

__lazy_modules__ = ["mujoco"]

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import mujoco
import numpy as np

from rhucrl.envs.mujoco_access import get_simulation
from rhucrl.envs.perturbations.base import ArrayPatch, Perturbation
from rhucrl.envs.types import Array, Env

MASS_FIELDS = ("body_mass", "body_inertia")
# Constants that the compiler derives from the masses. `actuator_acc0` is left out: it would make
# a muscle stronger along with its load.
MASS_CONSTANTS = (
    "body_subtreemass",
    "body_invweight0",
    "dof_M0",
    "dof_invweight0",
    "tendon_invweight0",
    "flexedge_invweight0",
)
JOINT_DAMPING_FIELDS = ("dof_damping", "dof_dampingpoly")
TENDON_DAMPING_FIELDS = ("tendon_damping", "tendon_dampingpoly")
OTHER_DAMPING_FIELDS = (
    "actuator_damping",
    "actuator_dampingpoly",
    "flex_damping",
    "flex_edgedamping",
)


class Entry(NamedTuple):
    """`model.field[index]` is multiplied by the factor to the power of `exponent`."""

    field: str
    index: Any = ...
    exponent: int = 1


@dataclass(frozen=True)
class ModelParameter:
    entries: tuple[Entry, ...]
    group: str  # the quantity, such as "mass"
    part: str | None = None  # the body, actuator, joint or tendon; None for the whole model
    nominal: float = 1.0  # the value at which the factor is 1
    unit: str = "factor"

    @property
    def must_be_positive(self) -> bool:
        return self.group == "mass"


def find_model_parameters(model: Any) -> Iterator[tuple[str, ModelParameter]]:
    """Each quantity for the whole model, then for each named body, actuator, joint and tendon."""
    gains = [_find_gain_entries(model, index) for index in range(len(model.actuator_gaintype))]
    groups = {
        "mass": _create_entries(MASS_FIELDS),
        # A contact takes the larger friction of its two geoms, so all are scaled together.
        "friction": _create_entries(["geom_friction", "pair_friction"]),
        "gravity": _create_entries(["opt.gravity"]),
        "actuator_gain": tuple(entry for entries in gains for entry in entries),
        "damping": _create_entries(
            JOINT_DAMPING_FIELDS + TENDON_DAMPING_FIELDS + OTHER_DAMPING_FIELDS
        ),
    }
    parts = [
        ("mass", model.body(index).name, _create_entries(MASS_FIELDS, index))
        for index in range(1, model.nbody)
    ]
    parts += [("actuator_gain", model.actuator(i).name, gain) for i, gain in enumerate(gains)]
    for index in range(model.njnt):
        entries = _create_entries(JOINT_DAMPING_FIELDS, np.flatnonzero(model.dof_jntid == index))
        parts.append(("damping", model.joint(index).name, entries))
    for index in range(model.ntendon):
        entries = _create_entries(TENDON_DAMPING_FIELDS, index)
        parts.append(("damping", model.tendon(index).name, entries))
    for group, entries in groups.items():
        yield group, ModelParameter(entries, group)
    for group, name, entries in parts:
        if name and any(np.any(getattr(model, entry.field)[entry.index]) for entry in entries):
            yield f"{group}_{name}", ModelParameter(entries, group, name)
            if group == "mass":
                mass = float(model.body(name).mass[0])
                yield f"absolute_mass_{name}", ModelParameter(entries, group, name, mass, "kg")
    for friction in model.geom_friction[model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE.value][:1]:
        if friction[0] > 0:  # the floor's sliding friction
            parameter = ModelParameter(groups["friction"], "friction", None, float(friction[0]), "")
            yield "absolute_friction", parameter


def _create_entries(fields: Iterable[str], index: Any = ...) -> tuple[Entry, ...]:
    return tuple(Entry(field, index) for field in fields)


def _find_gain_entries(model: Any, actuator: int) -> tuple[Entry, ...]:
    """The entries to which the actuator's force is proportional."""
    fields = ("actuator_gainprm", "actuator_biasprm")  # a servo's gain also appears in its bias
    match mujoco.mjtGain(model.actuator_gaintype[actuator]).name:
        case "mjGAIN_MUSCLE":  # the peak force, or if that is negative, the scale that replaces it
            column = 2 if model.actuator_gainprm[actuator, 2] >= 0 else 3
            return _create_entries(fields, (actuator, column))
        case "mjGAIN_DCMOTOR":  # torque is inversely proportional to the resistance
            return (Entry("actuator_gainprm", (actuator, 0), -1),)
        case _:
            return _create_entries(fields, actuator)


class ModelPerturbation(Perturbation):
    """Multiplies what the model holds after `reset` by one factor for each parameter."""

    def __init__(self, env: Env, parameters: Sequence[ModelParameter]) -> None:
        super().__init__(env)
        self._parameters = parameters
        self._fields = {entry.field for parameter in parameters for entry in parameter.entries}
        if "body_mass" in self._fields:
            self._fields.update(MASS_CONSTANTS)
        self._patches: dict[str, ArrayPatch] = {}
        self._constants: _MassConstants | None = None

    def apply(self, values: Sequence[float]) -> None:
        if not self._patches:
            model = get_simulation(self.env).model
            self._patches = {field: ArrayPatch(model, field) for field in self._fields}
            if "body_mass" in self._fields:
                if self._constants is None or self._constants.model is not model:
                    self._constants = _MassConstants(model)
                self._constants.set_reference()
        arrays = {field: patch.get_nominal() for field, patch in self._patches.items()}
        for parameter, factor in zip(self._parameters, values, strict=True):
            for field, index, exponent in parameter.entries:
                arrays[field][index] *= factor if exponent > 0 else 1 / max(factor, 1e-12)
        if self._constants:
            self._constants.rescale(arrays)
        for field, patch in self._patches.items():
            patch.write(arrays[field])

    def remove(self) -> None:
        for patch in self._patches.values():
            patch.restore()
        self._patches = {}


class _MassConstants:
    """Computes how MASS_CONSTANTS change with the masses, on a copy of the model.

    On the model itself, `mj_setConst` would also discard the environment's own edits, such as
    those to equality constraints.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self._scratch_model = copy.copy(model)
        self._scratch_data = mujoco.MjData(self._scratch_model)
        self._reference: dict[str, Array] = {}

    def set_reference(self) -> None:
        constants = self._compute({field: getattr(self.model, field) for field in MASS_FIELDS})
        self._reference = {field: np.where(x == 0, np.inf, x) for field, x in constants.items()}

    def rescale(self, arrays: dict[str, Array]) -> None:
        for field, constant in self._compute(arrays).items():
            np.multiply(
                arrays[field],
                constant / self._reference[field],
                out=arrays[field],
                where=constant != 0,
            )

    def _compute(self, arrays: dict[str, Array]) -> dict[str, Array]:
        for field in MASS_FIELDS:
            getattr(self._scratch_model, field)[...] = arrays[field]
        mujoco.mj_setConst(self._scratch_model, self._scratch_data)
        return {field: getattr(self._scratch_model, field) for field in MASS_CONSTANTS}
