"""The content of summary.json."""

import errno
import traceback
from dataclasses import dataclass, field
from typing import Any

from rhucrl.errors import InputError

FORMAT = 1
DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT)


@dataclass
class Summary:
    kind: str  # "train" or "audit"
    format: int = FORMAT
    status: str = "running"  # or "finished", "failed"
    error: str | None = None
    traceback: str | None = None
    episodes: int | None = None  # the budget that the policies under `seeds` were trained with
    train_seconds: float | None = None
    env_digest: str | None = None  # equal for runs whose environments behave alike
    versions: dict[str, str] = field(default_factory=dict)
    hardware: dict[str, Any] = field(default_factory=dict)
    seeds: list[dict[str, Any]] = field(default_factory=list)
    signals: dict[str, Any] = field(default_factory=dict)  # the policy's inputs and outputs

    def record_error(self, error: Exception) -> None:
        self.status = "failed"
        self.error = describe_error(error)
        self.traceback = "".join(traceback.format_exception(error))

    def mark_finished(self) -> None:
        """A run has failed only if all its seeds have."""
        self.status = "finished"
        if all(seed["status"] == "failed" for seed in self.seeds):
            self.status, self.error = "failed", "every seed failed"


def make_seed_entry(seed: int, **values: Any) -> dict[str, Any]:
    """An entry of `seeds`, with the keys that every entry has."""
    keys = ("error", "env_steps", "nominal_return", "robust_return", "pessimistic_return")
    return {"seed": seed, "status": "finished", **dict.fromkeys(keys), **values}


def describe_error(error: Exception) -> str:
    if isinstance(error, InputError | ChildProcessError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        location = f"{error.filename}: " if error.filename else ""
        advice = ". Free some space, and the same command continues"
        return location + error.strerror + (advice if error.errno in DISK_FULL_ERRORS else "")
    return f"{type(error).__name__}: {error}"
