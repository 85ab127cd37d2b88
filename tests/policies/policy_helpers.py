"""Environments and helpers that the policy tests share."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import torch

from rhucrl.envs import build_task
from rhucrl.policies import load_policy
from rhucrl.settings.audit import AuditSettings
from rhucrl.settings.env import EnvSettings

OBSERVATIONS = torch.linspace(-1, 1, 15).view(5, 3)  # for Pendulum-v1


class SampledEnv(gym.Env):
    """Observations are samples of the observation space."""

    def __init__(self, observation_space, action_space=None):
        self.observation_space = observation_space
        self.action_space = action_space or gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


class CreatesMarker:
    """Creates an empty file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def make_task(env="Pendulum-v1"):
    if isinstance(env, str):
        return build_task(EnvSettings(id=env))
    return build_task(EnvSettings(horizon=50), env)


def load(source, env="Pendulum-v1", **settings):
    return load_policy(source, make_task(env), AuditSettings(**settings))


def compute_actions(policy, observations=OBSERVATIONS):
    """The actions at the first step of an episode."""
    return policy(observations, policy.create_state(len(observations)))[0].numpy()


def run_sequences(policy, sequences):
    """Actions [step, episode, act] for `sequences` [step, episode, obs], reordering the rows."""
    state, actions = policy.create_state(sequences.shape[1]), []
    generator = torch.Generator().manual_seed(0)
    for observations in sequences:
        order = torch.randperm(len(observations), generator=generator)
        action, next_state = policy(observations[order], state[order])
        actions.append(action[order.argsort()])
        state = next_state[order.argsort()]
    return torch.stack(actions).numpy()


def sample_sequences(step_count=6, episode_count=4):
    values = np.random.default_rng(0).uniform(-1, 1, (step_count, episode_count, 3))
    return torch.tensor(values, dtype=torch.float32)
