"""CUDA tensors give the CPU's results, on the GPU."""

import pytest
import torch
from mdp_cases import ALL_SETS, create_random_mdp
from sample_cases import create_balanced_mdp, list_states
from torch.testing import assert_close

import rlspi

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SET_FACTORIES = [
    *(lambda rows, set_class=set_class: set_class([0.01, 0.02]) for set_class in ALL_SETS),
    lambda rows: rlspi.L1Ball(rows.amax(-1), per_pair=True, support_only=True),
    lambda rows: rlspi.SRectangularL1Ball(0.3),
    lambda rows: rlspi.WeightedL1Ball(0.3, torch.linspace(1, 2, len(rows))),
    lambda rows: rlspi.WeightedL1Ball(0.3, rows.cpu().sqrt()),
    lambda rows: rlspi.Interval(0.5 * rows.cpu(), 1.5 * rows),
    lambda rows: rlspi.from_counts((1e4 * rows).round().to_sparse()).uncertainty,
]


@pytest.mark.parametrize("state_count", [8, 1100])
@pytest.mark.parametrize("create_set", SET_FACTORIES)
def test_dynamic_programming(create_set, state_count):
    transitions, rewards = create_random_mdp(0, states=state_count, successors=3)
    results = []
    for rows in transitions, transitions.cuda():
        options = {"transition_rewards": transitions.to_sparse(), "terminal_states": [1]}
        mdp = rlspi.RobustMDP(rows.to_sparse(), rewards, 0.5, create_set(rows), **options)
        values = rlspi.robust_policy_iteration(mdp).values
        finite = rlspi.robust_backward_induction(mdp, horizon=2).values
        results.append([values, finite, mdp.transitions.to_dense()])
    assert all(result.is_cuda for result in results[1])
    assert_close(*results, atol=1e-7, rtol=0, check_device=False)


@pytest.mark.parametrize("trace_decay", [0, 0.5])
@pytest.mark.parametrize("set_class", [rlspi.ActionMixing, rlspi.SampledSphere, rlspi.Displacement])
def test_learning_from_samples(set_class, trace_decay):
    results = []
    for device in "cpu", "cuda":
        features = rlspi.RBFGrid([0], [5], 4)
        learner = rlspi.RLSPI(features, 2, 0.9, set_class(), trace_decay=trace_decay).to(device)
        learner.observe(create_balanced_mdp(0)[2])
        learner.improve(20)
        learner.solve()
        results.append(learner.action_values(list_states(6)))
    assert_close(*results, atol=1e-5, rtol=0, check_device=False)
