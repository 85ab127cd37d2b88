"""The rollout function on real simulators, against plain Gymnasium loops."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch

from rhucrl.envs import build_adversary, build_task
from rhucrl.rollout import SimulatorEnv, Step, compute_mean_return, rollout, stack_steps
from rhucrl.settings.env import AdversarySettings, EnvSettings

SEEDS = torch.arange(6).view(2, 3)


def push_right(env):
    return torch.ones(*env.shape, 1), torch.zeros(*env.shape, 0)


def open_env(shape):
    task = build_task(EnvSettings(id="CartPole-v1"))
    return closing(SimulatorEnv(task, build_adversary(AdversarySettings(), task), shape))


def test_each_environment_stops_where_gymnasium_does():
    expected, reference = [], gym.make("CartPole-v1")
    for seed in SEEDS.flatten().tolist():
        reference.reset(seed=seed)
        expected.append(next(count for count in range(1, 99) if reference.step(1)[2]))
    with open_env((2, 3)) as env:
        env.reset(SEEDS)
        steps = stack_steps(rollout(env, push_right, 500))
    assert steps.reward.shape == (2, 3, max(expected))
    assert steps.reward.sum(-1).flatten().tolist() == expected
    assert compute_mean_return(steps, 500).tolist() == np.reshape(expected, (2, 3)).mean(1).tolist()


def test_restore_takes_rows_within_each_seed():
    rows = torch.tensor([[2, 2], [0, 1]])
    with open_env((2, 3)) as source, open_env((2, 2)) as copy:
        source.reset(SEEDS)
        copy.reset(rows)
        copy.restore(source, rows)
        actual, expected = (stack_steps(rollout(env, push_right, 3)) for env in (copy, source))
    assert torch.equal(actual.next_observation, expected.next_observation[[[0], [1]], rows])


@pytest.mark.parametrize(("reward", "expected"), [(-1.0, -4), (1.0, 2.5)])
def test_mean_return_charges_the_steps_lost_by_divergence(reward, expected):
    """A full episode of 4 steps, one that diverges at its second step, and an unfinished one."""
    valid = torch.tensor([[[1, 1, 1, 1, 1, 0, 1]]], dtype=torch.bool)
    truncated = torch.tensor([[[0, 0, 0, 1, 0, 1, 0]]], dtype=torch.bool)
    steps = Step(*[None] * 4, reward * valid, None, torch.zeros_like(valid), truncated, valid)
    assert compute_mean_return(steps, horizon=4).item() == expected
