"""Tables, and their CSV and LaTeX forms. Users' text stays text in both."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rhucrl.reporting.loading import Value
from rhucrl.reporting.statistics import Estimate
from rhucrl.reporting.text import format_name, format_number, sanitize_text

Cell = Value | Estimate
Row = dict[str, Cell]

FORMULA_PREFIXES = ("=", "+", "-", "@")
LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {character: "{" + character + "}" for character in "[*`"}  # special after \\, ! or ?
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\ufffd": "?"}
)


@dataclass(frozen=True)
class Table:
    rows: Sequence[Row]
    caption: str = ""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows for column in row))

    @property
    def filled_columns(self) -> list[str]:
        return [c for c in self.columns if any(r.get(c) not in (None, "") for r in self.rows)]

    @property
    def numeric_columns(self) -> list[str]:
        return [c for c in self.columns if not any(isinstance(r.get(c), str) for r in self.rows)]

    @property
    def interval_columns(self) -> set[str]:
        cells = (item for row in self.rows for item in row.items())
        return {column for column, cell in cells if isinstance(cell, Estimate) and cell.interval}

    def to_csv(self) -> bytes:
        """An estimate fills three columns: its own, and two that end in _low and _high."""
        rows = [dict(_expand_estimates(row)) for row in self.rows]
        columns = Table(rows).columns
        file = io.StringIO()
        writer = csv.writer(file)
        writer.writerow(map(_escape_formula, columns))
        writer.writerows([_escape_formula(row.get(column)) for column in columns] for row in rows)
        return file.getvalue().encode()


def format_latex(sections: Sequence[tuple[str, Table]], columns: Sequence[str]) -> bytes:
    """One `tabular` that needs no package, with a heading row for each titled section."""
    filled = {column for _, table in sections for column in table.filled_columns}
    columns = [column for column in columns if column in filled]
    lines = [rf"\begin{{tabular}}{{l{'r' * (len(columns) - 1)}}}", r"\hline"]
    lines.append(" & ".join(map(format_name, columns)) + r" \\")
    for title, table in sections:
        heading = rf"\multicolumn{{{len(columns)}}}{{l}}{{\textit{{{_format_latex_cell(title)}}}}}"
        lines += [r"\hline", heading + r" \\"]
        for row in table.rows:
            lines.append(" & ".join(_format_latex_cell(row.get(c)) for c in columns) + r" \\")
    return "\n".join([*lines, r"\hline", r"\end{tabular}", ""]).encode()


def _expand_estimates(row: Mapping[str, Cell]) -> Iterator[tuple[str, Cell]]:
    for column, cell in row.items():
        if isinstance(cell, Estimate):
            low, high = cell.interval or (None, None)
            yield from ((column, cell.value), (f"{column}_low", low), (f"{column}_high", high))
        else:
            yield column, cell


def _escape_formula(cell: Cell) -> Cell:
    """Spreadsheets evaluate text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(cell, str):
        return cell
    return ("'" if cell.lstrip().startswith(FORMULA_PREFIXES) else "") + sanitize_text(cell)


def _format_latex_cell(cell: Cell) -> str:
    if cell is None:
        return "--"
    if isinstance(cell, str | int):
        return sanitize_text(cell).translate(LATEX_ESCAPES)
    estimate = cell if isinstance(cell, Estimate) else Estimate(cell)
    value, *bounds = (
        re.sub(r"e\+?(.*)", r"\\times10^{\1}", format_number(x, estimate.value).replace(",", ""))
        for x in (estimate.value, *(estimate.interval or ()))
    )
    interval = rf" {{\scriptsize $[{', '.join(bounds)}]$}}" if bounds else ""
    return f"${value}${interval}".replace("−", "-")
