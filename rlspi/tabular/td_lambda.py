"""The robust TD(λ) operators. `values` is [..., S], and λ is a number or [...]."""

import torch
from torch import Tensor

from rlspi import checks
from rlspi.errors import ConvergenceError
from rlspi.tabular.mdp import RobustMDP

RELATIVE_TOLERANCE = 1e-13  # a term this much smaller than the sum ends the series


def robust_td_lambda(
    mdp: RobustMDP, policy: Tensor, values: Tensor, trace_decay: checks.Numbers
) -> Tensor:
    """T^(λ)(V) = (1 − λ) Σ λ^m T_π^(m+1)(V), summed as V + Σ λ^m (T_π^(m+1)(V) − T_π^m(V))."""
    chain, decay = mdp.under(policy), _convert_trace_decay(mdp, trace_decay)
    total, weight = values, torch.ones_like(decay)
    while True:
        updated = chain.bellman(values)
        term = weight * (updated - values)
        total, weight, values = total + term, weight * decay, updated
        if not total.isfinite().all():
            raise ConvergenceError(f"the TD(λ) series diverges under {mdp.uncertainty}")
        if (term.abs().amax(-1) <= RELATIVE_TOLERANCE * total.abs().amax(-1)).all():
            return total


def approximate_robust_td_lambda(
    mdp: RobustMDP, policy: Tensor, values: Tensor, trace_decay: checks.Numbers
) -> Tensor:
    """The same series with every σ(T_π^k(V)) replaced by σ(V), which samples can estimate.

    It then sums to V + (I − discount · λ · P°_π)⁻¹ (T_π(V) − V), so V_π is still its fixed point.
    """
    chain, decay = mdp.under(policy), _convert_trace_decay(mdp, trace_decay)
    nominal = chain.sum_rows(chain.list_nominal_rows())
    identity = torch.eye(mdp.state_count, dtype=nominal.dtype, device=nominal.device)
    system = identity - mdp.discount * decay[..., None] * nominal
    residual, _ = torch.broadcast_tensors(chain.bellman(values) - values, system[..., 0])
    correction: Tensor = torch.linalg.solve(system.expand(*residual.shape, -1), residual)
    return values + correction


def _convert_trace_decay(mdp: RobustMDP, trace_decay: checks.Numbers) -> Tensor:
    decay = checks.require_below_one("trace_decay", trace_decay)
    checks.broadcast_batch_shapes(mdp=mdp.batch_shape, trace_decay=decay.shape)
    return decay.to(mdp.device)[..., None]
