"""A plain copy of a seed."""

import os
import shutil
import stat
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from hud.environment.workspace.settings import Settings


def copy_seed(seed: Path, root: Path, settings: Settings) -> None:
    """Make `root` a copy of the seed, which belongs to the shell's user. This blocks."""

    def declarations(folder: str, names: list[str]) -> list[str]:
        """A seed that holds the environment's own file must not pass that on, nor its bytecode."""
        files = [file.name for file in settings.declaring_files if file.parent == Path(folder)]
        return [*files, "__pycache__"] if files else []

    shutil.copytree(seed, root, symlinks=True, ignore=declarations)
    if identity := settings.identity:
        for _, entry in _entries(root):
            os.chown(entry, *identity, follow_symlinks=False)
        if settings.hand_over_root:
            os.chown(root, *identity)


class SeedCopy:
    """A record of a copy that nothing has touched yet. Making it blocks."""

    def __init__(self, root: Path) -> None:
        self._marks = {path: _mark(entry.stat(follow_symlinks=False)) for path, entry in _entries(root)}
        self._root_mode = root.stat().st_mode

    def folder(self, path: str) -> tuple[int, list[str]] | None:
        """Give the mode and the sorted names of the folder that was copied to `path`."""
        mode = self._marks.get(path, (0, 0))[1] if path else self._root_mode
        return (mode, self._names[path]) if stat.S_ISDIR(mode) else None

    @cached_property
    def _names(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for folder, _, name in sorted(it.rpartition("/") for it in self._marks):
            names[folder].append(name)
        return names

    def is_as_seeded(self, path: str, status: os.stat_result) -> bool:
        """Whether this is the file or link that was copied to `path`, unchanged. A folder never is."""
        return not stat.S_ISDIR(status.st_mode) and self._marks.get(path) == _mark(status)


def _entries(root: Path) -> Iterator[tuple[str, "os.DirEntry[str]"]]:
    """Give all that is under a folder, each with its path from there."""
    folders = [""]
    for folder in folders:
        with os.scandir(root / folder) as entries:
            for entry in entries:
                yield folder + entry.name, entry
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{folder}{entry.name}/")


def _mark(status: os.stat_result) -> tuple[int, ...]:
    """Every change sets the ctime, but a coarse clock may set it to what it was."""
    times = status.st_ctime_ns, status.st_mtime_ns
    return status.st_ino, status.st_mode, status.st_size, status.st_uid, status.st_gid, *times
