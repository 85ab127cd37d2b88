"""From assignments with several values to the assignments of each job."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hydra.core.override_parser.types import Glob

from rhucrl.config.assignments import MAX_JOBS, Assignment, Sweep, collect_last_values, is_hydra_key
from rhucrl.config.composer import FILE_KEYS, Composer
from rhucrl.errors import InputError
from rhucrl.settings.serialization import infer_types


class GridPoint(NamedTuple):
    swept_values: dict[str, Any]  # what distinguishes this job from the others
    assignments: list[Assignment]


def expand_grid(composer: Composer, overrides: Sequence[Assignment]) -> list[GridPoint]:
    """Files are swept over first, because each may bring further sweeps."""
    points: list[GridPoint] = []
    file_axes = {x.key: x.value for x in overrides if x.key in FILE_KEYS and _is_sweep(x)}
    for files in _expand_axes(composer, overrides, file_axes, job_count=0):
        assignments = composer.include_files(files.assignments)
        axes = collect_last_values(assignments)  # a later value replaces a sweep over its key
        for point in _expand_axes(composer, assignments, axes, len(points)):
            points.append(GridPoint(files.swept_values | point.swept_values, point.assignments))
    return points


def _expand_axes(
    composer: Composer, assignments: Sequence[Assignment], values: dict[str, Any], job_count: int
) -> Iterator[GridPoint]:
    """The product of the sweeps among `values`. `job_count` jobs have been planned already."""
    axes = {
        key: _list_values(composer, key, value)
        for key, value in values.items()
        if isinstance(value, Sweep)
    }
    job_count += math.prod(map(len, axes.values()))
    if job_count > MAX_JOBS:
        raise InputError(f"this sweep has at least {job_count:,} jobs; the limit is {MAX_JOBS:,}")
    for combination in itertools.product(*axes.values()):
        swept = dict(zip(axes, combination, strict=True))
        replaced = [
            dataclasses.replace(x, value=swept[x.key]) if _is_sweep(x) and x.key in swept else x
            for x in assignments
        ]
        yield GridPoint(swept, replaced)


def _is_sweep(assignment: Assignment) -> bool:
    return isinstance(assignment.value, Sweep)


def _list_values(composer: Composer, key: str, sweep: Sweep) -> list[Any]:
    if key == "out" or is_hydra_key(key):
        raise InputError(f"{key} can't be swept over")
    values = sweep.values
    if isinstance(values, Glob):
        values = values.filter(composer.presets.list_options(key))
    if not values:
        raise InputError(f"the sweep over {key} has no values")
    return list({repr(infer_types(value)): value for value in values}.values())
