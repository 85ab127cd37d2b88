"""Finds and reads run directories. An unreadable file marks its run as damaged and never raises."""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from rhucrl.errors import InputError
from rhucrl.reporting.seeds import Seed, parse_finite, parse_status
from rhucrl.reporting.statistics import Curve
from rhucrl.runs.directory import RunDirectory
from rhucrl.runs.summary import FORMAT
from rhucrl.settings.identity import flatten_settings
from rhucrl.settings.run import AuditRunSettings, TrainSettings

Value = str | int | float | bool | None
Settings = dict[str, Value]  # by dotted key, as on the command line

# A job that dies before its first write leaves only its log or Hydra's directory.
RUN_MARKERS = {"summary.json", "config.yaml", "checkpoint.pt", "job.log", ".hydra"}
PARSE_ERRORS = (ValueError, TypeError, AttributeError, LookupError, ArithmeticError)


@dataclass
class Run:
    directory: Path
    name: str
    kind: str = "train"
    status: str = "unfinished"  # or "finished", "failed", "damaged"
    error: str = ""
    traceback: str = ""
    train_seconds: float | None = None
    env_digest: str = ""  # of the environment's behaviour; older runs have none
    settings: Settings = field(default_factory=dict)
    machine: Settings = field(default_factory=dict)
    seeds: list[Seed] = field(default_factory=list)
    metric_errors: list[str] = field(default_factory=list)

    @property
    def environment(self) -> str:
        """The preset's name, or for the generic preset the environment's factory or id."""
        preset = self.settings.get("env.name")
        source = self.settings.get("inputs.env") or self.settings.get("env.id")
        return str(source if source and preset in (None, "", "gym") else preset)

    @property
    def adversary(self) -> str:
        name = str(self.settings.get("adversary.name"))
        if any(key.startswith("data.disturbances.") for key in self.settings):
            return "disturbances" if name == "none" else f"disturbances and {name}"
        return name

    @property
    def strength(self) -> float:
        strength = self.settings.get("adversary.strength")
        return float(strength) if isinstance(strength, int | float) else 0.0

    @property
    def subject(self) -> str:
        """The algorithm that was trained, or the policy that was audited."""
        return str(self.settings.get("policy" if self.kind == "audit" else "algorithm.name"))


def find_runs(roots: Sequence[Path]) -> dict[Path, str]:
    """Each run's directory and short name, once, however many roots or links lead to it."""
    if not roots:
        raise InputError("a report needs at least one run or sweep directory")
    found: dict[Path, Path] = {}
    for root in roots:
        if not root.is_dir():
            raise InputError(f"{root} is not a directory")
        directories = list(_walk_runs(root.resolve()))
        if not directories:
            raise InputError(f"{root} holds no run: there is no summary.json in it or below it")
        for directory in directories:
            found.setdefault(directory.resolve(), directory)
    return shorten_paths(sorted(found.values()))


def shorten_paths(paths: Sequence[Path]) -> dict[Path, str]:
    """The paths without their common parent directories."""
    levels = zip(*(path.parent.parts for path in paths), strict=False)
    depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return {path: Path(*path.parts[depth:]).as_posix() for path in paths}


def read_run(directory: Path, name: str, metric_prefixes: tuple[str, ...] = ("",)) -> Run:
    run = Run(directory, name)
    files = RunDirectory(directory)
    file = files.summary
    try:
        _read_summary(run, json.loads(file.read_bytes()))
        file = files.identity if files.identity.exists() else files.config
        if run.seeds or file.exists():  # a job that was refused has only a summary
            _read_settings(run, files.read_settings())
    except (OSError, InputError, *PARSE_ERRORS) as error:
        run.status, run.error, run.settings = "damaged", f"{file.name} {_describe_error(error)}", {}
    if run.kind == "train" and run.status != "damaged":
        _read_metrics(run, metric_prefixes)
    return run


def _walk_runs(root: Path) -> Iterator[Path]:
    visited = set()
    errors: list[OSError] = []
    for name, children, files in os.walk(root, onerror=errors.append, followlinks=True):
        if (resolved := Path(name).resolve()) in visited:
            children.clear()
            continue
        visited.add(resolved)
        if RUN_MARKERS.intersection(files + children):
            yield Path(name)
        children[:] = sorted(child for child in children if not child.startswith("."))
    yield from (Path(error.filename) for error in errors)


def _describe_error(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"can't be read: {error.strerror}"
    reason = str(error).partition("\n")[0]
    return f"lacks {reason}" if isinstance(error, KeyError) else f"can't be used: {reason}"


def _flatten_tree(items: Iterable[tuple[str, Any]], prefix: str = "") -> Settings:
    flat: Settings = {}
    for key, value in items:
        if isinstance(value, Mapping):
            flat |= _flatten_tree(value.items(), f"{prefix}{key}.")
        elif value is None or isinstance(value, str | int | float):
            flat[f"{prefix}{key}"] = value
        else:
            flat[f"{prefix}{key}"] = json.dumps(value, default=str, ensure_ascii=False)
    return flat


def _read_summary(run: Run, summary: Any) -> None:
    if summary["format"] > FORMAT:
        raise ValueError("a later version of rhucrl wrote it")
    run.kind, run.status = str(summary["kind"]), parse_status(summary["status"])
    run.error, run.traceback, run.env_digest = (
        str(summary.get(key) or "") for key in ("error", "traceback", "env_digest")
    )
    if summary.get("episodes"):  # the stored setting may be that of an unfinished extension
        run.settings["episodes"] = int(summary["episodes"])
    run.train_seconds = parse_finite(summary.get("train_seconds") or 0) or None
    run.machine = _flatten_tree((key, summary.get(key) or {}) for key in ("hardware", "versions"))
    run.seeds = [Seed(entry) for entry in summary.get("seeds", [])]


def _read_settings(run: Run, stored: dict[str, Any]) -> None:
    """A setting that is newer than the run counts as having had its default."""
    if not stored:
        raise ValueError("it is missing or empty")
    schema = AuditRunSettings if run.kind == "audit" else TrainSettings
    run.settings = (
        _flatten_tree([*flatten_settings(schema, stored), *stored.items()]) | run.settings
    )


def _read_metrics(run: Run, prefixes: tuple[str, ...]) -> None:
    """A run that stopped early has metrics for seeds that its summary doesn't list yet."""
    matches = (re.fullmatch(r"seed_([0-9]+)", path.name) for path in run.directory.glob("seed_*"))
    unlisted = {int(match[1]) for match in matches if match} - {seed.number for seed in run.seeds}
    run.seeds += [Seed({"seed": number, "status": "running"}) for number in sorted(unlisted)]
    for seed in run.seeds:
        file = f"seed_{seed.number}/metrics.jsonl"
        try:
            seed.metrics, skipped = _parse_metrics((run.directory / file).read_bytes(), prefixes)
        except OSError as error:
            if seed.finished:
                run.metric_errors.append(f"{file} {_describe_error(error)}")
            continue
        if skipped:
            run.metric_errors.append(f"{file} has unreadable lines ({skipped}), which are skipped")


def _parse_metrics(content: bytes, prefixes: tuple[str, ...]) -> tuple[dict[str, Curve], int]:
    """Each metric's finite values against env_steps, and the number of unreadable lines."""
    points: defaultdict[str, dict[int, float]] = defaultdict(dict)
    skipped = 0
    for line in content.splitlines():
        try:
            row = json.loads(line)
            steps = int(row.pop("env_steps"))
        except PARSE_ERRORS:
            skipped += 1
            continue
        for key, value in row.items():
            if key.startswith(prefixes) and isinstance(value, int | float) and math.isfinite(value):
                points[key][steps] = value
    points.pop("episode", None)
    arrays = {key: np.array(sorted(values.items()), dtype=float) for key, values in points.items()}
    return {key: Curve(*array.T) for key, array in arrays.items()}, skipped
