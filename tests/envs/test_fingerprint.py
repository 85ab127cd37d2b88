import json
import random

import gymnasium as gym
import numpy as np
import pytest
from env_helpers import Integrator, create_adversary, create_plant_task
from gymnasium.spaces import Box

from rhucrl.envs import build_task, compute_env_fingerprint, describe_fingerprint_change
from rhucrl.settings.env import EnvSettings

ENTROPY = random.SystemRandom()


class Plant(Integrator):
    def __init__(self, noise=0.0, cost=1.0, bound=np.inf, late_cost=0.0, **attributes):
        vars(self).update(attributes, noise=noise, cost=cost, bound=bound, late_cost=late_cost)

    def compute_increment(self, action):
        return action / self.mass + self.noise * ENTROPY.gauss()

    def step(self, action):
        observation, reward, *_ = super().step(action)
        reward = self.cost * reward - self.late_cost * (self.step_count > 150)
        return observation, reward, abs(self.x) > self.bound, False, {}


def describe_change(old_task, new_task):
    stored = json.loads(json.dumps(compute_env_fingerprint(old_task), allow_nan=False))
    return describe_fingerprint_change(stored, new_task)


def create_variant(horizon=200, **kwargs):
    return create_plant_task(Plant, horizon, kwargs=kwargs)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({}, {"mass": 1.02}, "dynamics"),
        ({}, {"cost": 1.02}, "reward"),
        ({}, {"late_cost": 1.0}, "reward"),
        ({"bound": 50}, {"bound": 60}, "termination"),
        ({}, {"horizon": 100}, "horizon"),
        ({}, {"action_space": Box(-2, 2, (1,))}, "action space"),
        ({}, {"observation_space": Box(-999, 999, (1,), np.float64)}, "observation space"),
        ({"noise": 0.1}, {"noise": 0.1, "mass": 1.2}, "dynamics"),
        ({"noise": 0.1}, {"noise": 0.1, "cost": 1.5}, "reward"),
        ({}, {"noise": 0.1, "mass": 1.2}, "dynamics"),
    ],
)
def test_change_is_detected(old, new, expected):
    assert f"its {expected} changed" in describe_change(
        create_variant(**old), create_variant(**new)
    )


@pytest.mark.parametrize(
    "factory",
    [
        Plant,
        lambda: Plant(noise=0.5, bound=10),
        lambda: Plant(mass=ENTROPY.uniform(1, 100)),
        lambda: Plant(mass=np.random.uniform(1, 2)),
    ],
)
def test_unchanged_environment_is_accepted(factory):
    assert describe_change(create_plant_task(factory), create_plant_task(factory)) is None


@pytest.mark.parametrize(
    ("env_id", "field", "error"),
    [
        ("Pendulum-v1", "g", 1e-7),
        ("HalfCheetah-v5", "gravity", 1e-13),
    ],
)
def test_rounding_is_accepted_although_chaos_amplifies_it(env_id, field, error):
    def create_scaled(factor):
        def make_env():
            env = gym.make(env_id)
            owner = env.unwrapped.model.opt if field == "gravity" else env.unwrapped
            setattr(owner, field, getattr(owner, field) * factor)
            return env

        return build_task(EnvSettings(), make_env)

    task = create_scaled(1)
    assert describe_change(task, create_scaled(1 + error)) is None
    assert describe_change(task, create_scaled(1.02)) == "its dynamics changed"


def test_changed_reward_function_is_detected():
    old, new = (
        build_task(EnvSettings(horizon=5), Plant, reward=function)
        for function in (lambda x, u, y: -y[..., 0].abs(), lambda x, u, y: -y[..., 0].square())
    )
    assert describe_change(old, new) == "its reward function changed"


@pytest.mark.parametrize("name", ["noisy_action", "physics"])
def test_changed_adversary_is_detected(name):
    task = create_variant(horizon=5)
    old, new = (create_adversary(task, name, strength) for strength in (0.2, 0.3))
    stored = compute_env_fingerprint(task, old)
    assert describe_fingerprint_change(stored, task, old) is None
    assert describe_fingerprint_change(stored, task, new) == "its adversary changed"
