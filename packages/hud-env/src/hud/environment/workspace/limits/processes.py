"""The limits on a workspace's memory and processes: kept by a cgroup, or else by watching and killing."""

import asyncio
import signal
import time

from hud._process.tree import send_signal
from hud.environment.workspace.folders import Folders
from hud.environment.workspace.limits import machine
from hud.environment.workspace.limits.watch import LONG_PAUSE, MB, SHORT_PAUSE, Watch, pause_before
from hud.environment.workspace.sandbox import WorkspaceSandbox
from hud.environment.workspace.settings import Settings
from hud.protocol.errors import KnownFaultError
from hud.sandbox.cgroups import Cgroup, oom_kills
from hud.sandbox.usage import Usage, has_proc, usage_of

_MOST_SPARE_BYTES = 512 * MB
_FEW_PROCESSES = 32
_RELEASE_SECONDS, _POLL_SECONDS = 0.3, 0.01


class _ProcessWatch(Watch):
    """The two limits as numbers, and whose fault it is when the machine kills a process."""

    def __init__(
        self, settings: Settings, sandbox: WorkspaceSandbox, incidents: list[KnownFaultError]
    ) -> None:
        super().__init__(settings, sandbox, incidents)
        size, memory, processes = machine.memory_size(), settings.memory_mb, settings.processes
        self._memory = size * 9 // 10 if memory == "auto" else memory and memory * MB
        self._processes = machine.default_processes() if processes == "auto" else processes
        # A neighbour may have held most of the memory when this one started.
        self._hogs_from = max(min(machine.free_memory(), size) // 2, size // 8)
        self._peak = 0

    def _passed_memory(self) -> None:
        self._blame_agent(f"passed its limit of memory_mb={(self._memory or 0) // MB}")

    def _passed_processes(self) -> None:
        self._blame_agent(f"passed its limit of processes={self._processes}")

    def _machine_killed(self, *, is_only_suspect: bool = False) -> None:
        if is_only_suspect or self._peak >= self._hogs_from:
            self._blame_agent(f"used up the machine's memory (memory_mb={self._settings.memory_mb!r})")
        else:
            self._blame_machine("memory")


class CgroupWatch(_ProcessWatch):
    """The kernel keeps the limits. This reports that, and makes room for the next command."""

    def __init__(
        self, settings: Settings, sandbox: WorkspaceSandbox, incidents: list[KnownFaultError], cgroup: Cgroup
    ) -> None:
        super().__init__(settings, sandbox, incidents)
        self._cgroup = cgroup
        self._ooms = self._other_kills = self._refused = 0
        if self._memory:
            cgroup.limit_memory(self._memory, may_swap=settings.memory_mb == "auto")
        if self._processes:
            cgroup.limit_processes(min(self._processes, 2**22))

    async def look(self, is_asked: bool) -> float:
        cgroup = self._cgroup
        self._peak = max(self._peak, cgroup.memory())
        # In this order, since running out comes before the kill that it causes.
        kills, ooms, refused = cgroup.kills(), cgroup.ooms(), cgroup.refused_forks()
        if kills - ooms > self._other_kills:
            self._other_kills = kills - ooms
            self._machine_killed()
        if refused > self._refused:
            await self._explain_refusals()
            self._refused = cgroup.refused_forks()
        if self._memory and ooms > self._ooms:
            self._passed_memory()
            await self._free_memory(self._memory)
            self._ooms = cgroup.ooms()
        return pause_before(self._hogs_from)

    async def _explain_refusals(self) -> None:
        if self._processes and self._cgroup.has_had(self._processes):
            self._passed_processes()
            most = self._processes
        elif self._cgroup.has_had(most := machine.default_processes() // 2):
            self._blame_agent(f"used up the machine's processes (processes={self._settings.processes!r})")
        else:
            self._blame_machine("processes")
            return
        if self._cgroup.processes() > most // 2:
            await self._end_processes()

    async def _free_memory(self, limit: int) -> None:
        if await self._falls_to(limit // 2):
            return
        await self._end_processes()
        if not await self._falls_to(limit // 2):
            # Its files are on a tmpfs, and must stay for the grader, which needs memory too.
            self._cgroup.limit_memory(limit + min(limit, _MOST_SPARE_BYTES), may_swap=False)

    async def _falls_to(self, size: int) -> bool:
        """A process that was killed takes a moment to give its memory back."""
        deadline = time.monotonic() + _RELEASE_SECONDS
        while self._cgroup.memory() > size:
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(_POLL_SECONDS)
        return True


class PollingWatch(_ProcessWatch):
    """With no cgroup, this adds up what the processes use, and kills them when that is too much."""

    def __init__(
        self,
        settings: Settings,
        sandbox: WorkspaceSandbox,
        incidents: list[KnownFaultError],
        folders: Folders,
    ) -> None:
        super().__init__(settings, sandbox, incidents)
        self._folders = folders
        self._counter = machine.kill_counter()
        self._kills = oom_kills(self._counter)
        self._looked_at = self._busy_at = 0.0
        self._is_busy = False
        self._usage: dict[int, Usage] = {}

    async def look(self, is_asked: bool) -> float:
        now, was_busy, before = time.monotonic(), self._is_busy, self._usage
        if is_asked:
            self._busy_at = now
        if not has_proc() and now < self._looked_at + LONG_PAUSE:
            return LONG_PAUSE  # Running `ps` would slow every command.
        self._looked_at = now
        if pids := await self._sandbox.process_ids():
            self._busy_at = now
        if self._processes and len(pids) > self._processes:
            await self._stop_forks()
        else:
            await self._weigh(pids)
        if (kills := oom_kills(self._counter)) > self._kills:
            self._kills = kills
            # A small container can be filled between two looks.
            is_alone = machine.is_confined() and not self._folders.neighbours()
            self._machine_killed(is_only_suspect=is_alone and was_busy)
        self._is_busy = now < self._busy_at + LONG_PAUSE
        if not self._is_busy:
            return 5 * LONG_PAUSE
        if self._usage == before and not is_asked:
            return pause_before(self._hogs_from)
        return min(max(2 * SHORT_PAUSE, 20 * (time.monotonic() - now)), LONG_PAUSE)

    async def _stop_forks(self) -> None:
        self._passed_processes()
        await self._end_processes()

    async def _weigh(self, pids: set[int]) -> None:
        is_quick = len(pids) <= _FEW_PROCESSES and has_proc()
        usage = self._usage = usage_of(pids) if is_quick else await asyncio.to_thread(usage_of, pids)
        if self._processes and sum(it.threads for it in usage.values()) > self._processes:
            return await self._stop_forks()
        if self._total(usage) > min(self._memory or self._hogs_from, self._hogs_from):
            usage = await asyncio.to_thread(usage_of, pids, is_exact=True)
        self._peak = max(self._peak, total := self._total(usage))
        if not self._memory or total <= self._memory:
            return None
        self._passed_memory()
        # As the kernel would.
        if largest := max(usage, key=lambda pid: usage[pid].private + usage[pid].shared, default=None):
            send_signal(largest, signal.SIGKILL)
            del usage[largest]
        if self._total(usage) > self._memory // 2:
            await self._end_processes()
        return None

    def _total(self, usage: dict[int, Usage]) -> int:
        # Shared memory is often a file in /dev/shm, which must not count twice.
        shared = max(sum(it.shared for it in usage.values()), self._sandbox.tmpfs_bytes())
        return sum(it.private for it in usage.values()) + shared
