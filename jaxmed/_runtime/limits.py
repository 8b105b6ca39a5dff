"""The memory and cores that a container or a Slurm job grants, from Linux's control groups."""

import math
from collections.abc import Iterator
from pathlib import Path

MEMBERSHIPS = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")


def _settings(controller: str, *file_names: str) -> Iterator[list[str]]:
    """The words in these files, for this process's group and each one above it."""
    lines = MEMBERSHIPS.read_text().splitlines() if MEMBERSHIPS.is_file() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        # Version 2 has one tree for all controllers, and version 1 a tree for each.
        if controllers and controller not in controllers.split(","):
            continue
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            files = [CGROUPS / (controllers and controller) / group / name for name in file_names]
            if all(file.is_file() for file in files):
                yield [word for file in files for word in file.read_text().split()]


def memory_limit() -> float:
    """In bytes."""
    found = (*_settings("memory", "memory.max"), *_settings("memory", "memory.limit_in_bytes"))
    return min((int(limit) for limit, *_ in found if limit.isdigit()), default=math.inf)


def cpu_quota() -> float:
    """In cores."""
    found = (
        *_settings("cpu", "cpu.max"),
        *_settings("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    )
    quotas = (int(quota) / int(period) for quota, period in found if quota.isdigit())
    return min(quotas, default=math.inf)
