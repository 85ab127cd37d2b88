"""A parameter that every environment has: how often a random action replaces the agent's."""

from typing import Any

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from rhucrl.envs.actions import create_actions, sample_action
from rhucrl.envs.types import Env

ACTION_NOISE = "action_noise"


def get_action_noise(core: Env) -> float:
    return float(vars(core).get("_action_noise", 0.0))


def set_action_noise(core: Env, probability: float) -> None:
    vars(core)["_action_noise"] = probability


class ActionNoise(gym.ActionWrapper[Any, Any, Any], RecordConstructorArgs):
    def __init__(self, env: Env) -> None:
        RecordConstructorArgs.__init__(self)
        gym.ActionWrapper.__init__(self, env)
        self._actions = create_actions(env.action_space)

    def action(self, action: Any) -> Any:
        probability = get_action_noise(self.unwrapped)
        if probability > 0 and self.np_random.random() < probability:
            return sample_action(self._actions, self.np_random)
        return action
