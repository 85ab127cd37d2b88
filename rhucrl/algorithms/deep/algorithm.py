"""RH-UCRL and its baselines, behind the interface that trainers use."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rhucrl.algorithms.deep.agent import AgentWeights, DeterministicAgent
from rhucrl.algorithms.deep.defaults import (
    apply_defaults,
    derive_defaults,
    derive_fine_tune_settings,
)
from rhucrl.algorithms.deep.history import History, HistoryPolicy
from rhucrl.algorithms.deep.learner import GameLearner
from rhucrl.algorithms.deep.losses import Statistics
from rhucrl.algorithms.deep.policies import JointAction, Sizes
from rhucrl.data import EnvSpec, ReplayBuffer, Transitions
from rhucrl.envs import ActionMap, Adversary
from rhucrl.models.world_model import WorldModel, compute_failure_reward
from rhucrl.nn.graph import GraphStep, can_compile
from rhucrl.nn.mlp import get_fastest_precision, set_precision
from rhucrl.nn.rows import take_rows
from rhucrl.settings.algorithm import AlgorithmSettings
from rhucrl.settings.learner import LearnerSettings
from rhucrl.settings.run import TrainSettings
from rhucrl.streams import Streams

VALUE_EPISODES = 32  # on the model, for the values that are logged
MAX_FINE_TUNE_UPDATES = 3000
FINAL_ENTROPY_DROP = 1.0  # for each dimension
FALLBACK_FRACTION = 0.7  # gives the output rule a second candidate, should the last cut too close
WARM_UP_FACTOR = 0.3  # on the first round's learning rate, while Adam's moments are rough


class DeepAlgorithm:
    """Learns from the transitions that it is given, and never opens an environment.

    `extra_starts` [seeds, n, obs] are first observations of episodes, besides those in the data.
    """

    def __init__(
        self,
        settings: TrainSettings,
        spec: EnvSpec,
        adversary: Adversary,
        device: torch.device,
        extra_starts: Tensor | None = None,
    ) -> None:
        self.spec, self.adversary, self.device = spec, adversary, device
        self.seeds = settings.seeds
        per_episode = adversary.per_episode or settings.algorithm.opponent == "random"
        sizes = spec.observation_size, spec.action_size
        length = max(settings.env.history_length, adversary.required_history_length)
        perturb = adversary.perturb_observation if adversary.perturbs_observations else None
        self.history = History(length, *sizes, perturb)
        self.sizes = Sizes(*sizes, adversary.size, per_episode, self.history.size)
        if extra_starts is None:
            extra_starts = torch.empty(len(self.seeds), 0, spec.observation_size)
        self.extra_starts = self.history.start(extra_starts.to(device, torch.float32))
        self.buffer = ReplayBuffer()
        self._given_settings = settings
        self._build(derive_defaults(spec, device))

    def _build(self, defaults: dict[str, Any]) -> None:
        self._defaults = defaults
        self.settings = settings = apply_defaults(self._given_settings, defaults)
        self.world_model: WorldModel | None = None
        self._act: Callable[[int], GraphStep[JointAction]] | None = None
        streams = self.open_streams("weights")
        if settings.algorithm.model_based:
            context_size = self.history.size + self.adversary.effect_size
            self.world_model = WorldModel(settings.model, self.spec, context_size, streams)
            self.world_model.to(self.device)
            if settings.learner.mixed_precision:
                set_precision(self.world_model.model, get_fastest_precision(self.device))
        self.learner = self._build_learner(settings.learner, settings.algorithm, streams)

    def _build_learner(
        self,
        settings: LearnerSettings,
        algorithm: AlgorithmSettings,
        streams: Streams,
        agent_count: int = 1,
    ) -> GameLearner:
        return GameLearner(
            settings,
            algorithm,
            self.sizes,
            self.world_model,
            self.adversary,
            self.history,
            self.extra_starts,
            streams,
            agent_count,
        )

    def _prepare_data(self) -> Transitions:
        """The buffer with histories. Without a model, failures are also written into it."""
        data = self.history.augment(self.buffer.transitions)
        if self.world_model is not None:
            return data
        failed = ~data.valid | self.spec.find_violations(self.buffer.transitions.next_observation)
        reward = compute_failure_reward(data, self.settings.learner.discount)
        return data._replace(
            reward=reward.where(failed, data.reward), terminated=data.terminated | failed
        )

    def open_streams(self, *purpose: int | str) -> Streams:
        return Streams(self.seeds, self.device, *purpose)

    @torch.no_grad()
    def select_action(
        self, state: Tensor, episode_attack: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The agent's action and the last game's attack, in [-1, 1]. All are [seeds, n, ...].

        Real systems run on the CPU, so a copy of the policies acts there, and no step waits for a
        GPU. `state` is the observation, extended by `history`. `noise` is standard normal, with
        `sizes.sampled` columns.
        """
        policies = self.learner.policies
        if self._act is None:
            on_cpu = copy.deepcopy(policies).cpu()
            on_cpu.first_member = len(self.buffer) // self.spec.horizon
            set_precision(on_cpu, torch.float32)
            act = on_cpu.bind().act
            self._act = cache(lambda row_count: GraphStep(act))
        joint = self._act(state.shape[1])(
            *map(policies.expand_to_games, (state, episode_attack, noise))
        )
        return joint.action[:, -1].clone(), joint.attack[:, -1].clone()

    def sample_episode_attacks(self, count: int, streams: Streams) -> Tensor:
        """[seeds, count, attack] for as many real episodes."""
        data = self._data if len(self.buffer) else None
        return self.learner.sampler.sample_episode_attacks(data, count, streams)[:, -1]

    def add_transitions(self, transitions: Transitions, streams: Streams) -> dict[str, Tensor]:
        """Calibrate on `transitions`, then refit to all data so far. Returns metrics [seeds]."""
        transitions, metrics, self._act = transitions.to(self.device), {}, None
        if not len(self.buffer):
            self.learner.initialize_scales(transitions, self.spec.horizon)
        elif self.world_model is not None:
            metrics = self.world_model.calibrate(self.history.augment(transitions))
        self.buffer.add(transitions)
        data = self._data = self._prepare_data()
        if self.world_model is not None:
            metrics |= self.world_model.fit(data, self.settings.learner.discount, streams)
        self.learner.fit_scaler(data, streams)
        return metrics

    def reset_players(self) -> None:
        """Replace all policies and critics by untrained ones. The model and the data stay."""
        streams, self._act = self.open_streams("weights", len(self.buffer)), None
        self.learner = self._build_learner(self.settings.learner, self.settings.algorithm, streams)
        self.learner.initialize_scales(self._data, self.spec.horizon)
        self.learner.fit_scaler(self._data, streams)

    def update(self, update_count: int, streams: Streams) -> dict[str, Tensor]:
        """One round of `update_count` gradient steps. Returns its mean metrics [seeds]."""
        settings, phase_length = self.settings.learner, self.settings.algorithm.phase_episodes
        self._act = None
        episode = (len(self.buffer) - 1) // self.spec.horizon
        if (
            settings.compile_after is not None
            and episode >= settings.compile_after
            and can_compile()
        ):
            self.learner.compile_loss()
        if phase_length and self.learner.policies.adversary is not None:
            frozen_player = "agent" if episode // phase_length % 2 else "adversary"
            self.learner.set_learning_rate(settings.learning_rate, frozen_player)
        statistics = self._train_round(self.learner, update_count, 0.0, streams)
        return {
            "loss/critic": statistics.critic_loss.mean(1),
            "loss/agent": -statistics.value[:, 0],
            "agent/entropy": statistics.agent_entropy[:, 0],
        }

    def _train_round(
        self, learner: GameLearner, update_count: int, limit_sharpness: float, streams: Streams
    ) -> Statistics:
        """Limits are blurred during the updates only."""
        if self.world_model is not None:
            self.world_model.sharpen_limits(limit_sharpness)
        statistics = learner.train_round(self._data, update_count, streams)
        if self.world_model is not None:
            self.world_model.sharpen_limits(1.0)
        return statistics

    def estimate_game_values(self, streams: Streams) -> dict[str, Tensor]:
        """J^(o) and J^(p) [seeds], or whichever games are played on the model."""
        if self.world_model is None:
            return {}
        values = self.learner.sampler.estimate_game_values(
            self._data, VALUE_EPISODES, self.spec.horizon, streams
        )
        games = self.settings.algorithm.games
        return {f"{game}_value": values[:, index] for index, game in enumerate(games)}

    def list_starts(self, count: int, extra: Tensor | None = None) -> tuple[Tensor, list[int]]:
        """[seeds, count, obs] that cycle through each seed's start states, and their numbers."""
        observations, is_start = self.learner.sampler.find_starts(self._data)
        if extra is not None:
            observations = torch.cat([self.history.start(extra.to(observations)), observations], 1)
            is_start = pad(is_start, (extra.shape[1], 0), value=True)
        start_counts = is_start.sum(1, keepdim=True)
        ranks = torch.arange(count, device=self.device) % start_counts + 1
        starts = take_rows(observations, torch.searchsorted(is_start.cumsum(1), ranks))
        return starts, start_counts.flatten().tolist()

    def fine_tune(
        self, on_progress: Callable[[float], object] = lambda fraction: None
    ) -> AgentWeights | None:
        """Train a copy of the agent in the last game, while the learning rate and entropy decay.

        For RH-UCRL that is the pessimistic game: optimism chooses the data, but the exported agent
        does not rely on it. This algorithm's own state stays as it is, so a run can be extended.
        Where an output rule can choose, `learner.restarts` untrained agents train beside it.
        Returns the agents at `FALLBACK_FRACTION` and at the end, or None if there are no updates.
        """
        settings, algorithm = self.settings.learner, self.settings.algorithm
        can_choose = algorithm.games[-1] == "pessimistic" and settings.selection.finalists > 1
        restart_count = settings.restarts if can_choose else 0
        budget = settings.fine_tune_share * settings.updates_per_step * len(self.buffer)
        update_count = min(round(budget), MAX_FINE_TUNE_UPDATES)
        if update_count == 0:
            return None
        games = algorithm.games[-1:] * (1 + restart_count)
        settings = derive_fine_tune_settings(settings)
        learner = self._build_learner(
            settings,
            replace(algorithm, games=games, shared_adversary=False),
            self.open_streams("restarts"),
            len(games),
        )
        learner.initialize_scales(self._data, self.spec.horizon)
        learner.copy_last_game(self.learner)
        for done in range(0, update_count, settings.round_updates):
            fraction, count = done / update_count, min(settings.round_updates, update_count - done)
            learner.set_learning_rate(
                settings.learning_rate * (1 - fraction if done else WARM_UP_FACTOR)
            )
            learner.loss.lower_entropy_targets(FINAL_ENTROPY_DROP * min(2 * fraction, 1))
            sharpness = min(fraction / FALLBACK_FRACTION, 1)
            self._train_round(learner, count, sharpness, self.open_streams("tune", done))
            on_progress(count / update_count)
            if fraction < FALLBACK_FRACTION:
                fallback = learner.get_agent_weights()
        return fallback.append(learner.get_agent_weights())

    def export_policy(self, seed_index: int, weights: AgentWeights | None = None) -> nn.Module:
        """That seed's last agent in `weights`, by default its current one.

        It maps raw observations [n, obs] to the environment's own actions, on the CPU.
        """
        weights = weights or self.learner.get_agent_weights()
        agent = DeterministicAgent(self.learner.policies.agent, weights, seed_index)
        action_map = ActionMap(self.spec.action_low, self.spec.action_high)
        if self.history.length:
            return HistoryPolicy(self.history, agent, action_map)
        return nn.Sequential(agent, action_map)

    def state_dict(self) -> dict[str, Any]:
        """The checkpoint's schema. It holds the derived defaults, as they depend on the device."""
        world_model = self.world_model
        return {
            "defaults": self._defaults,
            "transitions": self.buffer.state_dict(),
            "learner": _detach_tensors(self.learner.get_tensors()),
            "optimizer": self.learner.optimizer.state_dict(),
            "world_model": _detach_tensors(world_model.get_tensors()) if world_model else {},
            "model": dict(world_model.model.state_dict()) if world_model else {},
        }

    @torch.no_grad()
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._build(self._defaults | state["defaults"])
        self.buffer.load_state_dict(state["transitions"], self.device)
        if len(self.buffer):
            self._data = self._prepare_data()
        for name, tensor in self.learner.get_tensors().items():
            tensor.copy_(state["learner"][name])
        self.learner.optimizer.load_state_dict(state["optimizer"])
        if self.world_model is not None:
            tensors = self.world_model.get_tensors()
            for name, stored in state["world_model"].items():
                tensors[name].copy_(stored)
            self.world_model.model.load_state_dict(state["model"])
            self.world_model.update_structure()


def _detach_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach() for name, tensor in tensors.items()}
