"""What a launcher runs for each job: a light process that watches the job's worker process.

A job that is killed, crashes or calls `sys.exit` therefore ends no other job.
"""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from omegaconf import DictConfig

from rhucrl.runs import signals
from rhucrl.sweeps.jobs import FAILURE_RECORDED, Job
from rhucrl.sweeps.resources import ResourceAllocator, get_thread_variables

STOP_EXIT_CODES = {code for number in signals.STOP_SIGNALS for code in (-number, 128 + number)}


@dataclass(frozen=True)
class Supervisor:
    work_directory: Path
    allocator: ResourceAllocator | None  # None on Slurm, which allocates the resources
    launcher_pid: int = field(default_factory=os.getpid)

    @property
    def stop_file(self) -> Path:
        """Tells all jobs of this launch to stop, whichever process they are in."""
        return self.work_directory / "stop"

    def get_job_file(self, index: int) -> Path:
        """The pickled job. Its worker deletes it on completion."""
        return self.work_directory / f"{index}.pickle"

    def stop_jobs(self, signal_number: int, frame: object = None) -> None:
        self.stop_file.write_text(str(int(signal_number)))

    def __call__(self, config: DictConfig) -> None:
        job_file = self.get_job_file(config.job_index)
        if self.stop_file.exists() or not job_file.exists():
            return
        job: Job = pickle.loads(job_file.read_bytes())
        slot = (
            self.allocator.allocate_slot(self.work_directory)
            if self.allocator
            else nullcontext(get_thread_variables(os.environ.get("SLURM_CPUS_PER_TASK", "1")))
        )
        print(f"Started  {job.name}", file=sys.stderr, flush=True)
        with signals.record_stop_signals() as received, slot as variables:
            exit_code = self._run_worker(job, job_file, variables, received)
        is_in_launcher = os.getpid() == self.launcher_pid
        if not is_in_launcher:  # joblib kills all its workers if Ctrl-C ends one
            signal.signal(signal.SIGINT, signal.SIG_IGN)

        is_complete = not job_file.exists()
        if not is_complete and exit_code not in (*STOP_EXIT_CODES, FAILURE_RECORDED):
            assert job.settings
            error = ChildProcessError(f"{_describe_exit(exit_code)}; see {job.directory.log}")
            job.directory.record_failure(job.settings.kind, error, job.settings)
        status = job.read_result(is_complete).status
        print(f"Ended    {job.name}: {status}", file=sys.stderr, flush=True)
        if is_in_launcher or "SUBMITIT_FOLDER" not in os.environ:
            if received:
                self.stop_jobs(received[0])
        elif exit_code in STOP_EXIT_CODES and not self.stop_file.exists():
            _requeue_job(on_slurm=self.allocator is None)

    def _run_worker(
        self, job: Job, job_file: Path, variables: dict[str, str], received: list[int]
    ) -> int:
        command = [sys.executable, "-P", "-u", "-m", "rhucrl.sweeps.worker", str(job_file)]
        job.directory.path.mkdir(exist_ok=True)
        with (
            job.directory.log.open("ab") as log,
            subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=os.environ | variables
            ) as worker,
        ):
            # Leaving this block closes the worker's input, which asks it to stop, and waits.
            while worker.poll() is None and not (received or self.stop_file.exists()):
                with suppress(subprocess.TimeoutExpired):
                    worker.wait(0.1)
        return worker.returncode


def _describe_exit(exit_code: int) -> str:
    if exit_code < 0:
        return f"the job's process was killed ({signal.strsignal(-exit_code)})"
    return f"the job's process ended with exit code {exit_code}"


def _requeue_job(on_slurm: bool) -> None:
    """submitit requeues on its pre-emption signal alone, but some clusters pre-empt with SIGTERM.

    `scancel` sends SIGTERM too, as does a requeue by Slurm itself. The job then no longer counts
    as running, and exits without a result, which would tell the launch that it is over.
    """
    from submitit import JobEnvironment

    if on_slurm:
        query = ["squeue", "--noheader", "--format=%T", f"--jobs={JobEnvironment().job_id}"]
        state = subprocess.run(query, capture_output=True, text=True).stdout.strip()
        if state not in ("RUNNING", ""):
            sys.exit(128 + signal.SIGTERM)
    signal.raise_signal(signal.Signals[f"SIG{JobEnvironment.USR_SIG}"])  # SUBMITIT_PREEMPT_SIGNAL
