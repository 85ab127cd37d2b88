import pytest
import torch
from sample_cases import (
    create_balanced_mdp,
    create_table_policy,
    list_states,
    sample_trajectory,
    stack_samples,
)
from torch import nn
from torch.testing import assert_close

import rlspi
from rlspi.linear.sets import estimate_effects

STATES = list_states(6)


def create_tabular_learner(uncertainty, **options):
    return rlspi.RLSPI(rlspi.Tabular(6), 2, 0.9, uncertainty, ridge=1e-12, **options)


@pytest.mark.parametrize("learn", [lambda item: item.improve(300), lambda item: item.solve(1e-9)])
def test_a_log_gives_the_robust_optimum(learn):
    transitions, rewards, samples = create_balanced_mdp(0)
    radii = torch.tensor([0.0, 0.3], dtype=torch.float64)
    expected = rlspi.robust_value_iteration(
        transitions, rewards, 0.9, rlspi.ApproximateSphere(radii / 6**0.5)
    )
    learner = create_tabular_learner(rlspi.SampledSphere(radii))
    learner.observe(samples)
    learn(learner)
    assert_close(learner.action_values(STATES), expected.action_values, atol=1e-7, rtol=0)
    assert learner(STATES).equal(expected.policy)


@pytest.mark.parametrize("set_class", [rlspi.ActionMixing, rlspi.Displacement, rlspi.ActionEffect])
def test_each_local_set_solves_its_own_bellman_equation(set_class):
    transitions, rewards, samples = create_balanced_mdp(1)
    moved = {rlspi.Displacement: (0.5, 2.0), rlspi.ActionEffect: (0.5, torch.tensor([[0], [2]]))}
    # States moved past either end have the features of that end.
    learner = rlspi.RLSPI(
        lambda states: rlspi.Tabular(6)(states.clamp(0, 5)),
        2,
        0.9,
        set_class(*moved.get(set_class, [0.3])),
        ridge=0,
    )
    learner.observe(samples)
    learner.solve(1e-9)
    action_values = learner.action_values(STATES)
    values = action_values.amax(-1)
    nearby = torch.stack([values[max(state - 1, 0) : state + 2].min() for state in range(6)])
    after_each_action = {
        rlspi.ActionMixing: [0.7 * values + 0.3 * action_values.amin(-1)] * 2,
        rlspi.Displacement: [nearby, nearby],
        rlspi.ActionEffect: [values, nearby],
    }[set_class]
    expected = rewards + 0.9 * (transitions * torch.stack(after_each_action)).sum(-1)
    assert_close(action_values, expected, atol=1e-8, rtol=0)


def test_the_default_set_avoids_a_risk_that_lspi_and_the_sphere_take():
    # From 0, action 0 leads to state 1, with rewards 1 and -10, and action 1 to state 2, with 0.9.
    states, actions = torch.cartesian_prod(torch.arange(3), torch.arange(2)).T
    rewards, successors = torch.tensor([0, 0, 1, -10, 0.9, 0.9]), torch.tensor([1, 2, 0, 0, 0, 0])
    choices = []
    for uncertainty in (rlspi.SampledSet(), rlspi.SampledSphere(0.5), None):
        learner = rlspi.RLSPI(rlspi.Tabular(3), 2, 0.9, uncertainty)
        learner.observe(
            rlspi.Transitions(states[:, None], actions, rewards, successors[:, None], states > 0)
        )
        learner.improve(10)
        choices.append(int(learner(list_states(1))))
    assert choices == [0, 0, 1]


def test_traces_are_cut_at_exploratory_actions():
    transitions, rewards, _ = create_balanced_mdp(2)
    expected = rlspi.robust_value_iteration(transitions, rewards, 0.9, rlspi.L1Ball(0))
    learner = create_tabular_learner(rlspi.SampledSet(), trace_decay=0.9)
    learner.observe(sample_trajectory(transitions, rewards, 30_000, seed=0))
    learner.solve()
    assert_close(learner.action_values(STATES), expected.action_values, atol=0.15, rtol=0)


def test_the_loop_of_the_paper_evaluates_each_policy_on_fresh_data():
    first, second = create_balanced_mdp(3)[2], create_balanced_mdp(4)[2]
    learner = create_tabular_learner(rlspi.SampledSphere(0.1), on_policy=True, value_cap=None)
    learner.observe(first)
    learner.improve(20)
    policy = create_table_policy(learner(STATES).tolist())
    expected = rlspi.RLSPE(
        rlspi.Tabular(6), 2, 0.9, rlspi.SampledSphere(0.1), policy=policy, ridge=0
    )
    expected.observe(second)
    expected.step(20)
    learner.observe(second)
    learner.improve(20)
    assert_close(learner.weights, expected.weights)


def test_only_the_latest_samples_are_kept():
    old, new = create_balanced_mdp(5)[2], create_balanced_mdp(6)[2]
    bounded, fresh = (create_tabular_learner(None, capacity=len(new)) for _ in range(2))
    for samples in (old, old, new):
        bounded.observe(samples)
    fresh.observe(new)
    assert_close(bounded.state_dict(), fresh.state_dict())
    assert bounded.improve(3) == fresh.improve(3)


def test_clipping_keeps_values_within_what_the_rewards_allow():
    def learn(value_cap):
        learner = rlspi.RLSPI(lambda states: states, 1, 0.9, value_cap=value_cap, ridge=0)
        learner.observe(rlspi.Transitions([[1.0]], [0], [1.0], [[2.0]]))
        learner.improve(100)
        return learner.weights.item()

    assert learn(value_cap=2) == pytest.approx(1 + 0.9 * 2 * 10)
    with pytest.raises(rlspi.DivergenceError):
        learn(value_cap=None)


def test_a_module_of_the_user_serves_as_features():
    class Embedded(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding.from_pretrained(torch.ones(6, 6).tril(), freeze=False)

        def forward(self, states):
            return self.table(states[..., 0].long())

    learners = [rlspi.RLSPI(item, 2, 0.9, ridge=0) for item in (Embedded(), rlspi.Tabular(6))]
    for learner in learners:
        learner.observe(create_balanced_mdp(7)[2])
        learner.improve(30)
    assert_close(*(learner.action_values(STATES) for learner in learners))


def create_random_log(state_count, action_count, scale=1.0, offset=0.0):
    """A deterministic continuing MDP, with very uneven numbers of samples for its pairs."""
    generator = torch.Generator().manual_seed(0)
    shape = state_count, action_count
    successors = torch.randint(state_count, shape, generator=generator)
    rewards = scale * torch.rand(shape, generator=generator, dtype=torch.float64) + offset
    pairs = torch.cartesian_prod(*map(torch.arange, shape))
    states, actions = torch.cat([pairs, pairs[:1].expand(3000, 2)]).T
    fields = actions, rewards[states, actions], successors[states, actions, None]
    return (
        nn.functional.one_hot(successors, state_count),
        rewards,
        rlspi.Transitions(states[:, None], *fields),
    )


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1e9, 0), (1, -1e4)])
def test_defaults_are_exact_for_many_states_and_any_reward_unit(scale, offset):
    transitions, rewards, samples = create_random_log(120, 3, scale, offset)
    expected = rlspi.robust_policy_iteration(transitions, rewards, 0.99, rlspi.L1Ball(0))
    learner = rlspi.RLSPI(rlspi.Tabular(120), 3, 0.99, rlspi.ActionMixing(0))
    learner.observe(samples)
    learner.solve()
    actual = learner.action_values(list_states(120))
    assert_close(actual, expected.action_values, atol=1e-4 * scale, rtol=0)


@pytest.mark.parametrize("uncertainty", [rlspi.ActionMixing(), rlspi.SampledSphere(0.1)])
@pytest.mark.parametrize(
    "features",
    [
        rlspi.Tabular(25),  # five states are never visited
        rlspi.RBFGrid([0], [24], 8),
        rlspi.RBFGrid([0], [24], 8, normalize=True),
        rlspi.Polynomial([0], [24], 3),
        rlspi.RandomFourier([0], [24], 12),
    ],
)
def test_an_affine_map_of_the_rewards_maps_the_values_alike(features, uncertainty):
    results = []
    for scale, offset in (1, 0), (1e-6, 0), (3, -1e5), (1, 1e5):
        learner = rlspi.RLSPI(features, 2, 0.9, uncertainty)
        learner.observe(create_random_log(20, 2, scale, offset)[2])
        learner.improve(10)
        results.append((learner.action_values(list_states(25)) - 10 * offset) / scale)
    assert_close(torch.stack(results), results[0].expand(4, -1, -1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("offset", [-100, 100])
@pytest.mark.parametrize("optimistic", [False, True])
def test_only_an_optimistic_learner_prefers_an_action_without_data(optimistic, offset):
    states = torch.tensor([[0], [1], [2]])
    rewards = torch.tensor([1.0, 0, 2]) + offset
    learner = rlspi.RLSPI(rlspi.Tabular(3), 2, 0.9, optimistic=optimistic)
    learner.observe(rlspi.Transitions(states, [1, 1, 1], rewards, states))
    learner.improve(50)
    assert learner(states[:1]) == (0 if optimistic else 1)


def test_rounding_is_independent_of_the_other_members_samples():
    first, second, third = (
        sample_trajectory(*create_balanced_mdp(0)[:2], 1500, seed) for seed in range(3)
    )
    third.actions[:1000] = 0
    weights = []
    for other in second, third:
        learner = rlspi.RLSPI(rlspi.RBFGrid([0], [5], 4), 2, 0.9)
        learner.observe(stack_samples([first, other], (2,)))
        learner.improve(5)
        weights.append(learner.weights[0])
    assert weights[0].equal(weights[1])


def test_the_effects_of_actions_are_recovered_from_biased_data():
    states = torch.randn(500, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    actions = (states[:, 0] > 0).long() + (states[:, 1] > 1)
    effects = torch.tensor([[-1.0, 0.5], [0.0, -1.0], [1.0, 0.5]], dtype=torch.float64)
    successors = states + 0.3 * states.flip(-1) + 2 + effects[actions]
    samples = rlspi.Transitions(states, actions, torch.zeros(500), successors)
    assert_close(estimate_effects(samples), effects)
