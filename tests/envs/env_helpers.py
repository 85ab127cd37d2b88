"""Small environments and shortcuts for the tests of rhucrl.envs."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from rhucrl.envs import Simulators, Step, build_adversary, build_task
from rhucrl.settings.env import AdversarySettings, EnvSettings


class Echo(gym.Env):
    """Takes any spaces, stores its last action, and samples its observations."""

    def __init__(self, action_space=None, observation_space=None):
        self.action_space = action_space or Box(-1, 1, (1,))
        self.observation_space = observation_space or Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.received = action
        return self.observation_space.sample(), 0.0, False, False, {}


class Integrator(gym.Env):
    """x' = x + action / mass, with reward -x'^2."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,), np.float64), Box(-1, 1, (1,))
    mass = 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.step_count = self.sample_start(), 0
        return np.array([self.x]), {}

    def step(self, action):
        self.x += self.compute_increment(float(action[0]))
        self.step_count += 1
        return np.array([self.x]), -(self.x**2), False, False, {}

    def sample_start(self):
        return self.np_random.uniform(-1, 1)

    def compute_increment(self, action):
        return action / self.mass


def create_plant_task(factory, horizon=20, **settings):
    return build_task(EnvSettings(horizon=horizon, **settings), factory)


def run_constant(task, seeds, step_count=1, action=1.0, adversary=None, attack=0.0):
    """`run_simulators` with one action for all, and one attack or a row for each seed."""
    adversary = adversary or create_adversary(task)
    actions = np.full((step_count, len(seeds), task.action_size), action)
    attacks = np.broadcast_to(attack, (step_count, len(seeds), adversary.size))
    return run_simulators(task, adversary, seeds, actions, attacks)


def create_task(env_id, **kwargs):
    return build_task(
        EnvSettings(id=env_id, kwargs=kwargs, known_reward=True, known_termination=True)
    )


def create_adversary(task, name="none", strength=0.0, **choices):
    return build_adversary(AdversarySettings(name, strength, **choices), task)


def sample_inputs(task, adversary, steps, count, seed=0):
    generator = np.random.default_rng(seed)
    scores = generator.uniform(-1, 1, (steps, count, task.actions.attack_size))
    attacks = generator.uniform(-1, 1, (steps, count, adversary.size)).astype(np.float32)
    return np.stack([task.actions.from_attack(step) for step in scores]), attacks


def run_simulators(task, adversary, seeds, actions, attacks):
    """The first observations, and every field of Step with a leading time axis."""
    with Simulators(task, adversary, len(seeds)) as simulators:
        first = simulators.reset(seeds)
        steps = [simulators.step(*inputs) for inputs in zip(actions, attacks, strict=True)]
    return first, Step(*map(np.stack, zip(*steps, strict=True)))
