"""An adversary that shifts what the agent sees."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rhucrl.envs.actions import Actions
from rhucrl.envs.adversaries.base import Adversary
from rhucrl.envs.instances.probing import REWARD, generate_random_actions, record_steps
from rhucrl.envs.types import Array, Env
from rhucrl.errors import InputError

REFERENCE_STEPS = 5000


class ObservationAdversary(Adversary):
    """Shifts each observation by up to `bounds`, or else `strength` standard deviations."""

    def __init__(self, actions: Actions, strength: float, bounds: Sequence[float] = ()) -> None:
        super().__init__(actions, strength)
        self._bounds = np.array(bounds, float)
        self._bounds_by_device: dict[torch.device, Tensor] = {}
        self.strength_unit = "" if len(bounds) else "standard deviations"

    def configure(self, env: Env) -> None:
        (self.size,) = env.observation_space.shape or ()
        if len(self._bounds) not in (0, 1, self.size):
            raise InputError(
                f"adversary.bounds must have 1 entry, or {self.size} (one for each observation), "
                f"not {len(self._bounds)}"
            )
        if len(self._bounds):
            self.high = np.full(self.size, self._bounds * (self.strength > 0))
        else:
            self.high = self.strength * _compute_reference_std(env, self.horizon)
        self.low, self.units = -self.high, [""] * self.size
        self.labels = [f"shift_{index}" for index in range(self.size)]

    def perturb_observation(self, observation: Tensor, attack: Tensor) -> Tensor:
        if attack.device not in self._bounds_by_device:  # a CUDA graph can't copy from the host
            self._bounds_by_device[attack.device] = torch.tensor(self.high, device=attack.device)
        return observation + self._bounds_by_device[attack.device].to(observation.dtype) * attack


def _compute_reference_std(env: Env, horizon: int) -> Array:
    """Of each observation under uniformly random actions, so that it depends on no policy."""
    steps = record_steps(env, generate_random_actions(env, 0), REFERENCE_STEPS, horizon)
    observations = steps[steps.any(1), :REWARD]  # a diverged step is all zeros
    if not (observations != observations[:1]).any():
        raise InputError("no observation varies under random actions; set adversary.bounds")
    return np.asarray(observations.std(0))
