"""One audit: load the policies, attack them, report."""

from contextlib import ExitStack
from pathlib import Path

import torch

from rhucrl.envs import Task
from rhucrl.policies import PolicySource, load_policy
from rhucrl.results import Result
from rhucrl.runs import signals
from rhucrl.runs.directory import RunDirectory, find_run_directory
from rhucrl.runs.fingerprint import (
    compute_env_digest,
    compute_fingerprint,
    describe_change,
    hash_adversaries,
    hash_attackers,
    hash_env_modules,
)
from rhucrl.runs.policies import find_policy_files
from rhucrl.runs.progress import Progress
from rhucrl.runs.summary import Summary, make_seed_entry
from rhucrl.settings.run import AuditRunSettings
from rhucrl.training import session


def run_audit(
    settings: AuditRunSettings,
    task: Task | None = None,
    progress: Progress | None = None,
    policy: PolicySource | None = None,
) -> Result:
    """`policy` replaces what `settings.policy` names."""
    progress = progress or Progress()
    with session.open_task(settings, task, progress) as task:
        directory = find_run_directory(settings)
        summary = directory.check_settings(settings)
        if summary and is_audit_current(settings, task, directory, summary):
            progress.show_message(f"{directory.path} is already finished")
        else:
            summary = _execute_audit(settings, task, directory, summary, progress, policy)
    session.ensure_report(directory)
    return Result.from_summary(directory, summary, settings)


def is_audit_current(
    settings: AuditRunSettings, task: Task, directory: RunDirectory, summary: Summary
) -> bool:
    """Whether the stored results are verifiably those of this policy and this environment.

    The digest in `settings.inputs` covers neither a function nor the files beside a .zip.
    """
    if summary.status != "finished" or settings.inputs.keys() != {"policy"}:
        return False
    has_plugin = hash_adversaries(settings) or hash_attackers(settings)
    if has_plugin or Path(settings.policy).suffix == ".zip":
        return False
    fingerprint = directory.read_fingerprint()
    if not fingerprint or fingerprint["modules"] != hash_env_modules(task):
        return False
    return not describe_change(fingerprint, settings, task)


def _execute_audit(
    settings: AuditRunSettings,
    task: Task,
    directory: RunDirectory,
    stored: Summary | None,
    progress: Progress,
    policy: PolicySource | None,
) -> Summary:
    session.check_audit(settings, task)
    sources: dict[int, PolicySource] = {settings.seed: settings.policy}
    if policy is not None:
        sources = {settings.seed: policy}
    elif files := find_policy_files(settings.policy, settings.seed):
        sources = {**files}
    policies = {seed: load_policy(sources[seed], task, settings.audit) for seed in sorted(sources)}
    fingerprint = compute_fingerprint(settings, task) | {"modules": hash_env_modules(task)}
    summary = session.create_summary(settings, compute_env_digest(task), torch.device("cpu"))

    with session.lock_directory(directory, settings, stored), ExitStack() as stack:
        if not (stored and stored.status == "finished"):  # finished results stay until the end
            stack.enter_context(session.record_status(directory, summary))
            directory.write_settings(settings)
        progress.show_message(f"Auditing under {settings.adversary.name} in {directory.path}")
        entries = session.audit_policies(policies, task, settings, directory)
        summary.seeds = [make_seed_entry(seed, **values) for seed, values in entries.items()]
        with signals.defer_stop_signals():
            # After a kill between these writes there is no fingerprint, so the audit is repeated.
            directory.fingerprint.unlink(missing_ok=True)
            directory.write_settings(settings)
            directory.publish_results(summary)
            directory.write_fingerprint(fingerprint)
    return summary
