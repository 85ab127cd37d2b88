"""RLSPE(λ): robust least squares policy evaluation."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from rlspi import checks
from rlspi.errors import ConvergenceError, DivergenceError
from rlspi.linear.chunk import Chunk, StateFunction, ValueRange
from rlspi.linear.equation import Prior, ProjectedEquation
from rlspi.linear.features import Features
from rlspi.linear.newton import solve_by_newton
from rlspi.linear.sets import SampledSet
from rlspi.linear.statistics import Statistics
from rlspi.linear.transitions import TransitionBuffer, Transitions
from rlspi.tensors import ResizableModule

TOLERANCE = 1e-6
MAX_SOLVES = 100
ROUNDING_ERROR = 1e-13  # the smallest residual that `solve` requires, relative to the values
DIVERGENCE_FACTOR = 1e3  # times the largest value that the rewards allow


def check_size(dataset_count: int, feature_count: int, action_count: int) -> None:
    """Raise `ValueError` if B is too large for a batch of `dataset_count` sets of samples."""
    entry_count = dataset_count * action_count * feature_count**2
    checks.require_memory("the matrix B", entry_count, "use fewer features or a smaller batch")


class RLSPE(ResizableModule):
    """Learns Q(s, a) = features(s)ᵀ w[:, a] of `policy` under the worst case in `uncertainty`.

    Pass chunks of any length to `observe`, and update with `step` or `solve`. One sample and one
    step at a time is the paper's recursion. With one action it learns state values; with more
    and no `policy`, it evaluates the policy that is greedy at each step.

    The leading axes of the data, the radius and `trace_decay` (λ) broadcast to the batch.
    `value_cap` clips each successor's value to that many times what the rewards so far allow.
    A given `ridge` is added to the mean of φφᵀ and shrinks the weights towards 0. The default
    scales with the features, and shrinks towards the lowest possible value (the highest if
    `optimistic`) until a termination is observed. So in a continuing task, a reward offset changes
    no policy.
    """

    weights: Tensor  # [..., F, A], from the first chunk on
    trace_decay: Tensor
    least_value: Tensor  # [...]: the range of values that the rewards so far allow
    most_value: Tensor
    episodic: Tensor  # [...]: whether a termination was observed

    def __init__(
        self,
        features: StateFunction,
        actions: int,
        discount: float,
        uncertainty: SampledSet,
        *,
        policy: StateFunction | None = None,
        trace_decay: checks.Numbers = 0.0,
        ridge: float | None = None,
        value_cap: float | None = None,
        optimistic: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(uncertainty, SampledSet):
            raise ValueError(
                f"learning from samples takes a set such as ActionMixing, not {uncertainty!r}"
            )
        self.features, self.uncertainty, self.policy = features, uncertainty, policy
        self.optimistic = optimistic
        self.actions = int(checks.require_positive("actions", actions))
        self.discount = float(checks.require_below_one("discount", discount))
        self.ridge = None if ridge is None else float(checks.require_non_negative("ridge", ridge))
        self.value_cap = (
            None if value_cap is None else float(checks.require_positive("value_cap", value_cap))
        )
        self.register_buffer("trace_decay", checks.require_below_one("trace_decay", trace_decay))
        for name, value in ("weights", 0), ("least_value", torch.inf), ("most_value", -torch.inf):
            self.register_buffer(name, torch.tensor(value, dtype=torch.float64))
        self.register_buffer("episodic", torch.tensor(False))
        self.earlier, self.latest = Statistics(), TransitionBuffer()
        self._equation: ProjectedEquation | None = None  # a cache, derived from the buffers

    def forward(self, states: Tensor) -> Tensor:
        """Q [..., n, A] of `states` [..., n, state size]."""
        features = self._compute_features(states)
        if not self.weights.dim():
            return features.new_zeros(*features.shape[:-1], self.actions)
        checks.broadcast_batch_shapes(states=features.shape[:-2], weights=self.weights.shape[:-2])
        return features @ self.weights

    @torch.no_grad()
    def observe(self, transitions: Transitions) -> None:
        """Add a chunk. The previous one is reduced to statistics, so memory does not grow."""
        weights_shape = self.check_transitions(transitions)
        if self.latest.sample_count:
            self._get_equation().accumulate_chunk(self.weights)
        self._equation = None
        self.latest.clear()
        self.latest.append(transitions, len(transitions))
        self._update_value_range(self.latest.read())
        if not self.weights.dim():
            self.reset_weights()
        self.weights = self.weights.expand(weights_shape).contiguous()

    @torch.no_grad()
    def step(self, steps: int = 1, step_size: float = 1.0) -> Tensor:
        """w ← w + step_size · B⁻¹ (A w + b + C(w)), `steps` times.

        Returns the fixed-point residual ‖Π T̃(Φw) − Φw‖_d [...] before the last step.
        """
        checks.require_positive("steps", steps)
        checks.require_positive("step_size", step_size)
        equation, weights = self._get_equation(), self.weights
        for _ in range(steps):
            correction = equation.project(equation.compute_direction(weights))
            weights = weights.add(correction, alpha=step_size)
        self.weights, residual = weights.contiguous(), equation.compute_norm(correction)
        self._check_divergence(equation, residual)
        return residual

    @torch.no_grad()
    def solve(self, tolerance: float = TOLERANCE, max_solves: int = MAX_SOLVES) -> int:
        """Reach the fixed point of `step` by linear solves, and return their number.

        It stops at a residual of `tolerance` · (1 − discount), times the range of the rewards if
        that is below 1.
        """
        checks.require_positive("max_solves", max_solves)
        checks.require_positive("tolerance", tolerance)
        equation, magnitude = self._get_equation(), self._compute_value_magnitude()
        value_range = self.most_value - self.least_value
        reward_scale = (1 - self.discount) * value_range.where(value_range > 0, magnitude)
        threshold = tolerance * (1 - self.discount) * reward_scale.clamp(max=1)
        threshold = threshold + ROUNDING_ERROR * magnitude
        result, solve_count = solve_by_newton(equation, self.weights, threshold, max_solves)
        self.weights = result.weights.contiguous()
        self._check_divergence(equation, result.residual)
        if (result.residual > threshold).any():
            raise ConvergenceError(
                f"the weights have not converged after {max_solves} solves: take plain steps"
            )
        return solve_count

    def reset_weights(self) -> None:
        """Set the weights to the prior's."""
        prior = self._compute_prior().weights
        self.weights = prior.expand_as(self.weights).contiguous() if self.weights.dim() else prior

    def clear_samples(self) -> None:
        """Drop the statistics and the latest chunk, and keep the weights."""
        self.earlier.clear()
        self.latest.clear()
        self._equation = None

    def check_transitions(self, transitions: Transitions) -> tuple[int, ...]:
        """Return the weights' shape for `transitions`, or raise `ValueError`. Changes nothing."""
        checks.require_indices("actions", transitions.actions, self.actions)
        self.latest.check_shape(transitions)
        batch_shape = checks.broadcast_batch_shapes(
            transitions=transitions.batch_shape,
            radius=self.uncertainty.radius.shape,
            trace_decay=self.trace_decay.shape,
            weights=self.weights.shape[:-2],
        )
        feature_count = self._compute_features(transitions.states[..., :1, :]).shape[-1]
        check_size(transitions.batch_shape.numel(), feature_count, self.actions)
        return (*batch_shape, feature_count, self.actions)

    def _compute_features(self, states: Tensor) -> Tensor:
        states = torch.as_tensor(states, dtype=torch.float64, device=self.weights.device)
        return self.features(states).double()

    def _get_equation(self) -> ProjectedEquation:
        if self._equation is None:
            transitions, prior = self.latest.read(), self._compute_prior()
            value_range = self._compute_clip_range(prior.value)
            chunk = Chunk(
                transitions, self.features, self.actions, self.uncertainty, self.policy, value_range
            )
            self._equation = ProjectedEquation(
                self.earlier, chunk, self.discount, self.trace_decay, self.ridge, prior
            )
        return self._equation

    def _compute_prior(self) -> Prior:
        value, constant = torch.zeros_like(self.least_value), None
        if self.ridge is None and isinstance(self.features, Features):
            constant = self.features.compute_constant_weights()
        if constant is None:
            return Prior(value, value[..., None, None])
        # With equal rewards, only a termination can distinguish policies, and its value is 0.
        bound = self.most_value if self.optimistic else self.least_value
        value = bound.where(~self.episodic & (self.least_value < self.most_value), 0)
        return Prior(value, value[..., None, None] * constant.to(value)[:, None])

    def _compute_clip_range(self, center: Tensor) -> ValueRange | None:
        if self.value_cap is None:
            return None
        lower = center + self.value_cap * (self.least_value - center).clamp(max=0)
        return lower, center + self.value_cap * (self.most_value - center).clamp(min=0)

    def _update_value_range(self, transitions: Transitions) -> None:
        """Every value is a mixture of rewards received for ever and of final rewards."""
        rewards, valid = transitions.rewards, transitions.valid
        values = torch.where(transitions.terminated, rewards, rewards / (1 - self.discount))
        self.least_value = self.least_value.minimum(values.where(valid, torch.inf).amin(-1))
        self.most_value = self.most_value.maximum(values.where(valid, -torch.inf).amax(-1))
        self.episodic = self.episodic | (transitions.terminated & valid).any(-1)

    def _compute_value_magnitude(self) -> Tensor:
        return self.most_value.maximum(-self.least_value).clamp(min=0)

    def _check_divergence(self, equation: ProjectedEquation, residual: Tensor) -> None:
        limit = DIVERGENCE_FACTOR * self._compute_value_magnitude()
        diverged = residual.isnan() | ~(equation.compute_norm(self.weights) <= limit)
        if not diverged.any():
            return
        cause = (
            f"the weights diverged, to values over {DIVERGENCE_FACTOR:g} times what the rewards "
            "allow: cap the values, lower the radius or raise the ridge"
        )
        if (equation.singular | ~diverged).all():
            cause = f"the weights diverged, since B is singular: raise the ridge from {self.ridge}"
        raise DivergenceError(cause, diverged, residual)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._equation = None
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        self._equation = None
        state_dict.setdefault(prefix + "episodic", torch.tensor(True))  # absent in version 0.1
        super()._load_from_state_dict(state_dict, prefix, *rest)
