"""Finding an environment's MuJoCo simulation, without importing MuJoCo for other environments."""

import logging
import sys
from typing import Any, NamedTuple

from rhucrl.envs.types import Env

logger = logging.getLogger(__name__)


class Simulation(NamedTuple):
    model: Any  # mujoco.MjModel
    data: Any  # mujoco.MjData

    def has_diverged(self) -> bool:
        """MuJoCo resets a diverged simulation and continues, so its observations stay finite."""
        warnings = sys.modules["mujoco"].mjtWarning
        counts = self.data.warning.number.tolist()
        return bool(
            counts[warnings.mjWARN_BADQPOS.value]
            or counts[warnings.mjWARN_BADQVEL.value]
            or counts[warnings.mjWARN_BADQACC.value]
        )


def find_simulation(env: Env) -> Simulation | None:
    """The `model` and `data` of the unwrapped environment, or of its dm_control `physics`."""
    mujoco = sys.modules.get("mujoco")
    if mujoco is None:
        return None
    for owner in (env.unwrapped, getattr(env.unwrapped, "physics", None)):
        # dm_control wraps both structures, and keeps MuJoCo's own in `ptr`.
        model, data = (getattr(owner, name, None) for name in ("model", "data"))
        model, data = getattr(model, "ptr", model), getattr(data, "ptr", data)
        if isinstance(model, mujoco.MjModel) and isinstance(data, mujoco.MjData):
            return Simulation(model, data)
    return None


def get_simulation(env: Env) -> Simulation:
    simulation = find_simulation(env)
    assert simulation is not None
    return simulation


def redirect_mujoco_warnings() -> None:
    """Keep MuJoCo from writing MUJOCO_LOG.TXT into the working directory."""
    mujoco = sys.modules.get("mujoco")
    if mujoco and mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(lambda message: logger.debug("MuJoCo: %s", message))
