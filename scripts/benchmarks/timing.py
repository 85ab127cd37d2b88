"""The wall clock of speed.py and shapes.py."""

import time
from collections.abc import Callable

import torch


def measure_seconds(work: Callable[[], object], units: int = 1) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / units
