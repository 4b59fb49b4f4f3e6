"""The host memory that is available to this process."""

import math
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")


def get_available_memory(process_count: int = 1) -> float:
    """Return the bytes that this process can grow to, if `process_count` processes grow equally."""
    resident_bytes = psutil.Process().memory_info().rss
    system_limit = resident_bytes + psutil.virtual_memory().available / process_count
    return min(system_limit, _read_cgroup_limit() / process_count)


def _read_cgroup_limit() -> float:
    """Return the lowest memory limit of this process's cgroups and their ancestors, or infinity.

    Containers and job schedulers set such limits, and psutil does not read them.
    """
    if not _PROCESS_CGROUP_FILE.exists():
        return math.inf
    limits = [math.inf]
    for line in _PROCESS_CGROUP_FILE.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        file_name = "memory.limit_in_bytes" if controllers else "memory.max"  # cgroup v1 or v2
        group = Path(path.lstrip("/"))
        for directory in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such file, or the value "max"
                limits.append(int((_CGROUP_ROOT / controllers / directory / file_name).read_text()))
    return min(limits)
