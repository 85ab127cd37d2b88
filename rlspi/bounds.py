"""The paper's guarantees, for one MDP at a time.

In the paper's symbols `discount` is α, `domination` is β, `set_error` is ρ (the distance between
the true set and the approximate one) and `trace_decay` is λ. Where an assumption fails, these
functions raise `BoundDoesNotApplyError` instead of returning a number.
"""

import math

import torch
from torch import Tensor

from rlspi import checks
from rlspi.errors import BoundDoesNotApplyError
from rlspi.tabular.mdp import RobustChain, RobustMDP

NEGLIGIBLE_MASS = 1e-12


def contraction_coefficient(
    discount: float, domination: float, set_error: float = 0.0, trace_decay: float = 0.0
) -> float:
    """c = (β (2 − λ) + ρ α) / (1 − β λ). The theorems need c < 1, that is 2β + ρα < 1."""
    checks.require_below_one("discount", discount)
    checks.require_non_negative("domination", domination)
    checks.require_non_negative("set_error", set_error)
    checks.require_below_one("trace_decay", trace_decay)
    if not discount <= domination < 1:
        raise BoundDoesNotApplyError(
            f"the theorem does not apply: it needs discount ≤ domination < 1, "
            f"and they are {discount:g} and {domination:g}"
        )
    return (domination * (2 - trace_decay) + set_error * discount) / (1 - domination * trace_decay)


def evaluation_error_bound(
    discount: float,
    domination: float,
    set_error: float = 0.0,
    trace_decay: float = 0.0,
    *,
    projection_error: float,
    value_norm: float,
) -> float:
    """RLSPE: ‖V_π − Φw‖_d ≤ (‖V_π − ΠV_π‖_d + β ρ ‖V_π‖_d / (1 − β λ)) / (1 − c)."""
    checks.require_non_negative("projection_error", projection_error)
    checks.require_non_negative("value_norm", value_norm)
    coefficient = _require_contraction(discount, domination, set_error, trace_decay)
    set_term = domination * set_error * value_norm / (1 - domination * trace_decay)
    return (projection_error + set_term) / (1 - coefficient)


def iteration_error_bound(
    discount: float,
    domination: float,
    trace_decay: float = 0.0,
    *,
    projection_error: float,
    concentrability: float,
) -> float:
    """RLSPI with the true set: limsup ‖V* − V_πk‖_μ ≤ 2 √(C₁C₂) c δ / (1 − c)³.

    `projection_error` is δ, the largest over all policies, and `concentrability` is C₁C₂.
    """
    checks.require_non_negative("projection_error", projection_error)
    checks.require_positive("concentrability", concentrability)
    coefficient = _require_contraction(discount, domination, 0.0, trace_decay)
    return 2 * math.sqrt(concentrability) * coefficient * projection_error / (1 - coefficient) ** 3


def least_domination(mdp: RobustMDP, policy: Tensor) -> float:
    """Assumption (i): the least β with α · P(s′) ≤ β · P°(s′) for every P in the policy's sets."""
    chain, nominal = _build_single_chain(mdp, policy)
    if mdp.has_transition_rewards:
        raise BoundDoesNotApplyError("the theorem does not apply: it has no transition rewards")
    # With V = −1 at one state and 0 elsewhere, the worst case maximises that state's probability.
    maximum = -chain.compute_worst_expectation(-torch.eye(mdp.state_count).to(nominal)).T  # α · P
    if ((nominal == 0) & (maximum > NEGLIGIBLE_MASS)).any():
        raise BoundDoesNotApplyError(
            "the theorem does not apply: the set reaches states that the nominal rows don't"
        )
    return max(mdp.discount, float((maximum / nominal)[nominal > 0].max()))


def steady_state(mdp: RobustMDP, policy: Tensor) -> Tensor:
    """Assumption (ii): the policy's nominal steady state d [S], which weights ‖·‖_d."""
    _, nominal = _build_single_chain(mdp, policy)
    system = torch.eye(mdp.state_count).to(nominal) - nominal.T + 1  # d = P°ᵀd and Σd = 1 at once
    if torch.linalg.matrix_rank(system) == mdp.state_count:
        distribution: Tensor = torch.linalg.solve(system, torch.ones_like(system[0]))
        if distribution.min() > NEGLIGIBLE_MASS:
            return distribution
    raise BoundDoesNotApplyError(
        "the theorem does not apply: the policy has no single steady state that visits every state"
    )


def _require_contraction(
    discount: float, domination: float, set_error: float, trace_decay: float
) -> float:
    coefficient = contraction_coefficient(discount, domination, set_error, trace_decay)
    if coefficient >= 1:
        raise BoundDoesNotApplyError(
            f"the theorem does not apply: the contraction coefficient is {coefficient:.3g}, "
            "and below 1 only if 2 · domination + set_error · discount is"
        )
    return coefficient


def _build_single_chain(mdp: RobustMDP, policy: Tensor) -> tuple[RobustChain, Tensor]:
    """The policy's chain, and its nominal matrix [S, S]."""
    chain = mdp.under(policy)
    if batch_shape := mdp.batch_shape or chain.policy.shape[:-2]:
        raise ValueError(f"the bounds take one MDP, not a batch of {list(batch_shape)}")
    return chain, chain.sum_rows(chain.list_nominal_rows())
