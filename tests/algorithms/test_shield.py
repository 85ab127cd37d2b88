"""`initial_policy` keeps the limits while the learned policy takes over."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from toy_games import CPU, SMALL, run_episodes

from rhucrl.config import train_settings
from rhucrl.envs import build_task
from rhucrl.training.deep_trainer import DeepTrainer


class Slider(gym.Env):
    """Pays its position. One full action would cross the limit from anywhere in the data."""

    observation_space = Box(-np.inf, np.inf, (1,))
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-0.3, 0.3)
        return np.float32([self.position]), {}

    def step(self, action):
        self.position += 2 * float(action[0])
        return np.float32([self.position]), self.position, False, False, {}


def create_shielded_trainer(env):
    overrides = f"env=gym {SMALL} adversary=none env.horizon=25 episodes=9 env.limits={{0:[-1,1]}}"
    settings = train_settings(overrides.split())
    return DeepTrainer(settings, build_task(settings.env, env), CPU, lambda x: -x / 4)


def test_learned_policy_advances_without_violations():
    records = [metrics[0] for metrics in run_episodes(create_shielded_trainer(Slider))]
    assert [record["violation_rate"] for record in records] == [0] * 9
    assert abs(records[0]["return"]) < 0.5
    assert records[-1]["return"] > 0.5 * 25


def test_initial_policy_keeps_control_after_a_violation():
    class Disturbed(Slider):
        pending_shift = 0.0

        def step(self, action):
            shift, Disturbed.pending_shift = Disturbed.pending_shift, 0.0
            self.position += shift
            observation, reward, *_ = super().step(action)
            return observation, reward, bool(shift), False, {}

    trainer = create_shielded_trainer(Disturbed)
    assert run_episodes(trainer, 3)[-1][0]["initial_policy_rate"] < 0.5
    Disturbed.pending_shift = 5.0
    assert run_episodes(trainer, 1)[0][0]["initial_policy_rate"] > 0.95
