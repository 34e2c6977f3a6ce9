"""A file system's free space, and how much of it a workspace has taken."""

import asyncio
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hud._async.tasks import uninterrupted
from hud.environment.workspace.limits.watch import MB
from hud.environment.workspace.seeds.overlay import Overlay
from hud.sandbox import bubblewrap
from hud.sandbox.local import PATH
from hud.sandbox.usage import deleted_bytes

_BYTES_AN_INODE = 4096
# The root of a user namespace can read its own user's folders, whatever their permissions.
_AS_OWNER = ["--unshare-user", "--uid", "0", "--cap-add", "CAP_DAC_READ_SEARCH", "--ro-bind", "/", "/"]


class Volume:
    """The blocks or the inodes of a file system that has some of a workspace's folders.

    Both are given in bytes, with a block's worth for each inode, so that the same rules serve.

    Attributes:
        free: What was free at the last glance.
        used: What the folders had gained at the last measurement.
        fallen: The sum of the falls in `free` since then, whoever caused them.
        is_hog: Whether the workspace is why it is nearly full.
    """

    def __init__(
        self, folders: Sequence[Path], descriptor: int, overlay: Overlay | None, *, is_inodes: bool
    ) -> None:
        self.is_inodes = is_inodes
        self._folders, self._descriptor = folders, descriptor
        self._overlay = overlay
        self._seed_size: int | None = None
        self.size, self.free = self._room()
        self._free_at_start = self._most_free = self.free
        self._at_start = self.used = self.fallen = 0
        self.is_hog = False

    @property
    def is_low(self) -> bool:
        """Whether most of the room that it once had has gone."""
        return self.free < self._most_free // 5 or self.is_full

    @property
    def is_full(self) -> bool:
        """Whether writes may be failing. Some file systems refuse them a little before the end."""
        return self.free < min(16 * MB, self.size // 100)

    def glance(self) -> None:
        """Read the free space, which costs one system call."""
        before, (_, self.free) = self.free, self._room()
        self.fallen += max(before - self.free, 0)
        self._most_free = max(self._most_free, self.free)

    async def note_start(self) -> None:
        """Measure the files that the workspace was given, which don't count."""
        self._at_start = await self._size_of(self._folders)

    async def measure(self, pids: set[int], neighbours: Sequence[Path]) -> None:
        """Set `used` and `is_hog`, given the workspace's processes and the folders of other workspaces."""
        self.fallen, device = 0, os.fstat(self._descriptor).st_dev
        devices = [device, self._overlay.device] if self._overlay else [device]
        # First, or a file that is deleted meanwhile would count twice.
        deleted = await asyncio.to_thread(deleted_bytes, pids, devices) if pids and not self.is_inodes else 0
        self.used = max(deleted + await self._size_of(self._folders) - self._at_start, 0)
        if not self.is_low or self.used < max(self._free_at_start // 2, min(256 * MB, self.size // 4)):
            self.is_hog = False
        elif not self.is_hog:
            # It may have started when a neighbour had already taken nearly all.
            self.is_hog = self.used > await self._size_of([it for it in neighbours if _is_on(device, it)])

    async def discount_seed(self) -> None:
        """Take from `used` the seeded files that were changed or removed, which means a look at them all.

        An overlay copies a whole file for the smallest write, and frees nothing when one is removed.
        """
        if not (overlay := self._overlay):
            return
        if self._seed_size is None:
            self._seed_size = await self._size_of([overlay.lower])
        # In this order, a file that grows meanwhile is not taken for a seeded one.
        written = await self._size_of([overlay.upper])
        added = await self._size_of([overlay.merged]) - self._seed_size
        self.used = max(self.used - max(written - added, 0), 0)

    def _room(self) -> tuple[int, int]:
        room = os.statvfs(self._descriptor)
        if self.is_inodes:
            return room.f_files * _BYTES_AN_INODE, room.f_favail * _BYTES_AN_INODE
        return room.f_blocks * room.f_frsize, room.f_bavail * room.f_frsize

    async def _size_of(self, folders: Sequence[Path]) -> int:
        """`du` copes with any depth, follows no link, and counts neither holes nor a file's second name."""
        if not folders:
            return 0
        du = [shutil.which("du", path=PATH) or "du", "-sx", "--inodes" if self.is_inodes else "-k"]
        total, is_whole = await _total([*du, *map(str, folders)])
        if not is_whole and (program := bubblewrap.find()):
            total = max(
                total, (await _total([program, *_AS_OWNER, "--die-with-parent", *du, *map(str, folders)]))[0]
            )
        return total * (_BYTES_AN_INODE if self.is_inodes else 1024)


def _is_on(device: int, folder: Path) -> bool:
    with suppress(OSError):
        return folder.lstat().st_dev == device
    return False


async def _total(command: Sequence[str]) -> tuple[int, bool]:
    """Give the sum of the sizes that `du` prints, and whether it was let into every folder."""
    pipe, nothing = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    du = await asyncio.create_subprocess_exec(*command, stdin=nothing, stdout=pipe, stderr=nothing)
    try:
        printed, _ = await du.communicate()
    except BaseException:
        with suppress(ProcessLookupError):
            du.kill()
        await uninterrupted(du.communicate())
        raise
    sizes = (line.partition(b"\t")[0] for line in printed.splitlines())
    return sum(int(it) for it in sizes if it.isdigit()), du.returncode == 0 or os.geteuid() == 0
