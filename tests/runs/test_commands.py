import shutil
import subprocess
import sys

import pytest
import torch
from run_helpers import HERE, TINY, read_summary

from rhucrl import Result, SeedResult
from rhucrl.cli import main
from rhucrl.cli.tables import print_seeds, print_sweep

AUDIT = ["audit.attackers=[constant]", "audit.episodes=4", "audit.search_steps=100"]


@pytest.fixture(autouse=True)
def isolate_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])


def test_train_audit_and_report(tmp_path, capsys):
    train = ["train", "--config", str(HERE / "tiny.yaml"), "evaluate=true", "adversary=physics"]
    assert main(train) == 0
    (run,) = (tmp_path / "outputs").iterdir()
    (seed,) = read_summary(run)["seeds"]
    shown = capsys.readouterr().out
    assert f"{seed['nominal_return']:.1f}" in shown and f"{seed['robust_return']:.1f}" in shown
    assert main(train) == 0
    repeated = capsys.readouterr()
    assert repeated.out == shown and "already finished" in repeated.err

    assert main(["train", f"config={run}/config.yaml", "--show"]) == 0
    assert capsys.readouterr().out == (run / "config.yaml").read_text()

    audit = ["audit", f"policy={run}", "out=audit", *AUDIT]
    assert main([*audit, "fail_below=-1000"]) == 0
    assert "name: physics" in (tmp_path / "audit/config.yaml").read_text()
    assert (tmp_path / "audit/report.html").exists()
    assert main([*audit, "fail_below=0"]) == 1
    assert "is below 0" in capsys.readouterr().err

    assert main(["report", "outputs", "audit", "--out", "both", "--label", "audit=a=b c"]) == 0
    assert "a=b c" in (tmp_path / "both/report.html").read_text()

    shutil.copy(run / "checkpoint.pt", run / "seed_0/policy.pt2")
    assert main(audit) == 2  # a stored audit doesn't answer for another policy
    assert "different run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "+learner.lr=1"], "unknown setting 'learner.lr'"),
        (["train", "adversary.strength=nan"], "adversary.strength must be"),
        (["train", "env=gym", "env.id=Nope-v0"], "Nope"),
        (["train", "env=gym", "env.id=CartPole-v1", "adversary=none"], "needs Box actions"),
        (["train", "env=gym", "env.id=faulty_envs:Chatty-v0"], "Text"),
        (["train", "env=hopper", "adversary.bodies=[tail]"], "torso"),
        (["train", *TINY, "episodes=1e12"], "GiB of memory"),
        (["train", f"device=cuda:{torch.cuda.device_count()}"], "needs a GPU"),
        (["audit", "policy=nowhere.pt2"], "nowhere.pt2"),
        (["audit", "policy=."], "no exported policy"),
        (["export", ".", "--out", "policy.txt"], ".onnx"),
        (["report", "nowhere"], "nowhere"),
        (["report", ".", "--label", "nowhere=text"], "DIR=TEXT"),
    ],
)
def test_bad_input_gives_one_line_and_writes_nothing(tmp_path, capsys, arguments, message):
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_tables_show_termination_rates_and_skipped_attackers(tmp_path, capsys):
    skipped = {"skipped_attackers": {"planner": "the state can't be saved"}}
    seeds = [
        SeedResult(
            seed, "finished", robust_return=-20, details={"termination_rate": rate} | skipped
        )
        for seed, rate in enumerate([0.25, 0.5])
    ]
    result = Result(tmp_path, "finished", None, seeds, [])
    print_seeds(result)
    *_, mean, note = capsys.readouterr().out.splitlines()
    assert mean.split() == ["mean", "-", "-20.0", "37.5%"]
    assert note == "Skipped attacker planner: the state can't be saved"
    print_sweep({"seed=0": result})
    assert "37.5%  finished\nSkipped attacker planner in seed=0" in capsys.readouterr().out


def test_early_errors_import_no_heavy_library(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    commands = [
        "train sed=1",
        "train adversary.strength=-1",
        "train --config nowhere.yaml",
        "train out=.",
        "train -m episodes=-1,-2",
        "audit policy=nowhere.pt2",
        "report nowhere",
        "export nowhere --out policy.onnx",
    ]
    script = f"""
import sys, rhucrl.cli
print([rhucrl.cli.main(command.split()) for command in {commands}])
try:
    rhucrl.train(episodes=-1)
except rhucrl.InputError:
    print(sorted(sys.modules.keys() & {{"torch", "gymnasium", "numpy", "matplotlib"}}))
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout.splitlines() == [str([2] * len(commands)), "[]"], process.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
