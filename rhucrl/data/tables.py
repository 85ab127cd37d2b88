"""Reading the named columns of a CSV file, a Parquet file or a DataFrame as numbers."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rhucrl.errors import InputError

MAX_ROWS = 5_000_000  # of all logs together
MAX_TITLE_LINES = 100
DELIMITERS = ",;\t"
PARQUET_SUFFIXES = (".parquet", ".pq")
MISSING_VALUES = ["", "nan", "na", "n/a", "#n/a", "null", "none"]
FLAG_VALUES = {"true": "1", "yes": "1", "false": "0", "no": "0"}


class Table:
    """The rows that are not blank. The index holds their numbers in the source, from 1."""

    def __init__(self, name: str, source: Path | pd.DataFrame, columns: Sequence[str]) -> None:
        self.name, self._delimiter = name, ""
        try:
            if isinstance(source, Path) and source.suffix.lower() not in PARQUET_SUFFIXES:
                frame = self._read_csv(source, columns)
            else:
                frame = pd.read_parquet(source) if isinstance(source, Path) else source
                frame = frame.reset_index(drop=not any(frame.index.names))
                frame.index += 1
        except InputError:
            raise
        except (OSError, ValueError, csv.Error) as error:
            raise InputError(f"{name} can't be read: {str(error).strip()}") from error
        check_row_count(len(frame))
        header = [str(label) for label in frame.columns]
        cells = {
            each: _clean_cells(frame.iloc[:, self._find_column(header, each)]) for each in columns
        }
        frame = pd.DataFrame(cells).dropna(how="all")
        first_row = frame.iloc[:1].dropna(axis=1).astype(str).to_numpy().flat
        has_units_row = not any(re.match(r"[-+−]?[.,]?\d", cell) for cell in first_row)
        self.frame = frame.iloc[int(has_units_row) :]

    def parse_numbers(self, column: str) -> NDArray[np.float64]:
        """Missing and infinite values become NaN. Booleans become 0 and 1."""
        cells = self.frame[column]
        if not pd.api.types.is_numeric_dtype(cells):
            text = cells.astype(str).str.replace("−", "-").replace(FLAG_VALUES)
            if self._has_decimal_commas(text):
                text = text.str.replace(",", ".")
            try:
                cells = text.astype("float64[pyarrow]")
            except ValueError:
                numbers = pd.to_numeric(text, errors="coerce")
                self._check_parsed(column, numbers, "a plain number")
                cells = numbers
        values = cells.to_numpy(np.float64, na_value=np.nan)
        return np.where(np.isfinite(values), values, np.nan)

    def parse_times(self, column: str) -> NDArray[np.float64]:
        """Numbers as they are, and dates or durations as seconds since the earliest."""
        cells = self.frame[column]
        if cells.dtype.kind not in "mM":
            examples = cells.dropna().iloc[:1].astype(str)
            if not examples.str.contains(r"\d[-:/]\d").any():
                return self.parse_numbers(column)
            text = cells.astype(str).str.upper().str.replace(",", ".")
            if examples.str.match(r"\d+:").any():
                cells = pd.to_timedelta(text, errors="coerce")
            else:
                cells = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
            self._check_parsed(column, cells, "a number or an ISO 8601 time")
        seconds: NDArray[np.float64] = (cells - cells.min()).dt.total_seconds().to_numpy(np.float64)
        return seconds

    def parse_labels(self, column: str) -> NDArray[np.intp]:
        """Each row's rank among the sorted labels. An empty cell repeats the one above it."""
        labels = self.frame[column]
        with suppress(InputError):
            labels = pd.Series(self.parse_numbers(column))
        return pd.factorize(labels.ffill(), sort=True)[0]

    def reject_cell(self, position: int, column: str, problem: str) -> NoReturn:
        row, value = self.frame.index[position], self.frame[column].iloc[position]
        raise InputError(f"{self.name}, row {row}, column {column}: '{value}' {problem}")

    def _check_parsed(self, column: str, parsed: "pd.Series[Any]", expected: str) -> None:
        if (failed := parsed.isna() & self.frame[column].notna()).any():
            self.reject_cell(int(failed.argmax()), column, f"is not {expected}")

    def _has_decimal_commas(self, text: "pd.Series[str]") -> bool:
        """Between comma delimiters, "1,234" alone could also be a thousands separator."""
        with_comma = text[text.str.contains(",", regex=False)]
        if with_comma.empty or text.str.contains(".", regex=False).any():
            return False
        is_ambiguous = with_comma.str.fullmatch(r"-?[1-9]\d{0,2},\d{3}").all()
        return self._delimiter in (";", "\t") or not is_ambiguous

    def _read_csv(self, path: Path, columns: Sequence[str]) -> pd.DataFrame:
        """The header is the first line that names the most `columns`, with any delimiter."""
        expected = set(map(_normalize_name, columns))
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            candidates = [
                (index, delimiter, next(csv.reader([line], delimiter=delimiter), []))
                for index, line in enumerate(islice(file, MAX_TITLE_LINES))
                for delimiter in DELIMITERS
            ]
            if not candidates:
                raise InputError(f"{self.name} is empty")
            index, self._delimiter, header = max(
                candidates, key=lambda each: len(expected & set(map(_normalize_name, each[2])))
            )
            for column in columns:
                self._find_column(header, column)
            file.seek(0)
            frame = pd.read_csv(
                file,
                sep=self._delimiter,
                skiprows=index,
                names=range(len(header) + 1),  # a line may end with a delimiter
                dtype=str,
                skip_blank_lines=False,
                nrows=MAX_ROWS + 2,
            ).iloc[1:]
        frame.index += index + 1
        if not (excess := frame.iloc[:, -1].dropna()).empty:
            raise InputError(f"{self.name}, row {excess.index[0]} has more cells than the header")
        return frame.iloc[:, :-1].set_axis(header, axis=1)

    def _find_column(self, header: list[str], column: str) -> int:
        exact = [index for index, name in enumerate(header) if name.strip() == column]
        key = _normalize_name(column)
        matches = exact or [i for i, name in enumerate(header) if _normalize_name(name) == key]
        if len(matches) != 1:
            count, names = len(matches) or "no", ", ".join(header)[:300]
            raise InputError(f"{self.name} has {count} columns named {column!r}, among: {names}")
        return matches[0]


def check_row_count(row_count: int) -> None:
    if row_count > MAX_ROWS:
        raise InputError(f"the logs have over {MAX_ROWS:,} rows, the limit; select fewer files")


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip(' "').strip().casefold())


def _clean_cells(cells: "pd.Series[Any]") -> "pd.Series[Any]":
    if cells.dtype.kind in "biufmM":
        return cells
    text = cells.astype(str).str.strip().str.lower()
    return text.mask(text.isin(MISSING_VALUES))
