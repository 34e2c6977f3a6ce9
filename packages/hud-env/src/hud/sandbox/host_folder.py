"""The `Folder` that this process can reach itself, such as a workspace's root."""

import hashlib
import os
import shutil
import stat
import time
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from pathlib import Path, PurePosixPath

from hud._async.tasks import in_thread
from hud.sandbox.agent_files import AgentFiles, Entry
from hud.sandbox.folder import Action, Change, Folder, Item, Listing, Walk

_SLICE_SECONDS = 0.05


class HostFolder(Folder):
    """A folder of the host's.

    Args:
        path: Where it is, by a path that has no link in it.
        seen_at: Where commands see it, if not there.
        owner: The user and group to give new files to, if not this process's.
    """

    def __init__(self, path: Path, seen_at: str | None = None, owner: tuple[int, int] | None = None) -> None:
        self.top = PurePosixPath(seen_at or path)
        self._path, self._owner = path, owner

    async def walk(self, walk: Walk, action: Action) -> Listing:
        await _in_slices(self._walk(walk, action, listing := Listing()))
        return listing

    async def change(self, changes: Sequence[Change]) -> None:
        await _in_slices(self._change_all(changes))

    def _walk(self, walk: Walk, action: Action, listing: Listing) -> Generator[None, None, None]:
        ends = tuple(name[1:] for name in walk.skipped if name.startswith("*"))

        def skips(path: PurePosixPath) -> bool:
            name = path.name.lower()
            return name in walk.skipped or name.endswith(ends) or bool(walk.only and path not in walk.only)

        files = AgentFiles(None if action == "list" else walk.max_bytes, walk.max_entries)
        for entry in files.walk(self._path, skips=skips):
            with files.left_out.on_failure(entry.path):
                listing[entry.path] = _visit(entry, action)
            yield
        listing.left_out = files.left_out

    def _change_all(self, changes: Sequence[Change]) -> Generator[None, None, None]:
        if not self._path.is_dir():
            self._path.mkdir(parents=True)
            self._give(self._path)
        for change in changes:
            self._change(change)
            if change.mode:
                (self._path / change.path).chmod(change.mode)
            yield

    def _change(self, change: Change) -> None:
        target = self._path / change.path
        if change.kind in ("folder", "empty"):
            self._make_folder(change.path)
            for child in list(target.iterdir()) if change.kind == "empty" else ():
                _remove(child)
            return
        is_removal = change.kind in ("remove", "prune")
        if is_removal and not all(_is_folder(self._path / it) for it in change.path.parents):
            return
        self._make_folder(change.path.parent)
        if change.kind == "prune":
            with suppress(OSError):  # It has more in it.
                target.rmdir()
            return
        _remove(target)
        if change.kind == "link":
            target.symlink_to(change.source)
        elif change.kind == "file":
            shutil.copy2(change.source, target)
        if not is_removal:
            self._give(target)

    def _make_folder(self, path: PurePosixPath) -> None:
        folder = self._path
        _unlock(folder)
        for name in path.parts:
            folder /= name
            if not _is_folder(folder):
                _remove(folder)
                folder.mkdir()
                self._give(folder)
            _unlock(folder)

    def _give(self, path: Path) -> None:
        if self._owner:
            os.chown(path, *self._owner, follow_symlinks=False)


async def _in_slices(steps: Generator[None, None, None]) -> None:
    """Take blocking steps in a thread, so that a cancellation ends them soon."""

    def advance() -> bool:
        end = time.monotonic() + _SLICE_SECONDS
        return any(time.monotonic() > end for _ in steps)

    with closing(steps):
        while await in_thread(advance):
            pass


def _visit(entry: Entry, action: Action) -> Item:
    mode, content = entry.status.st_mode, entry.content
    size = entry.status.st_size if content else 0
    if stat.S_ISLNK(mode):
        return Item(mode, target=os.readlink(entry.source))  # noqa: PTH115
    if isinstance(action, Path):
        if content:
            content.save(action / entry.path, mode, int(entry.status.st_mtime))
        else:
            (action / entry.path).mkdir(exist_ok=True)
    elif content and action == "digest":
        digest = hashlib.sha256()
        while chunk := content.read(1024**2):
            digest.update(chunk)
        return Item(mode, size, digest=digest.digest())
    return Item(mode, size)


def _is_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def _unlock(folder: Path) -> None:
    if not os.access(folder, os.W_OK):  # A seed may be read-only.
        folder.chmod(folder.stat().st_mode | stat.S_IRWXU)


def _remove(path: Path) -> None:
    if _is_folder(path):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
