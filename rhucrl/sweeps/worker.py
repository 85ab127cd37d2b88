"""The process of one job: `python -m rhucrl.sweeps.worker JOB.pickle`."""

import os
import pickle
import signal
import sys
import threading
import traceback
from pathlib import Path

from rhucrl.runs import signals
from rhucrl.sweeps.jobs import FAILURE_RECORDED, Job
from rhucrl.training import execute_run


def run_job(job_file: Path) -> int:
    job: Job = pickle.loads(job_file.read_bytes())
    assert job.settings
    sys.path.append(str(Path.cwd()))
    try:
        with signals.handle_stop_signals(signals.raise_interrupted):
            threading.Thread(target=_stop_when_input_closes, daemon=True).start()
            execute_run(job.settings)
    except signals.Interrupted as stop:
        print(f"\nStopped by {stop}.")
        return stop.exit_code
    except Exception as error:
        job.directory.record_failure(job.settings.kind, error, job.settings)
        traceback.print_exc()
        return FAILURE_RECORDED
    job_file.unlink()
    return 0


def _stop_when_input_closes() -> None:
    """The supervisor closes it to ask for a stop, and the system does if the supervisor dies."""
    os.read(sys.stdin.fileno(), 1)
    signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    sys.exit(run_job(Path(sys.argv[1])))
