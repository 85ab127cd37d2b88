"""The kinds of chart: lines, bars, points and heat maps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize, to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from rhucrl.reporting import rendering
from rhucrl.reporting.rendering import (
    BLACK,
    GREY,
    PALETTE,
    Chart,
    Quantity,
    add_legend,
    get_color,
    set_ticks,
    wrap_label,
)
from rhucrl.reporting.seeds import Series
from rhucrl.reporting.statistics import Array, Curve, Estimate
from rhucrl.reporting.tables import Row

RETURN_UNIT = "total reward"
RETURN = Quantity("Return", RETURN_UNIT)
LINE_STYLES: tuple[Any, ...] = ("-", "--", ":")
MAX_MARKERS = 12  # a curve with more points has no markers
MIN_LOG_RATIO = 100  # with `log`, positive values that span this ratio get a logarithmic axis
MIN_BAR_ROWS = 3  # fewer rows are padded, which limits the thickness of a bar
PALE_ALPHA = 0.35


@dataclass(frozen=True)
class Line:
    """The colour identifies the series, and the line style the `variable`."""

    series: Series
    curve: Curve
    variable: str = ""


@dataclass(frozen=True, kw_only=True)
class LineChart(Chart):
    lines: Sequence[Line]
    y: Quantity
    log: bool = False
    diagonal_label: str = ""  # draws the line y = x
    x_guides: Mapping[str, float] = field(default_factory=dict)
    y_guides: Mapping[str, float] = field(default_factory=dict)

    def draw(self, axes: Axes) -> None:
        values = np.concatenate([line.curve.y for line in self.lines])
        if self.log and values.max() > MIN_LOG_RATIO * values.min() > 0:
            axes.set_yscale("log")
        guides = {label: axes.axvline(x, linestyle=":") for label, x in self.x_guides.items()}
        guides |= {label: axes.axhline(y, linestyle="--") for label, y in self.y_guides.items()}
        if self.diagonal_label:
            (guides[self.diagonal_label],) = axes.plot([0, 1], [0, 1], linestyle="--")
        for guide in guides.values():
            guide.set(color=GREY, linewidth=0.9, zorder=1.8)
        too_many = len({line.series.label for line in self.lines}) > len(PALETTE)
        entries = self._draw_unlabelled(axes) if too_many else self._draw_labelled(axes)
        add_legend(axes, entries | guides)
        _finish_axes(axes, self.y)

    def to_rows(self) -> list[Row]:
        rows: list[Row] = []
        for line in self.lines:
            curve = line.curve
            bounds = [None] * len(curve.x) if curve.band is None else curve.band.T.tolist()
            rows += [
                {"series": line.series.name, self.x.name: x, self.y.name: Estimate(y, interval)}
                for x, y, interval in zip(curve.x.tolist(), curve.y.tolist(), bounds, strict=True)
            ]
        return rows

    def _draw_labelled(self, axes: Axes) -> dict[str, Artist]:
        styles = dict(zip(dict.fromkeys(x.variable for x in self.lines), LINE_STYLES, strict=False))
        entries: dict[str, Artist] = {}
        for line in self.lines:
            color, marker = get_color(line.series.color_index), len(line.curve.x) <= MAX_MARKERS
            axes.plot(line.curve.x, line.curve.y, styles[line.variable] + "o" * marker, color=color)
            entries[line.series.label] = Line2D([], [], color=color)
        bottom, top = axes.get_ylim()
        for line in self.lines:
            if (band := line.curve.band) is not None:
                x, color = line.curve.x, get_color(line.series.color_index)
                band = band.clip(0, 1) if self.y.unit == "fraction" else band
                axes.fill_between(x, *band, color=color, alpha=0.16, linewidth=4 * (len(x) == 1))
        # The bands of two or three seeds are wide, and would flatten the lines.
        padding = 0 if axes.get_yscale() == "log" else top - bottom
        axes.set_ylim(*np.clip(axes.get_ylim(), bottom - padding, top + padding))
        entries |= {name: Line2D([], [], color=BLACK, ls=style) for name, style in styles.items()}
        return {label: artist for label, artist in entries.items() if label}

    def _draw_unlabelled(self, axes: Axes) -> dict[str, Artist]:
        """With more lines than colours, only their distribution is shown."""
        paths = [np.column_stack([line.curve.x, line.curve.y]) for line in self.lines]
        axes.add_collection(LineCollection(paths, color=PALETTE[0], alpha=0.3, linewidth=0.6))
        x, y = np.array([path[-1] for path in paths]).T
        (endpoints,) = axes.plot(x, y, "o", color=PALETTE[0], alpha=0.5, ms=2, mew=0)
        return {f"a line for each of {len(paths)} groups": endpoints}


@dataclass(frozen=True)
class Bar:
    """The bars of one series share a row, with one bar for each `variable`."""

    series: Series
    estimate: Estimate
    samples: Sequence[float]
    variable: str = ""
    pale: bool = False


@dataclass(frozen=True, kw_only=True)
class BarChart(Chart):
    """Horizontal bars, with an interval and a dot for each seed."""

    bars: Sequence[Bar]

    def compute_layout(self) -> tuple[float, float, float]:
        labels = [label.split("\n") for label in self._wrap_labels().values()]
        line_count = max(*map(len, labels), len({bar.variable for bar in self.bars}))
        height = max(len(labels) * (0.13 * line_count + 0.1), rendering.PLOT_HEIGHT)
        left = 0.15 + 0.062 * max(len(line) for label in labels for line in label)
        return max(left, rendering.LEFT), rendering.RIGHT, height

    def draw(self, axes: Axes) -> None:
        labels = self._wrap_labels()
        rows, variables = list(labels), list(dict.fromkeys(bar.variable for bar in self.bars))
        height = 0.76 / len(variables)
        legend = {}
        for bar in self.bars:
            y = rows.index(bar.series.name) - 0.38 + (variables.index(bar.variable) + 0.5) * height
            alpha = PALE_ALPHA if bar.pale else 1
            color = to_rgba(get_color(bar.series.color_index), alpha)
            axes.barh(y, bar.estimate.value, height, color=color)
            if bar.estimate.interval:
                axes.plot(bar.estimate.interval, [y, y], "|-", color=BLACK, lw=0.9, ms=4)
            if (count := len(bar.samples)) > 1:
                axes.plot(bar.samples, [y] * count, "o", color=BLACK, mfc="white", ms=2.2, mew=0.5)
            if bar.variable:
                legend[bar.variable] = Patch(facecolor=PALETTE[-1], alpha=alpha)
        axes.axvline(0, color=GREY, linewidth=0.6)
        axes.set_yticks(range(len(rows)), list(labels.values()))
        margin = 0.55 + max(0, MIN_BAR_ROWS - len(rows)) / 2
        axes.set_ylim(len(rows) - 1 + margin, -margin)
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
        axes.grid(True, axis="x")
        set_ticks(axes.xaxis, max_count=4)
        add_legend(axes, legend)

    def to_rows(self) -> list[Row]:
        return [
            {"series": bar.series.name, "quantity": bar.variable, self.x.name: bar.estimate}
            for bar in self.bars
        ]

    def _wrap_labels(self) -> dict[str, str]:
        return {bar.series.name: wrap_label(bar.series.label, 22) for bar in self.bars}


@dataclass(frozen=True, kw_only=True)
class ScatterChart(Chart):
    points: Mapping[str, tuple[Estimate, Estimate]]
    y: Quantity

    def draw(self, axes: Axes) -> None:
        x, y = np.array([(x.value, y.value) for x, y in self.points.values()]).T
        axes.plot(x, y, "o", color=PALETTE[0], alpha=0.6, markeredgewidth=0)
        _finish_axes(axes, self.y)

    def to_rows(self) -> list[Row]:
        points = self.points.items()
        return [{"series": name, self.x.name: x, self.y.name: y} for name, (x, y) in points]


@dataclass(frozen=True, kw_only=True)
class HeatMap(Chart):
    """`points` [n, 2] need not fill a grid: a cell takes the return of the nearest one."""

    y: Quantity
    points: Array
    returns: Array
    limits: tuple[float, float]

    def compute_layout(self) -> tuple[float, float, float]:
        return rendering.LEFT, 0.8, rendering.PLOT_HEIGHT

    def draw(self, axes: Axes) -> None:
        x, y = (np.unique(column) for column in self.points.T)
        centres, span = np.stack(np.meshgrid(x, y), axis=-1), np.ptp(self.points, axis=0)
        distances = (np.abs((row[:, None] - self.points) / span).sum(-1) for row in centres)
        cells = np.stack([self.returns[row.argmin(-1)] for row in distances])
        # Edges in the face colour close the gaps that viewers leave between cells.
        mesh = axes.pcolormesh(x, y, cells, norm=Normalize(*self.limits), ec="face", lw=0.3)
        (worst,) = axes.plot(*self.points[self.returns.argmin()], "X", ms=6, mew=0.6)
        worst.set(markerfacecolor="white", markeredgecolor=BLACK, clip_on=False)
        add_legend(axes, {"lowest return": worst})
        colorbar = axes.figure.colorbar(mesh, axes.inset_axes((1.04, 0, 0.05, 1)))
        colorbar.set_label(RETURN.format_label(32))
        if colorbar.solids:
            colorbar.solids.set(rasterized=False, edgecolor="face")
        set_ticks(colorbar.ax.yaxis)
        _finish_axes(axes, self.y, grid=False)

    def to_rows(self) -> list[Row]:
        rows = np.column_stack([self.points, self.returns]).tolist()
        return [{self.x.name: x, self.y.name: y, RETURN.name: value} for x, y, value in rows]


def _finish_axes(axes: Axes, y: Quantity, grid: bool = True) -> None:
    axes.set_ylabel(y.format_label(32))
    axes.grid(grid)
    set_ticks(axes.xaxis)
    set_ticks(axes.yaxis, max_count=6)
