"""`rhucrl report`: one page over many runs, with its tables and figures as files."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rhucrl.reporting import result_tables, robustness_charts, text, training_charts
from rhucrl.reporting.charts import Line, LineChart
from rhucrl.reporting.grouping import Group, group_by, group_runs
from rhucrl.reporting.loading import Run, find_runs, read_run
from rhucrl.reporting.output import write_files
from rhucrl.reporting.page import Media, Page, Section
from rhucrl.reporting.rendering import PALETTE, Chart
from rhucrl.reporting.seeds import NOMINAL, ROBUST, Series
from rhucrl.reporting.statistics import Curve
from rhucrl.reporting.tables import Table, format_latex

PAGE = "report.html"
MAX_SEPARATE_STRENGTHS = 4  # more share one set of charts
LATEX_COLUMNS = ("method", "strength", "seeds", NOMINAL, ROBUST, "grid_minimum", "grid_mean")

Files = dict[str, bytes]


def write_report(
    directories: Sequence[Path | str], out: Path | str, labels: Mapping[Any, str] | None = None
) -> Path:
    """Compare all runs and audits in and below `directories`. Returns the page, which is in `out`.

    `labels` maps the path of a directory to the name of the runs in and below it.
    """
    metrics = (*training_charts.LEARNING_CURVE.metrics, training_charts.COVERAGE)
    found = find_runs([Path(directory).expanduser() for directory in directories])
    runs = [read_run(directory, name, metrics) for directory, name in found.items()]
    groups = group_runs(runs, {Path(k).expanduser(): v for k, v in (labels or {}).items()})
    out = Path(out).expanduser()
    write_files(out, _build_files(runs, groups))
    return out / PAGE


def _build_files(runs: Sequence[Run], groups: Sequence[Group]) -> Files:
    problems = Table(result_tables.build_problem_rows(runs, groups))
    tables = {
        "results.csv": Table([result_tables.build_group_row(group) for group in groups]),
        "seeds.csv": result_tables.build_seeds_table(groups),
        "settings.csv": result_tables.build_settings_table(groups),
        "problems.csv": problems,
    }
    files = {name: table.to_csv() for name, table in tables.items() if table.rows}
    figures: Files = {}
    introduction = "The results below contain only the seeds and attackers that finished."
    sections = [Section("Problems", introduction, problems, warning=True)]
    latex_sections = []
    methods = list(dict.fromkeys(group.method for group in groups))
    for (env, adversary), compared in group_by(
        groups, lambda g: (g.environment, g.adversary)
    ).items():
        strengths = {group.strength for group in compared}
        attack = text.describe_adversary(adversary, None if len(strengths) > 1 else max(strengths))
        table = _build_section_table(compared, show_strength=len(strengths) > 1)
        prefix = text.slugify(f"{env} {adversary}")
        media = [_add_figure(chart, prefix, figures) for chart in _build_charts(compared, methods)]
        sections.append(Section(f"{env}, {attack}", table=table, media=media))
        rows = [row | {"method": g.label} for row, g in zip(table.rows, compared, strict=True)]
        attack = attack if ":" in adversary else attack.replace("_", " ")
        latex_sections.append((f"{text.format_name(env)}, {attack}", Table(rows)))
    if groups:
        files["results.tex"] = format_latex(latex_sections, LATEX_COLUMNS)
    statuses = Counter(run.status for run in runs).most_common()
    subtitle = ", ".join(f"{count:,} {status}" for status, count in statuses) + (
        f". Numbers, lines and bars are {result_tables.POOLING}. Labels omit the settings that "
        "follow from an algorithm or environment; settings.csv has them."
    )
    page = Page(
        f"Report on {text.format_count(len(runs), 'run')}", subtitle, sections, [], [*files]
    )
    return files | figures | {PAGE: page.to_html()}


def _build_section_table(groups: Sequence[Group], show_strength: bool) -> Table:
    """Without the columns that the section's title states."""
    rows = [result_tables.build_group_row(group) for group in groups]
    for row in rows:
        row["seeds"] = f"{row['seeds']} of {row.pop('seeds_started')}"
        row["strength"] = f"{row['strength']:g}" if show_strength else None
        del row["env"], row["adversary"]
    return Table(rows)


def _add_figure(chart: Chart, prefix: str, files: Files) -> Media:
    stem = f"figures/{prefix}-{text.slugify(chart.title)}"
    if f"{stem}.svg" in files:
        stem += f"-{len(files)}"
    contents = chart.render(["svg", "pdf"]) | {"csv": Table(chart.to_rows()).to_csv()}
    names = {format: f"{stem}.{format}" for format in contents}
    files.update({names[format]: content for format, content in contents.items()})
    return Media(chart.title, chart.caption, contents["svg"], files=names)


def _build_charts(groups: Sequence[Group], all_methods: list[str]) -> Iterator[Chart]:
    """A method keeps its colour throughout the report, if the palette has one for each method."""
    by_method = group_by(groups, lambda group: group.method)
    by_strength = group_by(groups, lambda group: group.strength)
    methods = all_methods if len(all_methods) <= len(PALETTE) else list(by_method)
    adversary = groups[0].adversary

    def get_series(group: Group) -> Series:
        return replace(group.series, color_index=methods.index(group.method))

    if len(by_strength) == 1:
        yield from _build_chart_set([get_series(group) for group in groups], adversary)
    elif 1 < len(by_method) <= len(PALETTE) and len(by_strength) <= MAX_SEPARATE_STRENGTHS:
        for strength, compared in by_strength.items():
            for chart in _build_chart_set([get_series(group) for group in compared], adversary):
                yield replace(chart, title=f"{chart.title}, strength {strength:g}")
    else:
        series = []
        for index, group in enumerate(groups):
            name, label = (f"{x}, strength {group.strength:g}" for x in (group.method, group.label))
            series.append(replace(group.series, name=name, label=label, color_index=index))
        yield from _build_chart_set(series, adversary)
    curves = [(get_series(same[0]), _compute_strength_curve(same)) for same in by_method.values()]
    if any(curve and len(curve.x) > 1 for _, curve in curves):
        seeds = [seed for group in groups for seed in group.series.seeds]
        yield LineChart(
            title="Return against strength",
            caption="Each point comes from the runs that were made at that strength.",
            lines=[Line(item, curve) for item, curve in curves if curve],
            x=robustness_charts.describe_strength(seeds, adversary),
            y=robustness_charts.ROBUST_RETURN,
        )


def _build_chart_set(series: Sequence[Series], adversary: str) -> Iterator[Chart]:
    yield from robustness_charts.build_return_charts(series)
    yield from training_charts.LEARNING_CURVE.build_charts(series)
    yield from training_charts.build_calibration_charts(series)
    yield from robustness_charts.build_sweep_charts(series, adversary)


def _compute_strength_curve(groups: Sequence[Group]) -> Curve | None:
    points = [
        (group.strength, robust.value, *(robust.interval or (np.nan, np.nan)))
        for group in groups
        if (robust := group.series.estimates.get(ROBUST))
    ]
    columns = np.array(points).T
    return Curve(columns[0], columns[1], columns[2:]) if points else None
