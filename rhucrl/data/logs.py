"""From the rows of logs to transitions."""

import glob
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rhucrl.data.tables import PARQUET_SUFFIXES, Table, check_row_count
from rhucrl.errors import InputError
from rhucrl.settings.data import DataSettings

type Array = NDArray[Any]
type Source = Path | pd.DataFrame

PERIOD_TOLERANCE = 0.2  # relative; a time step that deviates more splits the episode
MAX_IRREGULAR_FRACTION = 0.2  # of a log's time steps
FILE_PERIOD_TOLERANCE = 0.05  # relative, between the periods of two logs
ACTION_TOLERANCE = 0.01  # beyond the bounds, relative to their range


class LoggedSteps(NamedTuple):
    """One row for each transition, in the logs' own units, by episode and then by time."""

    observation: Array
    action: Array
    disturbance: Array
    reward: Array  # zeros without a reward column
    next_observation: Array
    terminated: Array
    is_last: Array  # of its episode
    step_index: Array  # within its episode, including the rows that gave no transition


class Log(NamedTuple):
    steps: LoggedSteps
    period: float | None  # the median time step

    def compute_digest(self) -> str:
        """Of the values, so it does not depend on how the file is formatted."""
        return hashlib.sha256(b"".join(field.tobytes() for field in self.steps)).hexdigest()[:16]


def find_log_files(patterns: Sequence[str]) -> dict[str, Source]:
    files: dict[str, Source] = {}
    for pattern in patterns:
        path = Path(pattern).expanduser()
        if path.is_dir():
            matches = [x for x in path.iterdir() if x.suffix.lower() in (".csv", *PARQUET_SUFFIXES)]
        else:
            names = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
            matches = [Path(name) for name in names]
        if not matches:
            raise InputError(f"data.path={pattern} matches no file")
        files |= {str(match): match for match in sorted(matches)}
    return files


def read_logs(sources: Mapping[str, Source], settings: DataSettings) -> dict[str, Log]:
    logs, row_count = {}, 0
    for name, source in sources.items():
        table = Table(name, source, settings.columns)
        check_row_count(row_count := row_count + len(table.frame))
        logs[name] = _extract_log(table, settings)
    periods = [(name, log.period) for name, log in logs.items() if log.period]
    for name, period in periods[1:]:
        if abs(period / periods[0][1] - 1) > FILE_PERIOD_TOLERANCE:
            raise InputError(
                f"{settings.time} advances by {period:g} a row in {name}, but by "
                f"{periods[0][1]:g} in {periods[0][0]}; resample the logs to one period"
            )
    return logs


def _extract_log(table: Table, settings: DataSettings) -> Log:
    row_count = len(table.frame)

    def parse_columns(*names: str | None) -> Array:
        columns = [table.parse_numbers(name) if name else np.zeros(row_count) for name in names]
        return np.array(columns, np.float32).reshape(len(names), row_count).T

    observation, action = parse_columns(*settings.observations), parse_columns(*settings.actions)
    disturbance = parse_columns(*settings.disturbances)
    reward, flag = parse_columns(settings.reward_column, settings.terminated).T
    for values, (name, (low, high)) in zip(action.T, settings.actions.items(), strict=True):
        if (
            outside := abs(values - values.clip(low, high)) > ACTION_TOLERANCE * (high - low)
        ).any():
            table.reject_cell(
                outside.argmax(), name, f"is outside data.actions [{low:g}, {high:g}]"
            )
    if settings.terminated and (invalid := (flag != 0) & (flag != 1) & ~np.isnan(flag)).any():
        table.reject_cell(invalid.argmax(), settings.terminated, "is not 0, 1, true or false")

    episode = table.parse_labels(settings.episode) if settings.episode else np.zeros(row_count, int)
    order, is_regular, period = _sort_rows(table, settings.time, episode, np.isnan(action).all(1))
    episode, observation, terminated = episode[order], observation[order], flag[order] == 1
    action, disturbance, reward = action[order], disturbance[order], reward[order]

    # The row after a terminated one holds the terminal observation, and a new episode follows it.
    has_successor = np.append(episode[1:] == episode[:-1], False)[: len(order)]
    is_terminal = np.roll(terminated & has_successor, 1)
    is_first = np.roll(~has_successor | (is_terminal & ~terminated), 1)
    is_observed = np.isfinite(observation).all(1)
    is_valid = np.isfinite(np.column_stack([action, disturbance, reward])).all(1)
    is_valid &= is_regular & is_observed & np.roll(is_observed, -1) & ~is_terminal
    # A termination on a row that gives no transition must not be lost: it moves up by one row.
    terminated |= np.roll(terminated & ~is_valid, -1)
    rows = np.flatnonzero(is_valid)
    if not len(rows):
        raise InputError(f"{table.name} holds no transition: that takes two consecutive full rows")
    first_rows = np.maximum.accumulate(np.arange(len(order)) * is_first)[rows]
    is_last = np.append(first_rows[1:] != first_rows[:-1], True) | terminated[rows]
    fields = (field[rows] for field in (observation, action, disturbance, reward))
    steps = LoggedSteps._make(
        [*fields, observation[rows + 1], terminated[rows], is_last, rows - first_rows]
    )
    return Log(steps, period)


def _sort_rows(
    table: Table, column: str | None, episode: Array, has_no_action: Array
) -> tuple[Array, Array, float | None]:
    """The rows' order, whether the next row follows each after one period, and that period."""
    time = table.parse_times(column) if column else np.zeros(len(episode))
    # An episode's last row may hold an observation alone. Other rows without a time are dropped.
    is_final = np.isnan(time) & has_no_action & (np.diff(episode, append=-2) != 0)
    time = np.where(is_final, np.roll(time, 1), time)
    order = np.lexsort((time, episode))
    order = order[np.isfinite(time[order])]
    is_regular = np.diff(episode[order], append=-2) == 0
    timed = np.flatnonzero(is_regular & ~np.roll(is_final[order], -1))
    if not (column and len(timed)):
        return order, is_regular, None
    steps = np.diff(time[order])[timed]
    if not steps.all():
        problem = "repeats the time of another row; data.episode names a column of episodes"
        table.reject_cell(order[timed[steps.argmin()] + 1], column, problem)
    period = float(np.quantile(steps, 0.5, method="lower"))
    is_irregular = abs(steps / period - 1) > PERIOD_TOLERANCE
    if is_irregular.sum() > max(1, MAX_IRREGULAR_FRACTION * len(steps)):
        raise InputError(
            f"{table.name}, column {column}: the sampling is irregular. {is_irregular.mean():.0%} "
            f"of the time steps differ from their median {period:g} by over {PERIOD_TOLERANCE:.0%} "
            f"(from {steps.min():g} to {steps.max():g}); resample the log to one period"
        )
    is_regular[timed] = ~is_irregular
    return order, is_regular, period
