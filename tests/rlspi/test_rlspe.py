import io
import itertools

import numpy as np
import pytest
import torch
from sample_cases import (
    create_balanced_mdp,
    create_table_policy,
    list_states,
    sample_trajectory,
    stack_samples,
)
from torch.testing import assert_close

import rlspi

POLICY = [0, 1, 1, 0, 1, 0]
SETS = [rlspi.SampledSphere, rlspi.ActionMixing, rlspi.Displacement, rlspi.ActionEffect]


def create_evaluator(uncertainty, features=None, **options):
    """Of POLICY, which the nearest whole state decides."""
    policy = create_table_policy(POLICY)
    options = {"policy": lambda states: policy(states.round().clamp(0, 5)), "ridge": 1e-3} | options
    return rlspi.RLSPE(features or rlspi.RBFGrid([0], [5], 3), 2, 0.9, uncertainty, **options)


def create_samples(steps, seed=0):
    return sample_trajectory(*create_balanced_mdp(0)[:2], steps, seed, termination_probability=0.05)


def run_reference_recursion(samples, features, radius, decay, step_size):
    """A, B, b, C and z as printed, on φ(s, a), with a ridge of 1e-3. Yields every w_t."""
    table = features(list_states(6)).numpy()
    size = 2 * table.shape[1]
    weights, trace, offset, mass = np.zeros((4, size))
    slope, gram = np.zeros((2, size, size))
    successors = []
    fields = (
        samples.states[:, 0].long(),
        samples.actions,
        samples.rewards,
        samples.next_states[:, 0].long(),
        samples.terminated,
    )
    for t, (state, action, reward, successor, terminated) in enumerate(
        zip(*(x.tolist() for x in fields), strict=True)
    ):
        phi = np.kron(table[state], np.eye(2)[action])
        successors.append(
            np.kron(table[successor], np.eye(2)[POLICY[successor]]) * (not terminated)
        )
        trace = phi + 0.9 * decay * (action == POLICY[state]) * trace
        slope += np.outer(trace, 0.9 * successors[-1] - phi)
        gram += np.outer(phi, phi)
        offset += trace * reward
        mass += 0.9 * trace * (not terminated)
        support = -radius * np.std(np.array(successors) @ weights)
        direction = (slope @ weights + offset + mass * support) / (t + 1) - 1e-3 * weights
        weights = weights + step_size * np.linalg.solve(
            gram / (t + 1) + 1e-3 * np.eye(size), direction
        )
        trace = trace * (not terminated)
        yield torch.tensor(weights).view(-1, 2)


@pytest.mark.parametrize("decay", [0.0, 0.7])
def test_one_sample_at_a_time_is_the_recursion_of_the_paper(decay):
    samples, learner = (
        create_samples(120),
        create_evaluator(rlspi.SampledSphere(0.2), trace_decay=decay),
    )
    for t, expected in enumerate(
        run_reference_recursion(samples, learner.features, 0.2, decay, 0.5)
    ):
        learner.observe(samples[t : t + 1])
        learner.step(step_size=0.5)
        assert_close(learner.weights, expected, atol=1e-8, rtol=1e-8)


@pytest.mark.parametrize("decay", [0.0, 0.9])
def test_chunks_of_any_length_give_the_batch_result(decay):
    samples = create_samples(500)
    batch, chunked = (
        create_evaluator(rlspi.SampledSphere(0.05), trace_decay=decay) for _ in range(2)
    )
    batch.observe(samples)
    for start, stop in itertools.pairwise([0, 1, 2, 37, 300, 301, 500]):
        chunked.observe(samples[start:stop])
    batch.step(400)
    chunked.solve(1e-10)
    assert_close(chunked.weights, batch.weights, atol=1e-7, rtol=0)


@pytest.mark.parametrize(
    "uncertainty",
    [
        rlspi.ActionMixing(0.3),
        rlspi.Displacement(0.3),
        rlspi.ActionEffect(1, torch.tensor([[0.3], [-0.2]])),
    ],
)
def test_streaming_with_a_local_set_approaches_the_batch_result(uncertainty):
    samples = create_samples(6000)
    batch, streamed = (create_evaluator(uncertainty, trace_decay=0.5) for _ in range(2))
    nominal = create_evaluator(rlspi.SampledSet(), trace_decay=0.5)
    for start in range(0, 6000, 500):
        streamed.observe(samples[start : start + 500])
        streamed.solve()
    for learner in (batch, nominal):
        learner.observe(samples)
        learner.solve()
    streamed, batch, nominal = (learner(list_states(6)) for learner in (streamed, batch, nominal))
    assert (batch < nominal).all()
    assert (streamed - batch).abs().max() < 0.25 * (nominal - batch).abs().max()


def test_with_exact_expectations_one_hot_features_give_robust_dp():
    transitions, rewards, samples = create_balanced_mdp(1)
    sphere = rlspi.ApproximateSphere(0.3 / 6**0.5)
    expected = rlspi.robust_policy_evaluation(
        transitions, rewards, 0.9, sphere, torch.tensor(POLICY)
    )
    learner = create_evaluator(rlspi.SampledSphere(0.3), rlspi.Tabular(6), ridge=0)
    learner.observe(samples)
    assert learner.step(300) < 1e-12
    assert_close(learner(list_states(6))[range(6), POLICY], expected, atol=1e-8, rtol=0)


def test_with_a_trajectory_one_hot_features_approach_robust_dp():
    transitions, rewards, _ = create_balanced_mdp(2, actions=1)
    radii, policy = torch.tensor([0.0, 0.3]), torch.zeros(6)
    expected = rlspi.robust_policy_evaluation(
        transitions, rewards, 0.9, rlspi.ApproximateSphere(radii / 6**0.5), policy
    )
    learner = rlspi.RLSPE(
        rlspi.Tabular(6), 1, 0.9, rlspi.SampledSphere(radii), trace_decay=[[0.0], [0.8]]
    )
    learner.observe(sample_trajectory(transitions, rewards, 50_000, seed=2))
    learner.solve()
    assert (expected[0] - expected[1]).min() > 1
    assert_close(learner(list_states(6))[..., 0], expected.expand(2, 2, 6), atol=0.15, rtol=0)


@pytest.mark.parametrize("set_class", SETS)
def test_a_batch_of_seeds_radii_and_lambdas_equals_its_members(set_class):
    seeds, radii, decays = (
        [create_samples(200, seed) for seed in range(2)],
        [0, 0.125, 0.25],
        [0, 0.5],
    )

    def learn(samples, radius, decay):
        learner = create_evaluator(set_class(radius), trace_decay=decay)
        for chunk in (samples[:120], samples[120:]):
            learner.observe(chunk)
            learner.step(10)
        return learner.weights

    batch = learn(stack_samples(seeds, (2, 1, 1)), torch.tensor(radii)[:, None], decays)
    for index in itertools.product(range(2), range(3), range(2)):
        assert_close(batch[index], learn(seeds[index[0]], radii[index[1]], decays[index[2]]))
    assert not batch[:, 0].allclose(batch[:, 2])


def test_invalid_samples_are_ignored():
    samples = create_samples(300)
    valid = (torch.arange(300) < 100) | (torch.arange(300) >= 150)
    corrupted = vars(samples) | {"rewards": samples.rewards.where(valid, 1e9), "valid": valid}
    kept = {name: field[valid] for name, field in vars(samples).items()}
    learners = [create_evaluator(rlspi.SampledSphere(0.1), value_cap=1) for _ in range(2)]
    for learner, fields in zip(learners, (corrupted, kept), strict=True):
        learner.observe(rlspi.Transitions(**fields))
        learner.step(20)
    assert_close(learners[0].weights, learners[1].weights)


@pytest.mark.parametrize("set_class", SETS)
def test_memory_does_not_grow_with_the_stream(set_class):
    learner, samples, sizes = (
        create_evaluator(set_class(), trace_decay=0.5),
        create_samples(2000),
        [],
    )
    for start in range(0, 2000, 100):
        learner.observe(samples[start : start + 100])
        learner.step()
        sizes.append(sum(buffer.untyped_storage().nbytes() for buffer in learner.buffers()))
    assert len(set(sizes[1:])) == 1


def test_a_saved_state_continues_exactly():
    samples, file = create_samples(300), io.BytesIO()
    first, second = (create_evaluator(rlspi.SampledSphere(0.1), trace_decay=0.5) for _ in range(2))
    for chunk in (samples[:100], samples[100:200]):
        first.observe(chunk)
        first.step(5)
    torch.save(first.state_dict(), file)
    second.observe(samples[:7])
    second.step()
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for learner in (first, second):
        learner.observe(samples[200:])
        learner.step(5)
    assert first.weights.equal(second.weights)


def test_diverging_weights_are_an_error_that_leaves_the_other_members_unchanged():
    def create_learner(radius):
        # Off-policy data, where the projection doubles the value at each step.
        learner = rlspi.RLSPE(lambda states: states, 1, 0.9, rlspi.Displacement(radius))
        learner.observe(rlspi.Transitions([[1.0]], [0], [-1.0], [[0.5]]))
        return learner

    batch, single = create_learner([0.0, 1.5]), create_learner(0.0)
    with pytest.raises(
        rlspi.DivergenceError, match=r"weights diverged.*members \[\[1\]\]"
    ) as error:
        batch.step(50)
    assert error.value.diverged.tolist() == [False, True]
    assert_close(error.value.residual[0], single.step(50))
    assert_close(batch.weights[0], single.weights)


def test_a_singular_gram_matrix_asks_for_a_ridge():
    learner = create_evaluator(rlspi.SampledSphere(), rlspi.Tabular(6), ridge=0)
    learner.observe(create_samples(3))
    with pytest.raises(rlspi.DivergenceError, match="singular: raise the ridge"):
        learner.step()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": torch.zeros(9)}, r"rewards must have shape \[10\]"),
        ({"rewards": torch.full((10,), torch.nan)}, "rewards must be finite"),
        ({"states": torch.zeros(10)}, r"states must have shape \[..., n, state size\]"),
        ({"next_states": torch.zeros(10, 2)}, r"next_states must have shape \[10, 1\]"),
        ({"actions": torch.full((10,), 2)}, "actions must be whole numbers from 0 to 1"),
        ({"actions": torch.full((10,), 0.5)}, "actions must be whole numbers"),
        ({"states": torch.zeros(10, 2), "next_states": torch.zeros(10, 2)}, "like the earlier"),
    ],
)
def test_bad_samples_are_named_and_change_nothing(change, message):
    learner, samples = create_evaluator(rlspi.SampledSphere()), create_samples(10)
    learner.observe(samples)
    before = learner.state_dict()
    with pytest.raises(ValueError, match=message):
        learner.observe(rlspi.Transitions(**vars(samples) | change))
    assert_close(learner.state_dict(), before)


def test_bad_arguments_are_named():
    features = rlspi.Tabular(6)
    with pytest.raises(ValueError, match="discount must be"):
        rlspi.RLSPE(features, 2, 1.0, rlspi.SampledSphere())
    with pytest.raises(ValueError, match="such as ActionMixing"):
        rlspi.RLSPE(features, 2, 0.9, rlspi.L1Ball(0.1))
    with pytest.raises(ValueError, match="call observe"):
        create_evaluator(rlspi.SampledSphere()).step()
    with pytest.raises(ValueError, match=r"radius \[3\], trace_decay \[2\]"):
        create_evaluator(rlspi.SampledSphere([0, 1, 2]), trace_decay=[0, 0.5]).observe(
            create_samples(5)
        )
    with pytest.raises(ValueError, match="the matrix B would take"):
        rlspi.RLSPE(rlspi.Tabular(20_000), 10, 0.9, rlspi.SampledSphere()).observe(
            create_samples(5)
        )
