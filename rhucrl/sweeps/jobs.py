"""One job of a sweep."""

from dataclasses import dataclass

from rhucrl.errors import InputError
from rhucrl.results import Result
from rhucrl.runs.directory import RunDirectory
from rhucrl.settings.run import RunSettings

FAILURE_RECORDED = 70  # the exit code of a job that has written its own error to its summary


@dataclass(frozen=True)
class Job:
    """Has either `settings` or the `error` that prevents it from running."""

    directory: RunDirectory
    settings: RunSettings | None = None
    error: InputError | None = None
    is_pending: bool = False  # whether its directory lacked up-to-date results at the launch

    @property
    def name(self) -> str:
        return self.directory.path.name

    def read_result(self, is_complete: bool) -> Result:
        """Unless the job `is_complete`, results in its directory are an earlier launch's."""
        if self.error:
            return Result(self.directory.path, "failed", None, [], [str(self.error)])
        summary = self.directory.read_summary()
        if summary and (is_complete or summary.status == "failed"):
            return Result.from_summary(self.directory, summary, self.settings)
        log = self.directory.log
        problem = f"did not finish; see {log}" if log.exists() else "did not start"
        return Result(self.directory.path, "unfinished", None, [], [problem])
