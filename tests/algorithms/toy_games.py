"""Small environments whose answers are known, and a short way to train on them."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict

from rhucrl.config import train_settings
from rhucrl.envs import build_task
from rhucrl.streams import Streams
from rhucrl.training.deep_trainer import DeepTrainer

CPU = torch.device("cpu")
SMALL = """env.horizon=50 learner.batch_size=64 learner.rollout_steps=2 learner.imagined_steps=4
learner.imagined_rollouts=64 learner.agent_hidden=[32] learner.adversary_hidden=[16]
learner.critic_hidden=[32,32] learner.round_updates=25 learner.updates_per_step=1 learner.polyak=0.2
learner.learning_rate=1e-2 learner.averaging=0.1 learner.discount=0.5 model.ensemble.members=3
model.ensemble.hidden=[32,32] model.ensemble.steps=100 model.ensemble.batch_size=64
learner.selection.attack_steps=4096 learner.selection.starts=64 learner.selection.finalists=1
learner.fine_tune_share=0.4"""


class Saddle(gym.Env):
    """s′ = a - b and r = 2s - a² + b² + ab, where b = 2 (load - 1) is `physics` 0.5's attack.

    With discount ½ each step is worth (a - b) - a² + b² + ab, whose saddle is a = 0.6, b = 0.2.
    """

    observation_space = Box(-3, 3, (1,))
    action_space = Box(-1, 1, (1,))

    def __init__(self):
        self.load = 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.state, {}

    def step(self, action):
        a, b = float(action[0]), 2 * (self.load - 1)
        reward = 2 * float(self.state[0]) - a**2 + b**2 + a * b
        self.state = np.array([a - b], np.float32)
        return self.state, reward, False, False, {}


class Tracking(Saddle):
    """r = -(a - load)². Against a hidden load in [low, high], the best action is their middle."""

    def step(self, action):
        return self.state, -((float(action[0]) - self.load) ** 2), False, False, {}


class Steady(Saddle):
    """Pays 1 at every step, so its value is 1 / (1 - discount) if only time limits end it."""

    def step(self, action):
        return self.state, 1.0, False, False, {}


class Ramp(gym.Env):
    """Slides towards a wall at 0, which is also the edge of its space. A second sensor is dead."""

    observation_space = Box(0, 10, (2,))
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 1.0
        return np.float32([self.position, 7]), {}

    def step(self, action):
        self.position = max(self.position + 0.05 * float(action[0]) - 0.02, 0)
        return np.float32([self.position, 7]), 0.0, False, False, {}


class Cliff(gym.Env):
    """Pays its position, and ends beyond 1. An attack can push it 0.1 further than it intends.

    So the best robust policy aims at 0.9, where the adversary holds it back to earn 0.8 a step.
    """

    observation_space = Box(-np.inf, np.inf, (1,))
    action_space = Box(-1, 1, (1,))
    load = 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(0.5, 0.9)
        return np.float32([self.position]), {}

    def step(self, action):
        self.position += 0.3 * float(action[0]) + 0.2 * (self.load - 1)
        return np.float32([self.position]), self.position, self.position > 1, False, {}


class Tank(gym.Env):
    """Keep a leaking tank near 6,000 pascals, with a pump that can't suck.

    It has all that real systems have: odd units, a large reward offset, a dead sensor, noise,
    named observations, and an early end when it overflows or runs dry.
    """

    observation_space = Dict(
        {"pressure": Box(0, np.inf, (1,)), "dead_sensor": Box(-np.inf, np.inf, (1,))}
    )
    action_space = Box(0, 0.002, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pressure = self.np_random.uniform(5000, 7000)
        return self._observe(), {}

    def step(self, action):
        self.pressure += 1e6 * float(action[0]) - 600 + self.np_random.normal(0, 50)
        error = abs(self.pressure - 6000)
        return self._observe(), 1e4 - error, bool(error > 2000), False, {}

    def _observe(self):
        return {"pressure": np.float32([self.pressure]), "dead_sensor": np.float32([273.15])}


PHYSICS = "adversary=physics adversary.strength=0.5 adversary.parameters=[load]"


def create_trainer(env, overrides="", **known):
    settings = train_settings(f"env=gym {SMALL} {overrides}".split())
    return DeepTrainer(settings, build_task(settings.env, env, **known), CPU)


def create_fitted_algorithm(overrides="", env=Saddle, **known):
    """An algorithm whose model has learned from one random episode."""
    trainer = create_trainer(env, f"{PHYSICS if env is Saddle else ''} {overrides}", **known)
    trainer.advance()
    return trainer.algorithm


def run_episodes(trainer, episode_count=None):
    """Each episode's metrics, by seed."""
    records = []
    while not trainer.finished and len(records) != episode_count:
        if metrics := trainer.advance():
            records.append(metrics)
    return records


def sample_batch(algorithm, seed=0):
    sampler = algorithm.learner.sampler
    return next(
        sampler.sample_batches(
            algorithm.history.augment(algorithm.buffer.transitions), 1, open_streams(seed)
        )
    )


def step_model(algorithm, state, effect, beta=0.0, eta=0.0, noise=0.0):
    """One step of the first seed's world model from rows [n, ...], as (state, reward, survival)."""
    state, effect = state[None, None], effect[None, None]
    eta, noise = eta + torch.zeros_like(state), noise + torch.zeros_like(state)
    outcome = algorithm.world_model.step(state, effect, torch.full((1, 1, 1), beta), eta, noise)
    return [part[0, 0] for part in outcome]


def open_streams(*seeds):
    return Streams(seeds or [0], CPU, "test")
