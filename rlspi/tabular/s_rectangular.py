"""The s-rectangular L1 set, in which a state's actions share one radius.

Its worst case is a split of that radius among the actions, followed by each row's worst case in
an L1 ball. A row's Q falls piecewise linearly with its radius: moving the mass p of a successor
to the worst one takes a radius of 2p, and lowers Q by p times the gap between their outcomes.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from rlspi import checks
from rlspi.tabular.rows import Rows
from rlspi.tabular.sets import L1Ball
from rlspi.tabular.worst_cases import maximize_within_budget


class SRectangularL1Ball(L1Ball):
    """For each state, all rows P_a with Σ_a ‖P_a − P°_a‖₁ ≤ radius. Optimal policies randomise.

    A tensor of radii is a batch of sets. With `per_state`, its last axis is [S] instead.
    """

    def __init__(
        self, radius: checks.Numbers, *, support_only: bool = False, per_state: bool = False
    ) -> None:
        super().__init__(radius, support_only=support_only)
        self.per_state = per_state

    def get_radius(self, state_count: int, action_count: int) -> Tensor:
        """[..., S], or [..., 1] if all states share it."""
        if self.per_state and self.radius.shape[-1:] != (state_count,):
            raise ValueError(
                f"with per_state=True, radius must have shape [..., {state_count}], "
                f"not {list(self.radius.shape)}"
            )
        return self.radius if self.per_state else self.radius[..., None]


class Segments(NamedTuple):
    """The linear pieces of the Q of some rows, each [..., R, W], by ascending outcome."""

    pairs: Tensor  # [R]
    radius: Tensor  # 2p
    gap: Tensor
    levels: Tensor  # [..., R, W + 1]: the Q at the ends of the pieces


class RadiusAllocator:
    """Splits each state's radius among its actions. `rewards` [..., S, A] has the full batch."""

    def __init__(self, slices: Iterable[Rows], rewards: Tensor, radius: Tensor) -> None:
        self._shape, self._budget = rewards.shape, radius[..., None]
        self._segments = [_compute_segments(rows, rewards.flatten(-2)) for rows in slices]

    def solve_game(self) -> tuple[Tensor, Tensor]:
        """The radii and the policy [..., S, A] of each state's saddle point.

        The value is the lowest level to which the radius can push every action's Q. The radius
        needed is convex in the level, so Newton's method rises to it in finitely many steps. The
        policy that is proportional to the derivatives at one level guarantees the next one.
        """
        floors = self._reduce(lambda segments: segments.levels[..., 0], fill=-torch.inf)
        level, best_action = floors.max(-1, keepdim=True)
        policy = torch.zeros_like(floors).scatter_(-1, best_action, 1.0)
        while True:
            radii = self._sum_segments(_compute_required_radius, level)
            excess = radii.sum(-1, keepdim=True) - self._budget
            if not (excess > 0).any():
                return radii, policy
            slopes = self._sum_segments(_compute_radius_slope, level)
            total_slope = slopes.sum(-1, keepdim=True)
            policy = torch.where(excess > 0, slopes / total_slope, policy)
            next_float = level.nextafter(torch.full_like(level, torch.inf))
            level = torch.where(
                excess > 0, (level + excess / total_slope).maximum(next_float), level
            )

    def respond_to(self, policy: Tensor) -> Tensor:
        """The radii [..., S, A] that minimise the value of `policy` [..., S, A]."""

        def allocate(multiplier: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            min_gap = torch.where(policy > 0, 2 * multiplier / policy, torch.inf)
            radii = self._sum_segments(
                lambda part, bound: part.radius * (part.gap > bound), min_gap
            )
            gains = self._sum_segments(
                lambda part, bound: part.radius * part.gap / 2 * (part.gap > bound), min_gap
            )
            return radii, radii.sum(-1, keepdim=True), (policy * gains).sum(-1, keepdim=True)

        return maximize_within_budget(allocate, self._budget)

    def _sum_segments(
        self, compute_term: Callable[[Segments, Tensor], Tensor], argument: Tensor
    ) -> Tensor:
        """[..., S, A]: each row's sum of `compute_term`, given its entry of `argument`."""
        flat = argument.expand(self._shape).flatten(-2)
        return self._reduce(lambda part: compute_term(part, flat[..., part.pairs, None]).sum(-1), 0)

    def _reduce(self, compute_rows: Callable[[Segments], Tensor], fill: float) -> Tensor:
        result = self._budget.new_full(self._shape, fill)
        for segments in self._segments:
            result.flatten(-2)[..., segments.pairs] = compute_rows(segments)
        return result


def _compute_segments(rows: Rows, rewards: Tensor) -> Segments:
    ranked, order = rows.fill_disallowed(rows.outcomes, torch.inf).sort(-1)
    gap = (ranked - ranked[..., :1]).nan_to_num(posinf=0)
    nominal, order = torch.broadcast_tensors(rows.nominal, order)
    mass = nominal.gather(-1, order) * (gap > 0)
    heights = torch.nn.functional.pad((mass * gap).cumsum(-1), (1, 0))
    floor = rewards[..., rows.pairs, None] + ranked[..., :1]
    return Segments(rows.pairs, 2 * mass, gap, floor + heights)


def _compute_required_radius(segments: Segments, level: Tensor) -> Tensor:
    bottom, top = segments.levels[..., :-1], segments.levels[..., 1:]
    fraction = torch.where(level < top, (top - level) / (top - bottom), 0)
    return segments.radius * fraction.clamp(max=1)


def _compute_radius_slope(segments: Segments, level: Tensor) -> Tensor:
    bottom, top = segments.levels[..., :-1], segments.levels[..., 1:]
    slope = segments.radius / (top - bottom).clamp(min=1e-300)
    return slope.where((bottom <= level) & (level < top), 0)
