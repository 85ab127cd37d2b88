"""Uncertainty sets that need no model: their support function σ ≤ 0 is estimated from samples."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from rlspi import checks
from rlspi.linear.transitions import Transitions


class SampledSet(nn.Module):
    """A tensor of radii is a batch of sets. Radius 0 is no uncertainty, and RLSPI is then LSPI."""

    radius: Tensor
    uses_value_std: ClassVar[bool] = False  # whether σ has a part that all samples share
    moves_states: ClassVar[bool] = False

    def __init__(self, radius: checks.Numbers = 0.0) -> None:
        super().__init__()
        self.register_buffer("radius", checks.require_non_negative("radius", radius))

    def compute_successors(self, transitions: Transitions) -> Tensor:
        """[..., K, n, state size]: each sample's own successor, then its perturbations."""
        return transitions.next_states[..., None, :, :]

    def count_successors(self, state_size: int) -> int:
        """K."""
        return 1

    def compute_worst_value(self, values: Tensor, action_values: Tensor) -> Tensor:
        """V(s′) + σ [..., n], from V [..., K, n] and Q [..., K, A, n] at the successors."""
        return values.amin(-2)

    def compute_shared_support(self, std: Tensor) -> Tensor:
        """The shared part of σ, from the standard deviation [...] of V(s′) over all samples."""
        return torch.zeros_like(std)


class SampledSphere(SampledSet):
    """The paper's approximate sphere, free of scale: σ = −radius · std of V(s′) over the data.

    On data that is uniform over S states, this is `ApproximateSphere(radius / √S)`. It is the same
    for every state and action, so it can't tell risky ones from safe ones.
    """

    uses_value_std = True

    def __init__(self, radius: checks.Numbers = 0.01) -> None:
        super().__init__(radius)

    def compute_shared_support(self, std: Tensor) -> Tensor:
        return -self.radius * std


class ActionMixing(SampledSet):
    """σ = radius · (min over a of Q(s′, a) − V(s′)): the next action may be the worst one."""

    def __init__(self, radius: checks.Numbers = 0.2) -> None:
        super().__init__(checks.require_fraction("radius", radius))

    def compute_worst_value(self, values: Tensor, action_values: Tensor) -> Tensor:
        worst = action_values[..., 0, :, :].amin(-2)
        return torch.lerp(values[..., 0, :], worst, self.radius[..., None])


class Displacement(SampledSet):
    """The successor may be moved by ± radius · half_range along any one axis."""

    half_range: Tensor
    moves_states = True

    def __init__(self, radius: checks.Numbers = 0.005, half_range: checks.Numbers = 1.0) -> None:
        super().__init__(radius)
        self.register_buffer("half_range", checks.require_positive("half_range", half_range))

    def compute_successors(self, transitions: Transitions) -> Tensor:
        size = transitions.states.shape[-1]
        if self.half_range.shape not in ((), (size,)):
            raise ValueError(f"half_range must be one number, or {size} like a state")
        moves = torch.diag(self.half_range.expand(size))
        return _displace_states(transitions.next_states, moves[:, None, :], self.radius)

    def count_successors(self, state_size: int) -> int:
        return 1 + 2 * state_size


class ActionEffect(SampledSet):
    """The action's effect may be stronger or weaker: the successor moves by ± radius · E_a.

    E_a is the action's centred effect on s′ − s. Give `effects` [A, state size], or have them
    estimated by regression on each chunk of samples.
    """

    effects: Tensor | None
    moves_states = True

    def __init__(self, radius: checks.Numbers = 0.5, effects: Tensor | None = None) -> None:
        super().__init__(radius)
        known = None if effects is None else checks.require_finite("effects", effects)
        self.register_buffer("effects", known)

    def compute_successors(self, transitions: Transitions) -> Tensor:
        effects = estimate_effects(transitions) if self.effects is None else self.effects
        actions, size = int(transitions.actions.max()) + 1, transitions.states.shape[-1]
        if effects.dim() < 2 or effects.shape[-2] < actions or effects.shape[-1] != size:
            raise ValueError(f"effects must have shape [actions, {size}]")
        action_mask = nn.functional.one_hot(transitions.actions, effects.shape[-2]).double()
        return _displace_states(
            transitions.next_states, (action_mask @ effects)[..., None, :, :], self.radius
        )

    def count_successors(self, state_size: int) -> int:
        return 3


def estimate_effects(transitions: Transitions) -> Tensor:
    """[..., A, state size]: regress s′ − s on s and the action, and centre the actions' terms."""
    size = transitions.states.shape[-1]
    action_mask = nn.functional.one_hot(transitions.actions).double()
    centered = transitions.states - transitions.states.mean(-2, keepdim=True)
    scaled = nn.functional.normalize(centered, p=torch.inf, dim=-2, eps=1e-300)  # unit-free pinv
    inputs = torch.cat([scaled, action_mask], dim=-1) * transitions.valid[..., None]
    if len(transitions) <= inputs.shape[-1]:
        raise ValueError("too few samples to estimate the actions' effects: pass `effects`")
    changes = transitions.next_states - transitions.states
    fitted: Tensor = torch.linalg.pinv(inputs.mT @ inputs, hermitian=True) @ (inputs.mT @ changes)
    effects, observed = fitted[..., size:, :], inputs[..., size:].amax(-2)[..., None]
    return effects - (effects * observed).sum(-2, keepdim=True) / observed.sum(-2, True).clamp(
        min=1
    )


def _displace_states(states: Tensor, moves: Tensor, radius: Tensor) -> Tensor:
    """`states` [..., n, size], then ± radius · each of `moves` [..., moves, n or 1, size]."""
    offsets = torch.cat([torch.zeros_like(moves[..., :1, :, :]), moves, -moves], dim=-3)
    return states[..., None, :, :] + radius[..., None, None, None] * offsets
