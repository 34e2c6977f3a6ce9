"""Folders on their way to a worker, and the worker's copy of them."""

import io
import os
import stat
import tarfile
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

from pathspec import GitIgnoreSpec

from hud._advice import warn_once
from hud._process import temp_dir
from hud.eval.ray.errors import UnsendableError
from hud.eval.store import database

LARGEST_BYTES = 512 * 1024**2

_IGNORE_FILE = ".rayignore"
_PRIVATE = [".env", ".env.*", ".netrc", ".ssh", ".aws"]
_NEVER_WANTED = [".git", ".hud/", "__pycache__/", ".*_cache/", *_PRIVATE]
# A virtual environment of either kind, and a stored job.
_MARKS_OF_BULK = {"pyvenv.cfg", "conda-meta", database.FILE}
# If the worker is killed, its environments have this long to stop before their files go.
_LINGER_SECONDS = 5


@dataclass(frozen=True)
class FolderArchive:
    """What the driver remembers of a file or a folder that it has packed."""

    path: Path
    left_out: set[Path]
    stamps: dict[Path, tuple[int, int] | None]

    @classmethod
    def of(cls, path: Path) -> tuple[Self, bytes]:
        members, left_out = _members_of(path)
        stamps = {file: stamp(file) for file in members if not file.is_dir()}
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w", dereference=True) as archive:
            for member in members:
                _add(archive, member, path)
        return cls(path, left_out, stamps), buffer.getvalue()

    def holds(self, path: Path) -> bool:
        return path.is_relative_to(self.path) and self.left_out.isdisjoint((path, *path.parents))

    def changed_files(self) -> set[Path]:
        return {file for file, was in self.stamps.items() if stamp(file) != was}


class FileCopies:
    """A worker's copy of what was sent, in which each file has its path on the driver below `root`."""

    def __init__(self) -> None:
        self._folder = temp_dir("hud-worker-", linger=_LINGER_SECONDS)
        self.root = self._folder.path
        self._tops: list[Path] = []
        # Two archives may share files, and one must not be taken for whole while the other is writing them.
        self._unpacking = threading.Lock()

    def __getitem__(self, path: str | Path) -> Path:
        return self.root / os.path.relpath(path, "/")

    def copy_of(self, path: str) -> Path:
        """The copy if there is one, and otherwise the path as it is."""
        is_sent = any(map(Path(path).is_relative_to, self._tops)) and self[path].exists()
        return self[path] if is_sent else Path(path)

    def unpack(self, path: Path, data: bytes) -> None:
        self._tops.append(path)
        with self._unpacking, tarfile.open(fileobj=io.BytesIO(data)) as archive:
            # The driver's own, and it runs code here anyway. The other filters change files' modes.
            archive.extraction_filter = lambda member, _: member.replace(uid=os.getuid(), gid=os.getgid())
            # A folder may come after one that it holds, which rollouts are using.
            new = (it for it in archive if not os.path.lexists(self.root / it.name))
            archive.extractall(self.root, new)

    def remove(self) -> None:
        self._folder.remove()


def is_private(path: Path) -> bool:
    return any(fnmatchcase(part, pattern) for part in path.parts for pattern in _PRIVATE)


def _members_of(path: Path) -> tuple[list[Path], set[Path]]:
    """And the files and folders that are left out."""
    if not path.is_dir():
        return [path], set()
    rules = path / _IGNORE_FILE
    lines = rules.read_text("utf-8-sig", "replace").splitlines() if rules.is_file() else []
    members: list[Path] = []
    left_out: set[Path] = set()
    sizes: Counter[str] = Counter()
    total = 0
    for member, size in _walk(path, path, GitIgnoreSpec.from_lines([*_NEVER_WANTED, *lines]), (path,)):
        if size is None:
            left_out.add(member)
            continue
        members.append(member)
        sizes[member.relative_to(path).parts[0]] += size + tarfile.BLOCKSIZE
        if (total := total + size + tarfile.BLOCKSIZE) > LARGEST_BYTES:
            raise UnsendableError(
                f"{path} holds over {LARGEST_BYTES // 1024**2} MiB, much of it in "
                f"{sizes.most_common(1)[0][0]}; list what the workers don't need in {rules}"
            )
    _warn_of_a_seeds_files(path, left_out, GitIgnoreSpec.from_lines(lines))
    return [path, *members], left_out


def _warn_of_a_seeds_files(top: Path, left_out: set[Path], chosen: GitIgnoreSpec) -> None:
    """A repository or a secret's file below the top may be a task's own, whose grade would then change."""
    for file in sorted(left_out):
        name = file.relative_to(top)
        is_chosen = chosen.match_file(name.as_posix() + ("/" if file.is_dir() else ""))
        if file.parent != top and (file.name == ".git" or is_private(Path(file.name))) and not is_chosen:
            warn_once(
                f"{file} is not sent to the workers, so a task that uses it will be graded wrongly. To send "
                f"it, add the line !{name} to {top / _IGNORE_FILE}; to go without, add {name}"
            )
            break


def _walk(
    folder: Path, top: Path, ignored: GitIgnoreSpec, within: tuple[Path, ...]
) -> Iterator[tuple[Path, int | None]]:
    """Each member with its size, or with None if it is left out."""
    for path in sorted(folder.iterdir()):
        is_link = _stays_a_link(path, top)
        is_folder = not is_link and path.is_dir()
        if ignored.match_file(path.relative_to(top).as_posix() + ("/" if is_folder else "")):
            yield path, None
        elif is_link:
            yield path, 0
        elif is_folder and (real := path.resolve()) not in within:
            if _MARKS_OF_BULK.isdisjoint(os.listdir(path)):
                yield path, 0
                yield from _walk(path, top, ignored, (*within, real))
            else:
                yield path, None
        elif stat.S_ISREG((status := path.stat()).st_mode):
            yield path, status.st_size


def _stays_a_link(path: Path, top: Path) -> bool:
    """Whether to send a link as one. One that leads out of the folder would lead nowhere on a worker."""
    if not path.is_symlink():
        return False
    return not path.exists() or (not path.readlink().is_absolute() and path.resolve().is_relative_to(top))


def _add(archive: tarfile.TarFile, path: Path, top: Path) -> None:
    archive.dereference = not _stays_a_link(path, top)
    member = archive.gettarinfo(path, os.path.relpath(path, "/"))
    member.uname = member.gname = ""
    if member.isreg():
        with path.open("rb") as file:
            archive.addfile(member, file)
    else:
        archive.addfile(member)


def stamp(file: Path) -> tuple[int, int] | None:
    try:
        return (status := file.stat()).st_mtime_ns, status.st_size
    except OSError:
        return None
