"""The pessimistic world model, as a batched environment."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from rhucrl.algorithms.deep.algorithm import DeepAlgorithm
from rhucrl.nn.graph import GraphStep
from rhucrl.nn.rows import take_rows
from rhucrl.rollout import BatchedEnv, Step
from rhucrl.streams import Streams

MIN_SURVIVAL = 0.9


class ModelEnv(BatchedEnv):
    """Actions are in [-1, 1]. η moves each next state against `value_gradient`, if it is given.

    The leading axis holds `num_policies` adjacent entries for each seed of `algorithm`. They share
    that seed's model, its `starts` [seeds, n, obs] and its noise. Unless `is_noisy`, steps have no
    noise, and an episode ends where survival falls to `MIN_SURVIVAL`.
    """

    def __init__(
        self,
        algorithm: DeepAlgorithm,
        starts: Tensor,
        num_policies: int,
        value_gradient: Callable[[Tensor], Tensor] | None,  # of [observation, action]
        is_noisy: bool,
        num_envs: int,
    ) -> None:
        self._is_noisy = is_noisy
        self.shape, self.device = (len(starts) * num_policies, num_envs), starts.device
        assert algorithm.world_model is not None
        self._world_model, self.adversary = algorithm.world_model, algorithm.adversary
        self.horizon, self.attack_size = algorithm.spec.horizon, algorithm.adversary.size
        self._num_policies, self._history = num_policies, algorithm.history
        self._starts, self._value_gradient = self._repeat(starts), value_gradient
        self._beta = starts.new_full((1, 1, 1), -algorithm.settings.learner.selection.pessimism)
        self._predict_step = GraphStep(self._predict)

    def _start_episodes(self, seeds: Tensor) -> Tensor:
        """Consecutive `seeds` cycle through the start states."""
        self._streams = Streams(seeds[:: self._num_policies, 0].tolist(), self.device, "model")
        self._elapsed_steps = torch.zeros(self.shape, dtype=torch.long, device=self.device)
        self._attack = torch.zeros(*self.shape, self.attack_size, device=self.device)
        return take_rows(self._starts, seeds.to(self.device) % self._starts.shape[1])

    def step(self, action: Tensor, attack: Tensor, active: Tensor) -> Step:
        state, num_envs = self.observation, self.shape[1]
        if self.adversary.per_episode:
            attack = self._attack = attack.where(self._elapsed_steps[..., None] == 0, self._attack)
        chance, restart, hazard = self._repeat(self._streams.uniform(3, num_envs, 1)).unbind(1)
        effect = self.adversary.effect(action, attack, chance)
        noise = torch.zeros_like(state[..., : self._history.observation_size])
        if self._is_noisy:
            noise = self._repeat(self._streams.normal(*noise.shape[1:]))
        next_observation, reward, survival = self._predict_step(state, action, effect, noise)
        next_state = self._history.advance(state, action, attack, next_observation)
        terminated = survival <= (hazard[..., 0] if self._is_noisy else MIN_SURVIVAL)
        self._elapsed_steps = self._elapsed_steps + active
        terminated, truncated = terminated & active, self._elapsed_steps >= self.horizon
        done = terminated | truncated
        self._elapsed_steps = self._elapsed_steps.masked_fill(done, 0)
        start = take_rows(self._starts, (restart[..., 0] * self._starts.shape[1]).long())
        next_state, reward = next_state.where(active[..., None], state), reward.where(active, 0)
        self.observation = start.where(done[..., None], next_state)
        return Step(
            state, action, attack, effect, reward, next_state, terminated, truncated, active
        )

    def perturb_observation(self, observation: Tensor, attack: Tensor) -> Tensor:
        return self._history.perturb_state(observation, attack)

    def restore(self, source: Self, rows: Tensor) -> None:
        self.observation = take_rows(source.observation, rows)
        self._elapsed_steps = take_rows(source._elapsed_steps, rows)
        self._attack = take_rows(source._attack, rows)

    def _predict(
        self, state: Tensor, action: Tensor, effect: Tensor, noise: Tensor
    ) -> tuple[Tensor, ...]:
        """The next observation, the reward and the probability that the episode continues."""
        size = self._history.observation_size
        eta = torch.zeros_like(state[..., :size])
        if self._value_gradient is not None:
            # The action is held fixed: the policy's reaction is too steep to guide η.
            gradient = self._value_gradient(torch.cat([state, action], -1))
            eta = -gradient[..., :size].sign()
        rows = (-1, 1, self._num_policies * self.shape[1])  # [seeds, one game, n]
        state, effect, eta, noise = (
            x.reshape(*rows, x.shape[-1]) for x in (state, effect, eta, noise)
        )
        outputs = self._world_model.step(state, effect, self._beta, eta, noise)
        return tuple(x.reshape(self.shape + x.shape[3:]) for x in outputs)

    def _repeat(self, tensor: Tensor) -> Tensor:
        return tensor.repeat_interleave(self._num_policies, 0)
