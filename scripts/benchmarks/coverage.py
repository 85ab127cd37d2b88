"""How often the calibrated 90% intervals hold the next episode, over real training runs.

    python scripts/benchmarks/coverage.py model=gp episodes=10

The noisy system is Pendulum with a random kick to its speed before each step.
"""

import argparse

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.classic_control import PendulumEnv

from rhucrl.config import train_settings
from rhucrl.envs import build_task
from rhucrl.training.deep_trainer import DeepTrainer

KICK = 0.1  # standard deviation, in rad/s


class KickedPendulum(PendulumEnv):
    def step(self, torque):
        self.state[1] += self.np_random.normal(0, KICK)
        return super().step(torque)


SYSTEMS = {"plain": None, "noisy": lambda: gym.wrappers.TimeLimit(KickedPendulum(), 200)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    options = parser.parse_args()
    settings = train_settings(["seed=100", "num_seeds=3", *options.overrides])
    for system in options.systems:
        task = build_task(settings.env, SYSTEMS[system])
        trainer, episodes = DeepTrainer(settings, task, torch.device("cpu")), []
        while not trainer.finished:
            # The second episode is the first that can calibrate, so the third is the first test.
            if (metrics := trainer.advance()) and trainer.episode > 2:
                episodes.append([record["model/coverage"] for record in metrics.values()])
        seeds = ", ".join(f"{fraction:.1%}" for fraction in np.mean(episodes, 0))
        extremes = f"{np.min(episodes):.0%} to {np.max(episodes):.0%}"
        print(f"{system}: seeds {seeds}; single episodes {extremes}")


if __name__ == "__main__":
    main()
