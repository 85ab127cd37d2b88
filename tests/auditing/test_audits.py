"""Whole audits, against worst cases that can be worked out by hand."""

import threading

import gymnasium as gym
import numpy as np
import pytest
import torch
from audit_cases import (
    HORIZON,
    SMALL,
    CosineReward,
    LinearReward,
    RandomSign,
    SequenceMatch,
    TerminalPenalty,
    TwoParameters,
    audit,
    task_of,
)

from rhucrl.attackers import Attacker
from rhucrl.attackers.q_learning import QLearningAttacker
from rhucrl.auditing import check_audit, evaluate_policies
from rhucrl.errors import InputError
from rhucrl.plugins import register_class
from rhucrl.policies import load_policy
from rhucrl.policy import Policy
from rhucrl.settings.audit import AuditSettings
from rhucrl.settings.env import AdversarySettings


def test_constant_attacker_finds_the_worst_corner():
    summary = audit(LinearReward, attackers=["constant", "random"]).to_summary()
    assert summary["nominal_return"] == 0
    assert summary["worst_attacker"] == "constant"
    assert summary["robust_return"] == -0.5 * HORIZON
    assert abs(summary["attackers"]["random"]) < 2


def test_bang_bang_attacker_opposes_the_agent():
    result = audit(CosineReward, policy=torch.cos, attackers=["bang_bang"])
    assert result.nominal.mean == pytest.approx(HORIZON)
    assert result.robust.mean == pytest.approx(0)


def test_trained_attacker_finds_what_scripts_cannot():
    returns = audit(CosineReward, attackers=["constant", "bang_bang", "trained"]).to_summary()[
        "attackers"
    ]
    assert returns.pop("trained") == pytest.approx(-0.5 * HORIZON)
    assert min(returns.values()) > -0.3 * HORIZON


def test_planner_waits_for_the_time_limit():
    result = audit(TerminalPenalty, attackers=["planner"], plan_every=1, discount=0.5)
    returns = result.to_summary()["attackers"]
    assert returns["trained"] == pytest.approx(-10)
    assert returns["planner"] == pytest.approx(-10 - 0.1 * (HORIZON - 1))


def test_no_attacker_profits_from_luck_or_foresight():
    """Choosing on the scored episodes would give about -1.5, and foreseeing the coin -10."""
    results = [
        audit(
            RandomSign, seed=seed, attackers=["bang_bang"], search_steps=44 * 8 * HORIZON
        ).robust.mean
        for seed in range(8)
    ]
    assert abs(np.mean(results)) < 0.7
    planned = audit(RandomSign, attackers=["planner"], updates=8, lookahead=1, plan_every=1)
    assert planned.to_summary()["attackers"]["planner"] > -4


@pytest.mark.parametrize(
    ("env", "worst"), [(SequenceMatch, -2), (TerminalPenalty, -10 - 0.1 * (HORIZON - 1))]
)
def test_beam_finds_the_optimum_with_no_help_from_training(env, worst):
    result = audit(
        env, attackers=["beam"], plan_every=1, beam_width=12, training_steps=1, updates=1
    )
    returns = result.to_summary()["attackers"]
    assert returns["beam"] == pytest.approx(worst)
    assert returns["trained"] > worst + 0.5


def test_beam_gains_nothing_from_lucky_paths():
    """Its search picks paths on which nearly every coin, or every random action, fell its way."""
    settings = {"attackers": ["beam"], "plan_every": 1, "beam_width": 8, "updates": 1}
    assert audit(RandomSign, **settings).to_summary()["attackers"]["beam"] > -4

    generator = np.random.default_rng(0)
    result = audit(LinearReward, policy=lambda x: generator.choice([-1.0, 1.0], len(x)), **settings)
    assert result.to_summary()["attackers"]["beam"] > -0.5 * HORIZON - 4


def test_planner_is_skipped_where_state_is_hidden():
    class Hidden(LinearReward):
        def sample_start(self):
            self.store = threading.local()
            self.store.total = self.np_random.random()
            return 0.0

        def apply_push(self, push):
            self.store.total += push
            return self.store.total, False

    summary = audit(Hidden, attackers=["planner"], training_steps=100, updates=8).to_summary()
    assert list(summary["attackers"]) == ["trained"]
    assert "restored" in summary["skipped_attackers"]["planner"]


def test_nominal_return_equals_a_plain_gymnasium_loop():
    def policy(observations):
        return (observations[:, 0] > 0).long()

    result = audit("CartPole-v1", AdversarySettings(), policy, parallel=3)
    env, lengths = gym.make("CartPole-v1", max_episode_steps=HORIZON), []
    for seed in result.results[0].episode_seeds.tolist():
        observation, done, length = env.reset(seed=seed)[0], False, 0
        while not done:
            observation, _, *ends, _ = env.step(int(observation[0] > 0))
            done, length = any(ends), length + 1
        lengths.append(length)
    assert len(set(lengths)) > 1
    assert result.robust.mean == result.nominal.mean == np.mean(lengths)


def test_discrete_policy_is_toppled():
    def balance(observations):
        return (observations[:, 2] + observations[:, 3] > 0).long()

    adversary = AdversarySettings("probabilistic_action", 0.9)
    result = audit("CartPole-v1", adversary, balance, updates=50, lookahead=5, plan_every=5)
    assert result.nominal.mean == HORIZON
    assert result.robust.mean < 13


def test_same_seed_gives_the_same_audit():
    first, again, other = (
        audit("Pendulum-v1", seed=seed, updates=8).to_summary() for seed in (0, 0, 1)
    )
    assert first == again != other


def test_explicit_episode_counts_are_exact():
    steps = []

    class Counting(LinearReward):
        def apply_push(self, push):
            steps.append(push)
            return push, False

    def count_steps(training_episodes):
        steps.clear()
        audit(Counting, attackers=["trained"], training_episodes=training_episodes, updates=8)
        return len(steps)

    assert count_steps(50) - count_steps(7) == 43 * HORIZON
    summary = audit(
        LinearReward,
        attackers=["planner", "beam"],
        episodes=9,
        updates=8,
        lookahead=1,
        beam_width=2,
    ).to_summary()
    assert summary["attacker_episodes"] == {"trained": 9, "planner": 9, "beam": 9}


@pytest.mark.parametrize(("reward", "expected"), [(-1.0, -HORIZON), (1.0, 0)])
def test_divergence_never_improves_a_return(reward, expected):
    class Diverging(LinearReward):
        def apply_push(self, push):
            return (np.nan if push < -0.4 else reward), False

    summary = audit(Diverging, attackers=["constant", "random"]).to_summary()
    assert summary["robust_return"] == expected
    assert summary["attackers"]["random"] <= reward * HORIZON
    assert summary["diverged_episodes"] > 0


def test_robust_return_is_never_above_the_nominal_one():
    class AnyPushHelps(LinearReward):
        def apply_push(self, push):
            return abs(push), False

    summary = audit(AnyPushHelps, attackers=["bang_bang"], strengths=[0.2]).to_summary()
    assert summary["attackers"]["bang_bang"] == pytest.approx(0.5 * HORIZON)
    assert summary["worst_attacker"] == "none"
    assert [point["robust_return"] for point in summary["strength_curve"]] == [0, 0, 0]


def test_nominal_return_is_no_bound_where_the_range_excludes_it():
    adversary = AdversarySettings("parameter", 1, ranges={"depth": [0.1, 0.5]})
    assert audit(TwoParameters, adversary).robust.mean == pytest.approx(HORIZON * (0.3 - 0.5))


def test_termination_rates_have_exact_intervals():
    summary = audit(TerminalPenalty, attackers=["constant"]).to_summary()
    assert (summary["nominal_termination_rate"], summary["termination_rate"]) == (0, 1)
    assert summary["termination_interval"] == pytest.approx([0.025 ** (1 / 8), 1])
    assert summary["nominal_termination_interval"] == pytest.approx([0, 1 - 0.025 ** (1 / 8)])


@pytest.mark.parametrize("attacker", ["planner", "beam"])
def test_policy_state_follows_branches(attacker, monkeypatch):
    monkeypatch.setattr(QLearningAttacker, "__call__", lambda _, env: torch.ones_like(env.action))

    class Integrating(Policy):
        """Pushes by minus a tenth of the sum of its observations."""

        def create_state(self, batch_size):
            return torch.zeros(batch_size, 1)

        def __call__(self, observation, state):
            return -0.1 * (state + observation), state + observation

    class PushObserved(LinearReward):
        """A push pays at once, and the controller's response to it pays for ever."""

        def apply_push(self, push):
            self.x = push
            return push, False

    settings = {"attackers": [attacker], "training_steps": 1, "updates": 1, "lookahead": HORIZON}
    summary = audit(PushObserved, policy=Integrating(), beam_width=2, **settings).to_summary()
    # The sum of pushes follows s' = 0.95 s + 0.5 attack, and is the return.
    assert summary["attackers"][attacker] == pytest.approx(-10 * (1 - 0.95**HORIZON), rel=0.01)


@pytest.mark.parametrize(("env", "expected"), [(LinearReward, "beam"), (RandomSign, "planner")])
def test_default_search_depends_on_the_noise(env, expected):
    summary = audit(env, training_steps=100, updates=8, lookahead=1).to_summary()
    assert list(summary["attackers"]) == ["constant", "random", "bang_bang", "trained", expected]


def test_plug_in_attacker_gets_its_arguments():
    class Fixed(Attacker):
        def __init__(self, level):
            self.level = level

        def __call__(self, env):
            return torch.full((*env.shape, env.attack_size), self.level)

    name = register_class(Fixed)
    summary = audit(LinearReward, attackers=[name], kwargs={"Fixed": {"level": -0.5}}).to_summary()
    assert (summary["worst_attacker"], summary["robust_return"]) == (name, -0.25 * HORIZON)


def test_seed_has_the_same_result_in_a_batch_and_progress_is_monotonic():
    task, adversary = task_of("Pendulum-v1"), AdversarySettings("noisy_action", 0.3)
    settings, fractions = AuditSettings(**SMALL | {"updates": 8}), []
    policies = {
        seed: load_policy(lambda x, gain=seed: -gain * x[:, 2:], task, settings) for seed in (3, 4)
    }
    batch = evaluate_policies(policies, task, adversary, settings, lambda x, _: fractions.append(x))
    alone = evaluate_policies({4: policies[4]}, task, adversary, settings)
    assert batch[4].to_summary()["attackers"] == pytest.approx(alone[4].to_summary()["attackers"])
    assert fractions == sorted(fractions)
    assert fractions[0] < 0.01 and fractions[-2] > 0.9 and fractions[-1] == 1


def test_explicit_grid_is_exact():
    adversary = AdversarySettings("parameter", 1, ranges={"position": [0, 0.9], "depth": [1, 3]})
    summary = audit(TwoParameters, adversary, grid_points=10, episodes_per_point=1).to_summary()
    assert len(set(map(tuple, summary["parameter_map"]["points"]))) == 100
    assert summary["episodes_per_point"] == 1
    assert summary["grid_minimum"] == pytest.approx(HORIZON * (0.4 - 3))
    assert summary["grid_mean"] == pytest.approx(HORIZON * (0.85 - 2))


def test_parameter_search_reaches_ends_and_refines_between_grid_points():
    ranges = {"position": [0.0, 2.0], "depth": [0.5, 3.0]}
    summary = audit(TwoParameters, AdversarySettings("parameter", 1, ranges=ranges)).to_summary()
    assert summary["worst_parameters"] == pytest.approx({"position": 1.3, "depth": 3}, abs=0.03)
    assert summary["robust_return"] == pytest.approx(-3 * HORIZON, abs=0.6)

    curve = summary["parameter_curves"]["position"]
    assert (curve["values"][0], curve["nominal"], curve["values"][-1]) == (0, 1, 2)
    expected = HORIZON * (abs(np.array(curve["values"]) - 1.3) - 1)
    assert curve["returns"] == pytest.approx(expected, abs=1e-4)

    grid = summary["parameter_map"]
    position, depth = np.transpose(grid["points"])
    assert [0, 0.5] in grid["points"] and [2, 3] in grid["points"]
    assert grid["returns"] == pytest.approx(HORIZON * (abs(position - 1.3) - depth), abs=1e-4)


@pytest.mark.parametrize(("threshold", "strength"), [(-7, 0.35), (1, 0), (-19, None)])
def test_breaking_point(threshold, strength):
    sweep = {"attackers": ["constant"], "strengths": [0.9, 0.1], "threshold": threshold}
    summary = audit(LinearReward, **sweep).to_summary()
    assert summary["breaking_point"] == pytest.approx(strength)
    curve = {point["strength"]: point["robust_return"] for point in summary["strength_curve"]}
    assert {0, 0.1, 0.5, 0.9} <= curve.keys()
    assert curve == pytest.approx({each: -each * HORIZON for each in sorted(curve)})


def test_bisection_closes_in_on_a_cliff():
    summary = audit(
        TerminalPenalty, attackers=["constant"], threshold=-3, bisections=5
    ).to_summary()
    passing, failing = summary["breaking_bracket"]
    assert passing <= 0.25 < failing <= passing + 0.5 / 32


@pytest.mark.parametrize(
    ("adversary", "settings", "message"),
    [
        ("none", {"strengths": [0.1]}, "needs an adversary"),
        ("noisy_action", {"strengths": [0.1, 1.5]}, "audit.strengths holds 1.5"),
        ("noisy_action", {"video": True}, "must take render_mode"),
        ("noisy_action", {"attackers": ["planer"]}, "planner"),
        ("noisy_action", {"attackers": []}, "audit.attackers"),
        ("noisy_action", {"plan_every": 21, "lookahead": 20}, "at most audit.lookahead"),
        ("noisy_action", {"episodes": 10**9}, "audit.episodes=1e.09 exceeds the limit of 100,000"),
        ("noisy_action", {"effort": 1e9}, "audit.effort=1e.09 exceeds the limit"),
        (
            "noisy_action",
            {"effort": 900, "beam_steps": 10**8},
            "beam_steps=1e.08 times audit.effort",
        ),
        ("noisy_action", {"parallel": 10**9}, "audit.parallel"),
        ("noisy_action", {"episodes_per_point": 3}, "needs a grid"),
        ("noisy_action", {"attackers": ["math:pi"]}, "subclass of rhucrl.Attacker"),
        ("noisy_action", {"kwargs": {"trainer": {}}}, "audit.kwargs.trainer names none"),
        (
            "noisy_action",
            {"kwargs": {"trained": {"width": 8}}},
            "audit.kwargs.trained does not fit",
        ),
        ("noisy_action", {"episodes": 1}, "2 or more"),
    ],
)
def test_bad_settings_are_refused_before_any_work(adversary, settings, message):
    with pytest.raises(InputError, match=message):
        check_audit(
            task_of(lambda: LinearReward()), AdversarySettings(adversary), AuditSettings(**settings)
        )


def test_environment_that_exists_only_once_is_audited_sequentially():
    class Exclusive(LinearReward):
        is_open = False

        def __init__(self):
            if Exclusive.is_open:
                raise RuntimeError("the device is busy")
            Exclusive.is_open = True

        def close(self):
            Exclusive.is_open = False

    summary = audit(Exclusive, search_steps=1, training_steps=100, updates=8).to_summary()
    assert summary["robust_return"] == -0.5 * HORIZON
    assert "only once" in summary["skipped_attackers"]["planner"]
