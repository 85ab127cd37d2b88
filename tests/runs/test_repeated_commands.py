"""Repeating a command never reports stale results, and never loses finished ones."""

import random
import signal
import sys
import types

import numpy as np
import pytest
import torch
from editable_plant import Integrator
from run_helpers import (
    TINY,
    make_tiny_settings,
    read_files,
    read_outcome,
    read_summary,
    read_weights,
    run_at_step,
    train_toy,
)

import rhucrl
from rhucrl import InputError
from rhucrl.runs.export import export_policy
from rhucrl.training import is_up_to_date
from rhucrl.training.protocol import Output

pytestmark = pytest.mark.usefixtures("no_reports")

PLANT = ("env=gym", "env.id=editable_plant:Integrator-v0")
QUICK_AUDIT = ("audit.attackers=[constant]", "audit.episodes=8", "audit.effort=0.01")


def train(out, *overrides, **arguments):
    overrides = (*TINY, *PLANT, "algorithm=sac", *overrides)
    return rhucrl.train(None, *overrides, out=out, progress=False, **arguments)


def audit(policy, out, *overrides):
    return rhucrl.audit(policy, None, *PLANT, *QUICK_AUDIT, *overrides, out=out, progress=False)


def read_results(run):
    """The files that hold a finished run's results."""
    names = "summary.json", "report.html", "policy.pt2", "metrics.jsonl"
    return {name: content for name, content in read_files(run).items() if name.endswith(names)}


@pytest.fixture(scope="module")
def feedback_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("policy") / "feedback.pt2"
    module = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(module.weight, -3)
    export_policy(module, 1, path)
    return path


@pytest.fixture
def finished_run(tmp_path):
    run = tmp_path / "run"
    train_toy(run, "evaluate=true", "num_seeds=2")
    (run / "report.html").write_text("the first report")
    return run


def continue_toy(run, *overrides, **arguments):
    return train_toy(run, "evaluate=true", "num_seeds=2", *overrides, **arguments)


def test_audit_is_repeated_only_after_the_environment_changes(tmp_path, feedback_file, monkeypatch):
    assert not audit(feedback_file, tmp_path, "fail_below=-5").problems
    modification_time = (tmp_path / "summary.json").stat().st_mtime_ns
    assert not audit(feedback_file, tmp_path, "fail_below=-5").problems
    assert (tmp_path / "summary.json").stat().st_mtime_ns == modification_time

    monkeypatch.setattr(Integrator, "gain", -1.0)
    repeated = audit(feedback_file, tmp_path, "fail_below=-5")
    assert repeated.problems and repeated.seeds == audit(feedback_file, tmp_path / "new").seeds


def test_interrupted_repetition_of_an_audit_keeps_its_results(tmp_path, monkeypatch):
    audit(lambda observations: -3 * observations, tmp_path)
    expected = read_files(tmp_path)
    monkeypatch.setattr("rhucrl.auditing.evaluate_policies", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        audit(lambda observations: -2 * observations, tmp_path)
    assert read_files(tmp_path) == expected


@pytest.mark.parametrize("episodes", [3, 4])
def test_training_is_refused_after_the_environment_changes(tmp_path, monkeypatch, episodes):
    train(tmp_path)
    expected = read_files(tmp_path)
    monkeypatch.setattr(Integrator, "gain", 1.05)
    with pytest.raises(InputError, match="the environment has changed"):
        train(tmp_path, episodes=episodes)
    with pytest.raises(InputError, match="the environment has changed"):
        is_up_to_date(make_tiny_settings(tmp_path, *PLANT, "algorithm=sac"))
    assert read_files(tmp_path) == expected


def test_training_is_refused_after_reward_or_terminated_changes(tmp_path):
    def train_with(weight, limit, episodes):
        return train(
            tmp_path,
            episodes=episodes,
            reward=lambda observation, action, following: -weight * following[..., 0] ** 2,
            terminated=lambda observation: observation[..., 0].abs() > limit,
        )

    train_with(1.0, 2.0, episodes=2)
    with pytest.raises(InputError, match="reward function changed"):
        train_with(1.01, 2.0, episodes=2)
    with pytest.raises(InputError, match="termination function changed"):
        train_with(1.0, 1.5, episodes=3)
    assert train_with(1.0, 2.0, episodes=3).status == "finished"


def test_edited_config_does_not_change_the_recorded_settings(tmp_path):
    train(tmp_path, "adversary.strength=0.1")
    config = tmp_path / "config.yaml"
    config.write_text(config.read_text().replace("strength: 0.1", "strength: 0.9"))
    with pytest.raises(InputError, match=r"adversary\.strength is 0\.1 there, not 0\.9"):
        rhucrl.train(config=config, out=tmp_path, progress=False)
    assert train(tmp_path, "adversary.strength=0.1").status == "finished"


@pytest.mark.parametrize(
    ("action", "error"),
    [
        (lambda trainer: signal.raise_signal(signal.SIGINT), KeyboardInterrupt),
        (lambda trainer: 1 / 0, ZeroDivisionError),
    ],
)
def test_unfinished_extension_keeps_the_results(finished_run, action, error):
    expected = read_results(finished_run)
    with pytest.raises(error):
        continue_toy(finished_run, "episodes=9", before_step=run_at_step(11, action))
    for name, content in read_results(finished_run).items():
        is_appended = name.endswith("metrics.jsonl") and content.startswith(expected[name])
        assert is_appended or content == expected.pop(name)
    assert all(name.endswith("metrics.jsonl") for name in expected)

    assert continue_toy(finished_run).seeds[0].env_steps == 6
    assert continue_toy(finished_run, "episodes=9").seeds[0].env_steps == 18
    assert not (finished_run / "report.html").exists()  # it would show the earlier results


def test_results_outlast_a_removed_checkpoint(finished_run, tmp_path):
    expected = read_results(finished_run)
    for path in finished_run.glob("checkpoint*"):
        path.unlink()
    with pytest.raises(InputError, match="past episodes=1"):
        continue_toy(finished_run, "episodes=1", "evaluate=false")
    with pytest.raises(ZeroDivisionError):
        continue_toy(finished_run, "episodes=4", before_step=run_at_step(3, lambda _: 1 / 0))
    assert read_results(finished_run) == expected

    continue_toy(finished_run, "episodes=4")
    continue_toy(tmp_path / "uninterrupted", "episodes=4")
    assert read_outcome(finished_run) == read_outcome(tmp_path / "uninterrupted")


def test_seed_that_fails_in_an_extension_keeps_its_earlier_result(finished_run):
    expected = read_summary(finished_run)["seeds"][0]
    fail = run_at_step(7, lambda trainer: trainer.failures.update({0: "diverged"}))
    result = continue_toy(finished_run, "episodes=5", before_step=fail)
    assert result.problems == ["seed 0: diverged"]
    assert result.seeds[0].details["earlier_result"] == {"episodes": 3, **expected}


def test_extension_in_which_every_seed_fails_keeps_the_results(finished_run):
    expected = read_results(finished_run)
    fail = run_at_step(6, lambda trainer: trainer.failures.update({0: "diverged", 1: "diverged"}))
    assert continue_toy(finished_run, "episodes=5", before_step=fail).status == "failed"
    assert read_results(finished_run) == expected


@pytest.mark.parametrize("damage", ["removed", "truncated", "removed with the checkpoints"])
def test_damaged_policy_is_exported_again(finished_run, damage):
    path = finished_run / "seed_1/policy.pt2"
    expected = read_weights(path), read_summary(finished_run)["seeds"]
    path.write_bytes(path.read_bytes()[:-500])
    if "removed" in damage:
        path.unlink()
    if "checkpoints" in damage:
        for checkpoint in finished_run.glob("checkpoint*"):
            checkpoint.unlink()
    continue_toy(finished_run, "evaluate=false")
    assert (read_weights(path), read_summary(finished_run)["seeds"]) == expected


def test_fail_below_judges_the_lower_of_both_returns(tmp_path):
    """With a higher gain than the nominal one, this weak feedback does better."""
    overrides = "adversary=parameter", "adversary.ranges={gain:[2,3]}"
    (result,) = audit(lambda x: -0.2 * x, tmp_path / "first", *overrides).seeds
    assert result.nominal_return < result.robust_return
    threshold = (result.nominal_return + result.robust_return) / 2
    judged = audit(lambda x: -0.2 * x, tmp_path / "second", *overrides, f"fail_below={threshold}")
    assert "nominal return" in judged.problems[0]


def test_global_generators_are_seeded_and_restored(tmp_path):
    def seed_all(seed):
        np.random.seed(seed), random.seed(seed), torch.manual_seed(seed)

    def draw_from_all():
        return np.random.rand(), random.random(), torch.rand(()).item()

    noisy = "env.id=editable_plant:GloballyNoisy-v0", "evaluate=true"
    seed_all(1)
    expected = draw_from_all()
    seed_all(1)
    train(tmp_path / "uninterrupted", *noisy)
    assert draw_from_all() == expected

    train(tmp_path / "extended", *noisy, "episodes=2")
    seed_all(2)
    train(tmp_path / "extended", *noisy)
    assert read_outcome(tmp_path / "extended") == read_outcome(tmp_path / "uninterrupted")


def test_failed_export_of_one_seed_replaces_no_policy(finished_run):
    class UnexportablePolicy(torch.nn.Module):
        def forward(self, observations):
            raise ZeroDivisionError

    def break_second_policy(trainer):
        outputs = {0: Output(torch.nn.Linear(3, 1), 8), 1: Output(UnexportablePolicy(), 8)}
        trainer.select_policies = lambda: outputs

    expected = read_results(finished_run)
    with pytest.raises(ZeroDivisionError):
        continue_toy(finished_run, "episodes=4", "evaluate=false", before_step=break_second_policy)
    for name in "summary.json", "seed_0/policy.pt2", "seed_1/policy.pt2":
        assert (finished_run / name).read_bytes() == expected[name]


def test_audit_of_a_run_names_a_missing_policy(finished_run, tmp_path):
    (finished_run / "seed_1/policy.pt2").unlink()
    with pytest.raises(InputError, match=r"seed_1/policy\.pt2 is missing"):
        rhucrl.audit(finished_run, out=tmp_path / "audit")


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_audit_is_repeated_after_an_edit_that_fixed_actions_cannot_reveal(tmp_path, feedback_file):
    """The penalty applies only where this policy holds x."""
    module = tmp_path / "rarely_penalised.py"
    source = """
import gymnasium, editable_plant
class Plant(editable_plant.Integrator):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward - PENALTY * (abs(self.x) < 1e-4), *rest
gymnasium.register("Rare-v0", Plant, max_episode_steps=12)"""
    returns = []
    for penalty in "0", "100":
        module.write_text(source.replace("PENALTY", penalty))
        sys.modules[module.stem] = loaded_module = types.ModuleType(module.stem)
        loaded_module.__file__ = str(module)
        exec(module.read_text(), vars(loaded_module))
        env_id = f"env.id={module.stem}:Rare-v0"
        returns.append(audit(feedback_file, tmp_path / "run", env_id).nominal_return)
    assert returns[1] < returns[0] - 50


def test_policies_are_audited_again_after_an_attacker_plugin_changes(tmp_path, monkeypatch):
    def train_and_get_attack_return():
        overrides = "evaluate=true", "adversary=noisy_action", "adversary.strength=0.9"
        result = train(tmp_path, *overrides, "audit.attackers=[editable_plant:Push]")
        return result.seeds[0].details["attackers"]

    expected = train_and_get_attack_return()
    checkpoint = (tmp_path / "checkpoint.pt").read_bytes()
    monkeypatch.setattr("editable_plant.PUSH", 0.1)
    assert train_and_get_attack_return() != expected
    assert (tmp_path / "checkpoint.pt").read_bytes() == checkpoint


def test_edited_helper_of_a_model_plugin_is_noticed(tmp_path, monkeypatch):
    (tmp_path / "scaled_model.py").write_text("""
from rhucrl.models.ensemble import Ensemble
from scaled_helper import scale
class Scaled(Ensemble):
    def forward(self, inputs):
        return super().forward(scale(inputs))""")
    (tmp_path / "scaled_helper.py").write_text("gain = 1\ndef scale(x):\n    return gain * x")
    monkeypatch.syspath_prepend(tmp_path)
    train(tmp_path / "run", "model=scaled_model:Scaled")
    monkeypatch.setattr("scaled_helper.gain", 2)
    with pytest.raises(InputError, match="the code of the model has changed"):
        train(tmp_path / "run", "model=scaled_model:Scaled")


def test_policies_are_audited_again_after_a_rare_case_of_an_adversary_changes(
    tmp_path, monkeypatch
):
    """The fingerprint's actions don't reach the edited case."""
    (tmp_path / "rare_adversary.py").write_text("""
import rhucrl
RARE = 2.0
class Offset(rhucrl.Adversary):
    size = 1
    def perturb_action(self, action, attack, chance):
        return action + self.strength * attack * (action < RARE)""")
    monkeypatch.syspath_prepend(tmp_path)
    overrides = "adversary=rare_adversary:Offset", "evaluate=true"
    summary = train(tmp_path / "run", *overrides).folder / "summary.json"
    written = summary.stat().st_mtime_ns
    monkeypatch.setattr("rare_adversary.RARE", 3.0)
    train(tmp_path / "run", *overrides)
    assert summary.stat().st_mtime_ns > written


def test_environment_with_one_instance_is_trained_refused_and_audited(tmp_path):
    """Each call must close what it opened, also when it refuses or has nothing to do."""
    open_instances = set()

    class LicensedIntegrator(Integrator):
        def __init__(self):
            if open_instances:
                raise RuntimeError("the licence is in use")
            open_instances.add(self)

        def close(self):
            open_instances.discard(self)

    def train_licensed(**settings):
        arguments = {"out": tmp_path / "run", "evaluate": True, "progress": False, **settings}
        return rhucrl.train(LicensedIntegrator, *TINY, "algorithm=sac", **arguments)

    assert train_licensed().seeds == train_licensed().seeds
    with pytest.raises(InputError, match="different run"):
        train_licensed(seed=1)
    assert not open_instances
    out = tmp_path / "audit"
    result = rhucrl.audit(tmp_path / "run", LicensedIntegrator, *QUICK_AUDIT, out=out)
    assert result.nominal_return < 0 and not open_instances
