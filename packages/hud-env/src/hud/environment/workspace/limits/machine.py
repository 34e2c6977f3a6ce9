"""How much memory and how many processes the machine has, or the container that this process is in."""

import os
import resource
from collections.abc import Iterable
from pathlib import Path

from hud.sandbox.cgroups import own_cgroups
from hud.sandbox.usage import numbers_in, read

_KERNEL = Path("/proc/sys/kernel")
_PLENTY_OF_PROCESSES = 4096


def memory_size() -> int:
    """Give the bytes of memory that this process and its descendants could ever have."""
    limits = [it / name for it in own_cgroups("memory") for name in ("memory.max", "memory.limit_in_bytes")]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_numbers(limits)])


def is_confined() -> bool:
    """Whether this process's own cgroup has a limit on memory, as a container's may."""
    own = own_cgroups("memory")[0]
    return memory_size() in _numbers([own / "memory.max", own / "memory.limit_in_bytes"])


def free_memory() -> int:
    """Give the bytes that the machine could hand out now, or 0 if it doesn't say."""
    return numbers_in("/proc/meminfo").get("MemAvailable", 0) * 1024


def default_processes() -> int:
    """Give a share of the machine's processes that no honest work needs, and that leaves it some."""
    limits = [_KERNEL / "pid_max", _KERNEL / "threads-max", *(it / "pids.max" for it in own_cgroups("pids"))]
    users, _ = resource.getrlimit(resource.RLIMIT_NPROC)
    most = min(filter(lambda it: it > 0, [users, *_numbers(limits), 2**22]))
    return min(most * 3 // 4, max(most // 4, _PLENTY_OF_PROCESSES))


def kill_counter() -> Path:
    """Give the file whose `oom_kill` counts the kills in this process's cgroup, or else in the machine."""
    files = [own_cgroups("memory")[0] / name for name in ("memory.events", "memory.oom_control")]
    return next(filter(Path.exists, files), Path("/proc/vmstat"))


def _numbers(files: Iterable[Path]) -> list[int]:
    return [int(text) for file in files if (text := read(file).strip()).isdigit()]
