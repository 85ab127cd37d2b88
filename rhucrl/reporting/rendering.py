"""Renders figures without pyplot, one column of a paper wide and legible with colour blindness."""

import io
import math
import textwrap
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.patheffects import Normal
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import Bbox

from rhucrl.reporting.tables import Row
from rhucrl.reporting.text import format_name, sanitize_text

# Okabe and Ito's colours without their yellow, then four of Paul Tol's.
PALETTE = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#332288", "#882255", "#999933", "#555555"),
)
BLACK, GREY = "#222222", "#777777"
WIDTH, PLOT_HEIGHT = 3.4, 1.8  # in inches, like the margins
LEFT, RIGHT, TOP, BOTTOM = 0.62, 0.12, 0.08, 0.44
LEGEND_CHARACTERS, HANDLE_CHARACTERS = 62, 6
METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
STYLE: dict[Any, Any] = {
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "sans-serif"],
    **dict.fromkeys(["xtick.labelsize", "ytick.labelsize", "legend.fontsize"], 7),
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "legend.frameon"], False),
    **dict.fromkeys(["axes.edgecolor", "xtick.color", "ytick.color"], GREY),
    **dict.fromkeys(["xtick.labelcolor", "ytick.labelcolor"], BLACK),
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "axes.titley": 1.0,  # a fixed position saves a layout pass for each draw
    "grid.color": "#E6E6E6",
    "grid.linewidth": 0.5,
    "legend.borderaxespad": 0,
    "legend.columnspacing": 1.0,
    "legend.handlelength": 1.5,
    "legend.handletextpad": 0.4,
    "lines.linewidth": 1.3,
    "lines.markersize": 3,
    "text.parse_math": False,  # a $ in a user's label is literal
    "savefig.format": "svg",  # measures text without loading the raster backend
    "svg.fonttype": "none",  # text stays editable
    "svg.hashsalt": "rhucrl",  # the same data gives the same bytes
}


@dataclass(frozen=True)
class Quantity:
    """What an axis shows. `name` alone heads its column in the figure's CSV file."""

    name: str
    unit: str = ""

    def format_label(self, width: int) -> str:
        return wrap_label(format_name(self.name) + (self.unit and f" ({self.unit})"), width)


@dataclass(frozen=True, kw_only=True)
class Chart(ABC):
    """The title and caption are on the page, not in the figure: a paper brings its own."""

    title: str
    caption: str
    x: Quantity

    @abstractmethod
    def draw(self, axes: Axes) -> None: ...

    @abstractmethod
    def to_rows(self) -> list[Row]:
        """The numbers that the chart draws."""

    def compute_layout(self) -> tuple[float, float, float]:
        """The left margin, the right margin and the height of the plot."""
        return LEFT, RIGHT, PLOT_HEIGHT

    def render(self, formats: Sequence[str]) -> dict[str, bytes]:
        """The file content for each of `formats`, which are svg or pdf."""
        defaults = {k: v for k, v in matplotlib.rcParamsDefault.items() if k != "backend"}
        with matplotlib.rc_context(), warnings.catch_warnings():
            matplotlib.rcParams.update(defaults | STYLE)
            # In an SVG the viewer's fonts draw the scripts that the bundled font lacks.
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            left, right, height = self.compute_layout()  # twice as fast as a layout engine
            figure = Figure((WIDTH, BOTTOM + height + TOP))
            plot = Bbox.from_extents(left, BOTTOM, WIDTH - right, BOTTOM + height)
            plot = plot.transformed(figure.dpi_scale_trans - figure.transFigure)
            axes = figure.add_axes(plot.bounds, xlabel=self.x.format_label(48))
            self.draw(axes)
            box = Bbox.union([figure.bbox_inches, figure.get_tightbbox().padded(0.02)])
            return {format: _save_figure(figure, box, format) for format in formats}


def get_color(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def wrap_label(label: str, width: int) -> str:
    return textwrap.fill(sanitize_text(label), width, max_lines=8, placeholder=" …")


def set_ticks(axis: Axis, max_count: int = 5) -> None:
    if axis.get_scale() == "log":
        axis.set_major_locator(LogLocator(numticks=max_count + 1))
        axis.set_minor_locator(NullLocator())
    else:
        axis.set_major_locator(MaxNLocator(max_count, steps=[1, 2, 2.5, 5, 10], min_n_ticks=3))
    axis.set_major_formatter(FuncFormatter(lambda value, _: _format_tick(axis, value)))


def add_legend(axes: Axes, entries: Mapping[str, Artist]) -> None:
    """Below the figure, where it hides no data, in as few rows as fit, in reading order."""
    labels = list(entries)
    for row_count in range(1, len(labels) + 1):
        column_count = math.ceil(len(labels) / row_count)
        columns = [labels[start::column_count] for start in range(column_count)]
        width = sum(max(map(len, column)) + HANDLE_CHARACTERS for column in columns)
        if width <= LEGEND_CHARACTERS or column_count == 1:
            labels = [label for column in columns for label in column]
            texts = [wrap_label(label, LEGEND_CHARACTERS - HANDLE_CHARACTERS) for label in labels]
            position: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0)}
            axes.figure.legend([entries[x] for x in labels], texts, ncols=column_count, **position)
            return


def _format_tick(axis: Axis, value: float) -> str:
    """Thousands become k and millions M, for all ticks of a linear axis or for none."""
    largest = abs(value) if axis.get_scale() == "log" else max(map(abs, axis.get_view_interval()))
    for minimum, scale, suffix in ((1e6, 1e6, "M"), (1e4, 1e3, "k")):
        if value and minimum <= largest < 1e9:
            return f"{value / scale:g}{suffix}".replace("-", "−")
    return f"{value + 0.0:g}".replace("-", "−")


def _save_figure(figure: Figure, box: Bbox, format: str) -> bytes:
    # Letters in a PDF are outlines: publishers refuse Type 3 fonts, and embedding a TrueType
    # font takes longer than the rest of a figure.
    for text in figure.findobj(Text):
        text.set_path_effects([Normal()] if format == "pdf" else [])
    file = io.BytesIO()
    figure.savefig(file, format=format, bbox_inches=box, metadata=METADATA[format])
    return file.getvalue()
