"""Pendulums that misbehave on request."""

import os
import signal
import sys
import time
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.classic_control import PendulumEnv


class FaultyPendulum(PendulumEnv):
    """`fault` occurs in the 20th step of training, when the first episode's checkpoint exists.

    The fault "wait" writes the id of this process's parent to `gate`, if that doesn't exist
    yet, and goes on once `gate`.open does.
    """

    def __init__(self, fault=None, gate=None):
        super().__init__()
        self.fault, self.gate, self.steps = fault, gate and Path(gate), 0
        self.is_training = False

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.is_training = seed >= 1000  # the checks of an environment use lower seeds
        return super().reset(seed=seed, options=options)

    def step(self, action):
        self.steps += self.is_training
        if self.steps == 20 and self.fault:
            getattr(self, f"_{self.fault}")()
        return super().step(action)

    def _exit(self):
        sys.exit(0)

    def _kill(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def _raise(self):
        raise ZeroDivisionError("the simulator broke")

    def _wait(self):
        if not self.gate.exists():
            note = self.gate.with_suffix(f".{os.getpid()}")
            note.write_text(str(os.getppid()))
            note.rename(self.gate)
            deadline = time.monotonic() + 600
            while not self.gate.with_suffix(".open").exists() and time.monotonic() < deadline:
                time.sleep(0.02)


gym.register("Faulty-v0", FaultyPendulum, max_episode_steps=200)
gym.register(
    "Chatty-v0",
    lambda: gym.wrappers.TransformAction(PendulumEnv(), None, gym.spaces.Text(5)),
)
