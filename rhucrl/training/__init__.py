"""Executing one training run or one audit, from its settings to its directory."""

from rhucrl.results import Result
from rhucrl.runs.directory import find_run_directory
from rhucrl.settings.run import AuditRunSettings, RunSettings, TrainSettings


def execute_run(settings: RunSettings) -> Result:
    find_run_directory(settings).check_settings(settings)  # before torch's slow import
    if isinstance(settings, AuditRunSettings):
        from rhucrl.training.audit_run import run_audit

        return run_audit(settings)
    from rhucrl.training.train_run import run_training

    assert isinstance(settings, TrainSettings)
    if settings.uses_logs:
        from rhucrl.runs.progress import Progress
        from rhucrl.training.log_run import open_log_run

        with open_log_run(settings, Progress()) as run:
            return run.run()
    return run_training(settings)


def is_up_to_date(settings: RunSettings) -> bool:
    """Whether `execute_run` would write nothing. Raises InputError where it would refuse."""
    directory = find_run_directory(settings)
    summary = directory.check_settings(settings)
    if not (summary and summary.status == "finished"):
        return False

    from rhucrl.runs.progress import Progress
    from rhucrl.training.audit_run import is_audit_current
    from rhucrl.training.session import open_task
    from rhucrl.training.train_run import TrainingRun

    progress = Progress(shown=False)
    if isinstance(settings, TrainSettings) and settings.uses_logs:
        from rhucrl.training.log_run import LogRun

        return LogRun(settings, progress).is_current() and directory.report.exists()
    with open_task(settings, None, progress) as task:
        if isinstance(settings, AuditRunSettings):
            is_current = is_audit_current(settings, task, directory, summary)
        else:
            assert isinstance(settings, TrainSettings)
            is_current = TrainingRun(settings, task, directory, summary, progress).is_current()
    return is_current and directory.report.exists()
