import math
import multiprocessing
import random
import signal
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
from run_helpers import read_outcome, train_tiny, wait_until

from rhucrl.config.presets import Presets
from rhucrl.runs.checkpoint import load_checkpoint
from rhucrl.runs.directory import RunDirectory
from rhucrl.training import session
from rhucrl.training.train_run import build_trainer

pytestmark = pytest.mark.usefixtures("no_reports")

VARIANTS = [
    *(f"algorithm={name}" for name in Presets().list_options("algorithm")),
    "model=gp",
    "model=sparse_gp",
    "adversary=parameter",
    "env=inverted_pendulum",
    "env=cartpole",
]


def build_trainer_that_stops_after_one_step(settings, task, device):
    trainer = build_trainer(settings, task, device)
    advance = trainer.advance

    def advance_and_stop():
        signal.raise_signal(signal.SIGINT)
        return advance()

    trainer.advance = advance_and_stop
    return trainer


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_run_stopped_at_every_safe_point_equals_an_uninterrupted_one(tmp_path, variant):
    train_tiny(tmp_path / "uninterrupted", variant)
    stops = 0
    while True:
        try:
            train_tiny(
                tmp_path / "stopped", variant, make_trainer=build_trainer_that_stops_after_one_step
            )
            break
        except KeyboardInterrupt:
            stops += 1
    assert stops >= 3
    assert read_outcome(tmp_path / "stopped") == read_outcome(tmp_path / "uninterrupted")


@pytest.mark.parametrize("variant", ["algorithm=rhucrl", "model=gp", "env=cartpole"])
def test_an_extended_run_equals_an_uninterrupted_one(tmp_path, variant):
    train_tiny(tmp_path / "uninterrupted", variant)
    train_tiny(tmp_path / "extended", variant, "episodes=2")
    train_tiny(tmp_path / "extended", variant)
    assert read_outcome(tmp_path / "extended") == read_outcome(tmp_path / "uninterrupted")


def train_without_report(out, overrides):
    session.ensure_report = lambda directory: None
    train_tiny(out, *overrides)


@contextmanager
def start_and_kill_training(out, overrides):
    processes = multiprocessing.get_context("forkserver")  # imports torch once for all starts
    processes.set_forkserver_preload(["rhucrl.training.train_run", "torch._dynamo"])
    process = processes.Process(target=train_without_report, args=(out, overrides))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def wait_for_write(path, process):
    def get_modification_time():
        with suppress(FileNotFoundError):
            return path.stat().st_mtime_ns

    before = get_modification_time()
    wait_until(
        lambda: get_modification_time() not in (before, None) or not process.is_alive(), 0.002
    )


def suspend_during_save(partial, process):
    watched = psutil.Process(process.pid)
    while True:
        wait_until(partial.exists, 0.0002)
        watched.suspend()
        wait_until(lambda: watched.status() == psutil.STATUS_STOPPED, 0.001)
        if partial.exists():
            return
        watched.resume()


@pytest.mark.parametrize(
    ("variant", "kills"),
    [
        ("algorithm=rhucrl", 4),
        *(pytest.param(variant, 20, marks=pytest.mark.slow) for variant in VARIANTS),
    ],
)
def test_a_run_killed_at_random_moments_equals_an_uninterrupted_one(tmp_path, variant, kills):
    """Every other kill lands in a save. Two more aim at the export and at the evaluation."""
    run, generator = tmp_path / "killed", random.Random(0)
    overrides = [variant, "num_seeds=2", "evaluate=true"]
    for kill in range(kills):
        with start_and_kill_training(
            run, [*overrides, "episodes=800"]
        ) as process:  # so none finishes
            wait_for_write(run / ("checkpoint.pt" if kill % 2 else "config.yaml"), process)
            time.sleep(generator.uniform(0, 0.2))
            if kill % 2:
                suspend_during_save(run / ".checkpoint.pt.partial", process)
        assert process.exitcode == -signal.SIGKILL

    overrides.append(f"episodes={math.ceil(load_checkpoint(RunDirectory(run)).episodes_done) + 2}")
    for seed in (0, 1):
        with start_and_kill_training(run, overrides) as process:
            wait_for_write(run / f"seed_{seed}/policy.pt2", process)
            time.sleep(generator.uniform(0, 0.02))

    train_tiny(run, *overrides)
    train_tiny(tmp_path / "uninterrupted", *overrides)
    assert read_outcome(run) == read_outcome(tmp_path / "uninterrupted")
