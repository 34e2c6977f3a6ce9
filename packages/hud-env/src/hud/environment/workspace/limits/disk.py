"""The limit on a workspace's disk. Few file systems have quotas, so it measures when free space falls."""

import asyncio
import os
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from hud._advice import warn_once
from hud.environment.workspace.folders import Folders
from hud.environment.workspace.limits.volume import Volume
from hud.environment.workspace.limits.watch import MB, Watch, pause_before
from hud.environment.workspace.sandbox import WorkspaceSandbox
from hud.environment.workspace.settings import Settings
from hud.protocol.errors import KnownFaultError

_QUICK_SECONDS = 0.1
# A neighbour that frees space hides a fall, so it measures this often in any case.
_ROUTINE_SECONDS = 5


class DiskWatch(Watch):
    """It ends the processes of a workspace that passes its limit, and leaves the files for the grader.

    Attributes:
        refusal: Why the agent may run no more commands, if it went on writing after it was stopped.
    """

    def __init__(
        self,
        settings: Settings,
        sandbox: WorkspaceSandbox,
        incidents: list[KnownFaultError],
        folders: Folders,
        stack: ExitStack,
    ) -> None:
        super().__init__(settings, sandbox, incidents)
        self.refusal: str | None = None
        self._limit = settings.disk_mb * MB if isinstance(settings.disk_mb, int) else None
        self._folders = folders
        self._volumes = _volumes_of(folders, stack)
        self._blocks = [it for it in self._volumes if not it.is_inodes]
        self._is_ready = not folders.is_fixed and (settings.seed is None or folders.overlay is not None)
        self._ceiling: int | None = None
        self._was_full = self._is_unexplained = False
        self._measured_at = self._cost = 0.0

    async def note_start(self) -> None:
        """Measure a copied seed or a fixed root. Until that is done, the workspace can pass no limit."""
        if not self._is_ready:
            try:
                for volume in self._blocks:
                    await volume.note_start()
            except OSError as error:
                warn_once(f"the disk limit of {self._settings.title} can't be enforced: {error}")
            else:
                self._is_ready = True

    def glance(self, *, is_new_command: bool = False) -> None:
        """Note a full disk. Each command that meets one is a new incident, since it may be a new task's."""
        for volume in self._volumes:
            volume.glance()
        is_full = any(it.is_full for it in self._volumes)
        self._is_unexplained |= is_full and (is_new_command or not self._was_full)
        self._was_full = is_full

    def explain(self) -> None:
        """Blame the machine for a full disk, unless this workspace is known to have filled it."""
        if self._is_unexplained and not any(it.is_hog for it in self._volumes):
            self._blame_machine("disk space")
        self._is_unexplained = False

    async def look(self, is_asked: bool) -> float:
        self.glance()
        if self._is_ready and self._is_due(is_asked):
            pids = await self._sandbox.process_ids()
            # With no process nothing grows, and the next command asks for a look.
            if pids or is_asked or self._is_unexplained:
                await self._measure(pids)
        await self._enforce()
        self.explain()
        return pause_before(min(self._headroom(), *(it.free for it in self._blocks)))

    def _used(self) -> int:
        # What is in memory can't harm the disk, so only a limit that the author set counts it.
        return sum(it.used for it in self._blocks) + (self._sandbox.tmpfs_bytes() if self._limit else 0)

    def _load(self) -> int:
        return self._used() + sum(it.used for it in self._volumes if it.is_inodes and it.is_hog)

    def _headroom(self) -> float:
        """The least that it could still write within its limit, going by the falls in free space."""
        limit = self._ceiling or self._limit
        return limit - self._load() - sum(it.fallen for it in self._blocks) if limit else float("inf")

    def _is_due(self, is_asked: bool) -> bool:
        rested, is_low = time.monotonic() - self._measured_at, any(it.is_low for it in self._volumes)
        if not (self._limit or self._ceiling or is_low):
            return False
        if self._is_unexplained or (is_asked and (self._cost < _QUICK_SECONDS or self._ceiling)):
            return True
        is_falling = any(it.fallen > it.free // 8 for it in self._volumes)
        if self._headroom() < 0 or is_falling:
            return is_asked or rested > self._cost
        return rested > _ROUTINE_SECONDS + 20 * self._cost

    async def _measure(self, pids: set[int]) -> None:
        began, neighbours = time.monotonic(), []
        if any(it.is_low for it in self._volumes):
            neighbours = await asyncio.to_thread(self._folders.neighbours)
        for volume in self._volumes:
            if not volume.is_inodes or volume.is_low or volume.is_hog:
                await volume.measure(pids, neighbours)
        if self._limit and self._used() > self._limit:
            for volume in self._blocks:
                await volume.discount_seed()
        self._measured_at = time.monotonic()
        self._cost = self._measured_at - began

    def _excess(self) -> str | None:
        """Say how the workspace has taken too much, if it has."""
        option = self._settings.disk_mb
        if self._limit and self._used() > self._limit:
            return f"passed its limit of disk_mb={option}"
        for volume in self._volumes:
            is_nearly_all = option is not None and volume.used > 9 * volume.free
            if volume.is_hog and (volume.is_full or is_nearly_all):
                taken = "nearly all the inodes" if volume.is_inodes else f"{volume.used // MB} MB, nearly all"
                return f"took {taken} that the machine's disk had free (disk_mb={option!r})"
        return None

    async def _enforce(self) -> None:
        if not (excess := self._excess()):
            self._ceiling = self.refusal = None
        elif self._ceiling is None or self._load() > self._ceiling:
            self._blame_agent(excess)
            self._is_unexplained = False
            if self._settings.disk_mb is not None:
                if self._ceiling:
                    self.refusal = f"{self._settings.title} {excess}, and went on writing"
                await self._end_processes()
                self.glance()
                await self._measure(set())
            # The grader must be able to write, and the agent to tidy up.
            spare = min(it.free for it in self._blocks) // 2
            self._ceiling = (
                self._load() + max(min(spare, self._limit or spare), MB) if self._excess() else None
            )


def _volumes_of(folders: Folders, stack: ExitStack) -> list[Volume]:
    by_device = defaultdict[int, list[Path]](list)
    for folder in [folders.scratch, folders.root] if folders.is_fixed else [folders.scratch]:
        by_device[folder.stat().st_dev].append(folder)
    volumes = []
    for paths in by_device.values():
        # A template may remove the root.
        stack.callback(os.close, descriptor := os.open(paths[0], getattr(os, "O_PATH", os.O_RDONLY)))
        volumes += [Volume(paths, descriptor, folders.overlay, is_inodes=it) for it in (False, True)]
    return volumes
