"""The set of plausible dynamics, learned from real transitions."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad

from rhucrl.data import EnvSpec, Transitions
from rhucrl.envs import ActionMap
from rhucrl.models.calibration import Calibration
from rhucrl.models.factory import resolve_model_class
from rhucrl.models.survival import SurvivalModel
from rhucrl.nn.scaler import Scaler, compute_moments
from rhucrl.settings.model import ModelSettings
from rhucrl.streams import Streams

RELIABILITY_LEVELS = (10, 20, 30, 40, 50, 60, 70, 80, 90, 95)  # percent
SATURATION_COUNT = 3  # a sensor that reports the same extreme this often is clipped there
MAX_SURVIVAL_STEPS = 100
BOUND_WIDTH = 0.005  # of the sigmoid at a bound, in standard deviations of the observation
# A known limit is at first a wider sigmoid, which gives a gradient to an agent that overshoots it.
INITIAL_LIMIT_WIDTH = 0.1
LIMIT_OFFSET = 0.03  # in standard deviations, by which that sigmoid is moved inwards
FINAL_CLASSIFIER_GAIN = 4.0
MAX_EXIT_MARGIN = 0.1  # as a fraction of the data's range


class ModelStep(NamedTuple):
    next_observation: Tensor
    reward: Tensor
    survival: Tensor  # the probability that the episode continues from there


class WorldModel(nn.Module):
    """Predicts the change of observation, the reward unless it is known, and survival.

    Its inputs are the observation and `context_size` further columns: any history, then the effect.
    """

    def __init__(
        self, settings: ModelSettings, spec: EnvSpec, context_size: int, streams: Streams
    ) -> None:
        super().__init__()
        self.settings, self.spec = settings, spec
        self.action_map = ActionMap(spec.action_low, spec.action_high)
        seed_count, size = len(streams.generators), spec.observation_size
        output_size = size + (spec.reward is None)
        self.model = resolve_model_class(settings).from_settings(
            settings, size + context_size, output_size, streams
        )
        self.termination = SurvivalModel(size, settings.activation, streams)
        self.failure = SurvivalModel(size, settings.activation, streams)  # of the simulation
        self.input_scaler = Scaler(seed_count, size + context_size)
        self.target_scaler = Scaler(seed_count, output_size)
        window = settings.calibration_episodes * spec.horizon
        self.calibration = Calibration(seed_count, output_size, settings.coverage, window)

        def create_buffer(value: float, width: int = output_size) -> Tensor:
            return nn.Buffer(torch.full((seed_count, 1, width), value))

        # Factors on the model's raw deviations: the confidence set's half-width, and the noise.
        self.half_width, self.noise_width = create_buffer(1.0), create_buffer(1.0)
        # Predicted states, and the reward if it is learned, are clamped to [low, high].
        self.low, self.high = create_buffer(1.0), create_buffer(1.0)
        # An episode ends outside [exit_low, exit_high], where the data says nothing about limits.
        self.exit_low, self.exit_high = create_buffer(-math.inf), create_buffer(math.inf)
        self.failure_reward = create_buffer(0.0, 1)
        limits = torch.tensor(np.array(spec.limits or []), dtype=torch.float32)
        self.limits = nn.Buffer(limits.clamp(-1e30, 1e30))
        self.limit_width = nn.Buffer(torch.tensor(BOUND_WIDTH))
        self.classifier_gain = nn.Buffer(torch.tensor(FINAL_CLASSIFIER_GAIN))

    def sharpen_limits(self, fraction: float) -> None:
        """Set known and learned limits between their widest, at 0, and their narrowest, at 1."""
        self.classifier_gain.fill_(FINAL_CLASSIFIER_GAIN**fraction)
        self.limit_width.fill_(
            INITIAL_LIMIT_WIDTH * (BOUND_WIDTH / INITIAL_LIMIT_WIDTH) ** fraction
        )

    def update_structure(self) -> tuple[bool, bool]:
        """Decide which classifiers `step` evaluates. A change makes captured graphs stale."""
        return self.termination.update_any_active(), self.failure.update_any_active()

    def step(
        self, state: Tensor, effect: Tensor, beta: Tensor, eta: Tensor, noise: Tensor
    ) -> ModelStep:
        """s′ = μ + |β| σ η + noise, and r = μ + β σ.

        The tensors are [seeds, games, n, ...]. `beta` [games, 1, 1] is positive for optimism and
        negative for pessimism. `noise` is standard normal. Its scale includes the epistemic σ, as
        drawing an ensemble member at each step would, which limits model exploitation.
        """
        size, learns_reward = self.spec.observation_size, self.spec.reward is None
        inputs = self.input_scaler(self._join_inputs(state, effect).flatten(1, 2))
        mean, epistemic, aleatoric = (x.unflatten(1, state.shape[1:3]) for x in self.model(inputs))
        observation, control = state[..., :size], beta.abs() * eta
        if learns_reward:
            control = torch.cat([control, beta.expand_as(control[..., :1])], -1)
            noise = pad(noise, (0, 1))
        with torch.no_grad():
            noise_std = aleatoric.hypot(self.settings.epistemic_noise * epistemic)
            noise = self.noise_width[:, None] * noise_std * noise
        change = torch.addcmul(mean + noise, self.half_width[:, None] * control, epistemic)
        scaler = self.target_scaler
        change = torch.addcmul(scaler.mean[:, None], scaler.std[:, None], change)
        unclamped = change + (pad(observation, (0, 1)) if learns_reward else observation)
        outcome = unclamped.clamp(self.low[:, None], self.high[:, None])
        if self.spec.reward is None:
            next_observation, reward = outcome[..., :size], outcome[..., size]
        else:
            executed = self.action_map(effect[..., : self.spec.action_size])
            next_observation, reward = outcome, self.spec.reward(observation, executed, outcome)

        survival, no_failure, predicted = torch.ones_like(reward), [], unclamped[..., :size]
        if self.spec.limits is not None:  # there may be a violation beyond the data, too
            low, high = self._get_exit_bounds(beta)
            bounds = low.maximum(self.limits[0]), high.minimum(self.limits[1])
            no_failure.append(
                self._compute_inside(predicted, bounds, self.limit_width, LIMIT_OFFSET)
            )
        elif self.termination.any_active:
            survival = self._compute_inside(predicted, self._get_exit_bounds(beta), BOUND_WIDTH)
        if self.termination.any_active:
            survival = survival * self._predict_survival(self.termination, next_observation)
        if self.failure.any_active:
            no_failure.append(self._predict_survival(self.failure, next_observation))
        for probability in no_failure:
            reward = reward + (1 - probability) * self.failure_reward
            survival = survival * probability
        return ModelStep(next_observation, reward, survival)

    @torch.no_grad()
    def calibrate(self, unseen: Transitions) -> dict[str, Tensor]:
        """Measure the model on transitions that it has not learned from, then calibrate it on them.

        Returns metrics [seeds]; errors and deviations are in standardised units.
        """
        inputs, targets = self._build_examples(unseen)
        prediction = self.model(self.input_scaler(inputs))
        error = self.target_scaler(targets) - prediction.mean
        counted = unseen.valid[..., None] & (self.target_scaler.std > 0)

        def compute_mean(values: Tensor) -> Tensor:
            return (values * counted).sum((1, 2)) / counted.sum((1, 2))

        def compute_coverage(level: float) -> Tensor:
            return compute_mean(self.calibration.covers(error, prediction, level))

        metrics = {
            "model/error": compute_mean(error.square()).sqrt(),
            "model/epistemic_std": compute_mean(prediction.epistemic * self.calibration.scale),
            "model/aleatoric_std": compute_mean(prediction.aleatoric * self.noise_width),
            "model/coverage": compute_coverage(self.settings.coverage),
            **{f"coverage/{level}": compute_coverage(level / 100) for level in RELIABILITY_LEVELS},
        }
        if self.settings.calibration == "empirical":
            self.calibration.update(error, prediction, unseen.valid)
        return metrics

    @torch.no_grad()
    def fit(self, data: Transitions, discount: float, streams: Streams) -> dict[str, Tensor]:
        """Learn from all data so far. Returns the model's own metrics [seeds]."""
        inputs, targets = self._build_examples(data)
        self.input_scaler.fit(inputs, data.valid)
        self.target_scaler.fit(targets, data.valid)
        self.model.fit(self.input_scaler(inputs), self.target_scaler(targets), data.valid, streams)
        if self.settings.calibration == "theoretical":
            self.calibration.set_half_width(self.model.theoretical_scale())
        half_width, noise_width = self.calibration.compute_factors()
        self.half_width.copy_(half_width)
        self.noise_width.copy_(noise_width)
        size = self.spec.observation_size  # what follows does not depend on the history
        data = data._replace(
            observation=data.observation[..., :size],
            next_observation=data.next_observation[..., :size],
        )
        self._fit_survival(data, streams)
        self._fit_bounds(data)
        self.failure_reward.copy_(compute_failure_reward(data, discount)[..., None])
        return {f"model/{name}": value for name, value in self.model.metrics().items()}

    def sample_uniform_observations(self, count: int, streams: Streams) -> Tensor:
        """[seeds, count, obs], uniform over the box that predicted states are kept in."""
        points = self.low.lerp(self.high, streams.uniform(count, self.low.shape[-1]))
        return points[..., : self.spec.observation_size]

    def get_tensors(self) -> dict[str, Tensor]:
        """All learned state besides `model`'s, under its names in a checkpoint."""
        return {
            **self.input_scaler.get_tensors("input"),
            **self.target_scaler.get_tensors("target"),
            "calibration_scale": self.calibration.scale,
            "calibration_window": self.calibration.window,
            "half_width": self.half_width,
            "noise_width": self.noise_width,
            "low": self.low,
            "high": self.high,
            "exit_low": self.exit_low,
            "exit_high": self.exit_high,
            "termination": self.termination.network.weights,
            "termination_active": self.termination.active,
            "failure": self.failure.network.weights,
            "failure_active": self.failure.active,
            "failure_reward": self.failure_reward,
        }

    def _build_examples(self, data: Transitions) -> tuple[Tensor, Tensor]:
        targets = (data.next_observation - data.observation)[..., : self.spec.observation_size]
        if self.spec.reward is None:
            targets = torch.cat([targets, data.reward[..., None]], -1)
        return self._join_inputs(data.observation, data.effect), targets

    def _join_inputs(self, state: Tensor, effect: Tensor) -> Tensor:
        """Any further columns of `state` are the agent's memory, which the system ignores."""
        size = self.input_scaler.mean.shape[-1] - effect.shape[-1]
        return torch.cat([state[..., :size] if state.shape[-1] > size else state, effect], -1)

    def _get_observation_scale(self) -> tuple[Tensor, Tensor]:
        size = self.spec.observation_size
        return self.input_scaler.mean[..., :size], self.input_scaler.divisor[..., :size]

    def _get_exit_bounds(self, beta: Tensor) -> tuple[Tensor, Tensor]:
        """[seeds, games, 1, obs] each. They bind only the games with a negative `beta`."""
        size = self.spec.observation_size
        low, high = self.exit_low[:, None, :, :size], self.exit_high[:, None, :, :size]
        return low.where(beta < 0, -math.inf), high.where(beta < 0, math.inf)

    def _predict_survival(self, classifier: SurvivalModel, state: Tensor) -> Tensor:
        mean, divisor = self._get_observation_scale()
        survival: Tensor = classifier((state.flatten(1, 2) - mean) / divisor, self.classifier_gain)
        return survival.view(state.shape[:-1])

    def _compute_inside(
        self, state: Tensor, bounds: tuple[Tensor, ...], width: Tensor | float, offset: float = 0
    ) -> Tensor:
        """A differentiable indicator of the box with the low and high `bounds`."""
        std = self._get_observation_scale()[1][:, None]
        distance = torch.minimum(state - bounds[0], bounds[1] - state) / std
        return logsigmoid((distance - offset) / width).sum(-1).exp()

    def _fit_survival(self, data: Transitions, streams: Streams) -> None:
        mean, divisor = self._get_observation_scale()
        states = (data.next_observation - mean) / divisor
        step_count = min(self.settings.ensemble.steps, MAX_SURVIVAL_STEPS)
        terminated = self.spec.terminated
        rule = (lambda points: terminated(points * divisor + mean)) if terminated else None
        self.termination.fit(states, data.terminated, step_count, streams, rule)
        self.failure.fit(states, ~data.valid, step_count, streams)

    def _fit_bounds(self, data: Transitions) -> None:
        """Keep predictions within `margin` of the data's range, and inside the observation space.

        Neither clamping nor a classifier's extrapolation may hide a limit. So where termination is
        a loss, an episode ends a little beyond the data, and right beyond the non-terminal data on
        a side where real episodes have ended.
        """
        width = self.low.shape[-1]
        outcomes = torch.cat([data.next_observation, data.reward[..., None]], -1)[..., :width]
        origins = torch.cat([data.observation, data.reward[..., None]], -1)[..., :width]
        seen, invalid = torch.cat([origins, outcomes], 1), ~data.valid.repeat(1, 2)[..., None]
        low = seen.masked_fill(invalid, math.inf).amin(1, keepdim=True)
        high = seen.masked_fill(invalid, -math.inf).amax(1, keepdim=True)
        margin = self.settings.margin * (high - low)
        exit_margin = margin.minimum(MAX_EXIT_MARGIN * (high - low))
        unsafe = invalid | torch.cat([torch.zeros_like(data.valid), data.terminated], 1)[..., None]
        is_loss = compute_moments(data.reward[..., None], data.valid)[0] > 0
        is_loss = (is_loss & self.termination.active[..., None]) | (self.spec.limits is not None)
        for sign, extreme, space_bound, bound, exit_bound in (
            (-1, low, self.spec.observation_low, self.low, self.exit_low),
            (1, high, self.spec.observation_high, self.high, self.exit_high),
        ):
            hard_limit = low.new_tensor([*space_bound, sign * math.inf][:width])
            saturated = (outcomes == extreme).sum(1, keepdim=True) >= SATURATION_COUNT
            room = (sign * (hard_limit - extreme)).clamp(min=0).masked_fill(saturated, 0)
            bound.copy_(extreme + sign * margin.minimum(room))
            exit_edge = (sign * extreme + exit_margin).where(exit_margin < room, math.inf)
            if self.spec.terminated is None:
                safe_edge = (sign * seen).masked_fill(unsafe, -math.inf).amax(1, keepdim=True)
                exit_edge = safe_edge.where(safe_edge < sign * extreme, exit_edge)
            exit_bound.copy_(sign * exit_edge.where(is_loss, math.inf))


def compute_failure_reward(data: Transitions, discount: float) -> Tensor:
    """[seeds, 1]: the value of the worst reward for ever, or 0 if that is lower.

    No episode that continues is worth less, so a failure is never attractive.
    """
    return data.reward.amin(1, keepdim=True).clamp(max=0) / (1 - discount)
