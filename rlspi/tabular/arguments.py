"""Validation and conversion of the arguments of `RobustMDP` and its methods."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rlspi import checks
from rlspi.tabular.sets import ROW_SUM_TOLERANCE
from rlspi.tabular.tables import Table


def convert_terminal_states(states: Sequence[int] | Tensor | None, transitions: Table) -> Tensor:
    """A mask [S], from indices or a mask."""
    mask = transitions.keys.new_zeros(transitions.state_count, dtype=torch.bool)
    given = list(states) if isinstance(states, set | frozenset) else states
    indices = torch.as_tensor([] if given is None else given, device=mask.device)
    if indices.dtype != torch.bool:
        mask[checks.require_indices("terminal_states", indices, len(mask))] = True
    elif indices.shape == mask.shape:
        mask |= indices
    else:
        raise ValueError(
            f"terminal_states must be indices or a mask of shape [{len(mask)}], "
            f"not {list(indices.shape)}"
        )
    if mask.all():
        raise ValueError("terminal_states must leave at least one state")
    return mask


def convert_action_mask(action_mask: Tensor | None, terminal: Tensor, transitions: Table) -> Tensor:
    """[S, A]: the available actions, of which terminal states have none."""
    mask = ~terminal[:, None].expand(-1, transitions.action_count)
    if action_mask is None:
        return mask
    given = checks.require("action_mask", action_mask, "true or false", lambda x: x == x.bool())
    if given.shape != mask.shape:
        raise ValueError(f"action_mask must have shape {list(mask.shape)}, not {list(given.shape)}")
    mask = mask & given.to(mask)
    if (without_action := ~mask.any(-1) & ~terminal).any():
        raise ValueError(
            f"action_mask leaves state {int(without_action.nonzero()[0])} without an action: "
            "allow one, or add the state to terminal_states"
        )
    return mask


def convert_rewards(rewards: Tensor | None, action_mask: Tensor) -> Tensor:
    """[..., S, A], with 0 outside `action_mask`."""
    if rewards is None:
        return torch.zeros_like(action_mask, dtype=torch.float64)
    rewards = torch.as_tensor(rewards, dtype=torch.float64, device=action_mask.device)
    if rewards.shape[-2:] != action_mask.shape:
        state_count, action_count = action_mask.shape
        raise ValueError(
            f"rewards must have shape [..., {state_count}, {action_count}] to match transitions, "
            f"not {list(rewards.shape)}; r(s, a, s′) goes in transition_rewards"
        )
    return checks.require_finite("rewards", rewards.to_dense().where(action_mask, 0))


def convert_policy(policy: Tensor, action_mask: Tensor) -> Tensor:
    """Probabilities [..., S, A], which are 0 in terminal states."""
    state_count, action_count = action_mask.shape
    is_integer = not torch.as_tensor(policy).is_floating_point()
    policy = torch.as_tensor(policy, dtype=torch.float64, device=action_mask.device)
    if is_integer or policy.shape[-2:] != action_mask.shape:
        check_state_axis("policy", policy, state_count)
        actions = checks.require_indices("policy", policy, action_count)
        policy = torch.nn.functional.one_hot(actions, action_count).double()
    non_terminal = action_mask.any(-1, keepdim=True)
    policy = checks.require_non_negative("policy", policy) * non_terminal
    sums = policy.sum(-1, keepdim=True).where(non_terminal, 1)
    checks.require("a state's policy", sums, "of sum 1", lambda x: abs(x - 1) <= ROW_SUM_TOLERANCE)
    if (masked := (policy > 0) & ~action_mask).any():
        *_, state, action = masked.nonzero()[0].tolist()
        raise ValueError(f"policy takes action {action} in state {state}, where it is masked")
    return policy / sums


def check_state_axis(name: str, tensor: Tensor, state_count: int) -> None:
    if tensor.shape[-1:] != (state_count,):
        raise ValueError(f"{name} must have shape [..., {state_count}], not {list(tensor.shape)}")


def check_distributions(transitions: Table, active: Tensor) -> None:
    """Only the rows that are `active` [S · A] must sum to 1."""
    checks.require_non_negative("transition probabilities", transitions.values)
    sums = transitions.sum_rows()
    invalid = ((sums - 1).abs() > ROW_SUM_TOLERANCE) & active
    if invalid.any():
        *member, pair = invalid.nonzero()[0].tolist()
        state, action = divmod(pair, transitions.action_count)
        raise ValueError(
            f"transitions must be distributions, but row {[*member, state, action]} sums to "
            f"{sums[invalid][0].item():g} (state {state}, action {action})"
        )


def compute_batch_shape(
    transitions: Table, rewards: Tensor, radius: Tensor, tables: dict[str, Table]
) -> torch.Size:
    """Also checks that `tables` match `transitions`."""
    for name, table in tables.items():
        if table.shape != transitions.shape:
            raise ValueError(
                f"{name} must have shape {list(transitions.shape)} to match transitions, "
                f"not {list(table.shape)}"
            )
    return checks.broadcast_batch_shapes(
        transitions=transitions.values.shape[:-1],
        rewards=rewards.shape[:-2],
        radius=radius.shape[:-1],
        **{name: table.values.shape[:-1] for name, table in tables.items()},
    )
