"""Solving the games by simultaneous gradient steps: the update of every deep algorithm."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from rhucrl.algorithms.deep.agent import AgentWeights
from rhucrl.algorithms.deep.critics import Critics
from rhucrl.algorithms.deep.history import History
from rhucrl.algorithms.deep.losses import GameLoss, Statistics
from rhucrl.algorithms.deep.policies import FEATURE_LIMIT, GamePolicies, Sizes
from rhucrl.algorithms.deep.sampler import BatchSampler
from rhucrl.algorithms.deep.trajectories import GameDynamics, RolloutNoise
from rhucrl.data import Transitions
from rhucrl.envs import Adversary
from rhucrl.models.world_model import WorldModel
from rhucrl.nn.graph import GraphStep
from rhucrl.nn.mlp import get_fastest_precision, set_precision
from rhucrl.nn.optimizer import BatchedAdamW
from rhucrl.settings.algorithm import AlgorithmSettings
from rhucrl.settings.learner import LearnerSettings
from rhucrl.streams import Streams

TEMPERATURE_RATE = 1e-2  # for a logarithm, which has orders of magnitude to travel
SCALER_SAMPLE_SIZE = 2048


class GameLearner(nn.Module):
    """Trains the players and critics of all games and seeds. `world_model` is None for SAC."""

    def __init__(
        self,
        settings: LearnerSettings,
        algorithm: AlgorithmSettings,
        sizes: Sizes,
        world_model: WorldModel | None,
        adversary: Adversary,
        history: History,
        extra_starts: Tensor,
        streams: Streams,
        agent_count: int = 1,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.policies = GamePolicies(settings, algorithm, sizes, history, streams, agent_count)
        self.critics = Critics(settings, sizes.features, self.policies.game_count, streams)
        self.loss = GameLoss(settings, self.policies, self.critics)
        self.average_agent = nn.Buffer(self.policies.agent.weights.detach().clone())
        self.to(streams.device)
        if settings.mixed_precision:
            set_precision(self, get_fastest_precision(streams.device))
        self.dynamics = None
        if world_model is not None:
            self.dynamics = GameDynamics(world_model, adversary.effect, history, self.policies.beta)
        self.sampler = BatchSampler(self.loss, self.dynamics, algorithm, extra_starts)

        self.networks = {"critics": self.critics.network, **self.policies.get_networks()}
        weights = {name: network.weights for name, network in self.networks.items()}
        self.optimizer = BatchedAdamW(
            weights | {"temperature": self.loss.log_temperature}, settings.learning_rate
        )
        self.optimizer.rates["temperature"].fill_(TEMPERATURE_RATE)
        self._compute_loss: Callable[..., tuple[Tensor, Tensor]] = self.compute_loss
        self._graph_key: object = None

    def compute_loss(self, *batch: Tensor) -> tuple[Tensor, Tensor]:
        """Of one item of `BatchSampler.sample_batches`."""
        if self.dynamics is None:
            return self.loss.compute_model_free(Transitions(*batch[:-1]), batch[-1])
        state, fixed_attack, *noise = batch
        return self.loss.compute_model_based(
            self.dynamics, state, fixed_attack, RolloutNoise(*noise)
        )

    def update(self, *batch: Tensor) -> Tensor:
        """One step for all weights: fixed shapes, in place, with no host reads."""
        loss, statistics = self._compute_loss(*batch)
        self.optimizer.step(loss)
        self.critics.update_target()
        self.average_agent.lerp_(self.policies.agent.weights.detach(), self.settings.averaging)
        return statistics

    def train_round(self, data: Transitions, update_count: int, streams: Streams) -> Statistics:
        """Draw `update_count` batches, learn from them, and return their mean statistics."""
        graph_key = (
            self._compute_loss,
            self.dynamics and self.dynamics.world_model.update_structure(),
        )
        if graph_key != self._graph_key:
            is_compiled = self._compute_loss != self.compute_loss
            self._graph_key, self._update = graph_key, GraphStep(self.update, is_compiled)
            self.sampler.reset_graphs()
        batches = self.sampler.sample_batches(data, update_count, streams)
        history = torch.stack([self._update(*batch).clone() for batch in batches])
        statistics = Statistics(*history.mean(0))
        self.critics.update_scale(statistics.mean_return, statistics.return_variance.sqrt())
        return statistics

    def compile_loss(self) -> None:
        if self._compute_loss == self.compute_loss:
            # A C++ wrapper saves the time of Python between kernels, as a CUDA graph does.
            self._compute_loss = torch.compile(
                self.compute_loss,
                fullgraph=True,
                dynamic=False,
                options={"cpp_wrapper": self.average_agent.is_cpu},
            )

    def set_learning_rate(self, rate: float, frozen_player: str | None = None) -> None:
        for index, player in enumerate(["agent", "adversary"]):
            self.loss.is_learning[index] = player != frozen_player
        for name in self.networks:
            self.optimizer.rates[name].fill_(0.0 if name == frozen_player else rate)

    def get_agent_weights(self) -> AgentWeights:
        """A copy of each seed's averaged agents."""
        scaler, agent_count = self.policies.scaler, self.average_agent.shape[1]
        statistics = (each.repeat(1, agent_count, 1) for each in (scaler.mean, scaler.divisor))
        return AgentWeights(self.average_agent.clone(), *statistics)

    @torch.no_grad()
    def initialize_scales(self, data: Transitions, horizon: int) -> None:
        """Estimate the scale of values and temperatures from the first rewards."""
        self.critics.initialize_scale(data, self.settings.discount, horizon)
        self.loss.log_temperature.copy_(
            (self.settings.initial_temperature * self.critics.std).log()
        )

    def fit_scaler(self, data: Transitions, streams: Streams) -> None:
        """Refit the standardisation. Networks that have learned keep computing what they did."""
        scaler = self.policies.scaler
        mean, divisor = scaler.mean.clone(), scaler.divisor.clone()
        states = self.sampler.sample_origins(data, SCALER_SAMPLE_SIZE, streams)
        states = states[..., : self.policies.sizes.state]
        scaler.fit(states, torch.ones_like(states[..., 0], dtype=torch.bool))
        if not self.optimizer.started:
            return
        # Beyond the limit their inputs were clamped, so there is nothing to preserve.
        gain = (scaler.divisor / divisor).clamp(max=FEATURE_LIMIT)
        shift = ((scaler.mean - mean) / divisor).clamp(-FEATURE_LIMIT, FEATURE_LIMIT)
        for network in self.networks.values():
            network.rescale_input_layer(network.weights, gain, shift)
        self.policies.agent.rescale_input_layer(self.average_agent, gain, shift)
        self.critics.network.rescale_input_layer(self.critics.target, gain, shift)

    def get_tensors(self) -> dict[str, Tensor]:
        """All learned state, under its names in a checkpoint. Axis 1 runs over games or copies."""
        critics = self.critics
        return {
            **{name: network.weights for name, network in self.networks.items()},
            "average_agent": self.average_agent,
            "target_critics": critics.target,
            "value_mean": critics.mean,
            "value_std": critics.std,
            "log_temperature": self.loss.log_temperature,
            **self.policies.scaler.get_tensors("observation"),
        }

    @torch.no_grad()
    def copy_last_game(self, source: "GameLearner") -> None:
        """Initialise the first game from the last game of `source`, and from its agent."""
        tensors = source.get_tensors()
        for name, tensor in self.get_tensors().items():
            count = max(1, tensor.shape[1] // self.policies.game_count)
            tensor[:, :count] = tensors[name][:, -count:]
        self.loss.log_temperature[:, 0, 0] = source.loss.log_temperature[:, 0, 0]
