"""Timing and command-line handling for rlspi_speed.py and rlspi_dp.py."""

import argparse
import statistics
import time
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

Contenders = dict[str, Callable[[], Tensor]]
Parts = Mapping[str, Callable[[argparse.Namespace], None]]


def compare(title: str, contenders: Contenders, options: argparse.Namespace) -> None:
    """Print each contender's time and result, relative to those of the first."""
    clock = time.process_time if options.cpu_time else time.perf_counter
    print(f"\n{title}\n\n| | Seconds | Speed-up | Relative difference |\n| --- | --- | --- | --- |")
    baseline = None
    for name, run in contenders.items():
        seconds: list[float] = []
        while len(seconds) < options.repeats and sum(seconds) < options.timeout:
            start = clock()
            values = run()
            seconds.append(clock() - start)
        median = statistics.median(seconds)
        baseline = baseline or (median, values)
        difference = (values - baseline[1]).norm() / baseline[1].norm()
        timing = f"{median:.3g} ({min(seconds):.3g} to {max(seconds):.3g}, n = {len(seconds)})"
        print(f"| {name} | {timing} | {baseline[0] / median:.2f} | {difference:.1e} |", flush=True)


def build_parser(description: str, parts: Parts, default: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=", ".join(parts), default=default)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--timeout", type=float, default=20, help="seconds that end the repeats")
    parser.add_argument("--cpu-time", action="store_true", help="measure process CPU time")
    return parser


def run_parts(parts: Parts, options: argparse.Namespace) -> None:
    if unknown := set(options.parts) - set(parts):
        raise SystemExit(f"choose from {', '.join(parts)}, not {', '.join(unknown)}")
    print(f"torch {torch.__version__} on {torch.get_num_threads()} threads")
    for name in options.parts:
        parts[name](options)
