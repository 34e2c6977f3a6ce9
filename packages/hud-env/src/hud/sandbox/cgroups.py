"""The cgroup, of version 1 or 2, in which the kernel limits the memory and processes of some commands."""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from pathlib import Path

from hud._async.tasks import uninterrupted
from hud._process import Watchdog
from hud.sandbox.usage import numbers_in, read

_ROOT = Path("/sys/fs/cgroup")
_NOBODY = 65533
# A cgroup can't be removed until its last process has gone.
_REMOVE = """
read -r _; tries=0
for folder; do
  while [ -d "$folder" ] && ! rmdir "$folder" && [ $((tries += 1)) -lt 100 ]; do sleep 0.1; done
done
"""


def own_cgroups(controller: str) -> list[Path]:
    """Give the folder of this process's cgroup for a controller, and then its ancestors'."""
    rows = [line.split(":", 2) for line in read("/proc/self/cgroup").splitlines()]
    paths = {name: path for _, names, path in rows for name in names.split(",")}
    top = _ROOT / controller if controller in paths else _ROOT
    own = top / paths.get(controller, paths.get("", "")).lstrip("/")
    # A container may have only its own part mounted, at the top.
    return [it for it in (own, *own.parents) if it.is_relative_to(top)] if own.is_dir() else [top]


def oom_kills(counter: Path) -> int:
    """Read, from one of the kernel's files, how many processes were killed for lack of memory."""
    return numbers_in(counter).get("oom_kill", 0)


class Cgroup:
    """A cgroup that `new_cgroup` has made. Under version 1 it has a folder for each controller."""

    def __init__(self, memory: Path, pids: Path, stack: ExitStack) -> None:
        self.name = memory.name
        self._memory, self._pids = memory, pids
        self._is_v1 = memory != pids
        self._alarms = [_oom_alarm(it, stack) for it in (memory, memory.parent) if self._is_v1]
        self._ooms = 0

    @property
    def entrances(self) -> list[str]:
        """The files to which a process writes 0 in order to join."""
        if self._is_v1:  # Moving one thread takes no lock that the whole machine shares.
            return [str(self._memory / "tasks"), str(self._pids / "tasks")]
        return [str(self._memory / "cgroup.procs")]

    def limit_memory(self, size: int, *, may_swap: bool) -> None:
        """Set the most bytes that its processes may hold. Cached files make way, and so don't count."""
        swap = self._memory / ("memory.memsw.limit_in_bytes" if self._is_v1 else "memory.swap.max")
        # Version 1 keeps the limit with swap above the one without. Not every kernel has the first.
        with suppress(OSError):
            _set(swap, -1 if self._is_v1 else "max")
        _set(self._memory / ("memory.limit_in_bytes" if self._is_v1 else "memory.max"), size)
        if not may_swap:
            with suppress(OSError):
                _set(swap, size if self._is_v1 else 0)

    def limit_processes(self, count: int) -> None:
        """Set the most processes and threads that it may have."""
        _set(self._pids / "pids.max", count)

    def memory(self) -> int:
        """Give the bytes that it holds, without cached files."""
        total = read(self._memory / ("memory.usage_in_bytes" if self._is_v1 else "memory.current"))
        parts = numbers_in(self._memory / "memory.stat")
        return int(total or 0) - parts.get("active_file", 0) - parts.get("inactive_file", 0)

    def ooms(self) -> int:
        """Count the times that it ran out of memory under its own limit."""
        if not self._is_v1:
            return numbers_in(self._memory / "memory.events").get("oom", 0)
        # Its alarm also rings when an ancestor runs out, just after its parent's does.
        for alarm, sign in zip(self._alarms, (1, -1), strict=True):
            with suppress(BlockingIOError):
                self._ooms += sign * os.eventfd_read(alarm)
        return self._ooms

    def kills(self) -> int:
        """Count its processes that were killed for lack of memory, under whichever limit."""
        return oom_kills(self._memory / ("memory.oom_control" if self._is_v1 else "memory.events"))

    def processes(self) -> int:
        """Count its processes and threads."""
        return int(read(self._pids / "pids.current") or 0)

    def refused_forks(self) -> int:
        """Count the processes and threads that it was refused, under its own limit or an ancestor's."""
        return numbers_in(self._pids / "pids.events").get("max", 0)

    def has_had(self, processes: int) -> bool:
        """Whether it has ever had so many. A kernel before 6.1 doesn't say, and this is then true."""
        return int(read(self._pids / "pids.peak") or processes) >= processes


@asynccontextmanager
async def new_cgroup() -> AsyncIterator[Cgroup | None]:
    """Make a cgroup that ends with the block, or with this process. Give None if none can be made."""
    async with AsyncExitStack() as stack:
        cgroup = None
        if parents := cgroup_parents():
            name = f"hud-workspace-{secrets.token_hex(8)}"
            memory, pids = (parent / name for parent in parents)
            with suppress(OSError):
                watchdog = Watchdog(_REMOVE, "sh", memory, pids)
                stack.push_async_callback(lambda: uninterrupted(_remove({memory, pids}, watchdog)))
                for folder in {memory, pids}:
                    folder.mkdir()
                    _disown(folder)
                cgroup = Cgroup(memory, pids, stack.enter_context(ExitStack()))
        yield cgroup


def cgroup_parents() -> tuple[Path, Path] | None:
    """Find where this process may make cgroups, without freeing them from a limit that it is under."""
    (memory, *above), (pids, *_) = own_cgroups("memory"), own_cgroups("pids")
    if memory != pids:
        return (memory, pids) if os.access(memory, os.W_OK) and os.access(pids, os.W_OK) else None
    # Under version 2 only the root can have both processes and limited children, so ours may be a sibling.
    is_free = read(memory / "memory.max").strip() == "max"
    for parent in [memory, *above[:1]] if is_free else [memory]:
        controllers = read(parent / "cgroup.subtree_control").split()
        if {"memory", "pids"} <= set(controllers) and os.access(parent / "cgroup.procs", os.W_OK):
            return parent, parent
    return None


async def _remove(folders: set[Path], watchdog: Watchdog) -> None:
    try:
        for folder in filter(Path.exists, folders):
            folder.rmdir()
    except OSError:
        watchdog.trigger()
        await asyncio.to_thread(watchdog.process.wait)
    watchdog.dismiss()


def _set(file: Path, value: int | str) -> None:
    file.write_text(str(value))
    _disown(file)


def _disown(path: Path) -> None:
    """A root server's shell is root too. If it mounted its cgroup, it could change the files that it owns."""
    with suppress(OSError):
        os.chown(path, _NOBODY, _NOBODY)


def _oom_alarm(folder: Path, stack: ExitStack) -> int:
    alarm = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
    stack.callback(os.close, alarm)
    with (folder / "memory.oom_control").open() as control:
        (folder / "cgroup.event_control").write_text(f"{alarm} {control.fileno()}")
    return alarm
