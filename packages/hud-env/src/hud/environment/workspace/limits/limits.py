"""Putting a workspace's sandbox under its limits."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress

from hud._advice import warn_once
from hud._async.tasks import cancel_and_join
from hud.environment.workspace.folders import Folders
from hud.environment.workspace.limits.disk import DiskWatch
from hud.environment.workspace.limits.processes import CgroupWatch, PollingWatch
from hud.environment.workspace.limits.watch import Watch
from hud.environment.workspace.sandbox import WorkspaceSandbox
from hud.environment.workspace.settings import Settings
from hud.protocol.errors import KnownFaultError

# A cancel waits 2 s for the incidents.
_LOOK_SECONDS = 1.5
_START_SECONDS = 0.25


class Limits:
    """The watches on one running workspace."""

    def __init__(self, processes: Watch, disk: DiskWatch) -> None:
        self._processes, self._disk = processes, disk

    async def update(self) -> None:
        """Bring the incidents up to date, as far as that can be done quickly."""
        await self._look(is_new_command=False)
        self._disk.explain()

    async def before_command(self) -> None:
        """Deal now with any limit that has been passed, or the command would be killed for an earlier one."""
        await self._look(is_new_command=True)

    async def before_agents_command(self) -> None:
        """Do as `before_command` does, and raise `OSError` if the agent may run no more."""
        await self.before_command()
        if self._disk.refusal:
            raise OSError(self._disk.refusal)

    async def _look(self, *, is_new_command: bool) -> None:
        with suppress(OSError):
            self._disk.glance(is_new_command=is_new_command)
        await asyncio.wait([self._processes.ask(), self._disk.ask()], timeout=_LOOK_SECONDS)


@asynccontextmanager
async def limited(
    sandbox: WorkspaceSandbox, settings: Settings, folders: Folders, incidents: list[KnownFaultError]
) -> AsyncIterator[Limits]:
    """Watch a sandbox that has started, for the length of the block, and add to `incidents`."""
    processes: Watch | None = None
    if sandbox.cgroup:
        with suppress(OSError):
            processes = CgroupWatch(settings, sandbox, incidents, sandbox.cgroup)
    if processes is None:
        processes = PollingWatch(settings, sandbox, incidents, folders)
        if isinstance(settings.memory_mb, int) or isinstance(settings.processes, int):
            warn_once(
                "a workspace can't have a cgroup here, so memory_mb and processes are not enforced by the "
                "kernel. Commands are watched and killed instead, and can pass those limits for a moment"
            )
    with ExitStack() as stack:
        disk = DiskWatch(settings, sandbox, incidents, folders, stack)
        tasks = [asyncio.create_task(it) for it in (disk.note_start(), disk.run(), processes.run())]
        try:
            if isinstance(settings.disk_mb, int):
                # A seed has just taken far longer to copy. A large fixed root is measured while it is in use.
                await asyncio.wait(tasks[:1], timeout=None if settings.seed else _START_SECONDS)
            yield Limits(processes, disk)
        finally:
            await cancel_and_join(*tasks)
