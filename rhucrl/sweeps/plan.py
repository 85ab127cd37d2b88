"""Fixing every job's settings and directory before any starts, so that later edits change none."""

import dataclasses
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.utils import setup_globals

from rhucrl.config.assignments import Assignment, collect_last_values, is_hydra_key
from rhucrl.config.composer import Composer
from rhucrl.config.schema import resolve_interpolations
from rhucrl.errors import InputError
from rhucrl.runs.directory import OUTPUTS, RunDirectory, list_visible_names
from rhucrl.settings.identity import compute_settings_hash, compute_short_hash
from rhucrl.settings.run import RunSettings
from rhucrl.settings.serialization import infer_types
from rhucrl.sweeps.grid import GridPoint, expand_grid
from rhucrl.sweeps.jobs import Job
from rhucrl.sweeps.naming import create_job_names
from rhucrl.training import is_up_to_date

WORK_DIRECTORY = ".sweep"  # holds the launches' working files, and marks a sweep's directory


@dataclass(frozen=True)
class Plan:
    kind: type[RunSettings]
    directory: Path
    jobs: list[Job]
    hydra_values: dict[str, Any]  # the launcher's choice and settings


def plan_sweep(composer: Composer, kind: type[RunSettings], overrides: list[Assignment]) -> Plan:
    """A job with a bad setting stays in the plan, as failed, unless every job has one."""
    points = expand_grid(composer, overrides)
    directory = _choose_directory(kind, points[0])
    names = create_job_names([point.swept_values for point in points])
    renamed_runs = _find_other_runs(kind, directory, names)

    jobs = []
    for name, point in zip(names, points, strict=True):
        run = RunDirectory(directory / name)
        try:
            assignments = [each for each in point.assignments if not is_hydra_key(each.key)]
            settings = composer.compose_settings(kind, [*assignments, Assignment("out", None)])
            is_renamable = point.swept_values.keys().isdisjoint(kind.adjustable)
            if renamed_runs and is_renamable and not run.path.exists():
                settings_hash = compute_settings_hash(kind, dataclasses.asdict(settings))
                run = renamed_runs.pop(settings_hash, run)
            settings.out = str(run.path)
            jobs.append(Job(run, settings, is_pending=_is_pending(settings)))
        except InputError as error:
            jobs.append(Job(run, error=error))
    if jobs[0].error and all(job.error for job in jobs):
        raise jobs[0].error
    hydra_values = collect_last_values(x for x in points[0].assignments if is_hydra_key(x.key))
    return Plan(kind, directory, jobs, hydra_values)


def _is_pending(settings: RunSettings) -> bool:
    try:
        return not is_up_to_date(settings)
    except InputError:
        raise
    except Exception:  # from the user's environment; the job's worker will record it
        return True


def _choose_directory(kind: type[RunSettings], point: GridPoint) -> Path:
    """`out`, or else a name that does not depend on the swept values, so that more can be added."""
    values = collect_last_values(point.assignments)
    if infer_types(values.get("out")) not in (None, ""):
        setup_globals()  # Hydra's resolvers, such as ${now:%F}
        directory = Path(resolve_interpolations({"out": str(values["out"])})["out"]).expanduser()
    else:
        varying_keys = (*kind.adjustable, *point.swept_values)
        fixed = {
            key: values[key] for key in values if not (key in varying_keys or is_hydra_key(key))
        }
        sweep_hash = compute_short_hash([infer_types(fixed), sorted(point.swept_values)])
        directory = OUTPUTS / f"{kind.kind}-sweep-{sweep_hash}"
    if list_visible_names(directory) and not (directory / WORK_DIRECTORY).exists():
        raise InputError(f"{directory} holds other files and no sweep; choose another `out`")
    return directory


def _find_other_runs(
    kind: type[RunSettings], directory: Path, job_names: list[str]
) -> dict[str, RunDirectory]:
    """By the hash of their settings, the runs that a launch over other keys has named otherwise."""
    runs = {}
    for name in list_visible_names(directory) - set(job_names):
        run = RunDirectory(directory / name)
        with suppress(InputError):
            if (summary := run.read_summary()) and summary.kind == kind.kind:
                runs[compute_settings_hash(kind, run.read_settings())] = run
    return runs
