"""A running workspace, as a sandbox whose files can be saved."""

import asyncio
import hashlib
import os
import stat
import time
from collections.abc import Mapping
from pathlib import Path

from hud._async.tasks import in_thread
from hud.environment.saving import Savable
from hud.environment.workspace.folders import Folders
from hud.environment.workspace.sandbox import WorkspaceSandbox
from hud.environment.workspace.settings import Settings
from hud.sandbox.saving.host_tree import HostTree
from hud.sandbox.saving.tree import Tree
from hud.sandbox.usage import read

# A shell that has been told to exit needs a moment.
_EXIT_SECONDS = 1
_POLL_SECONDS = 0.01


class SavableWorkspace(Savable):
    """A workspace's root, home and temporary folders. `began` is when they were filled, in nanoseconds."""

    def __init__(self, settings: Settings, folders: Folders, sandbox: WorkspaceSandbox, began: int) -> None:
        self.title, self.capabilities = settings.title, [settings.name]
        self._settings, self._folders, self._sandbox, self._began = settings, folders, sandbox, began

    async def trees(self) -> Mapping[str, Tree]:
        folders = self._folders
        root = HostTree(folders.root, folders.is_as_seeded)
        return {".": root, "~": HostTree(folders.home), "/tmp": HostTree(folders.tmp)}

    def obstacle(self) -> str | None:
        if self._folders.is_fixed:
            return "has a fixed root, which its rollouts share; pass that as seed="
        return None if self._folders.is_disposable else "can write to a mount, which its rollouts share"

    async def origins(self) -> list[str]:
        return [await in_thread(self._digest)]

    async def live_state(self) -> str | None:
        give_up_at = time.monotonic() + _EXIT_SECONDS
        while (pids := await self._sandbox.process_ids()) and time.monotonic() < give_up_at:
            await asyncio.sleep(_POLL_SECONDS)
        names = sorted({read(f"/proc/{pid}/comm").strip() or "a process" for pid in pids})
        return ", ".join(names[:5]) or None

    def _digest(self) -> str:
        digest, seed = hashlib.sha256(repr(sorted(self._settings.env.items())).encode()), self._settings.seed
        declaring = self._settings.declaring_files
        for folder, folders, files in os.walk(seed) if seed else ():
            # An author's edit of the environment's own file, as to fix its grader, is no change of the seed.
            skipped = {".hud", "__pycache__", *(it.name for it in declaring if it.parent == Path(folder))}
            folders[:] = sorted(set(folders) - skipped)
            for path in (Path(folder, name) for name in sorted({*folders, *files} - skipped)):
                digest.update(repr((os.path.relpath(path, seed), self._content_of(path))).encode())
        return digest.hexdigest()

    def _content_of(self, path: Path) -> object:
        status = path.lstat()
        if stat.S_ISDIR(status.st_mode):
            return None
        if status.st_ctime_ns > self._began:
            raise OSError(f"its seed has changed since it began, at {path}")
        if not stat.S_ISREG(status.st_mode):
            return path.is_symlink() and str(path.readlink())
        with path.open("rb") as file:
            return status.st_mode, hashlib.file_digest(file, "sha256").digest()
