"""Sparse, episodic MDPs under every set, against linear programs written from the definitions."""

import functools

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import torch
from mdp_cases import ALL_SETS, create_random_mdp, create_random_values
from scipy.optimize import linprog
from torch.testing import assert_close

import rlspi

SOLVERS = [rlspi.robust_value_iteration, rlspi.robust_policy_iteration]
STATES, ACTIONS, DISCOUNT = 20, 3, 0.7
POLYHEDRAL_SETS = ["l1", "state_weights", "entry_weights", "interval", "s_rectangular"]
assert_near = functools.partial(assert_close, atol=1e-7, rtol=0, check_dtype=False)


class Problem:
    """Rows of 1 to all successors, tied rewards, terminal states, a mask and uneven radii."""

    def __init__(self, seed, set_name):
        generator, shape = np.random.default_rng(seed), (STATES, ACTIONS, STATES)
        self.set_name, self.support_only = set_name, seed % 2 == 1
        lengths = generator.choice([1, 2, 3, 4, 5, STATES], (STATES, ACTIONS, 1))
        support = generator.random(shape).argsort(-1) < lengths
        weights = support * generator.uniform(0.05, 1, shape)
        self.transitions = weights / weights.sum(-1, keepdims=True)
        self.rewards = generator.integers(-2, 3, shape[:2]).astype(float)
        nearby = support | (generator.random(shape) < 0.05)
        self.transition_rewards = generator.integers(-4, 5, shape) * nearby * (seed % 4 < 2)
        self.terminal_states = [3, 11] if seed % 3 else []
        self.mask = generator.random(shape[:2]).argsort(-1) < generator.integers(1, 4, (STATES, 1))
        self.radius = generator.choice([0, 0.05, 0.4, 1.5, 7], shape[:2])
        self.lower = self.transitions * generator.random(shape)
        self.upper = self.transitions + 0.3 * nearby * generator.random(shape)
        self.weights = np.ones(shape)
        if set_name == "state_weights":
            self.weights *= generator.uniform(0.2, 3, STATES).round(1)
        if set_name == "entry_weights":
            self.weights = generator.uniform(0.2, 3, shape) * nearby

    def create_set(self):
        options = {"support_only": self.support_only}
        if self.set_name == "interval":
            return rlspi.Interval(self.lower, scipy.sparse.coo_array(self.upper), **options)
        if self.set_name == "s_rectangular":
            return rlspi.SRectangularL1Ball(self.radius[:, 0], per_state=True, **options)
        if self.set_name == "l1":
            return rlspi.L1Ball(self.radius, per_pair=True, **options)
        weights = self.weights[0, 0] if self.set_name == "state_weights" else self.weights
        return rlspi.WeightedL1Ball(self.radius, weights, per_pair=True, **options)

    def create_mdp(self, uncertainty=None):
        return rlspi.RobustMDP(
            scipy.sparse.csr_array(self.transitions.reshape(-1, STATES)),
            self.rewards,
            DISCOUNT,
            uncertainty or self.create_set(),
            transition_rewards=self.transition_rewards if self.transition_rewards.any() else None,
            terminal_states=self.terminal_states,
            action_mask=self.mask,
        )

    def solve_backup(self, values, policy=None):
        """T(V) or T_π(V), by one linear program over increases, decreases and state levels."""
        values = np.where(np.isin(range(STATES), self.terminal_states), 0, values)
        outcomes = self.transition_rewards + DISCOUNT * values
        nominal_values = self.rewards + (self.transitions * outcomes).sum(-1)
        increase, decrease = np.where(self.weights > 0, 1.0, 0), self.transitions
        if self.set_name == "interval":
            increase, decrease = self.upper - self.transitions, self.transitions - self.lower
        if self.support_only:
            increase = increase * (self.transitions > 0)

        def create_rows(coefficients, decrease_sign, width=STATES):
            block = scipy.sparse.csr_array(
                scipy.linalg.block_diag(*coefficients.reshape(-1, width))
            )
            return scipy.sparse.hstack([block, decrease_sign * block]).tocsr()

        # Each state's level bounds the Q of each of its actions, or their mean under the policy.
        changes, states = create_rows(outcomes, -1), np.arange(STATES).repeat(ACTIONS)
        if policy is None:
            mixtures, states = (
                np.eye(STATES * ACTIONS)[self.mask.ravel()],
                states[self.mask.ravel()],
            )
        else:
            mixtures, states = scipy.linalg.block_diag(*np.asarray(policy)), np.arange(STATES)
        inequalities = [
            [scipy.sparse.csr_array(mixtures) @ changes, -scipy.sparse.eye(STATES).tocsr()[states]]
        ]
        limits = [-mixtures @ nominal_values.ravel()]
        if self.set_name == "s_rectangular":
            inequalities.append([create_rows(self.weights, 1, STATES * ACTIONS), None])
            limits.append(self.radius[:, 0])
        elif self.set_name != "interval":
            inequalities.append([create_rows(self.weights, 1), None])
            limits.append(self.radius.ravel())
        balance = create_rows(np.ones_like(outcomes), -1)
        result = linprog(
            np.r_[np.zeros(2 * outcomes.size), np.ones(STATES)],
            scipy.sparse.bmat(inequalities),
            np.concatenate(limits),
            scipy.sparse.hstack([balance, np.zeros((STATES * ACTIONS, STATES))]),
            np.zeros(STATES * ACTIONS),
            [(0, bound) for bound in np.r_[increase.ravel(), decrease.ravel()]]
            + [(None, None)] * STATES,
        )
        levels = result.x[-STATES:]
        levels[self.terminal_states] = 0
        return torch.tensor(levels)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("set_name", POLYHEDRAL_SETS)
def test_operators_match_linear_programming(set_name, seed):
    problem = Problem(seed, set_name)
    mdp, values = problem.create_mdp(), create_random_values(seed, STATES).round()
    values[problem.terminal_states] = 0
    expected = problem.solve_backup(values)
    assert_near(mdp.bellman(values), expected)
    assert_near(mdp.under(mdp.compute_backup(values).policy).bellman(values), expected)

    worst = mdp.worst_transitions(values).to_dense()
    outcomes = torch.tensor(problem.transition_rewards) + DISCOUNT * values
    action_values = torch.tensor(problem.rewards) + (worst * outcomes).sum(-1)
    assert worst.min() >= -1e-15
    assert_near(worst.sum(-1), mdp.action_mask.double())
    assert_near(action_values[mdp.action_mask], mdp.action_values(values)[mdp.action_mask])

    policy = create_random_values(seed, STATES, ACTIONS).exp() * torch.tensor(problem.mask)
    policy /= policy.sum(-1, keepdim=True)
    assert_near(mdp.under(policy).bellman(values), problem.solve_backup(values, policy))


@pytest.mark.parametrize("seed", [1, 6])
@pytest.mark.parametrize("set_name", POLYHEDRAL_SETS)
def test_solutions_are_fixed_points_of_the_linear_program(set_name, seed):
    problem = Problem(seed, set_name)
    mdp = problem.create_mdp()
    solution = rlspi.robust_policy_iteration(mdp)
    assert_near(solution.values, problem.solve_backup(solution.values))
    assert_near(rlspi.robust_value_iteration(mdp).values, solution.values)
    assert_near(rlspi.robust_policy_evaluation(mdp, policy=solution.policy), solution.values)
    assert not solution.values[problem.terminal_states].any()


@pytest.mark.parametrize("set_name", POLYHEDRAL_SETS)
def test_backward_induction_matches_linear_programming(set_name):
    problem, expected = Problem(1, set_name), create_random_values(1, STATES)
    solution = rlspi.robust_backward_induction(
        problem.create_mdp(), horizon=3, final_values=expected
    )
    for step in 2, 1, 0:
        expected = problem.solve_backup(expected)
        assert_near(solution.values[step], expected)


def test_a_finite_horizon_allows_discount_one_and_depends_on_time():
    # In state 0, action 0 earns 1 and stays; action 1 earns 0 and moves to state 1, which earns 3.
    transitions = torch.tensor([[[1, 0], [0, 1]], [[0, 1], [0, 1]]])
    problem = transitions, [[1, 0], [3, 3]], 1.0, rlspi.Contamination([0, 0.1])
    solution = rlspi.robust_backward_induction(*problem, horizon=2)
    assert solution.policy[..., 0].tolist() == [[1, 0], [1, 0]]
    assert_near(solution.values[:, 0, 0], torch.tensor([3, 0.9 * 3 + 0.1], dtype=torch.float64))


def test_an_s_rectangular_policy_randomises():
    transitions = torch.tensor([[0, 0.5, 0.5]]).expand(3, 2, 3)
    rewards = torch.tensor([[0, 0, 1]]).expand(3, 2, 3)
    uncertainty = rlspi.SRectangularL1Ball(0.8, support_only=True)
    solution = rlspi.robust_value_iteration(
        transitions, None, 0.9, uncertainty, transition_rewards=rewards, terminal_states=[1, 2]
    )
    assert solution.policy[0].tolist() == pytest.approx([0.5, 0.5])
    assert solution.values[0] == pytest.approx(0.5 - 0.8 / 4)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("set_class", ALL_SETS)
def test_sparse_rows_equal_full_rows(set_class, seed):
    """Full rows are checked against SciPy's solvers in test_robust_dp.py."""
    problem = Problem(seed, "l1")
    radii = torch.tensor([0.01, 0.2, 1.0])[:, None]
    uncertainty = set_class(radii, support_only=seed == 1)
    values = create_random_values(seed, 2, STATES).round()
    sparse = problem.create_mdp(uncertainty)
    # A batch shares one pattern of nonzeros, so a dense member has all rows stored in full.
    dense = rlspi.RobustMDP(
        np.stack([problem.transitions, np.full_like(problem.transitions, 1 / STATES)])[
            :, None, None
        ],
        problem.rewards,
        DISCOUNT,
        uncertainty,
        transition_rewards=problem.transition_rewards,
        terminal_states=problem.terminal_states,
        action_mask=problem.mask,
    )
    assert_near(sparse.action_values(values), dense.action_values(values)[0], atol=1e-10)
    if set_class is not rlspi.ApproximateSphere:
        assert_near(
            sparse.worst_transitions(values).to_dense().sum(-1),
            dense.worst_transitions(values)[0].sum(-1),
        )


@pytest.mark.parametrize(
    "create_set",
    [
        rlspi.SRectangularL1Ball,
        lambda radius: rlspi.WeightedL1Ball(radius, list(range(1, STATES + 1))),
    ],
)
def test_a_batch_of_radii_equals_its_members(create_set):
    problem, radii = Problem(0, "l1"), [0, 0.3, 2]
    batch = rlspi.robust_policy_iteration(problem.create_mdp(create_set(radii)))
    for radius, values in zip(radii, batch.values, strict=True):
        assert_near(
            values, rlspi.robust_policy_iteration(problem.create_mdp(create_set(radius))).values
        )


@pytest.mark.parametrize(
    "convert",
    [
        lambda dense: dense.to_sparse(),
        lambda dense: dense.to_sparse(2),
        lambda dense: dense[None].to_sparse(),
        lambda dense: dense.flatten(0, 1).float().to_sparse(),
        lambda dense: dense.transpose(0, 1).contiguous().numpy().transpose(1, 0, 2),
        lambda dense: scipy.sparse.coo_array(dense.numpy()),
        lambda dense: scipy.sparse.csc_matrix(dense.flatten(0, 1).numpy()),
        lambda dense: [scipy.sparse.csr_matrix(matrix.numpy()) for matrix in dense.unbind(1)],
        lambda dense: [matrix.to_sparse() for matrix in dense.unbind(1)],
    ],
)
def test_every_sparse_format_gives_the_dense_result(convert):
    transitions, rewards = create_random_mdp(0, states=12, successors=3)
    values, uncertainty = create_random_values(0, 12), rlspi.L1Ball(0.2)
    expected = rlspi.RobustMDP(transitions, rewards, 0.9, uncertainty).bellman(values)
    mdp = rlspi.RobustMDP(convert(transitions), rewards, 0.9, uncertainty)
    assert_near(mdp.bellman(values).squeeze(), expected, atol=1e-6)
    assert_near(mdp.transitions.to_dense().squeeze(), transitions)


def create_ring(state_count):
    """Each state moves on by 1 or 2, except state 0, which moves to any state."""
    states = np.arange(1, state_count).repeat(2)
    successors = (states + np.tile([1, 2], state_count - 1)) % state_count
    entries = np.r_[np.full(len(states), 0.5), np.full(state_count, 1 / state_count)]
    indices = np.r_[states, np.zeros(state_count, int)], np.r_[successors, range(state_count)]
    return scipy.sparse.coo_array((entries, indices)), np.sin(np.arange(state_count))[:, None]


@pytest.mark.parametrize("set_class", [*ALL_SETS, rlspi.SRectangularL1Ball])
def test_memory_follows_the_nonzeros_despite_one_long_row(set_class):
    transitions, rewards = create_ring(60_000)  # a dense or evenly padded array would take 29 GB
    mdp = rlspi.RobustMDP(transitions, rewards, 0.5, set_class(0.001))
    nominal = torch.tensor(rewards[:, 0] + 0.5 * transitions @ rewards[:, 0])
    loss = nominal - mdp.bellman(rewards[:, 0])
    assert loss.min() > 0
    assert loss.max() < 0.5 * 0.001 * 60_000**0.5


@pytest.mark.parametrize("terminal_states", [[], [7]])
@pytest.mark.parametrize("uncertainty", [rlspi.L1Ball([0, 0.2]), rlspi.Sphere(0.01)])
def test_iterative_policy_evaluation_matches_value_iteration(uncertainty, terminal_states):
    mdp = rlspi.RobustMDP(*create_ring(1100), 0.6, uncertainty, terminal_states=terminal_states)
    assert_near(*(solve(mdp).values for solve in SOLVERS))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e5), (1e-9, -1e-6)])
def test_an_affine_map_of_the_rewards_maps_the_values_alike(solver, scale, offset):
    transitions, rewards = create_random_mdp(0, states=30, actions=3, successors=3)
    expected = solver(transitions, rewards, 0.9, rlspi.L1Ball(0.1))
    actual = solver(transitions, scale * rewards + offset, 0.9, rlspi.L1Ball(0.1))
    assert_near((actual.values - 10 * offset) / scale, expected.values, atol=1e-6)
    assert actual.policy.equal(expected.policy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"terminal_states": [5]}, "terminal_states must be whole numbers from 0 to 4"),
        ({"action_mask": torch.arange(10).view(5, 2) < 8}, "leaves state 4 without an action"),
        ({"action_mask": torch.ones(2, 5)}, r"action_mask must have shape \[5, 2\]"),
        ({"transition_rewards": torch.ones(5, 3, 5)}, r"transition_rewards must have shape \[5, 2"),
        ({"transition_rewards": torch.ones(5, 2, 5) / 0}, "transition_rewards must be finite"),
        ({"rewards": None}, "pass rewards, transition_rewards or both"),
        ({"transitions": torch.ones(2, 5, 5) / 5}, "swap the first two axes"),
        ({"transitions": torch.eye(10, 5).to_sparse()}, r"sums to 0 \(state 2, action 1\)"),
        ({"uncertainty": rlspi.L1Ball([1, 2], per_pair=True)}, r"shape \[..., 5, 2\]"),
        ({"uncertainty": rlspi.WeightedL1Ball(1, [1, 2])}, "weights must have 5 entries"),
        ({"uncertainty": rlspi.WeightedL1Ball(1, torch.zeros(5, 2, 5))}, "must be positive"),
        ({"uncertainty": rlspi.Interval(*torch.ones(2, 5, 2, 5))}, "fails at state 0, action 0"),
    ],
)
def test_invalid_arguments_are_named(change, message):
    transitions, rewards = create_random_mdp(0)
    arguments = {"transitions": transitions, "rewards": rewards, "uncertainty": rlspi.L1Ball(0.1)}
    with pytest.raises(ValueError, match=message):
        rlspi.robust_value_iteration(discount=0.9, **arguments | change)


def test_a_policy_with_a_masked_action_is_refused():
    mask = torch.arange(10).view(5, 2) != 7
    mdp = rlspi.RobustMDP(*create_random_mdp(0), 0.9, rlspi.L1Ball(0.1), action_mask=mask)
    with pytest.raises(ValueError, match="action 1 in state 3"):
        rlspi.robust_policy_evaluation(mdp, policy=[1] * 5)
