"""The report.html of one run or audit."""

import mimetypes
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rhucrl.reporting import robustness_charts, signal_charts, text, training_charts
from rhucrl.reporting.loading import Run, Settings, read_run
from rhucrl.reporting.page import Headline, Media, Page, Section
from rhucrl.reporting.rendering import Chart
from rhucrl.reporting.result_tables import (
    POOLING,
    build_problem_rows,
    build_result_columns,
    build_seed_row,
)
from rhucrl.reporting.seeds import NOMINAL, ROBUST, Seed, Series
from rhucrl.reporting.statistics import CONFIDENCE, Estimate
from rhucrl.reporting.tables import Table
from rhucrl.runs.files import write_atomically

MAX_SEPARATE_SEEDS = 5  # more are pooled into one line
LOG_HEADLINES = {
    "pessimistic_return": (
        "Pessimistic return",
        "The model's estimate of the new policy's worst case. It is not a measurement.",
    ),
    "logged_return": ("Logged return", "Of the logged controller, under the logged conditions."),
    "outside_data_rate": (
        "Outside the data",
        "Fraction of the new policy's predicted steps that are far from all logged ones.",
    ),
    "violation_rate": (
        "Violation rate",
        "The model's estimate: the fraction of attacked episodes that cross a limit or its range.",
    ),
}


def write_run_report(directory: Path | str) -> Path:
    """Write `directory`/report.html from the files beside it, whatever state the run is in."""
    path = Path(directory, "report.html")
    html = _build_page(read_run(path.parent, path.parent.resolve().name)).to_html()
    with write_atomically(path) as file:
        file.write(html)
    return path


def _build_page(run: Run) -> Page:
    series = _build_series(run.seeds)
    pooling = f"Lines and bars are {POOLING}." if series[0].pooled else ""
    robustness = [
        *robustness_charts.build_return_charts(series if len(series) > 1 else []),
        *robustness_charts.build_attacker_charts(run.seeds),
        *robustness_charts.build_sweep_charts(series, run.adversary),
    ]
    signals = signal_charts.build_trace_charts(run.seeds)
    predictions = signal_charts.build_prediction_charts(series)
    training = training_charts.build_training_charts(run, series)
    diagnostics = training_charts.build_diagnostic_charts(run, series)
    metrics = training_charts.collect_other_metrics(run.seeds).items()
    constants = " ".join(f"{name} stayed at {max(y):g}." for name, y in metrics if len(y) == 1)
    problems = Table([row | {"run": None} for row in build_problem_rows([run])])
    caption = _describe_episodes(run.seeds)
    if any("pessimistic_return" in seed.scalars for seed in run.seeds):
        caption += " The pessimistic return is the model's own estimate of the robust return."
    subject = f"Audit of {Path(run.subject).name}" if run.kind == "audit" else run.subject
    attack = text.describe_adversary(run.adversary, run.strength)
    return Page(
        title=f"{subject} on {run.environment}, {attack}" if run.settings else run.name,
        subtitle=f"{run.name} · {text.format_count(len(run.seeds), 'seed')} · {run.status}",
        headlines=list(_build_headlines(run)),
        sections=[
            Section("Problems", table=problems, listing=run.traceback, warning=True),
            Section("Results", table=Table([build_seed_row(s) for s in run.seeds], caption)),
            Section("Robustness", pooling, media=[*_render_charts(robustness), *_read_videos(run)]),
            Section("States and actions", media=_render_charts(signals)),
            Section("Model of the logs", pooling, media=_render_charts(predictions)),
            Section("Training", pooling, media=_render_charts(training)),
            Section("Losses and speed", constants, media=_render_charts(diagnostics)),
            Section("Settings", listing=_format_settings(run.settings), collapsed=True),
            Section("Machine", listing=_format_settings(run.machine), collapsed=True),
        ],
    )


def _build_series(seeds: Sequence[Seed]) -> list[Series]:
    if not 1 <= len(seeds) <= MAX_SEPARATE_SEEDS:
        # A seed that failed early would truncate the pooled curves.
        return [Series(seeds=[seed for seed in seeds if seed.status != "failed"])]
    names = [f"seed {seed.number}" if len(seeds) > 1 else "" for seed in seeds]
    return [
        Series(seeds=[seeds[index]], name=name, label=name, color_index=index, pooled=False)
        for index, name in enumerate(names)
    ]


def _build_headlines(run: Run) -> Iterator[Headline]:
    if seeds := [seed for seed in run.seeds if seed.evaluated]:
        estimates = Series(seeds=seeds, pooled=len(seeds) > 1).estimates
        pooling = f"IQM of {len(seeds)} seeds, with its {CONFIDENCE:.0%} confidence interval."
        interval = pooling if len(seeds) > 1 else _describe_episodes(seeds)
        yield Headline("Nominal return", estimates[NOMINAL], f"Without an adversary. {interval}")
        yield Headline("Robust return", estimates[ROBUST], "Against the worst attacker found.")
        if rate := estimates.get("termination_rate"):
            yield Headline("Early termination", rate, "Fraction of episodes, under that attack.")
        if rate := estimates.get("violation_rate"):
            caption = "Fraction of episodes that cross a limit, under the worst attack."
            yield Headline("Violation rate", rate, caption)
        if "threshold" in seeds[0].scalars:
            threshold = text.format_number(seeds[0].scalars["threshold"])
            points = [s.scalars["breaking_point"] for s in seeds if "breaking_point" in s.scalars]
            point = f"{min(points):.3g}" if points else "not reached"
            caption = f"The lowest strength tried at which a seed's return is below {threshold}."
            yield Headline("Breaking point", point, caption)
    if seeds := [seed for seed in run.seeds if seed.from_logs]:
        row = build_result_columns(Series(seeds=seeds, pooled=len(seeds) > 1))
        for key, (name, caption) in LOG_HEADLINES.items():
            if isinstance(value := row[key], float):
                yield Headline(name, Estimate(value), caption)
            elif key == "pessimistic_return":
                yield Headline(name, "no estimate", "The model gives none for these logs.")
    if steps := {seed.scalars["env_steps"] for seed in run.seeds if seed.scalars.get("env_steps")}:
        caption = "For each seed." if len(steps) == 1 else "The maximum over seeds."
        yield Headline("Environment steps", f"{max(steps):,.0f}", caption)
    if run.train_seconds:
        caption = "For all seeds together, without the evaluation."
        yield Headline("Training time", text.format_duration(run.train_seconds), caption)


def _describe_episodes(seeds: Sequence[Seed]) -> str:
    for seed in seeds:
        if {"confidence", "scored_episodes"} <= seed.scalars.keys():
            episodes = text.format_count(int(seed.scalars["scored_episodes"]), "episode")
            level = 100 * seed.scalars["confidence"]
            return f"Mean of up to {episodes}, with its {level:g}% confidence interval."
    return ""


def _format_settings(settings: Settings) -> str:
    return "\n".join(f"{key}={text.format_setting(value)}" for key, value in settings.items())


def _render_charts(charts: Iterable[Chart]) -> list[Media]:
    return [Media(chart.title, chart.caption, chart.render(["svg"])["svg"]) for chart in charts]


def _read_videos(run: Run) -> Iterator[Media]:
    for seed in run.seeds:
        path = (run.directory / seed.video).resolve()
        media_type = seed.video and mimetypes.guess_type(path.name)[0]
        if media_type and path.is_file() and path.is_relative_to(run.directory.resolve()):
            title = f"Seed {seed.number}, without an adversary and under its worst attack"
            yield Media(title, seed.video, path.read_bytes(), media_type)
