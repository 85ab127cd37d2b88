"""Keeping `initial_policy` in control wherever the learned policy is not predicted to be safe."""

import torch
from torch import Tensor

from rhucrl.algorithms.deep.algorithm import DeepAlgorithm
from rhucrl.envs import Task
from rhucrl.policy import Policy
from rhucrl.training.predictions import FIXED_ATTACKS, predict_rollouts, select_attacked_inputs

LOOKAHEAD_STEPS = 12
BETA = 1.0  # the whole confidence interval counts against the learned action
BLEND_WEIGHTS = (1.0, 0.5, 0.25, 0.1)  # of the learned action
FIRST_DEVIATION = 0.1  # from the initial policy's action in [-1, 1]; it doubles with each episode


class Shield:
    """Model-predictive shielding for one collection. Tensors are [seeds, 1, ...], on the CPU.

    An action is safe if afterwards the initial or the learned policy keeps the limits and stays
    within the model's range, under each attack. That range grows with the data. The executed
    action is the safe blend of both policies' actions that is nearest to the learned one.
    """

    def __init__(self, policy: Policy, task: Task, algorithm: DeepAlgorithm, episode: int) -> None:
        self._policy, self._actions, self._algorithm = policy, task.actions, algorithm
        self._first_memory = self._memory = policy.create_state(len(algorithm.seeds))
        own_episodes = episode - max(algorithm.settings.learner.random_episodes, 1)
        self._max_deviation = FIRST_DEVIATION * 2 ** min(own_episodes, 8) * (own_episodes >= 0)
        self.initial_step_counts = torch.zeros(len(algorithm.seeds))
        self._has_violated = torch.zeros(len(algorithm.seeds), 1, dtype=torch.bool)

    @staticmethod
    def is_needed(algorithm: DeepAlgorithm, episode: int) -> bool:
        """Without limits or a model, the initial policy only replaces the random episodes."""
        is_early = episode < max(algorithm.settings.learner.random_episodes, 1)
        return is_early or None not in (algorithm.world_model, algorithm.spec.limits)

    def select_action(
        self, state: Tensor, learned: Tensor, attack: Tensor, is_first: Tensor, running: slice
    ) -> Tensor:
        """`running` selects the seeds whose episodes these are."""
        memory = self._first_memory.where(is_first[:, 0], self._memory)
        observation = state[..., : self._algorithm.spec.observation_size]
        sensed = self._algorithm.adversary.perturb_observation(observation, attack)
        initial, self._memory = self._call_policy(sensed, memory)
        weight = torch.zeros(len(state), 1, 1)
        if self._max_deviation:
            learned = learned.clamp(initial - self._max_deviation, initial + self._max_deviation)
            weights = torch.tensor(BLEND_WEIGHTS)[:, None]
            is_safe = self._predict_safety(state, initial.lerp(learned, weights))
            is_safe &= ~self._has_violated
            weight = (weights * is_safe[..., None]).amax(1, keepdim=True)
        self.initial_step_counts[running] += weight[running].flatten() == 0
        return initial.lerp(learned, weight)

    def record_outcome(self, next_observation: Tensor, running: slice) -> None:
        """After a violation the model is not trusted until it has been refitted."""
        self._has_violated[running] |= self._algorithm.spec.find_violations(next_observation)

    def _call_policy(self, state: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        observation = state[..., : self._algorithm.spec.observation_size].flatten(0, 1).cpu()
        action, memory = self._policy(observation, memory)
        unit_action = torch.from_numpy(self._actions.to_unit(action.numpy())).clamp(-1, 1)
        return unit_action.to(state).unflatten(0, state.shape[:2]), memory

    def _predict_safety(self, state: Tensor, candidates: Tensor) -> Tensor:
        """[seeds, k] for the actions `candidates` [seeds, k, act]."""
        algorithm, attack_count = self._algorithm, len(FIXED_ATTACKS)
        first_action = candidates.repeat_interleave(attack_count, 1)
        count = first_action.shape[1]  # rows for each of the two policies that may follow
        memory = self._memory.repeat_interleave(count, 0)

        def select_inputs(states: Tensor, index: int) -> tuple[Tensor, Tensor]:
            nonlocal memory
            if index == 0:
                action = first_action.to(states).repeat(1, 2, 1)
                return select_attacked_inputs(algorithm, states, lambda _: action)
            initial, memory = self._call_policy(states[:, :count], memory)
            return select_attacked_inputs(
                algorithm, states, lambda learned: torch.cat([initial, learned[:, count:]], 1)
            )

        states = state.to(algorithm.device).expand(-1, 2 * count, -1)
        rollouts = predict_rollouts(
            algorithm, states, select_inputs, LOOKAHEAD_STEPS, BETA, is_exploring=True
        )
        unsafe = rollouts.unsafe.any(-1).view(len(state), 2, -1, attack_count)
        return ~unsafe.any(-1).all(1).cpu()
