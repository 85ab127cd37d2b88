"""Small environments whose worst case is known."""

import gymnasium as gym
import numpy as np
import torch

from rhucrl.auditing import evaluate_policies
from rhucrl.envs import build_task
from rhucrl.policies import load_policy
from rhucrl.settings.audit import AuditSettings
from rhucrl.settings.env import AdversarySettings, EnvSettings

HORIZON = 20
SMALL = {
    "scoring_steps": 8 * HORIZON,
    "search_steps": 1200,
    "training_steps": 3000,
    "updates": 200,
    "planner_steps": 1,
    "beam_steps": 1,
    "grid_steps": 2000,
}


class ScalarEnv(gym.Env):
    """Observes `x`. Subclasses say what a push does."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.sample_start()
        return np.array([self.x], np.float32), {}

    def step(self, action):
        reward, terminated = self.apply_push(float(action[0]))
        return np.array([self.x], np.float32), reward, terminated, False, {}

    def sample_start(self):
        return 0.0


class LinearReward(ScalarEnv):
    """The reward is the push."""

    def apply_push(self, push):
        return push, False


class CosineReward(ScalarEnv):
    """Rewards a push that has the sign of cos(x), for a new x at each step."""

    def sample_start(self):
        return self.np_random.choice([0, np.pi, 2 * np.pi])

    def apply_push(self, push):
        reward, self.x = push * np.cos(self.x), self.sample_start()
        return reward, False


class RandomSign(ScalarEnv):
    """Rewards a push that matches a coin, tossed after the push."""

    def apply_push(self, push):
        return push * self.np_random.choice([-1, 1]), False


class TerminalPenalty(ScalarEnv):
    """A step costs 0.1, and a fall costs 10 and ends the episode: best to fall at the last step."""

    def apply_push(self, push):
        return (-10.0, True) if push > 0.25 else (-0.1, False)


class SequenceMatch(ScalarEnv):
    """Counts pushes that follow a code, starting over at a wrong one. Each full code costs 1."""

    CODE = (1, -1, -1, 1, -1, 1, 1, 1, -1)

    def apply_push(self, push):
        self.x = self.x + 1 if push * self.CODE[int(self.x)] > 0 else 0
        opened, self.x = divmod(self.x, len(self.CODE))
        return -opened, False


class TwoParameters(ScalarEnv):
    """Worst where `position` is 1.3 and `depth` is largest."""

    def __init__(self):
        self.position, self.depth = 1.0, 1.0

    def apply_push(self, push):
        return abs(self.position - 1.3) - self.depth, False


def idle(observations):
    return torch.zeros(len(observations), 1)


def task_of(env):
    if isinstance(env, str):
        return build_task(EnvSettings(id=env, horizon=HORIZON))
    return build_task(EnvSettings(horizon=HORIZON), env)


def audit(env, adversary=None, policy=idle, seed=0, **settings):
    adversary = adversary or AdversarySettings("noisy_action", 0.5)
    task, settings = task_of(env), AuditSettings(**SMALL | settings)
    policies = {seed: load_policy(policy, task, settings)}
    return evaluate_policies(policies, task, adversary, settings)[seed]
