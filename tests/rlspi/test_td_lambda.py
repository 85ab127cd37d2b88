"""The TD(λ) operators against the paper's double sums, written out term by term."""

import pytest
import torch
from mdp_cases import ALL_SETS, create_random_mdp, create_random_values
from torch.testing import assert_close

import rlspi

POLICY = torch.tensor([0, 1, 1, 0, 1])
OPERATORS = [rlspi.robust_td_lambda, rlspi.approximate_robust_td_lambda]


def sum_series(mdp, values, decay, exact):
    """(1 − λ) Σ_m λ^m {Σ_k (αP)^k r + (αP)^(m+1) V + α Σ_k (αP)^k σ(T^(m−k) V, or V)}."""
    chain, terms = mdp.under(POLICY), 50
    rewards, scaled = (
        mdp.rewards[range(5), POLICY],
        mdp.discount * mdp.transitions[range(5), POLICY],
    )
    powers = [torch.linalg.matrix_power(scaled, k) for k in range(terms + 1)]
    supports, iterate = [], values  # α σ
    for _ in range(terms):
        supports.append(chain.bellman(iterate) - rewards - scaled @ iterate)
        iterate = chain.bellman(iterate) if exact else values
    return (1 - decay) * sum(
        decay**m
        * (
            powers[m + 1] @ values
            + sum(powers[k] @ (rewards + supports[m - k]) for k in range(m + 1))
        )
        for m in range(terms)
    )


@pytest.mark.parametrize("operator", OPERATORS)
def test_each_operator_equals_its_series(operator):
    mdp, values = (
        rlspi.RobustMDP(*create_random_mdp(0), 0.9, rlspi.L1Ball(0.4)),
        create_random_values(0, 5),
    )
    exact = operator is rlspi.robust_td_lambda
    batch = operator(mdp, POLICY, values, [0.0, 0.3, 0.6])
    for result, decay in zip(batch, [0.0, 0.3, 0.6], strict=True):
        assert_close(result, sum_series(mdp, values, decay, exact), atol=1e-9, rtol=0)
    assert (batch[-1] - sum_series(mdp, values, 0.6, not exact)).abs().max() > 0.1


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("set_class", ALL_SETS)
def test_the_robust_value_is_a_fixed_point(set_class, operator):
    problem = *create_random_mdp(1, batch=(20,)), 0.9, set_class(0.15)
    values = rlspi.robust_policy_evaluation(*problem, POLICY)
    result = operator(rlspi.RobustMDP(*problem), POLICY, values, [[0.0], [0.5], [0.8]])
    assert_close(result, values.expand(3, 20, 5), atol=1e-7, rtol=0)


@pytest.mark.parametrize("operator", OPERATORS)
def test_bad_arguments_are_named(operator):
    mdp = rlspi.RobustMDP(*create_random_mdp(2), 0.9, rlspi.L1Ball(0.1))
    with pytest.raises(ValueError, match="trace_decay must be"):
        operator(mdp, POLICY, mdp.zeros(), 1.0)
    with pytest.raises(ValueError, match="policy must be whole numbers from 0 to 1"):
        operator(mdp, POLICY + 1, mdp.zeros(), 0.5)
    with pytest.raises(ValueError, match=r"values must have shape \[..., 5\]"):
        operator(mdp, POLICY, torch.zeros(4), 0.5)
