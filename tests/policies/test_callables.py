"""Callables and Policy subclasses act in a batch as they would in separate episodes."""

import functools
import itertools
from collections import deque

import gymnasium as gym
import numpy as np
import pytest
import torch
from policy_helpers import (
    OBSERVATIONS,
    SampledEnv,
    compute_actions,
    load,
    run_sequences,
    sample_sequences,
)

import rhucrl
from rhucrl.errors import InputError
from rhucrl.policy import Policy


class Integral(Policy):
    def create_state(self, batch_size):
        return torch.ones(batch_size, 1)

    def __call__(self, observation, state):
        state += observation[:, :1]
        return 0.1 * state, state


@pytest.mark.parametrize("source", [Integral(), Integral, f"{__name__}:Integral"])
def test_policy_subclass_carries_state(source):
    sequences = sample_sequences()
    expected = 0.1 * (1 + sequences[..., :1].cumsum(0))
    assert run_sequences(load(source), sequences) == pytest.approx(expected.numpy(), abs=1e-6)


def make_closure():
    total = 0.0

    def compute_action(observation):
        nonlocal total
        total = total + np.asarray(observation)[:, :1]
        return total

    return compute_action


def make_partial():
    def compute_action(observation, history):
        history.append(observation[:, :1])
        return history[0]

    return functools.partial(compute_action, history=deque(maxlen=3))


def make_global_function():
    namespace = {"errors": []}
    exec("def act(x):\n errors.append(float(x[0, 0]))\n return [sum(errors)]", namespace)
    return namespace["act"]


class Derivative:
    def compute_action(self, observation):
        previous, self.previous = getattr(self, "previous", observation), observation
        return (observation - previous)[:, :1]


class Hysteresis:
    __slots__ = ("is_on",)

    def __init__(self):
        self.is_on = False

    def __call__(self, observation):
        value = np.asarray(observation)[:, 0]
        self.is_on = (value > 0.5) | (self.is_on & (value > -0.5))
        return self.is_on.astype(float)


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.cell, self.hidden = torch.nn.GRUCell(3, 1), None

    def forward(self, observation):
        self.hidden = self.cell(observation, self.hidden).detach()
        return self.hidden


@pytest.mark.parametrize(
    "make_callable",
    [
        make_closure,
        make_partial,
        make_global_function,
        lambda: Derivative().compute_action,
        Hysteresis,
        Recurrent,
    ],
)
def test_hidden_state_is_separate_for_each_episode(make_callable):
    sequences, function = sample_sequences(), make_callable()
    expected = np.zeros((*sequences.shape[:2], 1))
    for episode in range(sequences.shape[1]):
        reference = make_callable()
        for step, row in enumerate(sequences[:, episode]):
            expected[step, episode] = np.asarray(reference(row[None])).item()

    policy = load(function)
    assert policy.details == {"hidden_state": True}
    assert run_sequences(policy, sequences) == pytest.approx(expected, abs=1e-6)
    # The caller's object is still at the start of an episode.
    assert np.asarray(function(sequences[0, :1])).item() == pytest.approx(expected[0, 0].item())


def test_reset_method_starts_each_episode():
    class Accumulator:
        total = 5.0

        def reset(self):
            self.total = 0.0

        def __call__(self, observation):
            self.total = self.total + observation[:, :1]
            return self.total

    assert compute_actions(load(Accumulator())) == pytest.approx(OBSERVATIONS[:, :1].numpy())


def test_state_that_cannot_be_copied_is_refused():
    class AttributeMemory(Policy):
        count = 0

        def __call__(self, observation, state):
            self.count += 1
            return observation[:, :1] * self.count, state

    counter = itertools.count()
    for source in (lambda x: x[:, :1] * next(counter), AttributeMemory):
        with pytest.raises(InputError, match=r"rhucrl\.Policy"):
            load(source)


def test_latch_that_only_rare_inputs_set_is_refused():
    latch = []

    def compute_action(observation):
        latch.extend([True] if observation.abs().max() > 100 else [])
        return observation[:, :1] + len(latch)

    policy = load(compute_action)
    with pytest.raises(InputError, match=r"rhucrl\.Policy"):
        run_sequences(policy, 1000 * sample_sequences(step_count=40))


def test_noise_and_logging_are_not_hidden_state():
    generator, batch_sizes = np.random.default_rng(0), []

    def compute_action(observation):
        batch_sizes.append(len(observation))
        return generator.normal(size=len(observation)) + np.random.normal(size=len(observation))

    actions = compute_actions(load(compute_action), torch.zeros(2000, 3))
    assert actions.var() == pytest.approx(2, rel=0.1)
    assert batch_sizes[-1] == 2000


def test_rows_of_a_batch_are_never_mixed():
    policy = load(lambda x: x[:, :1] / x.norm())
    expected = OBSERVATIONS[:, :1] / OBSERVATIONS.norm(dim=1, keepdim=True)
    assert compute_actions(policy) == pytest.approx(expected.numpy())


@pytest.mark.parametrize("wrap", [lambda module: module, lambda module: lambda x: module(x)])
def test_module_runs_in_eval_mode_and_is_left_unchanged(wrap):
    layers = torch.nn.BatchNorm1d(3), torch.nn.Dropout(), torch.nn.Linear(3, 1).eval()
    module = torch.nn.Sequential(*layers)
    actions = compute_actions(load(wrap(module)))
    assert [each.training for each in module.modules()] == [True, True, True, False]
    assert module[0].num_batches_tracked == 0
    assert actions == pytest.approx(module.eval()(OBSERVATIONS).detach().numpy())


def test_float64_observations_keep_their_precision():
    space = gym.spaces.Box(1e8 - 1, 1e8 + 1, (3,), np.float64)
    policy = load(lambda x: x[:, :1] - 1e8, lambda: SampledEnv(space))
    actions = compute_actions(policy, OBSERVATIONS.double() + 1e8)
    assert actions == pytest.approx(OBSERVATIONS[:, :1].numpy(), abs=1e-6)


@pytest.mark.parametrize("policy_dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("observation_dtype", [torch.float32, torch.float64])
def test_policy_for_one_precision_accepts_both(policy_dtype, observation_dtype):
    gains = torch.tensor([[1.0], [2.0], [3.0]])
    policy = load(lambda x: x @ gains.to(policy_dtype))
    actions = compute_actions(policy, OBSERVATIONS.to(observation_dtype))
    assert actions == pytest.approx((OBSERVATIONS @ gains).numpy(), abs=1e-6)


def test_policy_cannot_modify_the_observations():
    observations = OBSERVATIONS.clone()
    compute_actions(load(lambda x: x.add_(0.5).numpy()[:, 0]), observations)
    assert torch.equal(observations, OBSERVATIONS)


class WrongStateShape(Integral):
    def create_state(self, batch_size):
        return torch.zeros(batch_size)


class NoNextState(Policy):
    def __call__(self, observation, state):
        return observation[:, :1]


@pytest.mark.parametrize(
    ("env", "source", "message"),
    [
        ("Pendulum-v1", lambda x: x, r"shape \[4, 3\]"),
        ("Pendulum-v1", lambda x: -x[2], "doesn't fit"),
        ("Pendulum-v1", lambda x: None, "doesn't fit"),
        ("Pendulum-v1", lambda x: x.argmax(-1), "discrete actions"),
        ("Pendulum-v1", lambda x: x[:, :1] / 0, "inf, which is not finite"),
        ("CartPole-v1", lambda x: 0 * x[:, 0] + 0.5, r"0.5, which is not in Discrete\(2\)"),
        ("CartPole-v1", lambda x: np.full(len(x), 2), "2, which is not in Discrete"),
        ("Pendulum-v1", WrongStateShape, "create_state"),
        ("Pendulum-v1", NoNextState, r"\(action, next_state\)"),
        ("Pendulum-v1", Policy, "must implement"),
        ("Pendulum-v1", Hysteresis, "must subclass"),
        ("Pendulum-v1", "torch:absent", "can't be imported"),
        ("Pendulum-v1", "math:pi", "not float"),
    ],
)
def test_invalid_policy_is_refused(env, source, message):
    with pytest.raises(InputError, match=message):
        load(source, env)


def test_nan_after_loading_is_refused():
    policy = load(lambda x: torch.where(x[:, 2:].abs() > 3, torch.nan, 0.0))
    with pytest.raises(InputError, match="returned NaN"):
        compute_actions(policy, 4 * OBSERVATIONS)


class ActionReward(gym.Env):
    """Observes 0.5 at every step, and rewards the action."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return np.float32([0.5]), {}

    def step(self, action):
        return np.float32([0.5]), float(action[0]), False, False, {}


def test_audit_of_a_policy_subclass(tmp_path):
    overrides = "env.horizon=4", "adversary=none", "audit.episodes=2"
    result = rhucrl.audit(Integral, ActionReward, *overrides, out=tmp_path, progress=False)
    assert result.nominal_return == pytest.approx(0.15 + 0.2 + 0.25 + 0.3)


def test_planner_branches_the_state_of_a_policy(tmp_path):
    """The executed action is the mean of the policy's and the attack, which is -1 at worst."""
    overrides = (
        "env.horizon=4",
        "audit.episodes=2",
        "audit.attackers=[planner]",
        "audit.effort=0.01",
    )
    adversary = {"name": "noisy_action", "strength": 0.5}
    result = rhucrl.audit(
        Integral, ActionReward, *overrides, adversary=adversary, out=tmp_path, progress=False
    )
    assert result.robust_return == pytest.approx(0.5 * 0.9 - 0.5 * 4)
