import itertools

import pytest
import torch
from sample_cases import create_balanced_mdp, list_states
from torch.testing import assert_close

import rlspi

DISCOUNT, RADIUS = 0.25, 0.04  # this sphere lies inside the simplex, so the set's error is 0
SAMPLED = rlspi.SampledSphere(RADIUS * 6**0.5)
FEATURES = rlspi.Polynomial([0], [5], 2)


def compute_norm(values):
    """Under the uniform distribution, which is the steady state of a balanced MDP."""
    return float(values.square().mean().sqrt())


def compute_projection_error(values):
    table = FEATURES(list_states(6))
    return compute_norm(values - table @ torch.linalg.pinv(table) @ values)


def test_the_formulas():
    assert rlspi.contraction_coefficient(0.2, 0.3, 0.5, 0.5) == pytest.approx(0.55 / 0.85)
    evaluation = rlspi.evaluation_error_bound(0.2, 0.3, 0.5, 0.5, projection_error=2, value_norm=17)
    assert evaluation == pytest.approx((2 + 3) / (0.3 / 0.85))
    iteration = rlspi.iteration_error_bound(0.2, 0.25, projection_error=3, concentrability=4)
    assert iteration == pytest.approx(2 * 2 * 0.5 * 3 / 0.125)


@pytest.mark.parametrize("seed", range(5))
def test_the_evaluation_bound_holds_where_it_applies(seed):
    transitions, rewards, samples = create_balanced_mdp(seed, actions=1)
    problem, policy = (transitions, rewards, DISCOUNT, rlspi.Sphere(RADIUS)), torch.zeros(6)
    expected = rlspi.robust_policy_evaluation(*problem, policy)
    learner = rlspi.RLSPE(FEATURES, 1, DISCOUNT, SAMPLED, ridge=0)
    learner.observe(samples)
    learner.solve()
    bound = rlspi.evaluation_error_bound(
        DISCOUNT,
        rlspi.least_domination(rlspi.RobustMDP(*problem), policy),
        projection_error=compute_projection_error(expected),
        value_norm=compute_norm(expected),
    )
    assert (
        compute_projection_error(expected)
        < compute_norm(expected - learner(list_states(6))[:, 0])
        <= bound
    )


def test_the_iteration_bound_holds_where_it_applies():
    transitions, _, samples = create_balanced_mdp(0)
    rewards = 0.1 * torch.tensor([[1, 0], [0, 0.1], [1, 0]] * 2) + torch.arange(6)[:, None]
    problem = transitions, rewards, DISCOUNT, rlspi.Sphere(RADIUS)
    mdp, policies = (
        rlspi.RobustMDP(*problem),
        torch.tensor(list(itertools.product((0, 1), repeat=6))),
    )
    learner = rlspi.RLSPI(FEATURES, 2, DISCOUNT, SAMPLED)
    sample_rewards = rewards[samples.states[:, 0].long(), samples.actions]
    learner.observe(rlspi.Transitions(**vars(samples) | {"rewards": sample_rewards}))
    learner.solve()
    policy_values = rlspi.robust_policy_evaluation(*problem, learner(list_states(6)))
    bound = rlspi.iteration_error_bound(
        DISCOUNT,
        max(rlspi.least_domination(mdp, policy) for policy in policies),
        projection_error=max(
            map(compute_projection_error, rlspi.robust_policy_evaluation(*problem, policies))
        ),
        concentrability=1,  # the least possible, which gives the tightest bound
    )
    assert 0 < compute_norm(rlspi.robust_value_iteration(*problem).values - policy_values) <= bound


def test_the_assumptions_are_computed():
    transitions = torch.tensor([[[0.75, 0.25]], [[0.5, 0.5]]])
    mdp, policy = rlspi.RobustMDP(transitions, torch.zeros(2, 1), 0.3, rlspi.L1Ball(0.2)), [0, 0]
    assert rlspi.least_domination(mdp, policy) == pytest.approx(0.3 * 0.35 / 0.25)
    assert_close(rlspi.steady_state(mdp, policy), torch.tensor([2, 1], dtype=torch.float64) / 3)


def create_chain(*rows):
    return rlspi.RobustMDP(torch.tensor(rows)[:, None], torch.zeros(2, 1), 0.3, rlspi.L1Ball(0.1))


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: rlspi.contraction_coefficient(0.9, 0.4), "discount ≤ domination"),
        (lambda: rlspi.contraction_coefficient(0.9, 1.2), "domination < 1"),
        (
            lambda: rlspi.evaluation_error_bound(
                0.5, 0.5, 0, 0.9, projection_error=1, value_norm=1
            ),
            "coefficient is 1",
        ),
        (
            lambda: rlspi.evaluation_error_bound(0.4, 0.4, 1, projection_error=1, value_norm=1),
            "coefficient is 1.2",
        ),
        (
            lambda: rlspi.iteration_error_bound(0.99, 0.99, projection_error=1, concentrability=1),
            "coefficient is 1.98",
        ),
        (lambda: rlspi.least_domination(create_chain([0, 1], [1, 0]), [0, 0]), "reaches states"),
        (
            lambda: rlspi.steady_state(create_chain([1, 0], [0, 1]), [0, 0]),
            "no single steady state",
        ),
        (lambda: rlspi.steady_state(create_chain([1, 0], [1, 0]), [0, 0]), "visits every state"),
    ],
)
def test_a_failed_assumption_gives_no_number(call, reason):
    with pytest.raises(rlspi.BoundDoesNotApplyError, match=f"does not apply.*{reason}"):
        call()
