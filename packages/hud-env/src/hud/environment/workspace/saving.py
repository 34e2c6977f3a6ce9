"""A running workspace, as a sandbox whose files can be saved."""

import asyncio
import hashlib
import os
import stat
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from hud._async.tasks import in_thread
from hud.environment.saving import EMPTIED, ENDED, IN_MEMORY, Savable
from hud.environment.workspace.folders import Folders
from hud.environment.workspace.sandbox import WorkspaceSandbox
from hud.environment.workspace.settings import Settings
from hud.sandbox.saving.host_tree import HostTree
from hud.sandbox.saving.repositories import refresh_indexes
from hud.sandbox.saving.tree import Entry, Tree
from hud.sandbox.usage import has_proc, read, tree_of

# A shell that has been told to exit needs a moment.
_EXIT_SECONDS = 1
_POLL_SECONDS = 0.01
_PLAIN_OPTIONS = ("guest_path", "user", "shell_uid", "shell_gid", "memory_mb", "disk_mb", "processes")


class SavableWorkspace(Savable):
    """A workspace's root, home and temporary folders. `began` is when they were filled, in nanoseconds."""

    def __init__(self, settings: Settings, folders: Folders, sandbox: WorkspaceSandbox, began: int) -> None:
        self.title, self.capabilities = settings.title, [settings.name]
        self._settings, self._folders, self._sandbox, self._began = settings, folders, sandbox, began
        self._setups: dict[int, str] = {}
        self._turn_began = began
        self._had_files_in_memory = False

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

    async def settings(self) -> Mapping[str, str]:
        given = self._settings
        options = {name: getattr(given, name) for name in _PLAIN_OPTIONS}
        options["network"] = given.network.mode, sorted(map(repr, given.network.entries))
        # A mount's source may be a temporary folder, which each start makes anew.
        options["mounts"] = sorted(
            (it.kind, str(it.dst)) for it in (*given.mounts, *(given.system_mounts or ()))
        )
        return {name: repr(value) for name, value in options.items()}

    async def refresh(self, part: str, repositories: Sequence[str]) -> None:
        top = {".": self._sandbox.cwd, "~": self._sandbox.home, "/tmp": self._sandbox.tmp[1]}[part]
        await refresh_indexes(self._sandbox, (f"{top}/{it}" for it in repositories))

    def is_as_made(self, part: str, entry: Entry) -> bool:
        # A seed's folder is among the changes of a plain copy, and may not be among those of an overlay.
        is_in_root = part == "." and "names" in entry
        seeded = is_in_root and self._folders.seeded_folder("" if entry["path"] == "." else entry["path"])
        return seeded == (entry["mode"], entry.get("names"))

    async def note_start(self) -> bool:
        self._setups = {pid: _name_of(pid) for pid in await self._sandbox.process_ids()}
        self._turn_began = time.time_ns()
        self._had_files_in_memory = self._sandbox.tmpfs_bytes() > 0
        return True

    async def unseen_change(self) -> str | None:
        if self._had_files_in_memory and not self._sandbox.tmpfs_bytes():
            return EMPTIED
        running = await self._sandbox.process_ids()
        for pid in self._setups.keys() - running:
            return ENDED.format(self._setups[pid])
        if path := await in_thread(lambda: self._changed_while_open(running - self._setups.keys())):
            return f"its environment has kept {path} open, and that has changed; open it after the prompt"
        return None

    def _changed_while_open(self, agents: set[int]) -> str | None:
        """Whoever has a file open would not see the one that is put in its place."""
        tops = (self._folders.root, self._folders.home, self._folders.tmp)
        for pid in tree_of(os.getpid()) - agents if has_proc() else ():
            for descriptor in _descriptors_of(pid):
                with suppress(OSError):
                    path = descriptor.readlink()
                    if pid in self._setups or any(map(path.is_relative_to, tops)):
                        status = descriptor.stat()
                        if stat.S_ISREG(status.st_mode) and status.st_ctime_ns > self._turn_began:
                            return path.name
        return None

    async def live_state(self) -> str | None:
        give_up_at = time.monotonic() + _EXIT_SECONDS
        while (pids := await self._sandbox.process_ids()) and time.monotonic() < give_up_at:
            await asyncio.sleep(_POLL_SECONDS)
        in_memory = [IN_MEMORY] if await in_thread(self._sandbox.tmpfs_bytes) else []
        return ", ".join([*sorted(set(map(_name_of, pids)))[:5], *in_memory]) or None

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


def _name_of(pid: int) -> str:
    return read(f"/proc/{pid}/comm").strip() or "a process"


def _descriptors_of(pid: int) -> list[Path]:
    with suppress(OSError):
        return list(Path(f"/proc/{pid}/fd").iterdir())
    return []
