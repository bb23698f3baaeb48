"""What this process may use. Only the standard library, because any interpreter may be a worker."""

import contextlib
import os
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0))


def available_memory() -> int:
    """Bytes that could be allocated now, within the container's limit if there is one."""
    available = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with contextlib.suppress(OSError, IndexError):
        meminfo = Path("/proc/meminfo").read_text()
        available = 1024 * int(meminfo.partition("MemAvailable:")[2].split()[0])
    with contextlib.suppress(OSError, ValueError, IndexError):
        used = int((CGROUP / "memory.stat").read_text().partition("anon ")[2].split()[0])
        available = min(available, int((CGROUP / "memory.max").read_text()) - used)
    return available
