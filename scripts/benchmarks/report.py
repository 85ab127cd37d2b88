"""Measures the coverage of the reports' intervals, and times reports on copies of a run."""

import argparse
import copy
import itertools
import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from rhucrl.reporting import write_report, write_run_report
from rhucrl.reporting.statistics import compute_iqm, compute_iqm_interval

Config = dict[str, Any]
SEED_COUNTS = (2, 3, 5, 10)


def vary_methods(config: Config, index: int) -> None:
    """Five seeds, five algorithms and four strengths, on as many environments as it takes."""
    config["seed"] = index % 5
    config["algorithm"]["name"] = f"algorithm_{index // 5 % 5}"
    config["adversary"]["strength"] = 0.1 + index // 25 % 4 / 8
    config["env"]["name"] = f"env_{index // 100}"


def vary_one_setting(config: Config, index: int) -> None:
    config["learner"]["batch_size"] = 1 + index


def copy_run(
    source: Path, target: Path, run_count: int, episodes: int, vary: Callable[[Config, int], None]
) -> None:
    """Each copy has the source's first seed, with its metrics repeated to fill `episodes`."""
    original = yaml.safe_load((source / "config.yaml").read_bytes())
    summary = json.loads((source / "summary.json").read_bytes())
    entry = summary["seeds"][0]
    lines = (source / f"seed_{entry['seed']}" / "metrics.jsonl").read_text().splitlines()
    rows = zip(range(1, episodes + 1), itertools.cycle(map(json.loads, lines)))
    metrics = "".join(json.dumps(row | {"env_steps": 200 * n}) + "\n" for n, row in rows)
    for index in range(run_count):
        config = copy.deepcopy(original)
        vary(config, index)
        directory, seed = target / str(index), config["seed"]
        (directory / f"seed_{seed}").mkdir(parents=True)
        (directory / f"seed_{seed}" / "metrics.jsonl").write_text(metrics)
        (directory / "config.yaml").write_text(yaml.dump(config, Dumper=yaml.CSafeDumper))
        seeds = [entry | {"seed": seed}]
        (directory / "summary.json").write_text(json.dumps(summary | {"seeds": seeds}))


def print_time(name: str, write: Callable[[], Path]) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    page = write()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    figures, size = page.read_bytes().count(b"<figure"), page.stat().st_size / 1e6
    print(f"| {name} | {wall:.1f} | {cpu:.1f} | {figures} | {size:.1f} |")


def print_coverage(trial_count: int = 2000) -> None:
    """The fraction of 95% intervals that contain the distribution's IQM."""
    rng = np.random.default_rng(100)
    distributions = {
        "normal": lambda n: rng.normal(size=n),
        "exponential": lambda n: rng.exponential(size=n),
        "log-normal": lambda n: rng.lognormal(size=n),
        "20% of seeds 10σ lower": lambda n: rng.normal(size=n) - 10 * (rng.random(n) < 0.2),
        "50% of seeds 4σ lower": lambda n: rng.normal(size=n) - 4 * (rng.random(n) < 0.5),
        "50% of seeds 10σ lower": lambda n: rng.normal(size=n) - 10 * (rng.random(n) < 0.5),
    }
    print("\n| Returns |", *(f"{count} seeds |" for count in SEED_COUNTS))
    print("| --- " * (1 + len(SEED_COUNTS)) + "|")
    for name, sample in distributions.items():
        true_iqm = compute_iqm(sample(1_000_000))
        intervals = (compute_iqm_interval(sample((count, trial_count))) for count in SEED_COUNTS)
        coverages = (np.mean((low < true_iqm) & (true_iqm < high)) for low, high in intervals)
        print(f"| {name} |", *(f"{coverage:.0%} |" for coverage in coverages))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, nargs="?", help="a finished training run to time")
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--episodes", type=int, default=200)
    options = parser.parse_args()
    print_coverage()
    if options.run is None:
        return
    print("\n| Report | Seconds | CPU seconds | Figures | Page, MB |\n" + "| --- " * 5 + "|")
    layouts = {"comparison of methods": vary_methods, "search over one setting": vary_one_setting}
    for name, vary in layouts.items():
        with tempfile.TemporaryDirectory() as temporary:
            runs, out = Path(temporary, "runs"), Path(temporary, "report")
            copy_run(options.run, runs, options.runs, options.episodes, vary)
            print_time(f"{options.runs} runs: {name}", partial(write_report, [runs], out))
            if vary is vary_one_setting:
                print_time("one run's own", partial(write_run_report, runs / "0"))


if __name__ == "__main__":
    main()
