"""The rows of results and of problems."""

from collections.abc import Iterator, Sequence

import numpy as np

from rhucrl.reporting.grouping import Group, find_differing_keys, group_by
from rhucrl.reporting.loading import Run
from rhucrl.reporting.seeds import INTERVAL_KEYS, NOMINAL, ROBUST, SCALAR_KEYS, Seed, Series
from rhucrl.reporting.statistics import CONFIDENCE, compute_iqm
from rhucrl.reporting.tables import Row, Table

POOLING = f"interquartile means (IQM) over seeds, with {CONFIDENCE:.0%} confidence intervals"


def build_seed_row(seed: Seed) -> Row:
    results = build_result_columns(Series(seeds=[seed], pooled=False))
    return {
        "seed": seed.number,
        "status": seed.status,
        **results,
        "worst_attacker": seed.worst_attacker,
    }


def build_group_row(group: Group) -> Row:
    return _build_key_columns(group) | {
        "seeds": len(group.series.get_values(ROBUST)),
        "seeds_started": len({entry.seed.number for entry in group.entries}),
        **build_result_columns(group.series),
    }


def build_seeds_table(groups: Sequence[Group]) -> Table:
    rows: list[Row] = [
        {
            **_build_key_columns(group),
            "run": entry.run.name,
            "counted": entry.counted and entry.seed.evaluated,
            **build_seed_row(entry.seed),
            "run_train_seconds": entry.run.train_seconds,
        }
        for group in groups
        for entry in group.entries
    ]
    return Table(rows)


def build_settings_table(groups: Sequence[Group]) -> Table:
    """Every setting that differs between groups, also those that the labels omit."""
    keys = find_differing_keys(groups)
    return Table([_build_key_columns(g) | {k: g.settings.get(k) for k in keys} for g in groups])


def build_problem_rows(runs: Sequence[Run], groups: Sequence[Group] = ()) -> list[Row]:
    problems = [(run.name, *problem) for run in runs for problem in _find_problems(run)]
    problems += [
        (entry.run.name, entry.seed.number, "repeated", f"counted once, from {entry.original.name}")
        for group in groups
        for entry in group.entries
        if entry.original and entry.seed.finished
    ]
    return [dict(zip(("run", "seed", "status", "reason"), row, strict=True)) for row in problems]


def _find_problems(run: Run) -> Iterator[tuple[int | None, str, str]]:
    if run.status == "unfinished":
        steps = [curve.x[-1] for seed in run.seeds for curve in seed.metrics.values()]
        progress = f" after {max(steps):,.0f} steps" if steps else ""
        yield None, run.status, f"still running, or stopped{progress}"
    elif run.status != "finished":
        yield None, run.status, run.error
    for seed in run.seeds:
        if seed.status == "failed" or (run.status == "finished" and not seed.finished):
            yield seed.number, seed.status, seed.error
        elif seed.finished and not (seed.evaluated or seed.from_logs):
            yield seed.number, "not evaluated", "it has no finite returns"
    warnings = dict.fromkeys(warning for seed in run.seeds for warning in seed.warnings)
    yield from ((None, "warning", warning) for warning in warnings)
    skipped = {name: str(why) for s in run.seeds for name, why in s.skipped_attackers.items()}
    for reason, names in group_by(skipped, skipped.get).items():
        yield None, "attacker skipped", f"{', '.join(names)}: {reason}"
    yield from ((None, "incomplete curves", error) for error in run.metric_errors)


def _build_key_columns(group: Group) -> Row:
    return {
        "env": group.environment,
        "adversary": group.adversary,
        "strength": group.strength,
        "method": group.method,
    }


def build_result_columns(series: Series) -> Row:
    """A scalar needs a value from every seed: omitting those that never broke would bias it."""
    row: Row = dict.fromkeys([NOMINAL, ROBUST, *SCALAR_KEYS, *INTERVAL_KEYS])
    row.update(series.estimates)
    seeds = series.seeds
    for key in (*SCALAR_KEYS, "violation_rate"):
        if seeds and row[key] is None and all(key in seed.scalars for seed in seeds):
            value = float(compute_iqm(np.array([seed.scalars[key] for seed in seeds])))
            row[key] = round(value) if key in ("env_steps", "training_violations") else value
    return row | {
        "skipped_attackers": ", ".join(sorted({n for s in seeds for n in s.skipped_attackers})),
        "statistics_file": ", ".join(sorted({seed.statistics_file for seed in seeds} - {""})),
    }
