"""Uncertainty sets around known transition rows, one set for each state and action."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from rlspi import checks
from rlspi.tabular.rows import Rows
from rlspi.tabular.tables import Table, TableLike, convert_table
from rlspi.tabular.worst_cases import (
    maximize_within_budget,
    minimize_in_ellipsoid,
    minimize_in_kl_ball,
)

ROW_SUM_TOLERANCE = 1e-5  # admits float32 rows, which are normalised again in float64


class RowSet(ABC):
    """The rows that may replace a nominal row.

    A tensor of radii is a batch of sets. With `per_pair`, its last two axes are [S, A] instead.
    `support_only` gives no mass to successors whose nominal probability is 0.
    """

    # Whether mass moves to many states outside the support, and not just to the worst of them.
    spreads_mass: ClassVar[bool] = False

    def __init__(
        self, radius: checks.Numbers, *, support_only: bool = False, per_pair: bool = False
    ) -> None:
        self.radius = checks.require_non_negative("radius", radius)
        self.support_only, self.per_pair = support_only, per_pair
        self.tables: dict[str, Table] = {}  # parameters for each (state, action, successor)

    @property
    def reaches_all_states(self) -> bool:
        return not self.support_only and not self.tables

    @property
    def is_nominal(self) -> bool:
        """Whether the nominal row is the only member."""
        return not self.radius.any()

    def get_radius(self, state_count: int, action_count: int) -> Tensor:
        """[..., S · A], or [..., 1] if all pairs share it."""
        if not self.per_pair:
            return self.radius[..., None]
        shape = self.radius.shape
        if (
            len(shape) < 2
            or shape[-2] not in (1, state_count)
            or shape[-1] not in (1, action_count)
        ):
            raise ValueError(
                f"with per_pair=True, radius must have shape [..., {state_count}, {action_count}], "
                f"not {list(shape)}"
            )
        return self.radius.expand(*shape[:-2], state_count, action_count).flatten(-2)

    def check_transitions(self, transitions: Table, active: Tensor) -> None:
        """Raise `ValueError` if the set doesn't fit the rows that are `active` [S · A]."""
        return

    def find_receivers(self, outcomes: Tensor, excluded_count: int) -> Tensor:
        """States [..., K] that include the best to move mass to, whichever others are excluded."""
        count = outcomes.shape[-1]
        count = count if self.spreads_mass else min(count, excluded_count + 1)
        return outcomes.topk(count, largest=False).indices

    @abstractmethod
    def compute_worst_rows(self, rows: Rows) -> Tensor:
        """[..., R, W]: the member P of each row's set that minimises Pᵀ · outcomes."""

    def compute_worst_expectation(self, rows: Rows) -> Tensor:
        """[..., R]: that minimum, which is P°ᵀv + σ(v)."""
        return (self.compute_worst_rows(rows) * rows.outcomes).sum(-1)

    def __repr__(self) -> str:
        radius = (
            self.radius.tolist() if self.radius.numel() < 10 else f"<{list(self.radius.shape)}>"
        )
        return f"{type(self).__name__}(radius={radius})"


class Nominal(RowSet):
    """No uncertainty. It replaces any set of radius 0, whose worst case needs no search."""

    def __init__(self) -> None:
        super().__init__(0, support_only=True)

    def compute_worst_rows(self, rows: Rows) -> Tensor:
        return rows.nominal


class Sphere(RowSet):
    """The paper's set: all distributions P with ‖P − P°‖₂ ≤ radius."""

    spreads_mass = True

    def compute_worst_rows(self, rows: Rows) -> Tensor:
        return self._minimize(rows)[0]

    def compute_worst_expectation(self, rows: Rows) -> Tensor:
        return self._minimize(rows)[1]

    def _minimize(self, rows: Rows) -> tuple[Tensor, Tensor]:
        scale = rows.fill_disallowed(torch.ones_like(rows.nominal), 0)
        budget = rows.radius**2
        return minimize_in_ellipsoid(rows.nominal, rows.outcomes, scale, budget, rows.complement)


class ApproximateSphere(RowSet):
    """The sphere without the constraint P ≥ 0, so that σ(v) = −radius · ‖v − mean(v)‖₂.

    Its members need not be distributions, and with a large radius its operators diverge.
    """

    spreads_mass = True

    def compute_worst_rows(self, rows: Rows) -> Tensor:
        direction = torch.nn.functional.normalize(self._center(rows)[0], dim=-1, eps=1e-150)
        return rows.nominal - rows.radius * direction

    def compute_worst_expectation(self, rows: Rows) -> Tensor:
        centered, mean, count = self._center(rows)
        deviation = centered.square().sum(-1, keepdim=True)
        if rows.complement:
            tail = rows.complement.compute_moments(torch.full_like(mean, torch.inf))
            between = count * tail.size / (count + tail.size) * (tail.mean - mean) ** 2
            deviation = deviation + tail.squared_deviation + between
        return (rows.nominal * rows.outcomes).sum(-1) - (rows.radius * deviation.sqrt())[..., 0]

    def _center(self, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """The allowed outcomes less their mean, the mean and their number."""
        minimum = rows.fill_disallowed(rows.outcomes, torch.inf).amin(-1, keepdim=True)
        excess = rows.fill_disallowed(rows.outcomes - minimum, 0)  # exactly 0 if v is constant
        count = rows.fill_disallowed(torch.ones_like(excess), 0).sum(-1, keepdim=True)
        mean = excess.sum(-1, keepdim=True) / count
        return rows.fill_disallowed(excess - mean, 0), minimum + mean, count


class L1Ball(RowSet):
    """All distributions P with ‖P − P°‖₁ ≤ radius.

    The worst one moves radius / 2 of mass from the best outcomes to the worst one.
    """

    def compute_worst_rows(self, rows: Rows) -> Tensor:
        order = rows.fill_disallowed(rows.outcomes, torch.inf).argsort(dim=-1, descending=True)
        cumulative = self._compute_cumulative_mass(rows, order)
        cumulative.clamp_(max=1)[..., -1] = 1
        ranked = cumulative.diff(dim=-1, prepend=torch.zeros_like(cumulative[..., :1]))
        return torch.empty_like(ranked).scatter_(-1, order.expand_as(ranked), ranked)

    def compute_worst_expectation(self, rows: Rows) -> Tensor:
        """By summation by parts, which never builds the worst rows."""
        outcomes = rows.outcomes
        if rows.allowed is not None:
            outcomes = rows.fill_disallowed(outcomes, outcomes.amax(-1, keepdim=True))
        ranked, order = outcomes.sort(dim=-1, descending=True)
        decrements = -ranked.diff(dim=-1, append=ranked[..., -1:])
        cumulative = self._compute_cumulative_mass(rows, order)
        return ranked[..., -1] + torch.einsum("...s,...s->...", cumulative, decrements)

    def _compute_cumulative_mass(self, rows: Rows, order: Tensor) -> Tensor:
        """The mass that remains on the best 1, 2, ... outcomes."""
        nominal, order, radius = torch.broadcast_tensors(rows.nominal, order, rows.radius)
        return torch.gather(nominal, -1, order).cumsum_(-1).sub_(radius, alpha=0.5).clamp_(min=0)


class WeightedL1Ball(RowSet):
    """All distributions P with Σ weights · |P − P°| ≤ radius.

    `weights` is a positive vector [S] over the successors, or an array like the transitions. In
    such an array, a zero or missing entry marks a successor that the set does not reach.
    """

    def __init__(
        self,
        radius: checks.Numbers,
        weights: TableLike,
        *,
        support_only: bool = False,
        per_pair: bool = False,
    ) -> None:
        super().__init__(radius, support_only=support_only, per_pair=per_pair)
        self.state_weights = None
        if _is_vector(weights):
            self.state_weights = checks.require_positive("weights", weights)
        else:
            self.tables["weights"] = convert_table("weights", weights)
            checks.require_non_negative("weights", self.tables["weights"].values)

    def check_transitions(self, transitions: Table, active: Tensor) -> None:
        if self.state_weights is None:
            weights = self.tables["weights"].lookup(transitions.keys)
            used = active[transitions.keys // transitions.state_count] & (transitions.values > 0)
            checks.require_positive("weights on the nominal support", weights.where(used, 1))
        elif len(self.state_weights) != transitions.state_count:
            raise ValueError(
                f"weights must have {transitions.state_count} entries, one for each state, "
                f"not {len(self.state_weights)}"
            )

    def find_receivers(self, outcomes: Tensor, excluded_count: int) -> Tensor:
        """The first `excluded_count` + 1 Pareto fronts of low weight and low outcome."""
        assert self.state_weights is not None
        by_outcome = outcomes.argsort(-1)
        weights = self.state_weights.to(outcomes)[by_outcome]
        for _ in range(excluded_count + 1):
            previous_minimum = weights.cummin(-1).values.roll(1, -1)
            previous_minimum[..., 0] = torch.inf
            weights = weights.masked_fill(weights < previous_minimum, torch.inf)
            if weights.isinf().all():
                break
        count = int(weights.isinf().sum(-1).max())
        return by_outcome.gather(-1, weights.topk(count).indices)

    def compute_worst_rows(self, rows: Rows) -> Tensor:
        if self.state_weights is None:
            weights = rows.parameters["weights"]
        else:
            weights = self.state_weights.to(rows.nominal)[rows.successors]
        receivable = rows.fill_disallowed(rows.outcomes, torch.inf).where(weights > 0, torch.inf)
        nominal, outcomes, weights, receivable, _ = torch.broadcast_tensors(
            rows.nominal, rows.outcomes, weights, receivable, rows.radius
        )

        def move_mass(multiplier: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            """Moves all mass whose gain exceeds `multiplier` times its cost to one receiver."""
            price, receiver = receivable.addcmul(multiplier, weights).min(-1, keepdim=True)
            moved = nominal * (outcomes - multiplier * weights > price)
            cost = (moved * (weights + weights.gather(-1, receiver))).sum(-1, keepdim=True)
            gain = (moved * (outcomes - outcomes.gather(-1, receiver))).sum(-1, keepdim=True)
            return (-moved).scatter_(-1, receiver, moved.sum(-1, keepdim=True)), cost, gain

        return rows.nominal + maximize_within_budget(move_mass, rows.radius)


class Interval(RowSet):
    """All distributions P with lower ≤ P ≤ upper. Both are arrays like the transitions."""

    def __init__(self, lower: TableLike, upper: TableLike, *, support_only: bool = False) -> None:
        super().__init__(0, support_only=support_only)
        for name, bound in ("lower", lower), ("upper", upper):
            self.tables[name] = convert_table(name, bound)
            checks.require_non_negative(name, self.tables[name].values)

    @property
    def is_nominal(self) -> bool:
        return False

    def check_transitions(self, transitions: Table, active: Tensor) -> None:
        """The nominal rows must be members, so that no set is empty."""
        lower, upper = self.tables["lower"], self.tables["upper"]
        for first, second in (lower, transitions), (transitions, upper):
            keys = first.keys.to(active.device)
            violated = first.lookup(keys) > second.lookup(keys) + ROW_SUM_TOLERANCE
            violated = violated & active[keys // first.state_count]
            if violated.any():
                pair, successor = divmod(int(keys[violated.nonzero()[0, -1]]), first.state_count)
                state, action = divmod(pair, first.action_count)
                raise ValueError(
                    f"lower ≤ transitions ≤ upper must hold, but fails at state {state}, "
                    f"action {action}, successor {successor}"
                )

    def compute_worst_rows(self, rows: Rows) -> Tensor:
        """Fills the outcomes to their upper bounds, from the worst on."""
        lower = rows.fill_disallowed(rows.parameters["lower"].minimum(rows.nominal), 0)
        upper = rows.fill_disallowed(rows.parameters["upper"].maximum(rows.nominal), 0)
        slack, order = torch.broadcast_tensors(upper - lower, rows.outcomes.argsort(-1))
        remaining = (1 - lower.sum(-1, keepdim=True)).clamp(min=0)
        cumulative = slack.gather(-1, order).cumsum(-1).minimum(remaining)
        ranked = cumulative.diff(dim=-1, prepend=torch.zeros_like(cumulative[..., :1]))
        return lower + torch.empty_like(ranked).scatter_(-1, order, ranked)

    def __repr__(self) -> str:
        return "Interval(lower, upper)"


class KLBall(RowSet):
    """All distributions P with KL(P ‖ P°) ≤ radius. They stay on the support."""

    def __init__(
        self, radius: checks.Numbers, *, support_only: bool = True, per_pair: bool = False
    ) -> None:
        super().__init__(radius, support_only=True, per_pair=per_pair)

    def compute_worst_rows(self, rows: Rows) -> Tensor:
        return minimize_in_kl_ball(rows.nominal, rows.outcomes, rows.radius)


class ChiSquareBall(RowSet):
    """All distributions P with Σ (P − P°)² / P° ≤ radius. They stay on the support."""

    def __init__(
        self, radius: checks.Numbers, *, support_only: bool = True, per_pair: bool = False
    ) -> None:
        super().__init__(radius, support_only=True, per_pair=per_pair)

    def compute_worst_rows(self, rows: Rows) -> Tensor:
        return minimize_in_ellipsoid(rows.nominal, rows.outcomes, rows.nominal, rows.radius, None)[
            0
        ]


class Contamination(RowSet):
    """(1 − radius) · P° + radius · Q, for any distribution Q."""

    def __init__(
        self, radius: checks.Numbers, *, support_only: bool = False, per_pair: bool = False
    ) -> None:
        radius = checks.require_fraction("radius", radius)
        super().__init__(radius, support_only=support_only, per_pair=per_pair)

    def compute_worst_rows(self, rows: Rows) -> Tensor:
        outcomes = rows.fill_disallowed(rows.outcomes, torch.inf)
        worst = torch.zeros_like(outcomes).scatter_(-1, outcomes.argmin(-1, keepdim=True), 1.0)
        return torch.lerp(rows.nominal, worst, rows.radius)


def _is_vector(array: TableLike) -> bool:
    if isinstance(array, list | tuple):
        return all(isinstance(entry, int | float) for entry in array)
    return getattr(array, "ndim", None) == 1 and str(array.dtype) != "object"
