"""What a training run or an audit returns."""

import dataclasses
import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rhucrl.errors import InputError
from rhucrl.runs.directory import RunDirectory
from rhucrl.runs.summary import Summary
from rhucrl.settings.run import RunSettings

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class SeedResult:
    """One entry of `seeds` in summary.json. What has no field of its own is in `details`."""

    seed: int
    status: str
    error: str | None = None
    env_steps: int | None = None
    nominal_return: float | None = None
    robust_return: float | None = None
    pessimistic_return: float | None = None
    worst_attacker: str | None = None
    details: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def from_entry(cls, entry: dict[str, Any]) -> "SeedResult":
        names = {own.name for own in dataclasses.fields(cls)}
        details = {key: value for key, value in entry.items() if key not in names}
        return cls(**{key: entry[key] for key in names & entry.keys()}, details=details)


@dataclass(frozen=True)
class Result:
    folder: Path
    status: str
    train_seconds: float | None
    seeds: list[SeedResult]
    problems: list[str]  # a failed run, failed seeds, `fail_below` and `max_violation_rate`

    @classmethod
    def from_summary(
        cls, directory: RunDirectory, summary: Summary, settings: RunSettings | None = None
    ) -> "Result":
        fail_below = getattr(settings, "fail_below", None)
        seeds = [SeedResult.from_entry(entry) for entry in summary.seeds]
        problems = [summary.error] if summary.error else []
        problems += filter(None, (_describe_problem(each, fail_below) for each in seeds))
        if settings and (maximum := settings.max_violation_rate) is not None:
            problems += filter(None, (_describe_violations(each, maximum) for each in seeds))
        return cls(directory.path, summary.status, summary.train_seconds, seeds, problems)

    @property
    def nominal_return(self) -> float | None:
        """The mean over the evaluated seeds."""
        return _compute_mean(seed.nominal_return for seed in self.seeds)

    @property
    def robust_return(self) -> float | None:
        """The mean over the evaluated seeds."""
        return _compute_mean(seed.robust_return for seed in self.seeds)

    @property
    def pessimistic_return(self) -> float | None:
        """The model's estimate of the robust return: the mean over the seeds that have one."""
        return _compute_mean(seed.pessimistic_return for seed in self.seeds)

    @property
    def violation_rate(self) -> float | None:
        """The fraction of attacked episodes that cross `env.limits`: the mean over the seeds."""
        return _compute_mean(seed.details.get("violation_rate") for seed in self.seeds)

    @property
    def report(self) -> Path:
        return RunDirectory(self.folder).report

    def policy(self, seed: int | None = None) -> Callable[["Tensor"], "Tensor"]:
        """Load the exported policy of `seed`; by default, of the first that did not fail."""
        from rhucrl.policies import load_exported_policy  # imports torch

        directory = RunDirectory(self.folder)
        for each in sorted(self.seeds, key=lambda each: each.status == "failed"):
            if seed in (None, each.seed) and directory.get_policy_path(each.seed).exists():
                return load_exported_policy(directory.get_policy_path(each.seed))
        raise InputError(f"{self.folder} holds no such policy")


def _describe_problem(result: SeedResult, fail_below: float | None) -> str | None:
    if result.error:
        return f"seed {result.seed}: {result.error}"
    if fail_below is None:
        return None
    returns = {"robust": result.robust_return, "nominal": result.nominal_return}
    finite = {
        name: value for name, value in returns.items() if value is not None and math.isfinite(value)
    }
    if len(finite) < len(returns):
        return f"seed {result.seed}: a return is not finite, so it fails fail_below={fail_below:g}"
    name = min(finite, key=finite.__getitem__)
    if finite[name] < fail_below:
        return f"seed {result.seed}: {name} return {finite[name]:.1f} is below {fail_below:g}"
    return None


def _describe_violations(result: SeedResult, maximum: float) -> str | None:
    rate = result.details.get("violation_rate")
    if result.error or (rate is not None and rate <= maximum):
        return None
    measured = "no violation rate is known" if rate is None else f"the violation rate is {rate:.3g}"
    return f"seed {result.seed}: {measured}, which fails max_violation_rate={maximum:g}"


def _compute_mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None
