"""What some of the host's processes use, as /proc tells it, or else `ps`. All of this blocks."""

import os
import re
import stat
import subprocess
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hud._process.tree import find_tree

_NUMBER = re.compile(r"^(\w+):?\s+(\d+)", re.MULTILINE)
# No variable has this name, so a command can't hide by passing for a watchdog.
_SPARE_NONE = "\0\0"


class Usage(NamedTuple):
    """One process's threads, and its bytes of private and of shared memory."""

    threads: int
    private: int
    shared: int


def read(file: str | Path) -> str:
    """Give the text of one of the kernel's files, which is empty if it can't be read."""
    with suppress(OSError), open(file, "rb", 0) as opened:  # noqa: PTH123
        return os.fsdecode(opened.readall())
    return ""


def numbers_in(file: str | Path) -> dict[str, int]:
    """Read a file in which each line has a name and a number."""
    return {name: int(number) for name, number in _NUMBER.findall(read(file))}


def has_proc() -> bool:
    """Whether /proc describes processes, as it does on Linux."""
    return Path("/proc/self/status").exists()


def tree_of(leader: int, marker: str | None = None) -> set[int]:
    """Give the ids of a process, its descendants, and any with the variable `marker`."""
    if marker or not Path("/proc/thread-self/children").exists():
        return {member.pid for member in find_tree(leader, marker, spare=_SPARE_NONE)}
    # This way reads nothing about the host's other processes.
    found = [leader]
    for pid in found:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                found += map(int, read(f"/proc/{pid}/task/{thread}/children").split())
    return set(found)


def usage_of(pids: Collection[int], *, is_exact: bool = False) -> dict[int, Usage]:
    """Give what each process uses. A page that several share counts for each, unless `is_exact`."""
    if pids and not has_proc():
        command = ["/bin/ps", "ax", "-o", "pid=", "-o", "rss="]
        table = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env={}).stdout
        rows = (map(int, line.split()) for line in table.splitlines())
        return {pid: Usage(1, size * 1024, 0) for pid, size in rows if pid in pids}
    usage = {}
    for pid in pids:
        status = numbers_in(f"/proc/{pid}/status")
        exact = numbers_in(f"/proc/{pid}/smaps_rollup") if is_exact else {}
        private = exact.get("Pss_Anon", status.get("RssAnon", status.get("VmRSS", 0)))
        shared = exact.get("Pss_Shmem", status.get("RssShmem", 0))
        usage[pid] = Usage(status.get("Threads", 0), private * 1024, shared * 1024)
    return usage


def deleted_bytes(pids: Iterable[int], devices: Collection[int]) -> int:
    """Give the space on some devices that is taken by files which have no name, and which these hold open."""
    sizes = {}
    for pid in pids:
        with suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    file = descriptor.stat()
                    if stat.S_ISREG(file.st_mode) and not file.st_nlink and file.st_dev in devices:
                        sizes[file.st_ino] = file.st_blocks * 512
    return sum(sizes.values())


def private_tmpfs(pids: Iterable[int]) -> dict[int, Path]:
    """Give a path to each tmpfs that these processes have and this one lacks, by its device."""
    ours = _tmpfs_of("self")
    return {device: path for pid in pids for device, path in _tmpfs_of(pid).items() if device not in ours}


def bytes_in(tmpfs: Mapping[int, Path]) -> int:
    """Give the size of all that is in what `private_tmpfs` found."""
    total = 0
    for device, path in tmpfs.items():
        with suppress(OSError):
            room = os.statvfs(path)
            if path.stat().st_dev == device:  # Another mount may cover it.
                total += (room.f_blocks - room.f_bfree) * room.f_frsize
    return total


def _tmpfs_of(pid: int | str) -> dict[int, Path]:
    rows = (line.split() for line in read(f"/proc/{pid}/mountinfo").splitlines() if " - tmpfs " in line)
    return {os.makedev(*map(int, row[2].split(":"))): Path(f"/proc/{pid}/root{row[4]}") for row in rows}
