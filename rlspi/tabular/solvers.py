"""Robust value iteration, policy iteration, policy evaluation and backward induction.

Each takes a `RobustMDP`, or the arguments of its constructor.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypedDict, Unpack

import torch
from torch import Tensor

from rlspi import checks
from rlspi.errors import ConvergenceError
from rlspi.tabular.linear_systems import solve_discounted_system
from rlspi.tabular.mdp import Backup, RobustChain, RobustMDP
from rlspi.tabular.sets import RowSet
from rlspi.tabular.tables import TableLike

TOLERANCE = 1e-8
MAX_ITERATIONS = 100_000
MAX_LINEAR_SOLVES = 200  # of one policy evaluation, which normally needs fewer than 10
FORCING_TERM = 0.02  # an inner iteration stops at this fraction of the outer residual
ROUNDING_ERROR = 1e-14  # the smallest residual that is required, relative to the values
DIVERGENCE_FACTOR = 1e6  # times the largest value that the rewards allow


class Solution(NamedTuple):
    values: Tensor  # [..., S], float64
    policy: Tensor  # [..., S] integers; for an s-rectangular set, probabilities [..., S, A]
    action_values: Tensor  # [..., S, A]
    iterations: int


class MDPOptions(TypedDict, total=False):
    transition_rewards: TableLike | None
    terminal_states: Sequence[int] | Tensor | None
    action_mask: Tensor | None


def robust_value_iteration(
    transitions: TableLike | RobustMDP,
    rewards: Tensor | None = None,
    discount: float | None = None,
    uncertainty: RowSet | None = None,
    *,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
    **options: Unpack[MDPOptions],
) -> Solution:
    """V ← T(V), until V is within `tolerance` of V*."""
    mdp = _resolve_mdp(transitions, rewards, discount, uncertainty, options)
    criterion = StoppingCriterion(mdp, tolerance)
    return _iterate_backups(
        mdp,
        lambda values, backup: _extrapolate(mdp, values, backup.values),
        criterion,
        max_iterations,
    )


def robust_policy_iteration(
    transitions: TableLike | RobustMDP,
    rewards: Tensor | None = None,
    discount: float | None = None,
    uncertainty: RowSet | None = None,
    *,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
    **options: Unpack[MDPOptions],
) -> Solution:
    """π ← argmax over π of T_π(V), then V ← V_π, until V is within `tolerance` of V*.

    This is partial policy iteration: early policies are evaluated only roughly. The precision
    rises geometrically, which guarantees convergence.
    """
    mdp = _resolve_mdp(transitions, rewards, discount, uncertainty, options)
    criterion = StoppingCriterion(mdp, tolerance)
    precision = mdp.rewards.new_tensor(torch.inf)

    def evaluate_greedy_policy(values: Tensor, backup: Backup) -> Tensor:
        nonlocal precision
        residual = (backup.values - values).abs().amax(-1)
        precision = (mdp.discount**2 * precision).minimum(FORCING_TERM * residual)
        return _evaluate_chain(mdp.under(backup.policy), backup.values, criterion, precision)

    return _iterate_backups(mdp, evaluate_greedy_policy, criterion, max_iterations)


def robust_policy_evaluation(
    transitions: TableLike | RobustMDP,
    rewards: Tensor | None = None,
    discount: float | None = None,
    uncertainty: RowSet | None = None,
    policy: Tensor | None = None,
    *,
    tolerance: float = TOLERANCE,
    **options: Unpack[MDPOptions],
) -> Tensor:
    """V_π [..., S], the fixed point of T_π, for actions [..., S] or probabilities [..., S, A]."""
    if policy is None:
        raise ValueError("pass the policy to evaluate, as in policy=solution.policy")
    mdp = _resolve_mdp(transitions, rewards, discount, uncertainty, options)
    return _evaluate_chain(mdp.under(policy), mdp.zeros(), StoppingCriterion(mdp, tolerance), 0.0)


def robust_backward_induction(
    transitions: TableLike | RobustMDP,
    rewards: Tensor | None = None,
    discount: float | None = None,
    uncertainty: RowSet | None = None,
    *,
    horizon: int,
    final_values: Tensor | None = None,
    **options: Unpack[MDPOptions],
) -> Solution:
    """V_t = T(V_(t+1)) for `horizon` steps, from `final_values` [..., S] or 0.

    The results have a time axis before that of the states: `values` is [..., horizon, S], and its
    row 0 is for the first step. The discount may be 1.
    """
    mdp = _resolve_mdp(transitions, rewards, discount, uncertainty, options)
    checks.require("horizon", horizon, "a positive integer", lambda x: (x > 0) & (x == x.floor()))
    values = mdp.zeros()
    entry_count = int(horizon) * values.numel() * mdp.action_count
    checks.require_memory("the action values of all steps", entry_count, "lower the horizon")
    if final_values is not None:
        values = checks.require_finite("final_values", final_values)
    backups = []
    for _ in range(int(horizon)):
        backups.append(mdp.compute_backup(values))
        values = backups[-1].values
    fields = zip(*reversed(backups), strict=True)
    values, policy, action_values = (torch.stack(field, values.dim() - 1) for field in fields)
    return Solution(values, policy, action_values, int(horizon))


class StoppingCriterion:
    """‖T(V) − V‖ ≤ tolerance · (1 − discount), which bounds the error by `tolerance`.

    Where the rewards span less than 1, the tolerance is relative to their span.
    """

    def __init__(self, mdp: RobustMDP, tolerance: float) -> None:
        if mdp.discount == 1:
            raise ValueError(
                "discount must be 0 or more and below 1, not 1, except in robust_backward_induction"
            )
        self.tolerance = float(checks.require_positive("tolerance", tolerance))
        self._uncertainty, (low, high) = mdp.uncertainty, mdp.reward_range
        magnitude = high.maximum(-low)
        scale = torch.where(high > low, high - low, magnitude).clamp(max=1)
        self._threshold = self.tolerance * (1 - mdp.discount) * scale
        self._value_limit = DIVERGENCE_FACTOR * magnitude / (1 - mdp.discount)

    def compute_threshold(self, values: Tensor) -> Tensor:
        """The largest acceptable residual [...]. Raises `ConvergenceError` if `values` diverge."""
        magnitude = values.abs().amax(-1)
        if not (magnitude <= self._value_limit).all():
            raise ConvergenceError(
                f"the values diverge under {self._uncertainty}: lower the radius"
            )
        return self._threshold + ROUNDING_ERROR * magnitude

    def create_error(self, iteration_count: int) -> ConvergenceError:
        return ConvergenceError(
            f"the values are not within {self.tolerance:g} after {iteration_count} iterations "
            f"under {self._uncertainty}"
        )


def _resolve_mdp(
    transitions: Any, rewards: Any, discount: Any, uncertainty: Any, options: MDPOptions
) -> RobustMDP:
    if not isinstance(transitions, RobustMDP):
        if discount is None:
            raise ValueError("pass a RobustMDP, or transitions, rewards, discount and uncertainty")
        return RobustMDP(transitions, rewards, discount, uncertainty, **options)
    if options or any(argument is not None for argument in (rewards, discount, uncertainty)):
        raise ValueError(
            "a RobustMDP has its own rewards, discount, set and masks: "
            "pass only the solver's options with it, by keyword"
        )
    return transitions


def _iterate_backups(
    mdp: RobustMDP,
    update: Callable[[Tensor, Backup], Tensor],
    criterion: StoppingCriterion,
    max_iterations: int,
) -> Solution:
    values = mdp.zeros()
    for iteration in range(1, max_iterations + 1):
        backup = mdp.compute_backup(values)
        threshold = criterion.compute_threshold(backup.values)
        if ((backup.values - values).abs().amax(-1) <= threshold).all():
            return Solution(*backup, iteration)
        values = update(values, backup)
    raise criterion.create_error(max_iterations)


def _evaluate_chain(
    chain: RobustChain, values: Tensor, criterion: StoppingCriterion, precision: Tensor | float
) -> Tensor:
    """The adversary's policy iteration: fix the worst rows for V, then solve for their values.

    It stops at a residual of `precision`, or of half the criterion's if that is larger.
    """
    mdp, explicit = chain.mdp, chain.mdp.has_explicit_rows
    max_iterations = MAX_LINEAR_SOLVES if explicit else math.ceil(100 / (1 - mdp.discount))
    for _ in range(max_iterations):
        updated = chain.bellman(values)
        residual = (updated - values).abs().amax(-1)
        threshold = (criterion.compute_threshold(updated) / 2).clamp(min=precision)
        if (residual <= threshold).all():
            return updated
        if explicit:
            target = (FORCING_TERM * residual).maximum(threshold / 2)
            rows = chain.list_worst_rows(values)
            values = values + solve_discounted_system(chain, rows, updated - values, target)
        else:
            values = _extrapolate(mdp, values, updated)
    raise criterion.create_error(max_iterations)


def _extrapolate(mdp: RobustMDP, values: Tensor, updated: Tensor) -> Tensor:
    """Remove the constant part of the error of `updated`, which is its slowest mode.

    Without terminal states, adding c to V adds discount · c to T(V) and changes no policy.
    """
    if mdp.terminal_mask.any():
        return updated
    low, high = (updated - values).aminmax(dim=-1, keepdim=True)
    return updated + mdp.discount / (1 - mdp.discount) * (low + high) / 2
