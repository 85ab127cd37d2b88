"""RLSPI for a batch of seeds, from spaces and transitions alone."""

import copy
from typing import Any, NamedTuple

import gymnasium as gym
import torch
from torch import Tensor

import rlspi
from rhucrl.algorithms.linear.factory import build_features, build_uncertainty
from rhucrl.algorithms.linear.policy import GreedyPolicy
from rhucrl.algorithms.linear.spaces import build_state_encoder, list_actions
from rhucrl.settings.linear import LinearSettings

SAMPLE_FIELDS = ("states", "actions", "rewards", "next_states", "terminated", "valid")


class UpdateResult(NamedTuple):
    residual: Tensor  # [seeds], of the fixed-point equation
    failures: dict[int, str]  # the cause for each seed index whose weights diverged


class LinearAlgorithm:
    """Samples and weights are on the CPU, like the simulators. Only `update` uses `device`.

    A GPU updates all seeds at once. A CPU updates one at a time, so that the features, which are
    far larger than the samples, fit in its cache.
    """

    def __init__(
        self,
        settings: LinearSettings,
        observation_space: gym.Space[Any],
        action_space: gym.Space[Any],
        num_seeds: int,
        device: torch.device,
    ) -> None:
        self.settings, self.device, self.num_seeds = settings, device, num_seeds
        self.group_size = 1 if device.type == "cpu" else num_seeds
        self.actions = list_actions(settings, action_space)
        self.features = build_features(
            settings, observation_space, self.group_size, len(self.actions)
        )
        self.uncertainty = build_uncertainty(settings, self.features)
        tabular = isinstance(self.features, rlspi.Tabular)
        self.encoder = build_state_encoder(settings, observation_space, num_seeds, tabular)
        zeros = torch.zeros(self.features.size, len(self.actions), dtype=torch.float64)
        self.weights = zeros.expand(num_seeds, -1, -1)
        self.is_trained = False
        self.samples: dict[str, Tensor] = {}  # SAMPLE_FIELDS, each [seeds, n, ...]

    def add_transitions(
        self,
        observation: Tensor,
        action_index: Tensor,
        reward: Tensor,
        next_observation: Tensor,
        terminated: Tensor,
        valid: Tensor,
    ) -> None:
        """Each argument leads with [seeds, n]. `valid` is false where the system diverged."""
        if not self.is_trained and not self.samples:
            self.encoder.fit_infinite_bounds(torch.cat([observation, next_observation], dim=1))
        states, next_states = self.encoder(observation), self.encoder(next_observation)
        fields = states, action_index, reward.double(), next_states, terminated, valid
        self.samples = {
            name: torch.cat([self.samples[name], field], dim=1) if self.samples else field
            for name, field in zip(SAMPLE_FIELDS, fields, strict=True)
        }

    def compute_divergence_reward(self) -> Tensor:
        """[seeds]: the reward of each step after a divergence, the lowest stored one or 0."""
        return self.samples["rewards"].amin(-1).clamp(max=0)

    def update(self) -> UpdateResult:
        """Take `steps_per_round` steps of RLSPI on the stored samples."""
        weights, residuals = [], []
        failures: dict[int, str] = {}
        samples = self._penalize_divergences()
        for start in range(0, self.num_seeds, self.group_size):
            seeds = slice(start, start + self.group_size)
            learner = self._build_learner(seeds)
            learner.observe(rlspi.Transitions(**{name: samples[name][seeds] for name in samples}))
            try:
                residuals.append(learner.improve(self.settings.steps_per_round))
            except rlspi.DivergenceError as error:
                residuals.append(error.residual)
                failures |= {start + int(index): error.cause for index in error.diverged.nonzero()}
            weights.append(learner.weights)
        self.weights, self.is_trained = torch.cat(weights).cpu(), True
        return UpdateResult(torch.cat(residuals).cpu(), failures)

    def clear_samples(self) -> None:
        self.samples = {}

    def export_policy(self, seeds: int | slice, weights: Tensor | None = None) -> GreedyPolicy:
        """A copy of the greedy policy of `weights` [seeds, F, A], by default the current ones."""
        selected = (self.weights if weights is None else weights)[seeds].clone()
        return GreedyPolicy(self.encoder.copy_seeds(seeds), self.features, selected, self.actions)

    def estimate_memory(self, sample_count: int) -> int:
        """The peak in bytes, with `sample_count` stored samples for each seed."""
        feature_count, action_count = self.weights.shape[1:]
        state_size = 1 if self.encoder.tabular else self.encoder.low.shape[-1]
        successor_count = self.uncertainty.count_successors(state_size)
        feature_copies = 1.2 + successor_count + (self.settings.trace_decay > 0)
        per_sample = feature_copies * feature_count + 8 * state_size + 16
        per_sample += successor_count * (3 * action_count + 2 * state_size) + 4 * action_count
        update = sample_count * per_sample + 5 * action_count * feature_count**2
        stored = 2 * sample_count * (2 * state_size + 3) + 4 * feature_count * action_count
        return int(8 * (self.group_size * update + self.num_seeds * stored))

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": self.weights,
            "is_trained": self.is_trained,
            "observation_low": self.encoder.low,
            "observation_high": self.encoder.high,
            "samples": self.samples,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.weights, self.is_trained = state["weights"].cpu(), state["is_trained"]
        self.encoder.low = state["observation_low"].cpu()
        self.encoder.high = state["observation_high"].cpu()
        self.samples = {name: field.cpu() for name, field in state["samples"].items()}

    def _penalize_divergences(self) -> dict[str, Tensor]:
        """The samples, with each divergence as a termination that has the lowest possible value.

        If it were ignored, the value of an action that diverges would be extrapolated from others.
        """
        samples = dict(self.samples)
        valid = samples.pop("valid")
        penalty = self.compute_divergence_reward()[:, None] / (1 - self.settings.discount)
        samples["rewards"] = samples["rewards"].where(valid, penalty)
        samples["terminated"] = samples["terminated"] | ~valid
        return samples

    def _build_learner(self, seeds: slice) -> rlspi.RLSPI:
        settings = self.settings
        learner = rlspi.RLSPI(
            copy.deepcopy(self.features),
            len(self.actions),
            settings.discount,
            copy.deepcopy(self.uncertainty),
            trace_decay=settings.trace_decay,
            ridge=settings.ridge,
            value_cap=settings.value_cap,
            capacity=self.samples["rewards"].shape[1],
            on_policy=settings.on_policy,
            optimistic=True,  # so that the next round tries the actions that have no data
        )
        if self.is_trained:
            learner.evaluation.weights = self.weights[seeds].clone()
        return learner.to(self.device)
