"""Reading a folder that an agent wrote, from outside its sandbox.

The agent may have left anything there, and may still be changing it. So no link is followed, only regular
files are opened, and what can't be copied is left out and noted. Only a failure of the host's is raised.
"""

import errno
import os
import shutil
import stat
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath

MAX_ENTRIES = 100_000
MAX_BYTES = 8 * 1024**3
MAX_LINKS = 40
_MAX_DEPTH = 100
# Half of what Linux takes, which leaves room for the folder that a copy is made in.
_MAX_PATH_BYTES = 2048
_MAX_LISTED = 1_000_000
# A sparse file costs the agent nothing, and a copy its whole size.
_MAX_HOLE_BYTES = 1024**3
_LAST_SECOND = 2**32 - 1

_NO_FOLLOW = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
# The errors that a file's name, kind or permissions can cause. A full disk or a failed read is not one.
_FILE_ERRORS = {
    *(errno.EACCES, errno.EPERM, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ELOOP),
    *(errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL, errno.ENXIO, errno.EOPNOTSUPP, errno.EAGAIN),
    errno.ENOTEMPTY,
}

# Each workspace's root, with the path at which its shell sees that.
Workspaces = Mapping[Path, Path]
_Filter = Callable[[PurePosixPath], bool]


class LeftOut(dict[PurePosixPath, str]):
    """The paths that were not copied, each with the reason."""

    @contextmanager
    def on_failure(self, path: PurePosixPath) -> Iterator[None]:
        """Note `path` and leave the block, if that fails for a cause that lies in the file."""
        try:
            yield
        except OSError as error:
            if error.errno not in _FILE_ERRORS:
                raise
            self[path] = os.strerror(error.errno).lower()

    def note_outward_link(self, path: PurePosixPath) -> None:
        """Note a link that leads out of its artifact, unless it is that of any virtual environment."""
        if not path.match("bin/python*"):
            self[path] = "a link that leads out of its artifact"

    def summary(self, most: int = 20) -> list[str]:
        """Give a short line of printable text for each of the first paths, and one for the rest."""
        lines = [f"{_shortened(repr(str(path)))}: {reason}" for path, reason in islice(self.items(), most)]
        if len(self) > most:
            lines.append(f"and {len(self) - most:,} more")
        return lines


class Content:
    """An open file, which gives the size that it had when it was opened, even if it is cut short."""

    def __init__(self, descriptor: int, size: int) -> None:
        self._descriptor, self._size, self._offset = descriptor, size, 0

    def read(self, size: int = -1, /) -> bytes:
        left = self._size - self._offset
        size, data = left if size < 0 else min(size, left), b""
        while chunk := os.pread(self._descriptor, size - len(data), self._offset + len(data)):
            data += chunk
        self._offset += size
        return data.ljust(size, b"\0")

    def save(self, path: Path, mode: int, time: int) -> None:
        """Write it to a new file, as `finish_copy` leaves one."""
        with path.open("xb") as file:
            shutil.copyfileobj(self, file)
        finish_copy(path, mode, time)


@dataclass(frozen=True)
class Entry:
    """A folder, a regular file or a link.

    Attributes:
        path: Its path, which starts with the name that the walk was given for the top.
        source: Where it is on the host.
        status: Its own status, and never that of a link's target.
        content: A regular file's bytes, which can be read until the walk goes on.
    """

    path: PurePosixPath
    source: Path
    status: os.stat_result
    content: Content | None = None

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)


class AgentFiles:
    """Walks an agent's folders, within one allowance of bytes and entries. Its methods block.

    With None for `max_bytes`, a file of any size is yielded.
    """

    def __init__(self, max_bytes: int | None, max_entries: int = MAX_ENTRIES) -> None:
        self.left_out = LeftOut()
        self._bytes, self._entries, self._holes = max_bytes, max_entries, _MAX_HOLE_BYTES

    def walk(self, top: Path, name: str = "", skips: _Filter = lambda _: False) -> Iterator[Entry]:
        """Yield `top` and all that is under it. An absent `top` yields nothing.

        Shallow entries come first, so a large tree of dependencies can't crowd out the work beside it.

        Args:
            top: A file or a folder. No link among its parents is followed, so resolve your own.
            name: What the entries' paths call `top`.
            skips: Whether to pass over a path and all that is under it.
        """
        start, folders = PurePosixPath(name), deque[Entry]()
        with ExitStack() as stack:
            parent = None
            with self.left_out.on_failure(start):
                try:
                    parent = _open_each_step(top.parent, stack)
                except FileNotFoundError:
                    return
            if parent is None:
                return
            yield from self._visit(parent, top, start, folders)
            while folders:
                folder = folders.popleft()
                with ExitStack() as opened:
                    descriptor, names = self._list(
                        parent, folder.source.relative_to(top.parent), folder, skips, opened
                    )
                    for child in names:
                        yield from self._visit(
                            descriptor, folder.source / child, folder.path / child, folders
                        )

    def _list(
        self, parent: int, path: Path, folder: Entry, skips: _Filter, stack: ExitStack
    ) -> tuple[int, list[str]]:
        with self.left_out.on_failure(folder.path):
            descriptor = _open(path, _NO_FOLLOW | os.O_DIRECTORY, parent, stack)
            # A folder on the way may have become a link.
            if not os.path.samestat(os.fstat(descriptor), folder.status):
                raise OSError(errno.ENOENT, "replaced")
            with os.scandir(descriptor) as entries:
                names = sorted(
                    it.name for it in islice(entries, _MAX_LISTED) if not skips(folder.path / it.name)
                )
            if len(names) > self._entries:
                self.left_out[folder.path] = "some of its files, since there are too many"
                del names[self._entries // 2 :]  # The other folders get the rest.
            self._entries -= len(names)
            return descriptor, names
        return -1, []

    def _visit(
        self, parent: int, source: Path, path: PurePosixPath, folders: deque[Entry]
    ) -> Iterator[Entry]:
        with ExitStack() as stack:
            entry = None
            with self.left_out.on_failure(path):
                entry = self._examine(parent, source, path, stack)
            if entry:
                if entry.is_folder:
                    folders.append(entry)
                yield entry

    def _examine(self, parent: int, source: Path, path: PurePosixPath, stack: ExitStack) -> Entry | None:
        try:
            status = os.lstat(source.name, dir_fd=parent)
        except FileNotFoundError:
            return None
        content = None
        if stat.S_ISREG(status.st_mode):
            status = os.fstat(descriptor := _open_unnoticed(source.name, parent, stack))
            content = Content(descriptor, status.st_size)
        size = status.st_size if content else 0
        holes = max(size - status.st_blocks * 512, 0)
        kinds = [stat.S_IFREG] if content else [stat.S_IFDIR, stat.S_IFLNK]
        if stat.S_IFMT(status.st_mode) not in kinds:
            self.left_out[path] = "a pipe, socket or device"
        elif len(path.parts) > _MAX_DEPTH:
            self.left_out[path] = f"over {_MAX_DEPTH} folders deep"
        elif len(bytes(path)) > _MAX_PATH_BYTES:
            self.left_out[path] = f"a path of over {_MAX_PATH_BYTES:,} bytes"
        elif self._bytes is None:
            return Entry(path, source, status, content)
        elif size > self._bytes or holes > self._holes:
            self.left_out[path] = f"too large, at {size:,} bytes"
        else:
            self._bytes, self._holes = self._bytes - size, self._holes - holes
            return Entry(path, source, status, content)
        return None


def resolve(path: Path, workspaces: Workspaces) -> Path:
    """Follow a path's links as the agent's shell would, which may have written its own name for the root.

    Raises:
        OSError: There are too many links.
    """
    target = _real(path)
    for root, seen in workspaces.items():
        for _ in range(MAX_LINKS if path.is_relative_to(root) else 0):
            if target.is_relative_to(root) or not target.is_relative_to(seen):
                break
            target = _real(root / target.relative_to(seen))
    return target


def finish_copy(path: Path, mode: int, time: int) -> None:
    """Give a copy its time and permissions: no special bits, and none that lock its owner out."""
    path.chmod(mode & 0o755 | 0o600)
    os.utime(path, (plain_time(time),) * 2)


def plain_time(seconds: float) -> int:
    """Give the nearest time that any archive and file system can hold."""
    return min(max(int(seconds), 0), _LAST_SECOND)


def _real(path: Path) -> Path:
    # The kernel gives up after 40 links, where `realpath` would go on until the stack overflows.
    try:
        path.stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise
    try:
        return Path(os.path.realpath(path))
    except RecursionError:
        raise OSError(errno.ELOOP, "too many links") from None


def _open_each_step(folder: Path, stack: ExitStack) -> int:
    flags = _NO_FOLLOW | os.O_DIRECTORY | getattr(os, "O_PATH", 0)
    descriptor = _open(folder.anchor, flags, None, stack)
    for part in folder.parts[1:]:
        descriptor = _open(part, flags, descriptor, stack)
    return descriptor


def _open_unnoticed(name: str, parent: int | None, stack: ExitStack) -> int:
    """A grader may look at the time of access. Only on Linux can a file's owner leave that alone."""
    try:
        return _open(name, _NO_FOLLOW | getattr(os, "O_NOATIME", 0), parent, stack)
    except PermissionError:
        return _open(name, _NO_FOLLOW, parent, stack)


def _open(path: str | Path, flags: int, parent: int | None, stack: ExitStack) -> int:
    stack.callback(os.close, descriptor := os.open(path, flags, dir_fd=parent))
    return descriptor


def _shortened(text: str) -> str:
    return text if len(text) <= 160 else f"{text[:100]}…{text[-59:]}"
