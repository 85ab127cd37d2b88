"""The numeric columns of a CRAAM file, as programs and spreadsheets save it."""

import io
import os
import re
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

INDEX_COLUMNS = ("idstatefrom", "idaction", "idstateto")
COLUMNS = (*INDEX_COLUMNS, "probability", "reward")
DELIMITERS = ",;\t| "
GROUPED_NUMBER = r"-?[1-9]\d{0,2}([,\s]\d{3})+(\.\d*)?"


def read_columns(path: str | os.PathLike[str], encoding: str) -> list[NDArray[Any]]:
    """`COLUMNS` as float64. Other columns, empty rows and lines above the header are skipped."""
    frame, delimiter = _read_cells(path, encoding)
    # A probability has no thousands separator, so its notation identifies the decimal mark.
    notation = "".join(frame["probability"])
    decimal_comma = "," in notation or (delimiter == ";" and "." not in notation)
    is_certain = "," in notation or "." in notation
    return [_parse_column(path, name, frame[name], decimal_comma, is_certain) for name in COLUMNS]


def _read_cells(path: str | os.PathLike[str], encoding: str) -> tuple[pd.DataFrame, str]:
    """The cells as text, indexed by line number, and the delimiter."""
    lines = Path(path).read_text(encoding, errors="replace").split("\n")
    headers = (
        (index, delimiter)
        for index, line in enumerate(lines)
        if "idaction" in _normalize(line)
        for delimiter in DELIMITERS
        if set(COLUMNS) <= set(map(_normalize, line.split(delimiter)))
    )
    header_index, delimiter = next(headers, (0, ""))
    if not delimiter:
        raise ValueError(
            f"{path} has no header with the columns {', '.join(COLUMNS)} when read with "
            f"encoding={encoding!r}; its first line is {lines[0][:100]!r}"
        )
    frame = pd.read_csv(
        io.StringIO("\n" * header_index + "\n".join(lines[header_index:])),
        sep=delimiter,
        skiprows=header_index,
        header=None,
        dtype=str,
        keep_default_na=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    names = [_normalize(name) for name in frame.iloc[0]]
    if repeated := [name for name in COLUMNS if names.count(name) > 1]:
        raise ValueError(f"{path} has more than one column {repeated[0]}")
    frame.index += header_index + 1
    cells = pd.DataFrame({name: frame.iloc[1:, names.index(name)].str.strip() for name in COLUMNS})
    cells = cells[(cells != "").any(axis=1)]
    if cells.empty:
        raise ValueError(f"{path} has no rows below its header")
    return cells, delimiter


def _normalize(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


def _parse_cell(cell: str, allow_grouping: bool) -> float:
    """A spreadsheet's formatted number: −1, (1), 50% or 1,250.75. Anything else is NaN."""
    cell = re.sub(r"^\((.*)\)$", r"-\1", cell).replace("−", "-")
    if allow_grouping and re.fullmatch(GROUPED_NUMBER, cell):
        cell = re.sub(r"[,\s]", "", cell)
    try:
        return float(cell.removesuffix("%")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        return float("nan")


def _parse_column(
    path: str | os.PathLike[str],
    name: str,
    cells: "pd.Series[str]",
    decimal_comma: bool,
    allow_grouping: bool,
) -> NDArray[Any]:
    """Without `allow_grouping`, "1,000" is refused, since the decimal mark is not certain."""
    text = cells.str.translate(str.maketrans(",.", ".,")) if decimal_comma else cells
    numbers = pd.to_numeric(text, errors="coerce").astype(float)
    numbers = numbers.fillna(
        text[numbers.isna()].map(lambda cell: _parse_cell(cell, allow_grouping)).astype(float)
    )
    valid = numbers.abs() < float("inf")
    expected = f"a number like {'-1234,5' if decimal_comma else '-1234.5'}"
    if name in INDEX_COLUMNS:
        valid, expected = (numbers >= 0) & (numbers < 2**31) & (numbers % 1 == 0), "an index from 0"
    elif name == "probability":
        valid, expected = (
            valid & (numbers >= 0),
            f"a number like 0{',' if decimal_comma else '.'}25",
        )
    if not valid.all():
        line = cells.index[~valid][0]
        raise ValueError(f"{path}, line {line}: {name} must be {expected}, not {cells[line]!r}")
    return numbers.to_numpy()
