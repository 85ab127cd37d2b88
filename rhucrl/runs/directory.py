"""A run's folder: which run it holds, and who may write to it."""

import dataclasses
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import yaml

from rhucrl.errors import InputError
from rhucrl.runs.files import to_json, to_yaml, write_text
from rhucrl.runs.summary import FORMAT, Summary
from rhucrl.settings.identity import differences, fingerprint
from rhucrl.settings.run import RunSettings

OUTPUTS = Path("outputs")


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.summary = path / "summary.json"
        self.report = path / "report.html"
        self.log = path / "job.log"  # of a job in a sweep
        self.checkpoint = path / "checkpoint.pt"
        self.previous_checkpoint = path / "checkpoint.previous.pt"

    @classmethod
    def of(cls, settings: RunSettings) -> "RunDirectory":
        """Without `out`, the name follows from the settings, so the same command finds its run."""
        if settings.out:
            return cls(Path(settings.out).expanduser())
        mark = fingerprint(type(settings), dataclasses.asdict(settings))
        return cls(OUTPUTS / f"{settings.label}-{mark}")

    def seed(self, seed: int) -> Path:
        return self.path / f"seed_{seed}"

    def policy(self, seed: int) -> Path:
        return self.seed(seed) / "policy.pt2"

    def read_config(self) -> dict[str, Any]:
        if not self.config.exists():
            return {}
        with suppress(yaml.YAMLError):
            if isinstance(values := yaml.safe_load(self.config.read_bytes()), dict):
                return values
        raise InputError(f"{self.config} is damaged: it holds no settings")

    def read_summary(self) -> Summary | None:
        if not self.summary.exists():
            return None
        try:
            values = json.loads(self.summary.read_bytes())
            if values["format"] <= FORMAT:
                known = {field.name for field in dataclasses.fields(Summary)}
                return Summary(**{key: values[key] for key in known & values.keys()})
        except (ValueError, TypeError, KeyError):
            raise InputError(f"{self.summary} is damaged, or not a summary of rhucrl's") from None
        raise InputError(f"{self.summary} was written by a later version of rhucrl; upgrade it")

    def write_summary(self, summary: Summary) -> None:
        write_text(self.summary, to_json(dataclasses.asdict(summary), indent=2))

    def write_config(self, values: dict[str, Any]) -> None:
        write_text(self.config, to_yaml(values))

    def is_vacant(self) -> bool:
        """Whether there is nothing to lose: no files, or a run that failed before it saved any."""
        names = self._names()
        summary = self.read_summary()
        if summary and summary.status == "failed" and not summary.seeds:
            return not any(name.startswith("checkpoint") for name in names)
        return not names

    def check(self, settings: RunSettings) -> Summary | None:
        """The summary of the same run, if it is here. Refuses a folder with anything else."""
        if self.is_vacant():
            return None
        summary = self.read_summary()
        if summary is None:
            raise InputError(f"{self.path} holds other files and no run; choose another `out`")
        if summary.kind != settings.kind:
            raise InputError(f"{self.path} holds a run of `{summary.kind}`; choose another `out`")
        stored = self.read_config()
        if not stored and self._names() == {self.summary.name}:
            return None  # stopped between its first two writes
        if changed := differences(settings, stored):
            listed = [f"{key} is {old} there, not {new}" for key, (old, new) in changed.items()]
            shown = "; ".join(listed[:3]) + (f"; {len(listed) - 3} more" if listed[3:] else "")
            raise InputError(f"{self.path} holds a different run ({shown}); choose another `out`")
        return summary

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system releases the lock when its process dies, so a killed run never blocks."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"another process is writing to {self.path}") from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def recording(self, settings: RunSettings, summary: Summary) -> Iterator[None]:
        """Mark the run as running, and afterwards as finished or failed. Hold the lock for this."""
        summary.status, summary.error, summary.traceback = "running", None, None
        self.write_summary(summary)
        self.write_config(dataclasses.asdict(settings))
        self.report.unlink(missing_ok=True)
        try:
            yield
        except Exception as error:
            summary.fail(error)
            with suppress(OSError):  # on a full disk, the first error is the one to show
                self.write_summary(summary)
            raise
        summary.finish()
        self.write_summary(summary)

    def record_failure(self, kind: str, error: Exception, settings: RunSettings | None) -> None:
        """For a sweep's job that failed outside `recording`. No other run's files are touched."""
        with suppress(InputError, OSError):
            if settings is None and not self.is_vacant():
                return
            with self.locked():
                summary = (settings and self.check(settings)) or Summary(kind)
                if summary.status != "running":
                    return
                summary.fail(error)
                self.write_summary(summary)
                if settings:
                    self.write_config(dataclasses.asdict(settings))

    def _names(self) -> set[str]:
        return visible_names(self.path) - {self.log.name}


def visible_names(folder: Path) -> set[str]:
    if not folder.exists():
        return set()
    if not folder.is_dir():
        raise InputError(f"{folder} is a file; `out` must be a folder")
    return {entry.name for entry in folder.iterdir() if not entry.name.startswith(".")}
