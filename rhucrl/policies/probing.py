"""Testing how a policy behaves, and wrapping it so that a batch acts as independent episodes."""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rhucrl.envs import Task, seed_global_generators
from rhucrl.envs.actions import sample_action
from rhucrl.errors import InputError
from rhucrl.policies.adapters import (
    HIDDEN_STATE_MESSAGE,
    EvalModePolicy,
    HiddenStatePolicy,
    MonitoredPolicy,
    RowwisePolicy,
)
from rhucrl.policies.checked import CheckedPolicy, StatelessPolicy
from rhucrl.policies.variables import References, Snapshot, Variable
from rhucrl.policy import Policy

EPISODE_COUNT, STEP_COUNT = 6, 16  # of the sampled observations
MONITORED_ROW_COUNT = 4
MAX_STATE_SIZE = 2**18


def sample_observations(task: Task) -> Tensor:
    """Observations [n, obs] of short episodes, each under one constant random action."""
    observations, generator = [], np.random.default_rng(0)
    with task.borrow_env() as env:
        for seed in range(EPISODE_COUNT):
            observations.append(np.array(env.reset(seed=seed)[0]))
            action = sample_action(task.actions, generator)
            for _ in range(STEP_COUNT):
                observation, _, terminated, truncated, _ = env.step(action)
                if terminated or truncated or not np.isfinite(observation).all():
                    break
                observations.append(np.array(observation))
    return torch.from_numpy(np.stack(observations))


def check_batch(policy: Policy, task: Task, observations: Tensor) -> None:
    # With more rows than columns, a policy for single observations can't pass by accident.
    row_count = max(min(task.observation_size, 64), task.action_size) + 1
    row_count += row_count == task.observation_size
    policy(observations[0].expand(row_count, -1), policy.create_state(row_count))


def adapt_policy(policy: Policy, task: Task, observations: Tensor) -> CheckedPolicy:
    """Handle training mode, hidden state and mixing of rows, as far as `policy` shows them."""
    references = References(policy)
    snapshot = Snapshot(references.variables)
    training_modules = [module for module in references.modules if module.training]
    unchecked = EvalModePolicy(policy, training_modules) if training_modules else policy
    checked = CheckedPolicy(unchecked, task, {})
    adapted: Policy = checked

    probe = _Probe(observations, references.generators)
    actions = probe.run(adapted)
    has_hidden_state = not _are_close(probe.run(adapted, reverse=True), actions)
    if has_hidden_state:
        if not isinstance(policy, StatelessPolicy):
            raise InputError(HIDDEN_STATE_MESSAGE)
        # The calls may have created further variables.
        variables = references.variables + References(policy).variables
        growth_factor = math.ceil(task.horizon / len(observations))
        adapted = _isolate_state(adapted, variables, snapshot, growth_factor)
        if not _are_close(probe.run(adapted, carry_state=True), actions):
            raise InputError(HIDDEN_STATE_MESSAGE)
        owner = getattr(policy.function, "__self__", policy.function)
        if callable(reset := getattr(owner, "reset", None)):
            adapted.apply_reset(reset)
    check_batch(adapted, task, observations)
    if not has_hidden_state and probe.mixes_rows(adapted, actions):
        adapted = RowwisePolicy(adapted)

    stride = math.ceil(len(observations) / MONITORED_ROW_COUNT)
    monitor = _Probe(observations[::stride], references.generators)
    expected = monitor.run(adapted)
    inner = unchecked if adapted is checked else adapted  # validate each call only once
    monitored = MonitoredPolicy(inner, lambda: _are_close(monitor.run(adapted), expected))
    return CheckedPolicy(monitored, task, {"hidden_state": True} if has_hidden_state else {})


class _Probe:
    """Runs a policy on fixed observations, with the same random numbers at each call."""

    def __init__(self, observations: Tensor, generators: list[Any]) -> None:
        self._observations, self._generators = observations, generators
        self._generator_states = [_get_generator_state(each) for each in generators]

    def run(
        self, policy: Policy, reverse: bool = False, carry_state: bool = False
    ) -> list[Tensor | None]:
        """The action for each row. None where it fails: the policy may never reach that state."""
        actions: list[Tensor | None] = [None] * len(self._observations)
        indices, state = range(len(actions)), policy.create_state(1)
        for index in reversed(indices) if reverse else indices:
            with self._fix_random_numbers():
                state = state if carry_state else policy.create_state(1)
                with suppress(InputError):
                    actions[index], state = policy(self._observations[index, None], state)
        return actions

    def mixes_rows(self, policy: Policy, actions: list[Tensor | None]) -> bool:
        """Whether a batch gives other actions than its rows do alone, as after `x - x.mean()`."""
        indices = [index for index, action in enumerate(actions) if action is not None]
        if len(indices) < 2:
            return False
        batch = self._observations[indices]
        first, second = (policy(batch, policy.create_state(len(batch)))[0] for _ in range(2))
        expected = torch.cat([action for action in actions if action is not None])
        # Batched and single matrix products round differently.
        matches = torch.allclose(first, expected, rtol=0, atol=1e-3 * float(expected.abs().max()))
        return torch.equal(first, second) and not matches  # a stochastic policy never matches

    @contextmanager
    def _fix_random_numbers(self) -> Iterator[None]:
        current_states = [_get_generator_state(each) for each in self._generators]
        for generator, state in zip(self._generators, self._generator_states, strict=True):
            _set_generator_state(generator, state)
        try:
            with seed_global_generators(0):
                yield
        finally:
            for generator, state in zip(self._generators, current_states, strict=True):
                _set_generator_state(generator, state)


def _isolate_state(
    policy: Policy, variables: list[Variable], snapshot: Snapshot, growth_factor: int
) -> HiddenStatePolicy:
    """Restore the variables that the probe modified, and move them into the state tensor.

    In a whole episode, a history may reach `growth_factor` times its size after the probe.
    """
    modified = list({each.key: each for each in variables if snapshot.is_modified(each)}.values())
    byte_count = sum(len(variable.serialize()) for variable in modified)
    for variable in modified:
        snapshot.restore(variable)
    state_size = min((growth_factor + 1) * byte_count + 256, MAX_STATE_SIZE)
    return HiddenStatePolicy(policy, modified, state_size)


def _are_close(first: list[Tensor | None], second: list[Tensor | None]) -> bool:
    return all(
        one is other if one is None or other is None else torch.allclose(one, other, 1e-5, 1e-7)
        for one, other in zip(first, second, strict=True)
    )


def _get_generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)
