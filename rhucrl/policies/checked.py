"""A wrapper that converts a policy's inputs and validates its outputs at every step."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rhucrl.envs import Task
from rhucrl.errors import InputError
from rhucrl.policies.errors import describe_error
from rhucrl.policy import Policy


class StatelessPolicy(Policy):
    """A function from observations to actions."""

    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        self.function = function

    def __call__(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return self.function(observation), state


class CheckedPolicy(Policy):
    """Returns valid float32 actions [n, act], with one column for a discrete space.

    Actions keep their gradient only if the observations require one.
    `details` holds JSON values for the summary, such as the statistics file that was used.
    """

    def __init__(self, policy: Policy, task: Task, details: dict[str, Any]) -> None:
        self.policy, self.details = policy, details
        self._action_space, self._action_size = task.action_space, task.action_size
        self._required_dtype: torch.dtype | None = None

    def create_state(self, batch_size: int) -> Tensor:
        state = _to_tensor(self.policy.create_state(batch_size)).detach()
        if state.ndim != 2 or len(state) != batch_size:
            raise InputError(
                f"the policy's create_state({batch_size}) must return a tensor of shape "
                f"[{batch_size}, state_size], not {list(state.shape)}"
            )
        return state.clone() if state.is_floating_point() else state.double()

    def __call__(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        try:
            action, next_state = self._call_with_accepted_dtype(observation, state)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"the policy doesn't fit the environment: on a batch of observations of shape "
                f"{list(observation.shape)} it failed with {describe_error(error)}"
            ) from error
        if next_state.shape != state.shape:
            raise InputError(
                f"the policy returned a next state of shape {list(next_state.shape)} "
                f"for a state of shape {list(state.shape)}"
            )
        return self._validate_action(action, observation), next_state.to(state, copy=True)

    def _call_with_accepted_dtype(self, observation: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        """Keep the observation's precision, unless the policy only runs in the other one."""
        dtype = self._required_dtype or observation.dtype
        try:
            return self._call_policy(observation, state, dtype)
        except InputError:
            raise
        except Exception as error:
            other_dtype = torch.float32 if dtype == torch.float64 else torch.float64
            try:
                outputs = self._call_policy(observation, state, other_dtype)
            except Exception:
                raise error from None
            self._required_dtype = other_dtype
            return outputs

    def _call_policy(
        self, observation: Tensor, state: Tensor, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        # The policy gets copies, since it might modify its arguments in place.
        with torch.set_grad_enabled(observation.requires_grad):
            outputs = self.policy(observation.to(dtype, copy=True), state.clone())
        if not isinstance(outputs, tuple | list) or len(outputs) != 2:
            raise InputError(
                f"a rhucrl.Policy must return (action, next_state), not {type(outputs).__name__}"
            )
        action, next_state = map(_to_tensor, outputs)
        return action if observation.requires_grad else action.detach(), next_state.detach()

    def _validate_action(self, action: Tensor, observation: Tensor) -> Tensor:
        row_count, space = len(observation), self._action_space
        has_batch_axis = row_count == 1 or action.shape[:1] == (row_count,)
        if not has_batch_axis or action.numel() != row_count * self._action_size:
            raise InputError(
                f"the policy doesn't fit the environment: for {row_count} observations it gave "
                f"actions of shape {list(action.shape)}, but the action space is {space}"
            )
        if isinstance(space, spaces.Box) and action.ndim == 1 and not action.is_floating_point():
            raise InputError(
                "the policy doesn't fit the environment: it gave discrete actions, "
                f"but the action space is {space}"
            )
        action = action.reshape(row_count, self._action_size).to("cpu", torch.float32, copy=True)
        values = action.detach().numpy()
        if isinstance(space, spaces.Discrete):
            is_valid = (values >= space.start) & (values < space.start + space.n)
            is_valid &= values == values.round()
        else:
            is_valid = np.isfinite(values)
        if not is_valid.all():
            row, column = np.argwhere(~is_valid)[0]
            value = "NaN" if np.isnan(values[row, column]) else f"{values[row, column]:g}"
            expected = f"in {space}" if isinstance(space, spaces.Discrete) else "finite"
            inputs = np.array2string(observation[row].detach().numpy(), precision=3, threshold=12)
            raise InputError(
                f"the policy returned {value}, which is not {expected}, for observation {inputs}"
            )
        return action


def _to_tensor(values: Any) -> Tensor:
    return values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
