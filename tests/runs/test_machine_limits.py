import errno
import fcntl
import os
import resource
import subprocess
import sys

import psutil
import pytest
from run_helpers import TINY, train_toy

import rhucrl
from rhucrl import InputError
from rhucrl.runs import memory

GIB = 2**30


def assert_limit_is(expected_bytes):
    used_bytes = psutil.Process().memory_info().rss
    assert memory.get_available_host_memory() + used_bytes == pytest.approx(expected_bytes, abs=1e7)


@pytest.fixture
def limit_mebibytes():
    """A limit that leaves 200 MiB free, as a multiple of 4."""
    return (psutil.Process().memory_info().rss // 2**20 + 200) // 4 * 4


def test_slurm_memory_per_cpu_counts_for_each_cpu(monkeypatch, limit_mebibytes):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", str(limit_mebibytes // 4))
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    assert_limit_is(limit_mebibytes * 2**20)


@pytest.mark.parametrize(
    ("membership", "limit_file"),
    [
        ("0::/job/step", "job/memory.max"),
        ("4:memory:/job/step", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_limit_of_a_parent_cgroup_counts(
    tmp_path, monkeypatch, limit_mebibytes, membership, limit_file
):
    (tmp_path / limit_file).with_name("step").mkdir(parents=True)
    (tmp_path / limit_file).write_text(f"{limit_mebibytes * 2**20}\n")
    (tmp_path / limit_file).with_name("step").joinpath("memory.max").write_text("max\n")
    (tmp_path / "cgroup").write_text(f"1:cpu:/\n{membership}\n")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    assert_limit_is(limit_mebibytes * 2**20)


def test_run_beyond_the_address_space_limit_is_refused_before_it_allocates(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + GIB, limits[1]))
    try:
        with pytest.raises(InputError, match=r"but (0\.\d|1\.0) GiB are available"):
            rhucrl.train(None, *TINY, "learner.batch_size=1e8", out=tmp_path / "run")
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_file_system_without_locks_is_named(tmp_path, monkeypatch, code):
    def refuse_lock(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse_lock)
    with pytest.raises(InputError, match="does not support file locks"):
        train_toy(tmp_path)


def test_submitit_preempt_signal_is_deferred_like_other_stop_signals():
    code = """
import signal
from rhucrl.runs.signals import record_stop_signals
with record_stop_signals() as received:
    signal.raise_signal(signal.SIGUSR1)
print(received == [signal.SIGUSR1])"""
    environment = os.environ | {"SUBMITIT_PREEMPT_SIGNAL": "USR1"}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output == "True\n"
