"""Results as plain tables for the terminal."""

import statistics
from collections.abc import Mapping, Sequence

from rhucrl.results import Result, SeedResult

# Keys of a seed's entry. The rates are those under the worst attack.
AUDIT_COLUMNS = ("nominal_return", "robust_return", "termination_rate")
LOG_COLUMNS = ("logged_return", "pessimistic_return", "outside_data_rate")
LOG_NOTE = "The figures beside the logged return are the model's estimates, not measurements."


def print_seeds(result: Result) -> None:
    rows = [(str(seed.seed), [seed], seed.worst_attacker or "-") for seed in result.seeds]
    if len(rows) > 1:
        rows.append(("mean", result.seeds, ""))
    _print_table("seed", "worst attacker", rows)
    _print_notes(result, "")


def print_sweep(results: Mapping[str, Result]) -> None:
    _print_table("run", "status", [(name, x.seeds, x.status) for name, x in results.items()])
    for name, result in results.items():
        _print_notes(result, f" in {name}")


def _format_mean(seeds: Sequence[SeedResult], key: str) -> str:
    values = (getattr(seed, key, seed.details.get(key)) for seed in seeds)
    if not (known := [value for value in values if value is not None]):
        return "-"
    mean = statistics.fmean(known)
    return format(mean, ".1%" if key.endswith("rate") else ".1f" if abs(mean) >= 10 else ".3g")


def _print_table(
    name_title: str, note_title: str, rows: Sequence[tuple[str, Sequence[SeedResult], str]]
) -> None:
    known = {key for _, seeds, _ in rows for seed in seeds for key in seed.details}
    from_logs = "logged_return" in known
    keys = [*(LOG_COLUMNS if from_logs else AUDIT_COLUMNS), *known & {"violation_rate"}]
    table = [(name, [_format_mean(seeds, key) for key in keys], note) for name, seeds, note in rows]
    table.insert(0, (name_title, [key.replace("_", " ") for key in keys], note_title))
    name_width = max(len(name) for name, _, _ in table)
    for name, scores, note in table:
        cells = (score.rjust(len(key)) for score, key in zip(scores, keys, strict=True))
        shown = "" if from_logs and name_title == "seed" else note  # logs have no attacker
        print(f"{name:<{name_width}}  {'  '.join(cells)}  {shown}".rstrip())
    if from_logs:
        print(LOG_NOTE)


def _print_notes(result: Result, location: str) -> None:
    by_seed = (seed.details.get("skipped_attackers") or {} for seed in result.seeds)
    for attacker, reason in {item: None for skipped in by_seed for item in skipped.items()}:
        print(f"Skipped attacker {attacker}{location}: {reason}")
    for text in {text: None for seed in result.seeds for text in seed.details.get("warnings", [])}:
        print(f"Warning{location}: {text}")
