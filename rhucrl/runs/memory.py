"""How much host memory a process may use, under Slurm, cgroups and `ulimit -v`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

MIB = 2**20
CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def get_available_host_memory() -> int:
    """The bytes that this process can still allocate."""
    process = psutil.Process()
    usage = process.memory_info()
    available = [psutil.virtual_memory().available]
    available += [limit - usage.rss for limit in (*_list_slurm_limits(), *_list_cgroup_limits())]
    if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        available.append(limit - usage.vms)
    return max(int(min(available)), 0)


def _list_slurm_limits() -> Iterator[int]:
    """Slurm gives MiB, and 0 for no limit."""
    cpu_count = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE") or 1
    for name, factor in ("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", int(cpu_count)):
        if mebibytes := int(os.environ.get(name) or 0):
            yield mebibytes * factor * MIB


def _list_cgroup_limits() -> Iterator[int]:
    """Of the process's cgroup and all its ancestors, in versions 1 and 2."""
    lines = CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else []
    for _, controllers, name in (line.split(":", 2) for line in lines):
        if controllers and "memory" not in controllers.split(","):
            continue
        cgroup = Path(name.lstrip("/"))
        file_name = "memory.limit_in_bytes" if controllers else "memory.max"
        for path in cgroup, *cgroup.parents:
            with suppress(OSError, ValueError):  # not mounted, or "max"
                yield int((CGROUP_ROOT / controllers / path / file_name).read_text())
