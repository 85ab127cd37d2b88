"""Fewer coordinates for an attack, in which learning and searching stay cheap."""

from collections.abc import Callable
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.linalg import hadamard
from torch import Tensor

from rhucrl.envs import Adversary
from rhucrl.errors import InputError

if TYPE_CHECKING:
    from rhucrl.attackers.env import AttackEnv

MAX_EXHAUSTIVE_SIZE = 4  # up to which every corner of the shifts is tried
MAX_PROBES = 512
SATURATED_SLOPE = 0.01  # of the objective, in an action beyond its bounds


class ReducedSpace:
    """Replaces the attack on observations by a direction in which to move the agent's action.

    Observations matter only through the action, which has fewer dimensions. At each step the shift
    that moves the action farthest in that direction is played, as in PA-AD (Sun et al., 2022).
    Where only some columns are held for an episode, those take their values from `held_attack`.
    """

    def __init__(self, adversary: Adversary, device: torch.device) -> None:
        direction_size, shifted = adversary.actions.attack_size, adversary.observation_columns
        self.direction_size = direction_size if shifted.sum() > direction_size else 0
        shifted = shifted & (self.direction_size > 0)
        is_held = adversary.held_columns & (not adversary.per_episode)
        self._shifted, self._free = (
            torch.tensor(np.flatnonzero(mask), device=device)
            for mask in (shifted, ~shifted & ~is_held)
        )
        self.size = len(self._free) + self.direction_size
        self.held_attack = torch.ones(adversary.size, device=device)
        self._probes = torch.tensor(_create_probes(len(self._shifted)), device=device).float()
        self._is_differentiable = len(self._shifted) > MAX_EXHAUSTIVE_SIZE

    def expand(self, coordinates: Tensor, env: "AttackEnv") -> Tensor:
        """The attack [seeds, num_envs, adversary.size] for the current step of `env`."""
        if len(self._free) == self.held_attack.shape[-1]:
            return coordinates
        free, direction = coordinates.float().tensor_split([len(self._free)], -1)
        attack = self.held_attack.expand(*env.shape, -1).index_copy(-1, self._free, free)
        if not self.direction_size:
            return attack

        def compute_gains(shifts: Tensor) -> Tensor:
            """[seeds, num_envs, k], for shifts [seeds, num_envs, k, size]."""
            attacks = attack[:, :, None].expand(*shifts.shape[:-1], -1)
            action, _ = env.compute_response(attacks.index_copy(-1, self._shifted, shifts))
            action = env.encode_action(action)
            action = torch.lerp(action.clamp(-1, 1), action, SATURATED_SLOPE)
            return (action * direction[:, :, None]).sum(-1)

        probes = self._probes.expand(*env.shape, -1, -1)
        shifts = self._follow_gradient(compute_gains, probes[:, :, :1])
        if shifts is None:
            shifts, gains = probes, compute_gains(probes)
            if len(self._shifted) > MAX_EXHAUSTIVE_SIZE:  # a least-squares gradient
                corner = ((gains - gains[..., :1]) @ self._probes).sign()[:, :, None]
                shifts = torch.cat([shifts, corner], 2)
                gains = torch.cat([gains, compute_gains(corner)], 2)
        else:
            gains = compute_gains(shifts)
        best = shifts.take_along_dim(gains.argmax(2)[..., None, None], 2)
        return attack.index_copy(-1, self._shifted, best[:, :, 0])

    @torch.enable_grad()
    def _follow_gradient(
        self, compute_gains: Callable[[Tensor], Tensor], origin: Tensor
    ) -> Tensor | None:
        """Candidates from two signed gradients, or None if the policy gives no useful gradient."""

        def find_corner(shift: Tensor) -> Tensor:
            shift = shift.clone().requires_grad_()
            return torch.autograd.grad(compute_gains(shift).sum(), shift)[0].nan_to_num().sign()

        if not self._is_differentiable:
            return None
        try:
            first = find_corner(origin)
            if not first.any(-1).all():  # as where the policy rounds or clips
                return None
            second = find_corner(first)
        except (InputError, RuntimeError):  # the policy leaves torch
            self._is_differentiable = False
            return None
        return torch.cat([origin, first, second, (first + second) / 2], 2)


def _create_probes(size: int) -> np.ndarray:
    """The origin, and all corners or else some whose columns are orthogonal, [probes, size]."""
    if size <= MAX_EXHAUSTIVE_SIZE:
        corners = np.array(list(product((-1, 1), repeat=size)))
    else:
        count = min(2 ** size.bit_length(), MAX_PROBES)
        corners = hadamard(count)[:, 1 + np.arange(size) % (count - 1)]
    return np.pad(corners, ((1, 0), (0, 0)))
