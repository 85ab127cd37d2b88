"""Dividing one machine's cores and GPUs among the jobs that run at the same time."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class ResourceAllocator:
    parallel_jobs: int
    core_count: int
    gpus: list[str]  # assigned round-robin

    @contextmanager
    def allocate_slot(self, lock_directory: Path) -> Iterator[dict[str, str]]:
        """Yield the environment variables of the first slot that no running job holds."""
        for slot in itertools.count():
            lock = filelock.FileLock(lock_directory / f"slot_{slot}.lock", blocking=False)
            with suppress(filelock.Timeout):
                lock.acquire()
                break
        variables = get_thread_variables(str(max(1, self.core_count // self.parallel_jobs)))
        if self.gpus:
            variables["CUDA_VISIBLE_DEVICES"] = self.gpus[slot % len(self.gpus)]
        try:
            yield variables
        finally:
            lock.release()


def get_thread_variables(thread_count: str) -> dict[str, str]:
    """The user's own OMP_NUM_THREADS wins over `thread_count`."""
    return dict.fromkeys(THREAD_VARIABLES, os.environ.get("OMP_NUM_THREADS") or thread_count)


def list_visible_gpus() -> list[str]:
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in listed.split(",") if gpu not in ("", "-1")]
    import torch

    return [str(index) for index in range(torch.cuda.device_count())]
