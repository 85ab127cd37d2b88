"""An environment whose behaviour a test can change without changing any setting."""

import random

import gymnasium as gym
import numpy as np
import torch

import rhucrl

PUSH = 1.0


class Integrator(gym.Env):
    """Each step adds 0.2 * `gain` * action to x, and the reward is -x**2."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (1,)), gym.spaces.Box(-1, 1, (1,))
    gain = 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1)
        return np.float32([self.x]), {}

    def step(self, action):
        self.x += 0.2 * self.gain * float(action[0])
        return np.float32([self.x]), -(self.x**2), False, False, {}


class GloballyNoisyIntegrator(Integrator):
    def step(self, action):
        self.x += 0.1 * (np.random.randn() + random.gauss() + torch.randn(()).item())
        return super().step(action)


class Push(rhucrl.Attacker):
    def __call__(self, env):
        return PUSH * env.observation.sign()


gym.register("Integrator-v0", Integrator, max_episode_steps=12)
gym.register("GloballyNoisy-v0", GloballyNoisyIntegrator, max_episode_steps=12)
