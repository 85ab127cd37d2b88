import itertools

import pytest
import torch
from mdp_cases import (
    ALL_SETS,
    DISTRIBUTION_SETS,
    compute_reference_action_values,
    create_random_mdp,
    create_random_values,
)
from torch.testing import assert_close

import rlspi

SOLVERS = [rlspi.robust_value_iteration, rlspi.robust_policy_iteration]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("successors", [6, 3])
@pytest.mark.parametrize("set_class", ALL_SETS)
def test_solutions_agree_with_scipy(set_class, successors, solver):
    transitions, rewards = create_random_mdp(0, states=6, successors=successors)
    solution = solver(transitions, rewards, 0.9, set_class(0.25))
    expected = compute_reference_action_values(
        set_class, 0.25, transitions, rewards, 0.9, solution.values
    )
    # A Bellman residual of 1e-7 at discount 0.9 bounds the error in the values by 1e-6.
    assert_close(solution.values, expected.amax(-1), atol=1e-7, rtol=0)
    assert solution.policy.equal(expected.argmax(-1))


@pytest.mark.parametrize("radius", [0.001, 0.6, 1.0])
@pytest.mark.parametrize("set_class", ALL_SETS)
def test_the_operator_agrees_with_scipy_on_sparse_rows_and_tied_values(set_class, radius):
    transitions, rewards = create_random_mdp(1, states=12, actions=1, successors=3)
    values = create_random_values(1, 12).round()
    mdp = rlspi.RobustMDP(transitions, rewards, 0.9, set_class(radius))
    expected = compute_reference_action_values(set_class, radius, transitions, rewards, 0.9, values)
    assert_close(mdp.action_values(values), expected, atol=1e-6, rtol=0)
    assert_close(
        rewards + 0.9 * mdp.worst_transitions(values) @ values, expected, atol=1e-6, rtol=0
    )


@pytest.mark.parametrize("set_class", DISTRIBUTION_SETS)
def test_worst_rows_are_distributions(set_class):
    radii = torch.tensor([0, 1e-9, 0.3, 1.0])[:, None]
    mdp = rlspi.RobustMDP(*create_random_mdp(2, successors=3, batch=(50,)), 0.9, set_class(radii))
    for values in (create_random_values(2, 50, 5), torch.ones(5)):
        worst = mdp.worst_transitions(values)
        assert worst.min() >= 0
        assert_close(
            worst.sum(-1), torch.ones(4, 50, 5, 2, dtype=torch.float64), atol=1e-12, rtol=0
        )


@pytest.mark.parametrize(
    "set_class", [rlspi.Sphere, rlspi.L1Ball, rlspi.KLBall, rlspi.ChiSquareBall]
)
def test_a_huge_radius_moves_all_mass_to_the_worst_state(set_class):
    transitions, rewards = create_random_mdp(3)
    values = create_random_values(3, 5)
    mdp = rlspi.RobustMDP(transitions, rewards, 0.9, set_class(1e4))
    assert_close(mdp.action_values(values), rewards + 0.9 * values.min())


@pytest.mark.parametrize("set_class", DISTRIBUTION_SETS)
def test_the_operators_contract(set_class):
    radii = torch.tensor([0.05, 0.4, 1.0])[:, None]
    mdp = rlspi.RobustMDP(*create_random_mdp(4, successors=3, batch=(200,)), 0.9, set_class(radii))
    first = create_random_values(5, 200, 5)
    second = (
        first + 1 + 0.3 * create_random_values(6, 200, 5)
    )  # a near-constant gap is the tight case
    for operator in (mdp.bellman, mdp.under(torch.tensor([0, 1, 1, 0, 1])).bellman):
        distance = (operator(first) - operator(second)).abs().amax(-1)
        assert (distance <= 0.9 * (first - second).abs().amax(-1) + 1e-10).all()


@pytest.mark.parametrize("set_class", ALL_SETS)
def test_values_fall_as_the_radius_grows(set_class):
    radii = torch.tensor([0, 0.01, 0.05, 0.1, 0.2])[:, None]
    values = rlspi.robust_value_iteration(
        *create_random_mdp(7, batch=(30,)), 0.8, set_class(radii)
    ).values
    assert (values.diff(dim=0) < 0).all()


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("set_class", ALL_SETS)
def test_radius_zero_is_ordinary_dp(set_class, solver):
    transitions, rewards = create_random_mdp(8, successors=3)
    states, identity = torch.arange(5), torch.eye(5)
    policy_values = [
        torch.linalg.solve(identity - 0.95 * transitions[states, policy], rewards[states, policy])
        for policy in torch.tensor(list(itertools.product(range(2), repeat=5)))
    ]
    values = solver(transitions, rewards, 0.95, set_class(0)).values
    assert_close(values, torch.stack(policy_values).amax(0), atol=1e-8, rtol=0)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("set_class", ALL_SETS)
def test_a_batch_equals_its_members(set_class, solver):
    transitions, rewards = create_random_mdp(9, states=8, successors=2, batch=(3,))
    radii = [0.02, 0.1]
    batch = solver(
        transitions, rewards, 0.8, set_class(torch.tensor(radii, dtype=torch.float64)[:, None])
    )
    for (row, radius), column in itertools.product(enumerate(radii), range(3)):
        single = solver(transitions[column], rewards[column], 0.8, set_class(radius))
        assert_close(batch.values[row, column], single.values, atol=2e-8, rtol=0)


@pytest.mark.parametrize("set_class", ALL_SETS)
def test_policy_evaluation_agrees_with_scipy(set_class):
    transitions, rewards = create_random_mdp(10)
    policy = torch.tensor([1, 0, 0, 1, 1])
    values = rlspi.robust_policy_evaluation(transitions, rewards, 0.9, set_class(0.2), policy)
    expected = compute_reference_action_values(set_class, 0.2, transitions, rewards, 0.9, values)
    assert_close(values, expected[torch.arange(5), policy], atol=1e-7, rtol=0)


def test_many_dense_rows_give_the_sum_over_their_worst_rows():
    transitions, rewards = create_random_mdp(15, states=400, actions=3)
    mdp, values = (
        rlspi.RobustMDP(transitions, rewards, 0.9, rlspi.L1Ball(0.3)),
        create_random_values(15, 400),
    )
    assert_close(mdp.action_values(values), rewards + 0.9 * mdp.worst_transitions(values) @ values)


def test_float32_arrays_and_a_discount_near_one_are_solved():
    transitions, rewards = create_random_mdp(11, states=20)
    arrays = transitions.float().numpy(), 1000 * rewards.float().numpy()
    by_values, by_policies = (solve(*arrays, 0.9999, rlspi.L1Ball(0.2)) for solve in SOLVERS)
    assert_close(by_values.values, by_policies.values, atol=0, rtol=1e-9)
    assert by_values.iterations < 100  # plain sweeps would need over 100,000


def test_the_approximate_sphere_reports_divergence():
    with pytest.raises(rlspi.ConvergenceError, match="diverge"):
        rlspi.robust_value_iteration(
            *create_random_mdp(12, successors=1), 0.99, rlspi.ApproximateSphere(1e9)
        )


def test_exceeding_max_iterations_is_an_error():
    with pytest.raises(rlspi.ConvergenceError, match="after 2 iterations"):
        rlspi.robust_value_iteration(
            *create_random_mdp(13), 0.9, rlspi.L1Ball(0.1), max_iterations=2
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p, r: {"transitions": 0.9 * p}, r"row \[0, 0\] sums to 0.9"),
        (lambda p, r: {"transitions": 2 * p - 0.2}, "probabilities must be 0 or more"),
        (lambda p, r: {"transitions": p * torch.nan}, "not nan"),
        (lambda p, r: {"transitions": p[:4]}, r"shape \[..., S, A, S\]"),
        (lambda p, r: {"rewards": r.T}, r"rewards must have shape \[..., 5, 2\]"),
        (lambda p, r: {"rewards": r / 0}, "rewards must be finite"),
        (
            lambda p, r: {"rewards": r.expand(2, 5, 2), "uncertainty": rlspi.L1Ball([0, 1, 2])},
            "broadcast",
        ),
        (lambda p, r: {"discount": 1.0}, "discount must be 0 or more and below 1"),
        (lambda p, r: {"uncertainty": rlspi.ActionMixing()}, "such as L1Ball"),
    ],
)
def test_bad_input_is_named(change, message):
    transitions, rewards = create_random_mdp(14)
    valid = {
        "transitions": transitions,
        "rewards": rewards,
        "discount": 0.9,
        "uncertainty": rlspi.L1Ball(0.1),
    }
    with pytest.raises(ValueError, match=message):
        rlspi.robust_value_iteration(**valid | change(transitions, rewards))


@pytest.mark.parametrize(
    "set_class",
    [*ALL_SETS, rlspi.SampledSphere, rlspi.ActionMixing, rlspi.Displacement, rlspi.ActionEffect],
)
@pytest.mark.parametrize("radius", [-0.1, float("nan"), [0.1, -1]])
def test_a_bad_radius_is_refused(set_class, radius):
    with pytest.raises(ValueError, match="radius must be"):
        set_class(radius)
