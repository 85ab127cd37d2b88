import numpy as np
import pytest
import torch
from env_helpers import create_adversary, create_task, run_simulators, sample_inputs

SPARSE = "rhucrl/SparsePendulum-v0"
WITH_POSITION = {"exclude_current_positions_from_observation": False}


@pytest.mark.parametrize(
    ("env_id", "kwargs", "terminates"),
    [
        ("InvertedPendulum-v5", {}, True),
        ("Hopper-v5", {}, True),
        ("Hopper-v5", {"healthy_angle_range": (-9, 9)}, True),
        ("Hopper-v5", WITH_POSITION, True),
        ("Hopper-v5", {"terminate_when_unhealthy": False}, False),
        ("Walker2d-v5", {}, True),
        ("Walker2d-v5", {"healthy_angle_range": (-9, 9)}, True),
        ("Ant-v5", {"include_cfrc_ext_in_observation": False}, True),
        ("Ant-v5", {"healthy_z_range": (0.45, 0.9), **WITH_POSITION}, True),
        ("Humanoid-v5", {}, True),
        ("HalfCheetah-v5", {}, False),
        ("Swimmer-v5", {}, False),
        ("Reacher-v5", {}, False),
        ("Pendulum-v1", {}, False),
        (SPARSE, {}, False),
    ],
)
def test_termination_rules_equal_the_simulators_flag(env_id, kwargs, terminates):
    task = create_task(env_id, **kwargs)
    adversary = create_adversary(task)
    _, steps = run_simulators(task, adversary, [0, 1], *sample_inputs(task, adversary, 400, 2))
    predicted = task.terminated(torch.from_numpy(steps.next_observation))
    np.testing.assert_array_equal(predicted, steps.terminated)
    assert steps.terminated.any() == terminates


def test_unobservable_termination_rule_is_learned():
    assert create_task("Hopper-v5", healthy_state_range=(-15, 15)).terminated is None


@pytest.mark.parametrize("env_id", ["Pendulum-v1", SPARSE, "Reacher-v5"])
def test_known_rewards_equal_the_simulators_under_attack(env_id):
    task = create_task(env_id)
    adversary = create_adversary(task, "noisy_action", 0.3)
    first, steps = run_simulators(task, adversary, [0, 1], *sample_inputs(task, adversary, 210, 2))
    before = torch.tensor(np.concatenate([first[None], steps.observation[:-1]]))
    effect = torch.tensor(steps.effect, requires_grad=True)
    reward = task.reward(before, task.action_map(effect), torch.tensor(steps.next_observation))
    np.testing.assert_allclose(reward.detach(), steps.reward, atol=1e-5)
    (gradient,) = torch.autograd.grad(reward.sum(), effect)
    assert gradient.isfinite().all() and gradient.any()


@pytest.mark.parametrize(
    ("cos", "speed", "torque", "expected"),
    [
        (0.96, -0.4, 0.1, 1.0),
        (0.85, 0.0, 0.0, 0.1),
        (1.0, 1.0, 0.0, 0.1),
        (1.0, 0.0, -0.4, 0.91),
        (0.0, 0.0, 0.0, 0.0),
        (-1.0, 0.0, 2.0, -0.1),
    ],
)
def test_sparse_reward_values(cos, speed, torque, expected):
    observation = torch.tensor([cos, (1 - cos**2) ** 0.5, speed])
    reward = create_task(SPARSE).reward(observation, torch.tensor([torque]), observation)
    assert reward.item() == pytest.approx(expected, abs=1e-5)


def test_the_sparse_pendulum_starts_hanging_and_moves_as_pendulum_does():
    sparse, dense = create_task(SPARSE).make(), create_task("Pendulum-v1").make()
    np.testing.assert_allclose(sparse.reset(seed=5)[0], [-1, 0, 0], atol=1e-7)
    dense.reset(seed=0)
    dense.unwrapped.state = np.array([np.pi, 0.0])
    for torque in np.random.default_rng(0).uniform(-2, 2, (200, 1)):
        ours, theirs = sparse.step(torque), dense.step(torque)
        np.testing.assert_array_equal(ours[0], theirs[0])
        assert ours[2:4] == theirs[2:4]
    assert ours[3]
