"""A fresh adversary, trained against a frozen policy.

The strongest attacks tend to lie at the corners of the adversary's box, which gradient-trained
actors often miss. So this adversary has no actor. It learns action values that are linear in the
attack, Q(s, ā) = baseline(s) + slope(s) · ā, and plays the corner that minimises them. That is
decoupled Q-learning over {-1, 1}, whose cost grows linearly with the size of the attack.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rhucrl.attackers.base import Attacker, Cost
from rhucrl.attackers.budget import Budget
from rhucrl.attackers.env import AttackEnv
from rhucrl.attackers.evaluator import PolicyEvaluator
from rhucrl.errors import InputError
from rhucrl.nn.graph import GraphStep
from rhucrl.nn.mlp import MLP
from rhucrl.nn.optimizer import BatchedAdamW
from rhucrl.nn.rows import take_rows
from rhucrl.streams import Streams

SEGMENT_STEPS = 16
BATCH_SIZE = 256
UPDATES_PER_TARGET = 8  # gradient steps that share one computation of the targets
TRACE_DECAY = 0.7  # λ
EXPLORATION_PERSISTENCE = 0.85  # the probability that a random attack is held for another step
FREQUENCY_GAIN = 2.6  # on the initial weights of the Fourier features
MAX_BUFFER_STEPS, MAX_BUFFER_VALUES = 2**18, 2**24  # for each seed
MAX_HIDDEN_SIZE = 1024


class Segments(NamedTuple):
    """Consecutive steps, [seeds, segments, steps, ...]. `features` has one step more."""

    features: Tensor
    attack: Tensor
    reward: Tensor
    terminated: Tensor
    truncated: Tensor


class QLearningAttacker(Attacker):
    uses_reduced_space = True

    def __init__(self, hidden_size: int = 64, learning_rate: float = 6e-3) -> None:
        if hidden_size not in range(1, MAX_HIDDEN_SIZE + 1):
            raise InputError(f"hidden_size must be 1 to {MAX_HIDDEN_SIZE}, not {hidden_size!r}")
        if not (isinstance(learning_rate, int | float) and 0 < learning_rate <= 1):
            raise InputError(f"learning_rate must be above 0 and at most 1, not {learning_rate!r}")
        self._hidden_size, self._learning_rate = int(hidden_size), learning_rate

    def __call__(self, env: AttackEnv) -> Tensor:
        _, slope = self._compute_q(env.features, self._frozen_layers)
        return torch.where(slope > 0, -1.0, 1.0)

    def estimate_cost(self, budget: Budget) -> Cost:
        return Cost(budget.trained_episodes, budget.training_steps)

    def compute_value(self, features: Tensor) -> Tensor:
        """The agent's discounted return [seeds, n] under attack, in the units of the reward."""
        baseline, slope = self._compute_q(features, self._frozen_layers)
        offset, scale = self._compute_value_scale()
        return offset + scale * (baseline - slope.abs().sum(-1))

    @torch.enable_grad()
    def compute_value_gradient(self, features: Tensor) -> Tensor:
        features = features.detach().requires_grad_()
        return torch.autograd.grad(self.compute_value(features).sum(), features)[0]

    def fit(self, evaluator: PolicyEvaluator) -> None:
        budget, streams = evaluator.budget, evaluator.create_streams("trained")
        env = evaluator.reset_env(evaluator.get_episode_seeds("train", budget.training_envs))
        self._build(env, budget.discount, streams)
        num_envs, num_steps = env.shape[1], budget.training_steps // env.shape[1]
        segment_steps = min(SEGMENT_STEPS, num_steps)
        num_rounds, extra_steps = divmod(num_steps, segment_steps)
        if extra_steps:
            self._update_statistics(self._collect(env, extra_steps, streams))

        capacity = min(MAX_BUFFER_STEPS, MAX_BUFFER_VALUES // env.features.shape[-1])
        num_slots = min(num_rounds, math.ceil(capacity / (segment_steps * num_envs)))
        num_targets = math.ceil(budget.updates / UPDATES_PER_TARGET)
        sample_size = BATCH_SIZE * UPDATES_PER_TARGET // SEGMENT_STEPS
        buffer: list[Tensor] = []
        update = GraphStep(
            lambda rows: self._update(Segments(*(take_rows(field, rows) for field in buffer)))
        )
        for index in range(num_rounds):
            segments = self._collect(env, segment_steps, streams)
            self._update_statistics(segments)
            if not buffer:
                buffer.extend(field.repeat_interleave(num_slots, 1) for field in segments)
            for stored, field in zip(buffer, segments, strict=True):
                stored.narrow(1, index % num_slots * num_envs, num_envs).copy_(field)
            num_stored = min(index + 1, num_slots) * num_envs
            first, last = (num_targets * done // num_rounds for done in (index, index + 1))
            for target_index in range(first, last):
                rate = self._learning_rate * (1 - target_index / num_targets)
                self._optimizer.rates["q"].fill_(rate)
                update((num_stored * streams.uniform(sample_size)).long())

    def _build(self, env: AttackEnv, discount: float, streams: Streams) -> None:
        hidden, features, self._discount = self._hidden_size, env.features, discount
        self._mlp = MLP([features.shape[-1], hidden, hidden, 1 + env.attack_size], 1, streams)
        self._optimizer = BatchedAdamW({"q": self._mlp.weights}, self._learning_rate)
        self._frozen_layers = self._mlp.layers(self._mlp.weights.detach())
        for first, last in zip(self._frozen_layers[0], self._frozen_layers[-1], strict=True):
            first.mul_(FREQUENCY_GAIN)
            last.zero_()
        self._feature_moments = RunningMoments(features[:, :1])
        self._reward_moments = RunningMoments(torch.zeros(len(features), 1, 2, device=env.device))

    def _compute_q(
        self, features: Tensor, layers: list[tuple[Tensor, Tensor]]
    ) -> tuple[Tensor, Tensor]:
        """The baseline [seeds, n] and the slope [seeds, n, attack_size], in normalised units."""
        (matrix_1, bias_1), (matrix_2, bias_2), (matrix_3, bias_3) = layers
        # Fourier features, since values are steep at the limit of what a policy recovers from.
        x = bias_1.baddbmm(self._feature_moments.standardize(features), matrix_1).sin()
        x = functional.layer_norm(bias_2.baddbmm(x, matrix_2), [self._hidden_size]).relu_()
        output = bias_3.mT.baddbmm(matrix_3.mT, x.mT).mT  # BLAS is faster on a wide result
        # The baseline sums many steps' rewards; the attack's components share the effect of one.
        slope_scale = 0.5 / math.sqrt(max(1, output.shape[-1] - 1))
        return output[..., 0] / math.sqrt(1 - self._discount), output[..., 1:] * slope_scale

    def _collect(self, env: AttackEnv, num_steps: int, streams: Streams) -> Segments:
        """Explores by random signs that are held for a few steps, at a rate drawn for each env."""
        shape = (env.shape[1], num_steps, env.attack_size)
        explore, sign, hold = streams.uniform(3, *shape).unbind(1)
        rate = (0.1 + 0.9 * streams.uniform(env.shape[1], 1, 1)) ** 2
        noise = torch.where(sign < 0.5, -1.0, 1.0) * (explore < rate)
        step_index = torch.arange(num_steps, device=env.device)[:, None]
        drawn_at = (step_index * (hold >= EXPLORATION_PERSISTENCE)).cummax(2).values
        noises, features = iter(noise.gather(2, drawn_at).unbind(2)), []

        def select_attack(env: AttackEnv) -> Tensor:
            features.append(env.features)
            noise = next(noises)
            return torch.where(noise == 0, self(env), noise)

        steps = [
            (step.attack, step.reward, step.terminated | step.diverged, step.truncated)
            for step in env.run(select_attack, num_steps, auto_reset=True)
        ]
        fields = ([*features, env.features], *zip(*steps, strict=True))
        return Segments(*(torch.stack(list(field), 2) for field in fields))

    def _update_statistics(self, segments: Segments) -> None:
        outcomes = torch.stack([segments.reward, segments.terminated], -1)
        self._feature_moments.update(segments.features.flatten(1, 2))
        self._reward_moments.update(outcomes.flatten(1, 2))

    @torch.enable_grad()
    def _update(self, segments: Segments) -> Tensor:
        """Fixed shapes and no host reads, so that it can be captured in a CUDA graph."""
        target = self._compute_targets(segments)
        # Time-major order, so that each minibatch draws on all segments.
        fields = (segments.features[:, :, :-1], segments.attack, target)
        batches = (x.transpose(1, 2).flatten(1, 2).chunk(UPDATES_PER_TARGET, 1) for x in fields)
        for features, attack, batch_target in zip(*batches, strict=True):
            baseline, slope = self._compute_q(features, self._mlp.layers(self._mlp.weights))
            q_value = baseline + (slope * attack).sum(-1)
            self._optimizer.step(functional.mse_loss(q_value, batch_target) * len(target))
        return target

    @torch.no_grad()
    def _compute_targets(self, segments: Segments) -> Tensor:
        """Q(λ) returns [seeds, segments, steps], corrected for the cost of later exploration."""
        features, attack, reward, terminated, truncated = segments
        outputs = self._compute_q(features.flatten(1, 2), self._frozen_layers)
        baseline, slope = (output.unflatten(1, features.shape[1:3]) for output in outputs)
        q_value = baseline[:, :, :-1] + (slope[:, :, :-1] * attack).sum(-1)
        value = baseline - slope.abs().sum(-1)
        # The state after a time limit is not stored, so the one before it is used.
        next_value = torch.where(truncated, value[..., :-1], value[..., 1:])
        offset, scale = (each[..., None] for each in self._compute_value_scale())
        discount = self._discount * ~terminated
        error = (reward + (discount - 1) * offset) / scale + discount * next_value - q_value
        trace = TRACE_DECAY * discount * ~truncated
        for step in reversed(range(error.shape[-1] - 1)):
            error[..., step].addcmul_(trace[..., step], error[..., step + 1])
        targets: Tensor = q_value + error
        return targets

    def _compute_value_scale(self) -> tuple[Tensor, Tensor]:
        """The value [seeds, 1] under the mean reward and termination rate, and a step's std.

        Centring the rewards instead would change the value of ending an episode.
        """
        reward, termination_rate = self._reward_moments.mean.unbind(-1)
        reward_std, termination_std = self._reward_moments.std.unbind(-1)
        offset = reward / (1 - self._discount * (1 - termination_rate))
        return offset, torch.hypot(reward_std, offset * termination_std).clamp(min=1e-30)


class RunningMoments:
    """The mean and std [seeds, 1, size] of all rows so far, updated in place.

    Sums are relative to `origin`, which keeps their precision under a large offset.
    """

    def __init__(self, origin: Tensor) -> None:
        self._origin, self._count = origin.double(), 0
        self._sums = self._origin.new_zeros(2, *origin.shape)
        self.mean, self.std = origin.clone(), torch.ones_like(origin)

    def update(self, rows: Tensor) -> None:
        rows = rows - self._origin
        self._count += rows.shape[1]
        self._sums += torch.stack([rows, rows.square()]).sum(2, keepdim=True)
        mean, mean_square = self._sums / self._count
        self.mean.copy_(self._origin + mean)
        self.std.copy_((mean_square - mean**2).clamp(min=1e-60).sqrt())

    def standardize(self, rows: Tensor) -> Tensor:
        """A constant column gives zeros, and stays bounded when it starts to vary."""
        return rows.sub(self.mean).div(self.std).clamp(-10, 10).float()
