"""Handing a plan's jobs to one of Hydra's launchers."""

import copy
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any, cast

from hydra.core.plugins import Plugins
from hydra.experimental.callback import Callback
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rhucrl.config.presets import Presets
from rhucrl.errors import InputError
from rhucrl.results import Result
from rhucrl.runs import signals
from rhucrl.settings.serialization import UntypedText, infer_types
from rhucrl.sweeps.jobs import Job
from rhucrl.sweeps.plan import WORK_DIRECTORY, Plan
from rhucrl.sweeps.resources import ResourceAllocator, list_visible_gpus
from rhucrl.sweeps.supervisor import Supervisor

# key: (submitit's default, its replacement). The defaults abandon a job at its first time-out.
LAUNCHER_DEFAULTS = {
    "SlurmLauncher": {"max_num_timeout": (0, 100)},
    "LocalLauncher": {"timeout_min": (60, 365 * 24 * 60)},
}
SLURM_MEMORY_VARIABLES = ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU")


class JobIndexLoader:
    """The part of a `ConfigLoader` that launchers call. Hydra's would read the files again."""

    def load_sweep_config(self, master_config: DictConfig, overrides: list[str]) -> DictConfig:
        config = copy.deepcopy(master_config)
        config.job_index = int(overrides[0])
        return config


def compose_launch_config(plan: Plan, presets: Presets) -> DictConfig:
    """Hydra's own settings, such that it logs nothing and writes no files beside the runs'."""
    values = dict(plan.hydra_values)
    name = presets.resolve_option("hydra/launcher", values.pop("hydra/launcher", "basic"))
    hydra = presets.compose_config({"hydra/launcher": name}).hydra
    config = OmegaConf.create({"hydra": hydra, "job_index": None})
    hydra, launcher = config.hydra, config.hydra.launcher
    hydra.sweep.dir, hydra.sweep.subdir = str(plan.directory.resolve()), "."
    hydra.job.name, hydra.job.chdir, hydra.output_subdir = "rhucrl", False, None
    hydra.job_logging = hydra.hydra_logging = {"root": None}
    for key, (default, replacement) in LAUNCHER_DEFAULTS.get(_get_class_name(config), {}).items():
        if launcher[key] == default:
            launcher[key] = replacement
    if values.keys() & {"hydra.launcher.mem_per_cpu", "hydra.launcher.mem_per_gpu"}:
        values = {"hydra.launcher.mem_gb": None, **values}  # sbatch refuses two memory requests
    for key, value in values.items():
        if not key.startswith("hydra.launcher."):
            raise InputError(f"{key} has no effect; set hydra/launcher or hydra.launcher.KEY")
        # OmegaConf converts text to the type of a launcher's own key, as in `account: 007`.
        is_typed = key.count(".") == 2 and isinstance(value, UntypedText)
        inferred = infer_types(value)
        try:
            OmegaConf.update(
                config, key, str(value) if is_typed and inferred is not None else inferred
            )
        except OmegaConfBaseException as error:
            raise InputError(f"{key}: {str(error).splitlines()[0]}") from None
    return config


def launch_sweep(plan: Plan, config: DictConfig) -> dict[str, Result]:
    """Run the pending jobs, and return every job's result by its name."""
    pending = [job for job in plan.jobs if job.is_pending]
    on_slurm = _get_class_name(config) == "SlurmLauncher"
    if on_slurm and not shutil.which("sbatch"):
        raise InputError("Slurm's sbatch is not on this machine; use hydra/launcher=joblib")
    allocator = _create_allocator(config, pending) if pending and not on_slurm else None

    (plan.directory / WORK_DIRECTORY).mkdir(parents=True, exist_ok=True)
    for job in plan.jobs:
        if job.error:
            job.directory.record_failure(plan.kind.kind, job.error, None)
    print(f"{len(pending)} of {len(plan.jobs)} jobs to run in {plan.directory}", file=sys.stderr)
    supervisor = Supervisor(Path(tempfile.mkdtemp(dir=plan.directory / WORK_DIRECTORY)), allocator)
    job_files = {job.name: supervisor.get_job_file(index) for index, job in enumerate(pending)}
    for job in pending:
        job_files[job.name].write_bytes(pickle.dumps(job))

    if pending and on_slurm:
        print("Submitting to Slurm. The jobs go on if you leave.", file=sys.stderr)
        for name in SLURM_MEMORY_VARIABLES:  # inherited from an allocation, they make srun fail
            os.environ.pop(name, None)
        _run_launcher(config, supervisor, len(pending))
    elif pending:
        with signals.handle_stop_signals(supervisor.stop_jobs):
            _run_launcher(config, supervisor, len(pending))
        if supervisor.stop_file.exists():
            signals.raise_interrupted(int(supervisor.stop_file.read_text()))

    incomplete = {name for name, job_file in job_files.items() if job_file.exists()}
    if not incomplete:  # or else a job on Slurm may still need its file
        shutil.rmtree(supervisor.work_directory)
    return {job.name: job.read_result(job.name not in incomplete) for job in plan.jobs}


def _run_launcher(config: DictConfig, supervisor: Supervisor, job_count: int) -> None:
    context = HydraContext(cast(Any, JobIndexLoader()), callbacks=cast(Any, Callback()))
    launcher = Plugins.instance().instantiate_launcher(context, supervisor, config)
    try:
        for job_return in launcher.launch([[str(index)] for index in range(job_count)], 0):
            _ = job_return.return_value  # raises what a supervisor raised
    except Exception as error:  # each job's state is still in its directory
        print(f"The launcher failed: {error}", file=sys.stderr)


def _create_allocator(config: DictConfig, jobs: list[Job]) -> ResourceAllocator:
    """Also sets joblib's `n_jobs` to the number of jobs that will run at the same time."""
    import joblib

    launcher, parallel_jobs = config.hydra.launcher, len(jobs)
    if _get_class_name(config) == "BasicLauncher":
        return ResourceAllocator(1, joblib.cpu_count(), [])
    devices = {job.settings.device for job in jobs if job.settings}
    gpus = list_visible_gpus() if devices & {"auto", "cuda"} else []
    if _get_class_name(config) == "JoblibLauncher":
        if (n_jobs := launcher.n_jobs) == 0:
            raise InputError("hydra.launcher.n_jobs must not be 0")
        limit = len(gpus) if gpus and n_jobs == -1 else joblib.effective_n_jobs(n_jobs)
        launcher.n_jobs = parallel_jobs = min(parallel_jobs, limit)
        launcher.batch_size = "1"
    return ResourceAllocator(parallel_jobs, joblib.cpu_count(), gpus)


def _get_class_name(config: DictConfig) -> str:
    return str(config.hydra.launcher._target_).rpartition(".")[2]
