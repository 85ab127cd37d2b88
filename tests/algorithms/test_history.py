"""Histories of observations and actions, in the data, the model and the exported policy."""

import numpy as np
import pytest
import torch
from toy_games import Cliff, Saddle, create_trainer, run_episodes


class Delayed(Saddle):
    """The position moves by the previous action, and the reward is best at 0."""

    def reset(self, **options):
        self.pending = 0.0
        return super().reset(**options)

    def step(self, action):
        self.state, self.pending = (self.state + self.pending).clip(-3, 3), float(action[0])
        return self.state, -abs(float(self.state[0])), False, False, {}


@pytest.mark.parametrize("length", [1, 3])
def test_exported_policy_rebuilds_the_states_that_were_trained_on(length):
    trainer = create_trainer(Cliff, f"env.history_length={length} algorithm=sac")
    trainer.advance()
    algorithm, data = trainer.algorithm, trainer.algorithm.buffer.transitions
    assert data.terminated.any()
    policy, is_start = algorithm.export_policy(0), data.compute_start_mask()[0]
    memory = torch.zeros(1, policy.state_size)
    for row, expected in enumerate(algorithm.history.augment(data).observation[0]):
        _, memory = policy(data.observation[:, row], memory * ~is_start[row])
        torch.testing.assert_close(memory[0, 1:-1], expected)
        memory[:, -1:] = data.action[:, row]  # the action that was really taken


def test_history_compensates_a_delay():
    """The best controller is a = -(s + previous a), which settles in two steps."""
    trainer = create_trainer(Delayed, "env.history_length=1 algorithm=hucrl episodes=5")
    run_episodes(trainer)
    policy, env = trainer.select_policies()[0].policy, Delayed()
    observation, memory, rewards = env.reset(seed=0)[0], torch.zeros(1, policy.state_size), []
    for _ in range(20):
        action, memory = policy(torch.tensor(observation)[None], memory)
        observation, reward, *_ = env.step(action[0].numpy())
        rewards.append(reward)
    assert np.mean(rewards[2:]) > -0.1


def test_agent_trains_on_the_history_that_attacked_sensors_give_it():
    trainer = create_trainer(Cliff, "env.history_length=2 adversary=observation")
    trainer.advance()
    algorithm, data = trainer.algorithm, trainer.algorithm.buffer.transitions
    states = algorithm.history.augment(data).observation
    shown = algorithm.adversary.perturb_observation(data.observation, data.attack)
    assert not shown.equal(data.observation)
    policy, is_start = algorithm.export_policy(0), data.compute_start_mask()[0]
    memory = torch.zeros(1, policy.state_size)
    for row, expected in enumerate(algorithm.history.perturb_state(states, data.attack)[0]):
        _, memory = policy(shown[:, row], memory * ~is_start[row])
        torch.testing.assert_close(memory[0, 1:-1], expected)
        memory[:, -1:] = data.action[:, row]
    # The model's history holds the true changes.
    true_change = (data.next_observation - data.observation)[0, :-1, 0]
    torch.testing.assert_close(states[0, 1:, 1], true_change * ~is_start[1:])
