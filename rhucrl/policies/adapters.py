"""Wrappers that give a policy the semantics of one episode for each row of a batch."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rhucrl.errors import InputError
from rhucrl.policies.variables import Variable
from rhucrl.policy import Policy

HIDDEN_STATE_MESSAGE = (
    "the policy's actions depend on earlier calls, through state that can't be copied for each "
    "episode. Subclass rhucrl.Policy, and keep all memory in its `state` argument"
)


class PolicyWrapper(Policy):
    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    def create_state(self, batch_size: int) -> Tensor:
        return self.policy.create_state(batch_size)


class EvalModePolicy(PolicyWrapper):
    """Takes `modules` out of training mode for the duration of each call."""

    def __init__(self, policy: Policy, modules: list[nn.Module]) -> None:
        super().__init__(policy)
        self._modules = modules

    def __call__(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        # `eval()` raises on exported modules, and `train()` would not restore mixed modes.
        for module in self._modules:
            module.training = False
        try:
            return self.policy(observation, state)
        finally:
            for module in self._modules:
                module.training = True


class RowwisePolicy(PolicyWrapper):
    """Passes batches of one row, to a policy that would otherwise mix the rows."""

    def __call__(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        outputs = map(self.policy, observation.split(1), state.split(1))
        actions, next_states = zip(*outputs, strict=True)
        return torch.cat(actions), torch.cat(next_states)


class HiddenStatePolicy(Policy):
    """Gives each episode its own copy of the `variables` that a stateless `policy` modifies.

    A row of the state holds the pickled values, one byte in each of `state_size` columns.
    """

    def __init__(self, policy: Policy, variables: list[Variable], state_size: int) -> None:
        self._policy, self._variables, self._state_size = policy, variables, state_size
        self._initial_state = self._save_variables()

    def create_state(self, batch_size: int) -> Tensor:
        return self._initial_state.repeat(batch_size, 1)

    def __call__(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        actions, next_states = [], []
        for row, row_state in zip(observation.split(1), state, strict=True):
            with self._load_variables(row_state):
                actions.append(self._policy(row, torch.zeros(1, 0))[0])
                next_states.append(self._save_variables())
        return torch.cat(actions), torch.stack(next_states)

    def apply_reset(self, reset: Callable[[], Any]) -> None:
        """Start episodes from the values that the callable's own `reset` method assigns."""
        with self._load_variables(self._initial_state):
            try:
                reset()
            except TypeError as error:  # it needs arguments
                raise InputError(HIDDEN_STATE_MESSAGE) from error
            self._initial_state = self._save_variables()

    @contextmanager
    def _load_variables(self, row_state: Tensor) -> Iterator[None]:
        original_values = [variable.get_value() for variable in self._variables]
        self._set_values(pickle.loads(row_state.byte().numpy().tobytes()))
        try:
            yield
        finally:
            self._set_values(original_values)

    def _set_values(self, values: list[Any]) -> None:
        for variable, value in zip(self._variables, values, strict=True):
            variable.set_value(value)

    def _save_variables(self) -> Tensor:
        content = pickle.dumps([variable.get_value() for variable in self._variables])
        if len(content) > self._state_size:
            raise InputError(HIDDEN_STATE_MESSAGE)
        padded = np.frombuffer(content.ljust(self._state_size, b"\0"), np.uint8)
        return torch.from_numpy(padded.astype(np.float32))


class MonitoredPolicy(PolicyWrapper):
    """Periodically calls `is_unchanged`, to detect hidden state that only rare inputs modify."""

    def __init__(self, policy: Policy, is_unchanged: Callable[[], bool]) -> None:
        super().__init__(policy)
        self._is_unchanged, self._call_count, self._next_check = is_unchanged, 0, 16

    def __call__(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        self._call_count += 1
        if self._call_count == self._next_check:
            self._next_check += min(self._call_count, 512)
            if not self._is_unchanged():
                raise InputError(HIDDEN_STATE_MESSAGE)
        return self.policy(observation, state)
