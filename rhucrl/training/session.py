"""The steps that training runs and audits share."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

from rhucrl import auditing
from rhucrl.envs import Task, build_adversary, build_task, seed_global_generators
from rhucrl.errors import InputError
from rhucrl.policies import CheckedPolicy
from rhucrl.policies.checked import StatelessPolicy
from rhucrl.policy import Policy
from rhucrl.runs import machine
from rhucrl.runs.directory import RunDirectory
from rhucrl.runs.progress import Progress, open_phase_bar
from rhucrl.runs.summary import Summary
from rhucrl.settings.run import RunSettings

# Added to an exception from the user's callback, which stops a run and is not its failure.
RESUMABLE_NOTE = "The run is saved, and the same call continues it."


@contextmanager
def configure_process(settings: RunSettings, progress: Progress) -> Iterator[None]:
    """Set the process up for a run. The caller's threads and random state return on exit."""
    machine.keep_freed_memory()
    with (
        machine.limit_torch_threads(settings.threads),
        seed_global_generators(settings.seed),
        torch.enable_grad(),
        progress.activate(),
    ):
        yield


@contextmanager
def open_task(settings: RunSettings, task: Task | None, progress: Progress) -> Iterator[Task]:
    with (
        configure_process(settings, progress),
        closing(task or build_task(settings.env)) as opened_task,
    ):
        yield opened_task


def check_audit(settings: RunSettings, task: Task) -> None:
    build_adversary(settings.adversary, task)
    auditing.check_audit(task, settings.adversary, settings.audit)


def create_summary(settings: RunSettings, env_digest: str | None, device: torch.device) -> Summary:
    return Summary(
        settings.kind,
        env_digest=env_digest,
        versions=machine.get_versions(),
        hardware=machine.describe_hardware(device),
    )


@contextmanager
def lock_directory(
    directory: RunDirectory, settings: RunSettings, stored: Summary | None
) -> Iterator[None]:
    """`stored` is the summary on which the caller based its checks, before it held the lock."""
    with directory.acquire_lock():
        if directory.check_settings(settings) != stored:
            raise InputError(f"another process has just written to {directory.path}")
        yield


@contextmanager
def record_status(directory: RunDirectory, summary: Summary) -> Iterator[None]:
    """Store `summary` as running, and as failed if the block raises."""
    summary.status, summary.error, summary.traceback = "running", None, None
    directory.write_summary(summary)
    try:
        yield
    except Exception as error:
        if RESUMABLE_NOTE not in getattr(error, "__notes__", ()):
            summary.record_error(error)
            with suppress(OSError):  # on a full disk, the first error is the one to show
                directory.write_summary(summary)
        raise


def wrap_module(module: torch.nn.Module, task: Task) -> CheckedPolicy:
    """A trainer's own policy fits `task`, so unlike `load_policy` this opens no environment."""
    stateful = getattr(module, "state_size", 0)
    return CheckedPolicy(_StatefulModule(module) if stateful else StatelessPolicy(module), task, {})


class _StatefulModule(Policy):
    def __init__(self, module: Any) -> None:
        self._module = module

    def create_state(self, batch_size: int) -> Tensor:
        return torch.zeros(batch_size, self._module.state_size)

    def __call__(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        action, next_state = self._module(observation.float(), state)
        return action, next_state


def audit_policies(
    policies: Mapping[int, CheckedPolicy],
    task: Task,
    settings: RunSettings,
    directory: RunDirectory,
) -> dict[int, dict[str, Any]]:
    """Attack all seeds' policies, and return the values for their entries in the summary."""
    with open_phase_bar("Auditing", total=1.0) as bar:

        def show_progress(fraction: float, stage: str) -> None:
            bar.set_postfix_str(stage, refresh=False)
            bar.update(min(fraction, 1.0) - bar.n)

        evaluations = auditing.evaluate_policies(
            policies, task, settings.adversary, settings.audit, show_progress
        )
    entries = {}
    for seed, evaluation in evaluations.items():
        entries[seed] = evaluation.to_summary() | policies[seed].details
        if settings.audit.video:
            entries[seed]["video"] = f"video_seed_{seed}.mp4"
            evaluation.save_video(directory.path / entries[seed]["video"])
    return entries


def ensure_report(directory: RunDirectory) -> None:
    if not directory.report.exists():
        from rhucrl.reporting import write_run_report  # plotting is slow to import

        write_run_report(directory.path)
