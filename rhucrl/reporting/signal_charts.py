"""Charts against the steps of an episode."""

from collections.abc import Iterator, Sequence

from rhucrl.reporting.charts import Line, LineChart
from rhucrl.reporting.rendering import Chart, Quantity
from rhucrl.reporting.seeds import Seed, Series

TRACE_LABELS = {"nominal": "nominal", "attacked": "under the worst attack"}


def build_trace_charts(seeds: Sequence[Seed]) -> Iterator[Chart]:
    """One chart for each observation and action, from the first seed with a recorded episode."""
    seed = next((seed for seed in seeds if seed.traces), None)
    if seed is None:
        return
    for signal in dict.fromkeys(name for trace in seed.traces.values() for name in trace):
        yield LineChart(
            title=signal,
            caption=f"One episode of seed {seed.number}.",
            lines=[
                Line(Series(seeds=[], label=TRACE_LABELS[name], color_index=index), trace[signal])
                for index, (name, trace) in enumerate(seed.traces.items())
                if signal in trace
            ],
            x=Quantity("Step"),
            y=Quantity(signal),
            y_guides={f"limit {end:g}": end for end in seed.limits.get(signal, [])},
        )


def build_prediction_charts(series: Sequence[Series]) -> Iterator[Chart]:
    curves = ((each, each.compute_curve(lambda seed: seed.prediction_errors)) for each in series)
    if lines := [Line(each, curve) for each, curve in curves if curve]:
        yield LineChart(
            title="Error of multi-step predictions",
            caption="From the logged actions alone, on the latest episodes, before the model "
            "learned from them. Predicting the data's mean would give about 1.",
            lines=lines,
            x=Quantity("Steps ahead"),
            y=Quantity("RMS error", "standard deviations"),
        )
