"""External forces on the bodies of a MuJoCo model."""

__lazy_modules__ = ["mujoco"]

from collections.abc import Sequence

import mujoco
import numpy as np

from rhucrl.envs.mujoco_access import get_simulation
from rhucrl.envs.perturbations.base import ArrayPatch, Perturbation
from rhucrl.envs.types import Env


class ForcePerturbation(Perturbation):
    """Adds to the forces that the environment itself applies."""

    def __init__(self, env: Env, components: Sequence[tuple[int, int]]) -> None:
        """`components` pairs a body's index with a world axis."""
        super().__init__(env)
        self._index = tuple(np.transpose(components))
        self._patch: ArrayPatch | None = None

    def apply(self, values: Sequence[float]) -> None:
        self._patch = self._patch or ArrayPatch(get_simulation(self.env).data, "xfrc_applied")
        forces = self._patch.get_nominal()
        forces[self._index] += values
        self._patch.write(forces)

    def remove(self) -> None:
        if self._patch:
            self._patch.restore()
        self._patch = None


def find_movable_bodies(env: Env) -> dict[str, list[tuple[int, int]]]:
    """For each body that can move, its index with each world axis on which its centre of mass can.

    A force along any other axis has no effect. The pose is random because some axes vanish at
    rest: an upright pole can't move vertically, but a tilted one can.
    """
    model = get_simulation(env).model
    data, jacobian = mujoco.MjData(model), np.zeros((3, model.nv))
    mujoco.mj_integratePos(model, data.qpos, np.random.default_rng(0).uniform(size=model.nv), 1.0)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    bodies = {}
    for index in range(1, model.nbody):
        mujoco.mj_jacBodyCom(model, data, jacobian, None, index)
        if axes := np.flatnonzero(np.abs(jacobian).max(-1, initial=0) > 1e-9).tolist():
            bodies[model.body(index).name or f"body_{index}"] = [(index, axis) for axis in axes]
    return bodies
