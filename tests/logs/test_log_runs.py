"""Runs on logs, trial by trial, and within limits."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch

import rhucrl
from rhucrl import InputError
from rhucrl.cli import main
from rhucrl.data.diagnostics import find_rewarded_sides, measure_excitation

TINY = f"config={Path(__file__).with_name('tiny.yaml')}"
COLUMNS = {"observations": ["x", "v"], "actions": {"u": [-2, 2]}, "reward": "r"}


@pytest.fixture(autouse=True)
def work_in_tmp_path(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if "report" not in request.node.name:
        monkeypatch.setattr("rhucrl.training.session.ensure_report", lambda directory: None)


def record_episode(seed, noise=0.5, policy=None, length=12):
    generator, rows = np.random.default_rng(seed), []
    x, v = generator.uniform(-1, 1, 2)
    for _ in range(length):
        u = policy(np.array([x, v]))[0] if policy else -x - v + noise * generator.normal()
        u, load = np.clip(u, -2, 2), generator.uniform(-1, 1)
        rows.append({"x": x, "v": v, "u": u, "load": load, "r": -(x**2)})
        x, v = x + 0.3 * v, v + 0.3 * u + 0.05 * load
    return pd.DataFrame([*rows, {"x": x, "v": v}])


def train(path, *overrides, data=None, **settings):
    data = COLUMNS | {"path": path} | (data or {})
    settings = {"out": "run", "progress": False} | settings
    return rhucrl.train("logs", TINY, *overrides, data=data, **settings)


def read_metrics():
    return [*map(json.loads, Path("run/seed_0/metrics.jsonl").read_text().splitlines())]


def test_command_learns_from_logs_and_writes_its_report(capsys):
    frames = [record_episode(seed) for seed in range(12)]
    pd.concat(frames, keys=range(12), names=["trial", "row"]).to_csv("all.csv")
    arguments = ["train", TINY, "env=logs", "data.path=all.csv", "data.observations=[x,v]"]
    arguments += ["data.actions={u:[-2,2]}", "data.reward=r", "data.episode=trial", "out=run"]
    arguments += ["data.disturbances={load:[-1,1]}", "env.limits={x:[-0.5,0.5]}", "num_seeds=2"]
    assert main([*arguments, "max_violation_rate=0"]) == 1
    assert "the model's estimates" in capsys.readouterr().out
    summary = json.loads(Path("run/summary.json").read_text())
    entry = summary["seeds"][1]
    assert entry["logged_return"] == pytest.approx(np.mean([x.r.sum() for x in frames]))
    crossed = [(frame.x[1:].abs() > 0.5).any() for frame in frames]
    assert entry["logged_violation_rate"] == pytest.approx(np.mean(crossed))
    assert (entry["env_steps"], entry["robust_return"]) == (144, None)
    assert np.isfinite([entry["pessimistic_return"], *entry["prediction_errors"]]).all()
    assert summary["signals"]["actions"] == [{"name": "u", "low": -2, "high": 2}]
    page = Path("run/report.html").read_text()
    for text in "against disturbances", "Logged return", "multi-step", "Violation rate":
        assert text in page
    assert main(arguments) == 0
    assert "already finished" in capsys.readouterr().err
    assert main(["report", "run", "--out", "comparison"]) == 0
    assert main(["audit", "policy=run"]) == 2


def test_same_call_learns_from_new_logs_and_refuses_changed_ones():
    for seed in 1, 2:
        record_episode(seed).to_csv(f"{seed}.csv")
    train("*.csv", "env.horizon=null")
    first_policy = Path("run/seed_0/trial_policy.pt2").read_bytes()
    new = record_episode(0, length=20)  # it sorts first, and lengthens the horizon
    new.to_csv("0.csv")
    train("*.csv", "env.horizon=null")
    assert [row["env_steps"] for row in read_metrics()] == [24, 44]
    assert read_metrics()[1]["return"] == pytest.approx(new.r.sum())
    assert Path("run/seed_0/trial_policy.pt2").read_bytes() != first_policy
    record_episode(5).to_csv("1.csv")
    with pytest.raises(InputError, match=r"1\.csv has changed"):
        train("*.csv", "env.horizon=null")
    Path("1.csv").unlink()
    with pytest.raises(InputError, match=r"1\.csv was removed"):
        train("*.csv", "env.horizon=null")


def test_trainer_continues_in_a_new_object():
    def create_trainer():
        return rhucrl.Trainer("logs", TINY, data=COLUMNS, out="run", progress=False)

    trainer = create_trainer()
    trainer.tell(record_episode(0))
    with pytest.raises(InputError, match="no columns named 'r'"):
        trainer.tell({"x": [0, 1], "v": [0, 1], "u": [0]})
    trainer.tell(record_episode(1, policy=trainer.ask()))
    trainer.finish()
    trainer = create_trainer()
    trainer.tell(record_episode(2, policy=trainer.ask()).to_dict("list"))
    assert trainer.finish().seeds[0].env_steps == 36
    assert [row["episode"] for row in read_metrics()] == [1, 2, 3]


def test_estimate_counts_leaving_the_logged_range_as_a_failure():
    """x rises by 1 at each step, so it leaves the logs within 13 of 40 steps."""
    frames = [record_episode(seed).assign(x=range(13), r=1.0) for seed in range(10)]
    assert 0 < train(frames, "env.horizon=40").pessimistic_return < 14


def test_rewarded_sides_follow_the_correlation_with_the_reward():
    observation = torch.randn(500, 4, generator=torch.Generator().manual_seed(0))
    observation *= torch.tensor([1e3, 1e-3, 1, 0])
    reward = 1e-3 * observation[:, 0] - 1e3 * observation[:, 1] - observation[:, 2].square()
    assert find_rewarded_sides(observation, reward).tolist() == [1, -1, 0, 0]


def test_noiseless_controller_gives_no_estimate():
    result = train([record_episode(seed, noise=0) for seed in range(12)])
    assert result.pessimistic_return is None
    assert "can't identify the effect of u" in result.seeds[0].details["warnings"][0]


@pytest.mark.parametrize(
    "law", [lambda x: x.sum(1).clamp(-1, 1), lambda x: x.sum(1).sign(), lambda x: x.prod(1).tanh()]
)
def test_excitation_tells_feedback_from_noise(law):
    generator = torch.Generator().manual_seed(0)
    state, noise = torch.randn(2000, 3, generator=generator).split([2, 1], 1)
    assert measure_excitation(state, law(state)[:, None]) < 0.02
    assert measure_excitation(state, law(state)[:, None] + 0.05 * noise) > 0.02
    assert measure_excitation(state, noise.sign()) > 0.02


@pytest.mark.parametrize(
    ("observations", "length", "is_advised"),
    [(["x"], 0, True), (["x"], 2, False), (["x", "v"], 0, False)],
)
def test_history_is_advised_only_for_a_hidden_state(observations, length, is_advised):
    frames = [record_episode(seed, length=40) for seed in range(12)]
    overrides = f"env.history_length={length}", "env.horizon=null"
    result = train(frames, *overrides, data={"observations": observations})
    assert is_advised == any("history_length" in x for x in result.seeds[0].details["warnings"])


def test_reward_function_replaces_the_column_and_must_not_change():
    frames = [record_episode(0)]
    result = train(frames, data={"reward": lambda x, u, y: u[..., 0]})
    assert result.seeds[0].details["logged_return"] == pytest.approx(frames[0].u.sum(), abs=1e-5)
    with pytest.raises(InputError, match="reward function has changed"):
        train(frames, data={"reward": lambda x, u, y: -u[..., 0]})


@pytest.mark.parametrize(
    "override", ["adversary=physics", "algorithm=sac", "evaluation_interval=1"]
)
def test_setting_that_needs_a_simulator_is_refused(override):
    with pytest.raises(InputError, match="needs a simulator"):
        train([record_episode(0)], override)
    assert not Path("run").exists()


class Ramp(gym.Env):
    """The reward rises with x, which decays towards the action."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (1,)), gym.spaces.Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-0.1, 0.1, 1).astype(np.float32)
        return self.x, {}

    def step(self, action):
        self.x = 0.5 * (self.x + action)
        return self.x, float(self.x[0]), False, False, {}


def train_ramp(*overrides, **settings):
    overrides = TINY, "adversary=none", "env.limits={0:[-0.3,0.3]}", "out=run", *overrides
    return rhucrl.train(Ramp, *overrides, progress=False, **settings)


def test_random_episodes_are_counted_as_violations():
    result = train_ramp("episodes=2", "learner.random_episodes=2")
    assert [row["violation_rate"] for row in read_metrics()] == [1, 1]
    assert result.seeds[0].details["training_violations"] == 2


def test_initial_policy_replaces_the_random_episode():
    result = train_ramp("episodes=2", "num_seeds=2", initial_policy=lambda x: 0.2 - 0 * x)
    first = read_metrics()[0]
    assert first["initial_policy_rate"] == 1
    assert first["return"] == pytest.approx(0.2 * 11, abs=0.11)
    assert [seed.details["training_violations"] for seed in result.seeds] == [0, 0]


def test_history_policy_is_audited_and_its_episode_is_in_the_report():
    result = train_ramp(
        "evaluate=true", "env.history_length=1", "episodes=1", "evaluation_interval=1"
    )
    assert result.policy().state_size > 0
    assert result.robust_return == pytest.approx(result.nominal_return)
    assert result.violation_rate == result.seeds[0].details["nominal_violation_rate"]
    assert "States and actions" in result.report.read_text()
