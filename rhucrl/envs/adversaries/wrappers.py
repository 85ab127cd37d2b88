"""Adversaries as Gymnasium wrappers."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict
from gymnasium.utils import RecordConstructorArgs

from rhucrl.envs.adversaries.base import Adversary
from rhucrl.envs.instances.seeding import create_side_generator
from rhucrl.envs.types import Array, Env, StepResult

TRUE_OBSERVATION = "true_observation"  # a key of `info`


class TwoPlayers(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Takes both players' actions: `{"agent": action, "adversary": attack in [-1, 1]}`.

    An attack on observations shifts the one that the step returns. `info` has the true one.
    """

    def __init__(self, env: Env, adversary: Adversary) -> None:
        RecordConstructorArgs.__init__(self, adversary=adversary, _disable_deepcopy=True)
        gym.Wrapper.__init__(self, env)
        self.adversary = adversary
        self.attack_space = Box(-1, 1, (adversary.size,))
        self.action_space = Dict(agent=env.action_space, adversary=self.attack_space)
        if adversary.perturbs_observations:
            space = env.observation_space
            dtype = np.result_type(space.dtype, np.float32).type
            self.observation_space = Box(-np.inf, np.inf, space.shape, dtype)
        self._perturbation = adversary.create_perturbation(env)
        self._chances = create_side_generator(None, "chance")
        self._episode_attack: Array | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._remove_perturbation()
        if seed is not None:
            self._chances = create_side_generator(seed, "chance")
        observation, info = self.env.reset(seed=seed, options=options)
        if self.adversary.perturbs_observations:
            info = info | {TRUE_OBSERVATION: observation}
            observation = np.array(observation, self.observation_space.dtype)
        return observation, info

    def step(self, action: dict[str, Any]) -> StepResult:
        adversary, actions = self.adversary, self.adversary.actions
        attack = self._hold_attack(action["adversary"])
        if self._perturbation:
            self._perturbation.apply(adversary.compute_values(attack)[0].tolist())
        batch = actions.to_batch(action["agent"], adversary.clips_actions)
        (executed,) = actions.unbatch(
            adversary.execute(batch, attack, self._chances.random((1, 1)))
        )
        observation, reward, terminated, truncated, info = self.env.step(executed)
        if adversary.perturbs_observations:
            info = info | {TRUE_OBSERVATION: observation}
            observation = self.perturb_observation(observation, attack)
        return observation, reward, terminated, truncated, info

    def perturb_observation(self, observation: Array, attack: Array) -> Array:
        true = torch.from_numpy(np.array(observation, self.observation_space.dtype))[None]
        with torch.no_grad():
            seen = self.adversary.perturb_observation(true, torch.tensor(self._hold_attack(attack)))
        return seen[0].to(true.dtype).numpy()

    def close(self) -> None:
        self._remove_perturbation()
        super().close()

    def _hold_attack(self, attack: Array) -> Array:
        """[1, size], clipped, with the episode's first values in the adversary's held columns."""
        attack = np.clip(attack, -1, 1, dtype=np.float32).reshape(1, self.adversary.size)
        if self._episode_attack is None:
            self._episode_attack = attack
        return np.where(self.adversary.held_columns, self._episode_attack, attack)

    def _remove_perturbation(self) -> None:
        self._episode_attack = None
        if self._perturbation:
            self._perturbation.remove()


class UnderAttack(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """`TwoPlayers` as the agent sees it, with the environment's own spaces.

    `attacker` maps the observation and the agent's action to an attack. None attacks at random.
    An adversary that perturbs observations moves first: it gets the true observation, and None.
    """

    def __init__(self, env: Env, attacker: Callable[[Any, Any], Array] | None = None) -> None:
        RecordConstructorArgs.__init__(self, attacker=attacker, _disable_deepcopy=True)
        gym.Wrapper.__init__(self, env)
        adversary: Adversary = env.get_wrapper_attr("adversary")
        self.action_space = adversary.actions.space
        self._attack_size, self._moves_first = adversary.size, adversary.perturbs_observations
        self._attacker = attacker or self._sample_attack
        self._generator = create_side_generator(None, "attack")
        self._observation: Any = None
        self._attack: Array | None = None  # chosen before the agent's action

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._generator = create_side_generator(seed, "attack")
        observation, info = self.env.reset(seed=seed, options=options)
        return self._observe(observation, info), info

    def step(self, action: Any) -> StepResult:
        attack = self._attacker(self._observation, action) if self._attack is None else self._attack
        observation, reward, terminated, truncated, info = self.env.step(
            {"agent": action, "adversary": attack}
        )
        return self._observe(observation, info), reward, terminated, truncated, info

    def _observe(self, observation: Any, info: dict[str, Any]) -> Any:
        self._observation = observation
        if not self._moves_first:
            return observation
        self._attack = self._attacker(info[TRUE_OBSERVATION], None)
        return self.get_wrapper_attr("perturb_observation")(info[TRUE_OBSERVATION], self._attack)

    def _sample_attack(self, observation: Any, action: Any) -> Array:
        return self._generator.uniform(-1, 1, self._attack_size)
