import errno
import resource
import signal
import subprocess
import sys

import pytest
import torch
from run_helpers import (
    read_files,
    read_metrics,
    read_outcome,
    read_scalars,
    read_summary,
    run_at_step,
    train_tiny,
    train_toy,
)

from rhucrl import InputError
from rhucrl.runs.checkpoint import load_checkpoint
from rhucrl.runs.directory import RunDirectory
from rhucrl.runs.signals import Interrupted, handle_stop_signals

pytestmark = pytest.mark.usefixtures("no_reports")


def test_the_policy_needs_torch_alone_and_takes_any_batch(tmp_path):
    train_tiny(tmp_path)
    code = f"""
import sys, torch
sys.modules["rhucrl"] = sys.modules["gymnasium"] = None
policy = torch.export.load({str(tmp_path / "seed_0/policy.pt2")!r}).module()
print([list(policy(torch.ones(n, 3)).shape) for n in (1, 2, 1000)])"""
    shapes = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert shapes.strip() == "[[1, 1], [2, 1], [1000, 1]]"
    summary = read_summary(tmp_path)
    assert summary["versions"]["torch"] == torch.__version__ and summary["hardware"]["cpu"]
    assert summary["seeds"][0]["env_steps"] == 36 and summary["train_seconds"] > 0


def test_a_finished_run_is_skipped_evaluated_later_and_extended(tmp_path):
    run, seen = tmp_path / "run", []
    assert train_toy(run).robust_return is None
    before = read_files(run)
    train_toy(run, before_step=seen.append)
    assert read_files(run) == before
    assert train_toy(run, "evaluate=true", before_step=seen.append).robust_return < 0
    assert not seen

    longer = ["episodes=5", "evaluate=true"]
    train_toy(run, *longer, before_step=lambda trainer: seen.append(trainer.step_count))
    train_toy(tmp_path / "uninterrupted", *longer)
    assert seen == [6, 7, 8, 9]
    assert read_outcome(run) == read_outcome(tmp_path / "uninterrupted")


@pytest.mark.parametrize(
    ("override", "message"),
    [("seed=1", r"different run \(seed is 0 there, not 1\)"), ("episodes=2", "past episodes=2")],
)
def test_another_run_is_never_overwritten(tmp_path, override, message):
    train_toy(tmp_path)
    before = read_files(tmp_path)
    with pytest.raises(InputError, match=message):
        train_toy(tmp_path, override)
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("name", ["notes.txt", "config.yaml", "summary.json", "checkpoint.pt"])
def test_foreign_files_are_left_alone(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError):
        train_toy(tmp_path)
    assert read_files(tmp_path) == {name: b"{}"}


def test_two_writers_are_refused(tmp_path):
    attempts = []

    def start_second_writer(trainer):
        with pytest.raises(InputError, match="another process is writing"):
            train_toy(tmp_path)
        attempts.append(trainer.step_count)

    assert train_toy(tmp_path, before_step=run_at_step(3, start_second_writer)).status == "finished"
    assert attempts == [3]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR2])
def test_a_signal_saves_and_then_reaches_its_previous_handler(tmp_path, number):
    saved = []

    def previous_handler(*_):
        saved.append(load_checkpoint(RunDirectory(tmp_path)).trainer_state["step_count"])

    with handle_stop_signals(previous_handler), pytest.raises(Interrupted):
        train_toy(tmp_path, before_step=run_at_step(2, lambda trainer: signal.raise_signal(number)))
    assert saved == [3] and read_summary(tmp_path)["status"] == "running"


def test_a_crash_is_recorded_and_no_point_is_logged_twice(tmp_path, monkeypatch):
    monkeypatch.setattr("rhucrl.training.loop.MAX_CHECKPOINT_TIME_FRACTION", 0)
    with pytest.raises(ZeroDivisionError):
        train_toy(tmp_path, "episodes=6", before_step=run_at_step(9, lambda trainer: 1 / 0))
    assert read_summary(tmp_path)["status"] == "failed"
    assert "1 / 0" in read_summary(tmp_path)["traceback"]
    assert (
        len(read_metrics(tmp_path / "seed_0"))
        > load_checkpoint(RunDirectory(tmp_path)).episodes_done
    )

    train_toy(tmp_path, "episodes=6")
    assert read_summary(tmp_path)["error"] is None
    assert [row["episode"] for row in read_metrics(tmp_path / "seed_0")] == [1, 2, 3, 4, 5, 6]
    steps = [step for tag, step, _ in read_scalars(tmp_path / "seed_0") if tag == "train/return"]
    assert steps == [2, 4, 6, 8, 10, 12]


def test_a_failed_seed_leaves_the_others(tmp_path):
    fail = run_at_step(2, lambda trainer: trainer.failures.update({0: "it diverged"}))
    result = train_toy(tmp_path, "num_seeds=2", "evaluate=true", before_step=fail)
    assert [seed.status for seed in result.seeds] == ["failed", "finished"]
    assert result.problems == ["seed 0: it diverged"]
    assert result.robust_return == result.seeds[1].robust_return
    assert train_toy(tmp_path / "alone", before_step=fail).status == "failed"


@pytest.mark.parametrize("damage", ["truncated", "empty", "flipped"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_survives(tmp_path, damage):
    run = tmp_path / "run"
    train_toy(run)
    content = bytearray((run / "checkpoint.pt").read_bytes())
    content[len(content) // 2] ^= 1
    (run / "checkpoint.pt").write_bytes(content[: {"truncated": -99, "empty": 0}.get(damage)])
    before = read_files(run)
    with pytest.raises(InputError, match=r"checkpoint.pt is damaged.*checkpoint.previous.pt"):
        train_toy(run, "episodes=4")
    assert read_files(run) == before

    (run / "checkpoint.pt").unlink()
    seen = []
    train_toy(run, "episodes=4", before_step=lambda trainer: seen.append(trainer.step_count))
    train_toy(tmp_path / "uninterrupted", "episodes=4")
    assert seen[0] == 4 and read_outcome(run) == read_outcome(tmp_path / "uninterrupted")


def test_files_of_a_later_version_are_refused(tmp_path):
    train_toy(tmp_path)
    torch.save({"format": 99}, tmp_path / "checkpoint.pt")
    with pytest.raises(InputError, match=r"checkpoint\.pt was written by a later version"):
        train_toy(tmp_path, "episodes=4")
    (tmp_path / "summary.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match=r"summary\.json was written by a later version"):
        train_toy(tmp_path)


def test_a_write_that_exceeds_the_disk_space_leaves_the_last_checkpoint(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    fill = run_at_step(
        3, lambda trainer: resource.setrlimit(resource.RLIMIT_FSIZE, (99_000, limits[1]))
    )
    try:
        with pytest.raises(OSError) as raised:
            train_toy(tmp_path, before_step=fill)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG
    assert read_summary(tmp_path)["error"] == f"{tmp_path}/checkpoint.pt: File too large"
    assert load_checkpoint(RunDirectory(tmp_path)).episodes_done == 1
    assert not list(tmp_path.glob(".*.partial"))
    assert train_toy(tmp_path).status == "finished"
