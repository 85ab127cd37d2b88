"""A chunk of transitions as features, and its temporal differences under given weights."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor, nn

from rlspi import checks
from rlspi.linear.action_blocks import ActionBlocks
from rlspi.linear.sets import SampledSet
from rlspi.linear.traces import sum_grouped_products
from rlspi.linear.transitions import Transitions

StateFunction = Callable[[Tensor], Tensor]
ValueRange = tuple[Tensor, Tensor]

SLICE_STATE_COUNT = 2048  # states whose features a CPU computes at once
MIN_SLICE_SIZE = 32


class Chunk:
    """Weights are [..., F, A]. Without a `policy`, the greedy policy of the weights is evaluated.

    The samples are the last axis of values and of features, in memory too: products with a few
    columns of weights are 4 times as fast in that layout.
    """

    def __init__(
        self,
        transitions: Transitions,
        features: StateFunction,
        action_count: int,
        uncertainty: SampledSet,
        policy: StateFunction | None,
        value_range: ValueRange | None,
    ) -> None:
        self.transitions, self.action_count = transitions, action_count
        self.uncertainty, self._feature_map = uncertainty, features
        self._value_range = value_range and [bound[..., None, None, None] for bound in value_range]
        self.continues = (transitions.valid & ~transitions.terminated).double()
        self.action_mask = self._encode(transitions.actions) * transitions.valid[..., None, :]

        self.blocks = ActionBlocks(transitions.states, self.action_mask, self._compute_features)
        self.gram = self.blocks.compute_gram()  # [..., A, F, F]

        successors = uncertainty.compute_successors(transitions)
        self._successor_shape = successors.shape[-3:-1]
        self._next_table = self._compute_features(successors.flatten(-3, -2))  # [..., F, K · n]
        self._policy_actions = self._next_policy_actions = None
        if policy is not None:
            self._policy_actions = self._apply_policy(policy, transitions.states)
            actions = [self._apply_policy(policy, states) for states in successors.unbind(-3)]
            self._next_policy_actions = torch.stack(actions, dim=-3)

    @cached_property
    def features(self) -> Tensor:
        """f(s) in the order of the samples, [..., F, n]. Plain steps with λ = 0 don't need it."""
        return self._compute_features(self.transitions.states)

    @property
    def next_features(self) -> Tensor:
        """f(s′) at every successor, [..., K, n, F]."""
        return torch.unflatten(self._next_table.mT, -2, self._successor_shape)

    def compute_action_values(self, weights: Tensor) -> Tensor:
        """Q(s, ·), [..., A, n]."""
        return torch.einsum("...fa,...fn->...an", weights, self.features)

    def compute_next_action_values(self, weights: Tensor) -> Tensor:
        """Q(s′, ·) at every successor, [..., K, A, n]."""
        values = torch.einsum("...af,...fn->...an", weights.mT.contiguous(), self._next_table)
        return torch.unflatten(values, -1, self._successor_shape).transpose(-3, -2)

    def compute_on_policy_mask(self, action_values: Tensor) -> Tensor:
        """[..., n]: 1 where the sample took the action of the evaluated policy, else 0."""
        fixed = self._policy_actions
        actions = self._select_greedy(action_values) if fixed is None else fixed
        return (actions * self.action_mask).sum(-2)

    def select_next_actions(self, next_action_values: Tensor) -> Tensor:
        """The evaluated policy's actions at the successors, one-hot [..., K, A, n]."""
        fixed = self._next_policy_actions
        return self._select_greedy(next_action_values) if fixed is None else fixed

    def compute_next_values(
        self, next_action_values: Tensor, actions: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """V(s′), and V(s′) + σ without σ's shared part. Both [..., n] ignore terminations."""
        if self._value_range:
            next_action_values = next_action_values.clamp(*self._value_range)
        actions = self._next_policy_actions if actions is None else actions
        if actions is None:
            values = next_action_values.amax(-2)
        else:
            values = (next_action_values * actions).sum(-2)
        return values[..., 0, :], self.uncertainty.compute_worst_value(values, next_action_values)

    def compute_difference_features(self, weights: Tensor, discount: float) -> Tensor:
        """[..., n, F · A]: discount · φ(s′) − φ(s), with the worst case under `weights` as s′."""
        rows = -self.features.mT[..., None] * self.action_mask.mT[..., None, :]
        for features, gradient in self._linearize_targets(weights, discount):
            rows = torch.addcmul(rows, features[..., None], gradient.mT[..., None, :])
        return rows.flatten(-2)

    def compute_one_step_slope(self, weights: Tensor, discount: float) -> Tensor:
        """[..., F, A, F · A]: Σ φ(s) (discount · φ(s′) − φ(s))ᵀ, skipping the zero blocks."""
        identity = torch.eye(self.action_count).to(self.gram)
        blocks = -self.gram[..., None, :, :] * identity[..., None, None]  # [..., A, A, F, F]
        for features, gradient in self._linearize_targets(weights, discount):
            pairs = (self.action_mask[..., :, None, :] * gradient[..., None, :, :]).flatten(-3, -2)
            products = sum_grouped_products(self.features.mT, pairs, features)
            blocks = blocks + products.unflatten(-3, identity.shape)
        return torch.einsum("...abfg->...fagb", blocks).flatten(-2)

    def _linearize_targets(self, weights: Tensor, discount: float) -> list[tuple[Tensor, Tensor]]:
        """Each successor's features [..., n, F], and the coefficients [..., A, n] of its Q values.

        discount · (V(s′) + σ) is piecewise linear in those values, so autograd gives them.
        """
        with torch.enable_grad():
            next_action_values = self.compute_next_action_values(weights).requires_grad_()
            actions = self.select_next_actions(next_action_values)  # ties as in the policy
            _, worst = self.compute_next_values(next_action_values, actions)
            total = discount * (self.continues * worst).sum()
            (gradients,) = torch.autograd.grad(total, next_action_values)
        return list(zip(self.next_features.unbind(-3), gradients.unbind(-3), strict=True))

    def _apply_policy(self, policy: StateFunction, states: Tensor) -> Tensor:
        actions = checks.require_indices("the policy's actions", policy(states), self.action_count)
        if actions.shape[-1:] != states.shape[-2:-1]:
            raise ValueError("the policy must map states [..., n, state size] to actions [..., n]")
        return self._encode(actions)

    def _select_greedy(self, action_values: Tensor) -> Tensor:
        return self._encode(action_values.max(-2).indices)

    def _encode(self, actions: Tensor) -> Tensor:
        return nn.functional.one_hot(actions, self.action_count).mT.double().contiguous()

    def _compute_features(self, states: Tensor) -> Tensor:
        """[..., F, n]. On a CPU it works in slices, which keeps the temporaries small."""
        size = sample_count = states.shape[-2]
        if states.is_cpu:
            size = max(MIN_SLICE_SIZE, SLICE_STATE_COUNT // states.shape[:-2].numel())
        table = None
        for start in range(0, sample_count, size):
            inputs = states[..., start : start + size, :]
            outputs = self._feature_map(inputs)
            if outputs.shape[:-1] != inputs.shape[:-1]:
                shapes = f"{list(inputs.shape)} to [..., F], not to {list(outputs.shape)}"
                raise ValueError(f"features must map {shapes}")
            if table is None:
                table = states.new_empty(*states.shape[:-2], outputs.shape[-1], sample_count)
            table[..., start : start + size] = outputs.detach().mT
        if table is None or not table.sum().isfinite():
            raise ValueError("the features must be finite")
        return table
