"""The machine that a run is on: its device, memory and libraries."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
import torch

from rhucrl.errors import InputError
from rhucrl.runs.memory import get_available_host_memory

LIBRARIES = ("rhucrl", "torch", "gpytorch", "gymnasium", "mujoco", "numpy", "hydra-core")
GIB = 2**30


def choose_device(name: str) -> torch.device:
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto":
        name = "cuda" if gpu_count else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= gpu_count:
        found = f"only {gpu_count}" if gpu_count else "no GPU"
        raise InputError(f"device={name} needs a GPU, but torch finds {found}; use device=cpu")
    return device


@contextmanager
def limit_torch_threads(count: int | None) -> Iterator[None]:
    previous_count = torch.get_num_threads()
    torch.set_num_threads(count or previous_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def keep_freed_memory() -> None:
    """Avoid some hundred page faults in each update.

    glibc returns freed memory to the system, up to a threshold that freeing a larger block raises.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)  # it ignores blocks from 32 MiB on


def require_memory(required_bytes: int, device: torch.device) -> None:
    available_bytes = get_available_memory(device)
    if required_bytes > available_bytes:
        raise InputError(
            f"this run needs about {required_bytes / GIB:,.1f} GiB of memory, but "
            f"{available_bytes / GIB:,.1f} GiB are available on {device}; lower num_seeds, "
            "episodes, or the sizes under model, learner or linear"
        )


def get_available_memory(device: torch.device) -> int:
    """The bytes that this process can still allocate on `device`."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return get_available_host_memory()


def get_versions() -> dict[str, str]:
    found = {name: package for name in LIBRARIES for package in metadata.distributions(name=name)}
    versions = {name: package.version for name, package in found.items()}
    # torch's own string also names its build, such as +cpu.
    return {"python": platform.python_version(), **versions, "torch": str(torch.__version__)}


def describe_hardware(device: torch.device) -> dict[str, Any]:
    return {
        "system": platform.platform(),
        "cpu": _get_processor_name(),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "memory_gib": round(psutil.virtual_memory().total / GIB, 1),
        "device": str(device),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
    }


def _get_processor_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
