"""Charts of the metrics that were logged during training."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rhucrl.reporting.charts import RETURN_UNIT, Line, LineChart
from rhucrl.reporting.loading import Run, Value
from rhucrl.reporting.rendering import Chart, Quantity
from rhucrl.reporting.seeds import Seed, Series
from rhucrl.reporting.statistics import Curve

COVERAGE, LOSS, TIME = "coverage/", "loss/", "time/"
UNITS_BY_SUFFIX = {
    "return": RETURN_UNIT,
    "seconds": "s",
    "per_second": "1/s",
    "entropy": "nats",
    "information_gain": "nats",
    "scale": "factor",
    "steps": "count",
}


@dataclass(frozen=True)
class MetricPlot:
    title: str
    y: Quantity
    metrics: Mapping[str, str]  # each metric's legend label
    caption: str
    log: bool = False

    def build_charts(self, series: Sequence[Series], target: Value = None) -> Iterator[Chart]:
        """One chart, or none if none of its metrics was logged."""
        lines = [
            Line(item, curve, variable)
            for metric, variable in self.metrics.items()
            for item in series
            if (curve := _compute_metric_curve(item, metric))
        ]
        if lines:
            yield LineChart(
                title=self.title,
                caption=self.caption,
                lines=lines,
                x=Quantity("Environment steps"),
                y=self.y,
                log=self.log,
                y_guides={"target": target} if isinstance(target, float) else {},
            )


LEARNING_CURVE = MetricPlot(
    "Learning curve",
    Quantity("Training return", RETURN_UNIT),
    {"return": ""},
    "Episodes as collected, with exploration and the method's own adversary. "
    "This is not the robust return.",
)
COVERAGE_PLOT = MetricPlot(
    "Coverage",
    Quantity("Coverage", "fraction"),
    {"model/coverage": ""},
    "The fraction of each new episode inside the model's calibrated interval.",
)
PLOTS = (
    LEARNING_CURVE,
    MetricPlot(
        "Optimistic and pessimistic value",
        Quantity("Value", "discounted reward"),
        {"optimistic_value": "optimistic, J⁽ᵒ⁾", "pessimistic_value": "pessimistic, J⁽ᵖ⁾"},
        "What the agent expects under the most and the least favourable plausible dynamics.",
    ),
    MetricPlot(
        "Model error",
        Quantity("Prediction error", "standardised"),
        {"model/error": ""},
        "On each new episode, before the model trains on it.",
        log=True,
    ),
    MetricPlot(
        "Uncertainty",
        Quantity("σ", "standardised"),
        {"model/epistemic_std": "epistemic", "model/aleatoric_std": "aleatoric"},
        "Epistemic σ should decrease with more data. Aleatoric σ is the system's own noise.",
        log=True,
    ),
    COVERAGE_PLOT,
)
TIME_PLOT = MetricPlot(
    "Time for an episode",
    Quantity("Time", "s"),
    {
        "time/update_seconds": "updates",
        "time/fit_seconds": "model fit",
        "time/collect_seconds": "collection",
    },
    "For all seeds together.",
)


def build_training_charts(run: Run, series: Sequence[Series]) -> Iterator[Chart]:
    for plot in PLOTS:
        target = run.settings.get("model.coverage") if plot is COVERAGE_PLOT else None
        yield from plot.build_charts(series, target)
    yield from build_calibration_charts(series)
    for metric, values in collect_other_metrics(run.seeds).items():
        if len(values) > 1 and not metric.startswith((LOSS, TIME)):
            yield from _make_plot(metric, metric).build_charts(series)


def build_diagnostic_charts(run: Run, series: Sequence[Series]) -> Iterator[Chart]:
    timing = [Series(seeds=run.seeds, color_index=-1, pooled=False)]  # the seeds share one clock
    for metric, values in collect_other_metrics(run.seeds).items():
        if len(values) > 1 and metric.startswith(LOSS):
            yield from _make_plot(metric, f"{metric.removeprefix(LOSS)} loss").build_charts(series)
        elif len(values) > 1 and metric.startswith(TIME):
            yield from _make_plot(metric, metric.removeprefix(TIME)).build_charts(timing)
    yield from TIME_PLOT.build_charts(timing)


def build_calibration_charts(series: Sequence[Series]) -> Iterator[Chart]:
    if lines := [
        Line(s, curve) for s in series if (curve := s.compute_curve(_compute_calibration))
    ]:
        yield LineChart(
            title="Calibration",
            caption="The fraction of unseen transitions inside the model's intervals, over the "
            "second half of training. Below the diagonal the model is overconfident.",
            lines=lines,
            x=Quantity("Coverage asked for", "fraction"),
            y=Quantity("Coverage observed", "fraction"),
            diagonal_label="calibrated",
        )


def collect_other_metrics(seeds: Sequence[Seed]) -> dict[str, set[float]]:
    """The distinct values of each metric that has no predefined plot."""
    plotted = {metric for plot in (*PLOTS, TIME_PLOT) for metric in plot.metrics}
    logged = {metric for seed in seeds for metric in seed.metrics}
    return {
        metric: {y for s in seeds if metric in s.metrics for y in s.metrics[metric].y.tolist()}
        for metric in sorted(logged - plotted)
        if not metric.startswith(COVERAGE)
    }


def _make_plot(metric: str, name: str) -> MetricPlot:
    title = name.replace("/", " ").replace("_", " ").capitalize()
    units = (unit for suffix, unit in UNITS_BY_SUFFIX.items() if metric.endswith(suffix))
    y = Quantity(title, next(units, "arbitrary units"))
    return MetricPlot(title, y, {metric: ""}, f"Logged as {metric}.", log=True)


def _compute_metric_curve(series: Series, metric: str) -> Curve | None:
    return series.compute_curve(lambda seed: seed.metrics.get(metric))


def _compute_calibration(seed: Seed) -> Curve | None:
    points = sorted(
        (int(percent) / 100, curve.y[len(curve.y) // 2 :].mean())
        for metric, curve in seed.metrics.items()
        if (percent := metric.removeprefix(COVERAGE)).isdecimal()
    )
    return Curve(*np.array(points).T) if points else None
