"""Audits of observations, delays and limits, against worst cases in closed form."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from audit_cases import HORIZON, SMALL, LinearReward, ScalarEnv, audit, idle

from rhucrl.auditing import evaluate_policies
from rhucrl.envs import build_task
from rhucrl.policies import load_policy
from rhucrl.policy import Policy
from rhucrl.settings.audit import AuditSettings
from rhucrl.settings.env import AdversarySettings, EnvSettings

WEIGHTS = torch.linspace(-1, 1.5, 17)[:, None]
SENSORS = AdversarySettings("observation", 1.0, bounds=[0.05])


class ManySensors(gym.Env):
    """Rewards the action times a sign, which is drawn at each step and shown in the last column."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (18,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw_observation(), {}

    def step(self, action):
        reward = self.sign * float(action[0])
        return self.draw_observation(), reward, False, False, {}

    def draw_observation(self):
        self.sign = self.np_random.choice([-1.0, 1.0])
        return np.float32([0] * 17 + [self.sign])


def apply_weights(observations):
    return observations[:, :17] @ WEIGHTS


def apply_weights_in_numpy(observations):
    return np.asarray(observations)[:, :17] @ WEIGHTS.numpy()


def apply_weights_with_rounding(observations):
    return (apply_weights(observations) * 1000).round() / 1000


@pytest.mark.parametrize(
    "policy", [apply_weights, apply_weights_in_numpy, apply_weights_with_rounding]
)
def test_search_over_actions_finds_the_worst_of_many_corners(policy):
    result = audit(ManySensors, SENSORS, policy, attackers=["random", "trained"], updates=64)
    expected = -HORIZON * 0.05 * WEIGHTS.abs().sum().item()
    returns = result.to_summary()["attackers"]
    assert returns["trained"] == pytest.approx(expected, rel=0.01)
    assert abs(returns["random"]) < 0.1 * abs(expected)


def test_gradient_attacker_opposes_the_action():
    def policy(observations):
        return apply_weights(observations) + 0.4 * observations[:, 17:]

    result = audit(ManySensors, SENSORS, policy, attackers=["gradient"])
    expected = HORIZON * (0.4 - 0.05 * (0.4 + WEIGHTS.abs().sum().item()))
    assert result.robust.mean == pytest.approx(expected, rel=1e-4)


def test_attack_on_a_discrete_policy_flips_its_action():
    class Choice(ManySensors):
        action_space = gym.spaces.Discrete(2)

        def step(self, action):
            return super().step([2 * action - 1])

    def policy(observations):
        return (apply_weights(observations) + 0.2 * observations[:, 17:] > 0).long()

    result = audit(Choice, SENSORS, policy, attackers=["gradient"])
    assert (result.nominal.mean, result.robust.mean) == (HORIZON, -HORIZON)


def test_policy_state_accumulates_the_shifted_observations():
    class Accumulator(Policy):
        def create_state(self, batch_size):
            return torch.zeros(batch_size, 1)

        def __call__(self, observation, state):
            return state + observation, state + observation

    result = audit(LinearReward, SENSORS, Accumulator(), attackers=["constant"])
    assert result.robust.mean == pytest.approx(-0.05 * HORIZON * (HORIZON + 1) / 2)


def test_grid_finds_the_longest_delay_and_skips_no_default_attacker():
    delay = AdversarySettings("delay", 1.0, max_steps=3)
    summary = audit(LinearReward, delay, lambda observations: observations + 1).to_summary()
    assert summary["worst_parameters"] == {"delay": 3}
    assert (summary["robust_return"], summary["skipped_attackers"]) == (HORIZON - 3, {})


def test_trained_attacker_keeps_the_worst_delay_of_a_combination():
    parts = {"delay": 1.0, "observation": 1.0}
    combined = AdversarySettings("combined", 1.0, parts=parts, max_steps=3, bounds=[0.5])
    result = audit(LinearReward, combined, lambda x: x + 1, attackers=["constant", "trained"])
    assert result.to_summary()["attackers"]["trained"] == pytest.approx(0.5 * (HORIZON - 3))


class Drift(ScalarEnv):
    """Rewards moving up, so an attack on the return moves away from an upper limit."""

    def sample_start(self):
        return self.np_random.uniform(0, 1)

    def apply_push(self, push):
        self.x += 0.1 * push
        return push, False


def summarize_drift(limit, horizon=HORIZON, **settings):
    task = build_task(EnvSettings(horizon=horizon, limits={"0": [-np.inf, limit]}), Drift)
    settings = AuditSettings(**SMALL | settings)
    policies, adversary = (
        {0: load_policy(idle, task, settings)},
        AdversarySettings("noisy_action", 0.5),
    )
    return evaluate_policies(policies, task, adversary, settings)[0].to_summary()


@pytest.mark.parametrize("attacker", ["constant", "trained"])
@pytest.mark.parametrize(("limit", "nominal", "worst"), [(0.8, 0.2, 1), (1.7, 0, 0.3), (2.1, 0, 0)])
def test_attackers_search_for_violations_apart_from_the_return(attacker, limit, nominal, worst):
    """Pushing up for a whole episode adds 1 to a start that is uniform in [0, 1]."""
    summary = summarize_drift(limit, attackers=[attacker], episodes=100)
    assert summary["robust_return"] == pytest.approx(-0.5 * HORIZON)
    for prefix, expected in (("nominal_", nominal), ("", worst)):
        low, high = summary[f"{prefix}violation_interval"]
        assert low <= summary[f"{prefix}violation_rate"] <= high < low + 0.2
        assert low <= expected <= high


def test_recorded_episode_is_thinned_and_shows_the_attack():
    summary = summarize_drift(9, horizon=300, attackers=["constant"])
    recorded = json.loads(json.dumps(summary, allow_nan=False))["recorded_episode"]
    assert recorded["limits"] == {"observation": [None, 9]}
    nominal, attacked = recorded["nominal"], recorded["attacked"]
    assert (len(attacked["steps"]), attacked["steps"][-1]) == (100, 299)
    shift = np.subtract(*(each["observations"]["observation"] for each in (nominal, attacked)))
    assert shift == pytest.approx(0.05 * np.array(attacked["steps"]), abs=1e-4)
    assert attacked["actions"] == {"action": [0] * 100}
