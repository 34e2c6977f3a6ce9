"""What the agent changed in a workspace, as a diff.

This reads the agent's files from outside the sandbox, so it follows no link and opens only regular files.
"""

import asyncio
import difflib
import logging
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

logger = logging.getLogger("hud.environment")

_IGNORED = {
    ".git",
    ".hg",
    ".venv",
    "node_modules",
    "__pycache__",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
}
_MAX_ENTRIES = 100_000
_MAX_DEPTH = 64
_MAX_FILE_BYTES = 1024 * 1024
_MAX_KEPT_BYTES = 64 * 1024 * 1024
_MAX_DIFF_CHARACTERS = 256 * 1024
# Matching takes time quadratic in the lines between a file's first change and its last.
_MAX_LINE_PAIRS = 25_000_000
_CONTEXT = 3
_NO_FOLLOW = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


@dataclass(frozen=True)
class _File:
    """A file or link as one snapshot found it."""

    mode: int
    # Its bytes, or for one that is too large to keep, its size and the time that it was written.
    content: bytes | None
    stamp: tuple[int, int]

    def is_like(self, other: "_File") -> bool:
        if self.content is None or other.content is None:
            return (self.mode, self.stamp) == (other.mode, other.stamp)
        return (self.mode, self.content) == (other.mode, other.content)


_ABSENT = _File(0, b"", (0, 0))


class _Snapshot:
    """The files under a root at one moment, within the limits on their number and size."""

    def __init__(self, root: Path) -> None:
        self.files: dict[str, _File] = {}
        self.entries = 0
        self._room = _MAX_KEPT_BYTES
        with suppress(FileNotFoundError):
            self._scan(os.open(root, _NO_FOLLOW | os.O_DIRECTORY), "")

    def _scan(self, folder: int, prefix: str) -> None:
        try:
            for name in sorted(set(os.listdir(folder)) - _IGNORED):
                self.entries += 1
                if self.entries > _MAX_ENTRIES:
                    return
                with suppress(OSError):  # It has just gone, or can't be read.
                    self._note(folder, prefix, name)
        finally:
            os.close(folder)

    def _note(self, folder: int, prefix: str, name: str) -> None:
        status = os.lstat(name, dir_fd=folder)
        stamp = status.st_size, status.st_mtime_ns
        if stat.S_ISDIR(status.st_mode) and prefix.count("/") < _MAX_DEPTH:
            self._scan(os.open(name, _NO_FOLLOW | os.O_DIRECTORY, dir_fd=folder), f"{prefix}{name}/")
        elif stat.S_ISLNK(status.st_mode):
            self.files[prefix + name] = _File(0o120000, os.fsencode(os.readlink(name, dir_fd=folder)), stamp)
        elif stat.S_ISREG(status.st_mode):
            content = None
            if status.st_size <= min(_MAX_FILE_BYTES, self._room):
                with suppress(PermissionError):
                    content = _read(folder, name, status.st_size)
                self._room -= status.st_size
            self.files[prefix + name] = _File(
                0o100755 if status.st_mode & 0o100 else 0o100644, content, stamp
            )


class FileTracker:
    """The `ChangeTracker` of a folder. A failure to track is shown in the diff, and never raised."""

    def __init__(self, root: Path) -> None:
        self._root = root

    async def snapshot(self) -> object:
        """Record the files as they are now."""
        try:
            return await asyncio.to_thread(_Snapshot, self._root)
        except Exception as error:
            return error

    async def changes_since(self, snapshot: object) -> str:
        """Give a git-style diff from `snapshot` to the files as they are now."""
        if isinstance(snapshot, _Snapshot):
            try:
                return await asyncio.to_thread(self._compare, snapshot)
            except Exception as error:
                snapshot = error
        logger.warning("the changes to a workspace could not be tracked: %r", snapshot)
        return f"[the changes could not be tracked: {snapshot!r}]\n"

    def _compare(self, before: _Snapshot) -> str:
        after = _Snapshot(self._root)
        paths = sorted(before.files.keys() | after.files.keys(), key=lambda path: path.split("/"))
        text = ""
        for snapshot in (before, after):
            if snapshot.entries > _MAX_ENTRIES:
                # What a search never reached was neither added nor deleted.
                last = next(reversed(snapshot.files), "").split("/")
                paths = [path for path in paths if path.split("/") <= last]
                text = f"[only the first {_MAX_ENTRIES:,} files were compared]\n"
        pairs = ((path, before.files.get(path, _ABSENT), after.files.get(path, _ABSENT)) for path in paths)
        changed = [(path, old, new) for path, old, new in pairs if not old.is_like(new)]
        for index, change in enumerate(changed):
            text += "".join(_diff(*change))
            if len(text) > _MAX_DIFF_CHARACTERS:
                note = f"[truncated; {len(changed) - index - 1} more files changed]"
                return f"{text[:_MAX_DIFF_CHARACTERS]}\n{note}\n"
        return text


def _read(folder: int, name: str, size: int) -> bytes:
    file = os.open(name, _NO_FOLLOW, dir_fd=folder)
    try:
        return os.read(file, size)
    finally:
        os.close(file)


def _diff(path: str, old: _File, new: _File) -> Iterator[str]:
    """In git's format."""
    old_name, new_name = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    yield f"diff --git {old_name} {new_name}\n"
    if old is _ABSENT:
        old_name = "/dev/null"
        yield f"new file mode {new.mode:o}\n"
    elif new is _ABSENT:
        new_name = "/dev/null"
        yield f"deleted file mode {old.mode:o}\n"
    elif old.mode != new.mode:
        yield f"old mode {old.mode:o}\nnew mode {new.mode:o}\n"
    before, after = _lines(old.content), _lines(new.content)
    if old.content is not None and old.content == new.content:
        return
    if before is None or after is None:
        yield f"Binary files {old_name} and {new_name} differ\n"
        return
    yield f"--- {old_name}\n+++ {new_name}\n"
    for line in _hunks(before, after):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _hunks(before: list[str], after: list[str]) -> Iterator[str]:
    start = _shared_start(before, after)
    end = max(0, _shared_start(before[start:][::-1], after[start:][::-1]) - _CONTEXT)
    start = max(0, start - _CONTEXT)
    old, new = before[start : len(before) - end], after[start : len(after) - end]
    if len(old) * len(new) > _MAX_LINE_PAIRS:
        groups = [[("replace", 0, len(old), 0, len(new))]]
    else:
        groups = list(difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT))
    for group in groups:
        first, last = group[0], group[-1]
        yield f"@@ -{_span(start, first[1], last[2])} +{_span(start, first[3], last[4])} @@\n"
        for kind, old_start, old_end, new_start, new_end in group:
            yield from ((" " if kind == "equal" else "-") + line for line in old[old_start:old_end])
            if kind != "equal":
                yield from (f"+{line}" for line in new[new_start:new_end])


def _shared_start(one: list[str], other: list[str]) -> int:
    differences = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


def _span(offset: int, start: int, end: int) -> str:
    return f"{offset + start + (end > start)},{end - start}"


def _lines(content: bytes | None) -> list[str] | None:
    if content is None or b"\0" in content:
        return None
    try:
        *lines, rest = content.decode().split("\n")
    except UnicodeDecodeError:
        return None
    return [f"{line}\n" for line in lines] + ([rest] if rest else [])


def _quoted(name: str) -> str:
    if name.isprintable() and not {'"', "\\"} & set(name):
        return name
    escaped = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}"
        for byte in os.fsencode(name)
    )
    return f'"{"".join(escaped)}"'
