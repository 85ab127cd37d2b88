import os
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from gymnasium.envs.classic_control import PendulumEnv
from run_helpers import (
    COMPOSER,
    TINY,
    read_files,
    read_outcome,
    read_summary,
    start_command,
    train_tiny,
    train_toy,
    wait_for_exit,
    wait_until,
)

from rhucrl.cli import main
from rhucrl.config.assignments import parse_override
from rhucrl.envs import build_adversary, build_task
from rhucrl.settings.run import AuditRunSettings, TrainSettings
from rhucrl.sweeps.launch import compose_launch_config
from rhucrl.sweeps.plan import WORK_DIRECTORY, plan_sweep
from rhucrl.sweeps.resources import ResourceAllocator

pytestmark = pytest.mark.usefixtures("no_reports")

FAULTY = ["env=gym", "env.id=faulty_envs:Faulty-v0"]
# With so short a limit, submitit counts every requeue as a time-out.
SLURM = [
    "hydra/launcher=slurm_cpu",
    "hydra.launcher.cpus_per_task=1",
    "hydra.launcher.timeout_min=10",
]


def create_plan(*overrides, kind=TrainSettings):
    return plan_sweep(COMPOSER, kind, [parse_override(text) for text in overrides])


def list_job_names(*overrides):
    return [job.name for job in create_plan(*overrides).jobs]


def compose_launcher(*overrides):
    return compose_launch_config(create_plan(*overrides), COMPOSER.presets).hydra.launcher


@pytest.fixture
def finished_sweep(tmp_path):
    """A sweep's directory with one finished job."""
    (tmp_path / WORK_DIRECTORY).mkdir()
    train_toy(tmp_path / "seed=0")
    (tmp_path / "seed=0/report.html").touch()
    return tmp_path


def start_sweep(out, *overrides):
    return start_command("train", "-m", *TINY, *FAULTY, f"out={out}", *overrides)


def get_wait_overrides(gate):
    return ["env.kwargs.fault=wait", f"env.kwargs.gate='{gate}'"]


def interrupt_at(gate, send_signal):
    """Once a job is in mid-run, call `send_signal` with its supervisor's pid, and unblock it."""
    wait_until(gate.exists)
    send_signal(int(gate.read_text()))
    time.sleep(1)
    gate.with_suffix(".open").touch()


def assert_resumed_exactly(run, tmp_path, *overrides):
    assert "Resuming" in (run / "job.log").read_text()
    train_tiny(tmp_path / "uninterrupted", *FAULTY, *overrides)
    assert read_outcome(run) == read_outcome(tmp_path / "uninterrupted")


def test_jobs_are_named_by_what_differs():
    jobs = create_plan("algorithm=glob(maximin*)", "episodes=2", "seed=range(2)").jobs
    assert [job.name for job in jobs] == [
        f"algorithm=maximin_{kind},seed={seed}" for kind in ("mb", "mf") for seed in (0, 1)
    ]
    assert [job.settings.seed for job in jobs] == [0, 1, 0, 1]
    names = list_job_names(f"env.kwargs.k='../a b','../a/b','{'é' * 300}'")
    assert len(set(names)) == 3 and all("/" not in n and len(n.encode()) < 255 for n in names)


def test_plugins_and_their_arguments_can_be_swept_over():
    jobs = create_plan("adversary=my.rig:Wind,my.rig:Drag", "adversary.kwargs.gusty=no,'no'").jobs
    assert [job.name.partition(",")[0] for job in jobs[::2]] == [
        "adversary=my.rig_Wind",
        "adversary=my.rig_Drag",
    ]
    assert [job.settings.adversary.kwargs["gusty"] for job in jobs[:2]] == [False, "no"]


def test_a_sweep_over_files_keeps_the_other_files(tmp_path):
    (tmp_path / "a.yaml").write_text("hydra: {sweeper: {params: {seed: '1,2'}}}")
    (tmp_path / "b.yaml").write_text("seed: 3")
    jobs = create_plan(f"config={tmp_path}/*.yaml", *TINY).jobs
    assert [job.name for job in jobs] == ["config=a,seed=1", "config=a,seed=2", "config=b"]
    assert [(job.settings.seed, job.settings.env.horizon) for job in jobs] == [
        (seed, 12) for seed in (1, 2, 3)
    ]


def test_the_default_directory_ignores_the_budget_the_launcher_and_the_swept_values():
    expected = Path("outputs/train-sweep-1c920793")  # existing sweeps must keep their directories
    fixed = ["adversary.strength=0.1", "num_seeds=2"]
    assert create_plan(*fixed, "seed=0,1", "episodes=2").directory == expected
    assert create_plan(*fixed, "seed=0,1,2", "hydra/launcher=joblib").directory == expected
    assert create_plan(*fixed, "seed=0,1", "algorithm=sac").directory != expected


def test_a_wider_sweep_finds_its_earlier_runs(finished_sweep):
    sweep = *TINY, f"out={finished_sweep}", "seed=0,1"
    jobs = create_plan(*sweep, "algorithm=rhucrl,sac").jobs
    assert [job.name for job in jobs if not job.is_pending] == ["seed=0"]
    assert all(job.is_pending for job in create_plan(*sweep, "episodes=4").jobs)

    audits = f"policy={finished_sweep}/*/", "adversary=none,physics"
    jobs = create_plan(*audits, kind=AuditRunSettings).jobs
    assert [job.settings.env.horizon for job in jobs] == [12, 12]


def test_a_changed_environment_gives_no_old_results(finished_sweep, monkeypatch, capsys):
    command = ["train", "-m", *TINY, f"out={finished_sweep}", "seed=choice(0)"]
    assert main(command) == 0
    assert "0 of 1 jobs to run" in capsys.readouterr().err
    step = PendulumEnv.step
    monkeypatch.setattr(PendulumEnv, "step", lambda env, action: step(env, -action))
    assert main(command) == 2
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("sed=1", "did you mean seed"),
        ("hydra/launcher=slurm", "unknown hydra/launcher"),
        ("hydra.launcher.n_job=2", "n_job"),
        ("hydra.launcher.n_jobs=0", "must not be 0"),
        ("seed=range(0,100000000)", "the limit is 10,000"),
        ("seed=range(9999) num_seeds=range(1,4000)", "the limit is 10,000"),
    ],
)
def test_a_sweep_that_cannot_start_writes_nothing(tmp_path, capsys, overrides, message):
    sweep = [f"out={tmp_path}/out", "episodes=1,2", "hydra/launcher=joblib", *overrides.split()]
    assert main(["train", "-m", *sweep]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_sweep_refuses_a_directory_with_other_files(tmp_path, capsys):
    (tmp_path / "notes.txt").touch()
    assert main(["train", "-m", f"out={tmp_path}", "seed=0,1"]) == 2
    assert "no sweep" in capsys.readouterr().err


@pytest.mark.parametrize("setting", ["force", "noisy_action", "mass"])
def test_the_papers_protocol_fits_every_robot(setting):
    plan = create_plan(f"experiment=paper_{setting}", "algorithm=rhucrl")
    settings_by_env = {job.settings.env.id: job.settings for job in plan.jobs}
    assert len(settings_by_env) == 6
    for settings in settings_by_env.values():
        task = build_task(settings.env)
        assert build_adversary(settings.adversary, task).size > 0
        assert (settings.episodes, settings.audit.training_episodes) == (200, 200)
        assert task.horizon == 1000


def test_the_rrls_protocol_has_absolute_ranges():
    ranges = {}
    for job in create_plan("experiment=rrls").jobs:
        adversary = build_adversary(job.settings.adversary, build_task(job.settings.env))
        assert adversary.size == 2 and job.settings.audit.grid_points == 10
        ranges[job.name] = [*adversary.low, *adversary.high], adversary.units
    assert len(ranges) == 4
    assert ranges["env=walker2d"] == (pytest.approx([0.1, 0.1, 4, 5]), ["", "kg"])


@pytest.mark.parametrize("name", ["submitit_slurm", "slurm_cpu", "slurm_gpu"])
def test_slurm_jobs_are_requeued_after_a_time_out(name):
    assert compose_launcher(f"hydra/launcher={name}").max_num_timeout > 0


def test_launcher_settings_are_read_by_type(tmp_path):
    (tmp_path / "cluster.yaml").write_text(
        "hydra/launcher: slurm_cpu\nhydra.launcher:\n  account: 007\n  timeout_min: 090\n"
        "  mem_per_cpu: 4G\n  setup: [module load cuda]\n  additional_parameters: {requeue: yes}"
    )
    launcher = compose_launcher(f"config={tmp_path}/cluster.yaml")
    assert (launcher.account, launcher.timeout_min) == ("007", 90)
    assert (launcher.mem_per_cpu, launcher.mem_gb) == ("4G", None)
    assert launcher.setup == ["module load cuda"]
    assert launcher.additional_parameters == {"requeue": True}
    assert compose_launcher("hydra/launcher=slurm_cpu").mem_gb == 16


def test_running_jobs_get_their_own_resources(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    allocator = ResourceAllocator(parallel_jobs=3, core_count=16, gpus=["4", "5", "7"])
    with ExitStack() as running:
        first = running.enter_context(allocator.allocate_slot(tmp_path))
        with allocator.allocate_slot(tmp_path) as second:
            third = running.enter_context(allocator.allocate_slot(tmp_path))
        fourth = running.enter_context(allocator.allocate_slot(tmp_path))
    gpus = [slot["CUDA_VISIBLE_DEVICES"] for slot in (first, second, third, fourth)]
    assert gpus == ["4", "5", "7", "5"] and first["OMP_NUM_THREADS"] == "5"


def test_failed_jobs_are_listed_and_end_no_other(tmp_path):
    faults = {
        "exit": ("env.kwargs.fault: exit", "exit"),
        "kill": ("env.kwargs.fault: kill", "was killed"),
        "raise": ("env.kwargs.fault: raise", "ZeroDivisionError: the simulator broke"),
        "setting": ("episodes: -1", "episodes must be positive"),
        "good": ("adversary: sweep_plugins:Bias", None),
    }
    for name, (text, _) in faults.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    out = tmp_path / "mon balayage é"
    arguments = [f"config={tmp_path}/*.yaml", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    code, output = wait_for_exit(start_sweep(out, *arguments))

    assert code == 1 and output.count("FAILED") == 4 and "Traceback" not in output
    for name, (_, error) in faults.items():
        summary = read_summary(out / f"config={name}")
        assert summary["status"] == ("failed" if error else "finished")
        if error:
            assert error in summary["error"] and error in summary["traceback"]
            assert f"FAILED config={name}: {summary['error']}" in output

    before = read_files(out / "config=good")
    arguments[0] = f"config={tmp_path}/good.yaml,{tmp_path}/setting.yaml"
    code, output = wait_for_exit(start_sweep(out, *arguments))
    assert code == 1 and "0 of 2 jobs to run" in output
    assert read_files(out / "config=good") == before


@pytest.mark.parametrize(
    ("launcher", "number", "send"),
    [
        ("joblib", signal.SIGINT, os.killpg),
        pytest.param("basic", signal.SIGTERM, os.kill, marks=pytest.mark.slow),
    ],
)
def test_a_signal_to_the_sweep_saves_its_jobs(tmp_path, launcher, number, send):
    gate, out = tmp_path / "gate", tmp_path / "out"
    jobs = ["seed=0,1,2", "episodes=1000", f"hydra/launcher={launcher}", *get_wait_overrides(gate)]
    sweep = start_sweep(out, *jobs, *["hydra.launcher.n_jobs=2"] * (launcher == "joblib"))
    interrupt_at(gate, lambda _: send(sweep.pid, number))
    code, output = wait_for_exit(sweep)
    assert code == 128 + number and "Traceback" not in output
    assert [read_summary(path.parent)["status"] for path in out.glob("*/checkpoint.pt")] in (
        ["running"],
        ["running"] * 2,
    )
    assert not (out / "seed=2").exists()


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, pytest.param(signal.SIGUSR1, marks=pytest.mark.slow)]
)
def test_submitit_requeues_a_job_with_its_launch_settings(tmp_path, monkeypatch, number):
    monkeypatch.setenv("SUBMITIT_PREEMPT_SIGNAL", "USR1")
    gate, file = tmp_path / "gate", tmp_path / "mine.yaml"
    file.write_text("seed: 5")
    launcher = "hydra/launcher=submitit_local"
    sweep = start_sweep(tmp_path / "out", f"config={file}", launcher, *get_wait_overrides(gate))
    interrupt_at(gate, lambda supervisor: (file.write_text("seed: ["), os.kill(supervisor, number)))
    code, output = wait_for_exit(sweep)
    assert code == 0, output
    assert_resumed_exactly(tmp_path / "out/run", tmp_path, "seed=5")


def get_slurm_job_id(pid):
    variables = psutil.Process(pid).environ()
    return f"{variables['SLURM_ARRAY_JOB_ID']}_{variables['SLURM_ARRAY_TASK_ID']}"


@pytest.mark.slurm
@pytest.mark.parametrize(
    "command", ["scontrol requeue", "scancel --signal=USR2", "scancel --signal=TERM"]
)
def test_a_real_slurm_sweep_survives(tmp_path, command):
    """A requeue by Slurm, the warning before a time-out, and pre-emption by SIGTERM alone."""
    gate, out, job_ids = tmp_path / "gate", tmp_path / "out", []

    def run_slurm_command(supervisor):
        job_ids.append(get_slurm_job_id(supervisor))
        subprocess.run([*command.split(), job_ids[0]], check=True)

    sweep = start_sweep(out, "seed=0,1", *SLURM, *get_wait_overrides(gate))
    interrupt_at(gate, run_slurm_command)
    code, output = wait_for_exit(sweep)
    assert code == 0, output
    seed = int(job_ids[0].partition("_")[2])
    assert_resumed_exactly(out / f"seed={seed}", tmp_path, f"seed={seed}")
    assert read_summary(out / f"seed={1 - seed}")["status"] == "finished"


@pytest.mark.slurm
def test_a_cancelled_slurm_job_stays_cancelled(tmp_path):
    gate, out = tmp_path / "gate", tmp_path / "out"
    sweep = start_sweep(out, "seed=0,1", "episodes=1000", *SLURM, *get_wait_overrides(gate))
    try:
        interrupt_at(
            gate, lambda pid: subprocess.run(["scancel", get_slurm_job_id(pid).split("_")[0]])
        )
        wait_until(lambda: not subprocess.check_output(["squeue", "--noheader"]), 1)
    finally:
        sweep.terminate()
        wait_for_exit(sweep)
    assert list(out.glob("*/checkpoint.pt"))
    assert not any("Resuming" in log.read_text() for log in out.glob("*/job.log"))
