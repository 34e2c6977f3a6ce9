"""Writing an agent's changes, and then the hidden tests, into a fresh copy of the seed. This blocks."""

import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from hud.environment.grading_time import within_the_grade
from hud.graders.suite.folders import files_in
from hud.graders.suite.selection import Selection, is_tool
from hud.sandbox.agent_files import MAX_ENTRIES, AgentFiles, Entry, LeftOut, resolve

_MAX_ADDED_BYTES = 1024**3


class CleanCopy:
    """A copy of the seed in which nothing of the agent's has run yet.

    Args:
        root: The copy.
        owner: The user and group to give new files to, if not this process's.
    """

    def __init__(self, root: Path, owner: tuple[int, int] | None) -> None:
        self._root, self._owner = root, owner
        self.seed = {path: (root / path).lstat() for path in files_in(root)}

    def take_changes(self, source: Path, seen_at: Path, selection: Selection) -> LeftOut:
        """Repeat the changes that `selection` allows, and give those that were left out.

        Args:
            source: The agent's root.
            seen_at: Where its shell sees that.
            selection: Which changes to take.
        """
        left_out, settled, folders = LeftOut(), set(), set()
        for entry in self._entries(source, left_out):
            if not within_the_grade(1):  # The tests will time out, which the grade must have time to say.
                return left_out
            if entry.is_folder:
                folders.add(entry.path)
                continue
            with left_out.on_failure(entry.path):
                if reason := self._take(entry, source, seen_at, selection):
                    left_out[entry.path] = reason
                else:
                    settled.add(entry.path)
        # A file that can't be copied counts as deleted, so that spoiling one never brings back the seed's.
        for path in sorted(self.seed.keys() - settled):
            if settled.isdisjoint(path.parents) and not any(map(is_tool, [path, *path.parents])):
                if reason := selection.refusal(path):
                    left_out.setdefault(path, reason)
                elif not _is_folder(self._root / path):
                    self._delete(path, folders)
        for path in sorted(folders):  # Some are empty.
            if not os.path.lexists(self._root / path) and not selection.refusal(path):
                with left_out.on_failure(path):
                    if not self._refusal_within(path, selection):
                        self._make_folder(path)
        return left_out

    def lay(self, files: Mapping[PurePosixPath, Path]) -> None:
        """Copy the author's files in, over whatever is in their way."""
        for path, source in files.items():
            shutil.copy(source, self._cleared(path))
            self._give(self._root / path)

    def _entries(self, source: Path, left_out: LeftOut) -> Iterator[Entry]:
        """The seed's paths have an allowance of their own, which a build's output can't use up."""
        known = {step for path in self.seed for step in (path, *path.parents)}
        seed_bytes = sum(status.st_size for status in self.seed.values())
        old, new = (
            AgentFiles(seed_bytes + _MAX_ADDED_BYTES, len(known)),
            AgentFiles(_MAX_ADDED_BYTES, len(known) + MAX_ENTRIES),
        )
        seen = set()
        for entry in old.walk(source, skips=lambda path: is_tool(path) or path not in known):
            if not entry.is_folder:
                seen.add(entry.path)
                yield entry
        yield from new.walk(source, skips=lambda path: is_tool(path) or path in seen)
        left_out.update(old.left_out | new.left_out)

    def _take(self, entry: Entry, source: Path, seen_at: Path, selection: Selection) -> str | None:
        """Copy a file or a link if it has changed, or else say why it can't be."""
        path, before = entry.path, self.seed.get(entry.path)
        if entry.content:
            is_alike = (
                before
                and stat.S_ISREG(before.st_mode)
                and not (before.st_mode ^ entry.status.st_mode) & 0o100
            )
            if is_alike and entry.content.equals(self._root / path):
                return None
        elif (
            before
            and stat.S_ISLNK(before.st_mode)
            and (self._root / path).readlink() == entry.source.readlink()
        ):
            return None
        if reason := selection.refusal(path) or self._refusal_within(path, selection):
            return reason
        if entry.content:
            entry.content.save(self._cleared(path), entry.status.st_mode)
        else:
            if not (target := resolve(entry.source, {source: seen_at})).is_relative_to(source):
                return "a link that leads out of the root"
            if reason := selection.link_refusal(path, PurePosixPath(target.relative_to(source))):
                return reason
            self._cleared(path).symlink_to(os.path.relpath(target, entry.source.parent))
        self._give(self._root / path)
        return None

    def _refusal_within(self, path: PurePosixPath, selection: Selection) -> str | None:
        """A file that replaces a folder deletes all that was in it, and a folder deletes a file likewise."""
        lost = [parent for parent in path.parents if parent in self.seed]
        if path not in self.seed and not lost and _is_folder(self._root / path):
            lost = [it for it in self.seed if path in it.parents and "__pycache__" not in it.parts]
        return next(filter(None, map(selection.refusal, lost)), None)

    def _delete(self, path: PurePosixPath, kept: set[PurePosixPath]) -> None:
        self._cleared(path)
        with suppress(OSError):  # The folder has more in it.
            for folder in path.parents[:-1]:
                if folder not in kept:
                    (self._root / folder).rmdir()

    def _cleared(self, path: PurePosixPath) -> Path:
        """Give a place where nothing is, and that no link leads to."""
        folder = self._make_folder(path.parent)
        # Bytecode that came with the seed may not notice that its source has changed.
        for name in (path.name, "__pycache__"):
            _remove(folder / name)
        return folder / path.name

    def _make_folder(self, path: PurePosixPath) -> Path:
        folder = self._root
        _unlock(folder)
        for name in path.parts:
            folder /= name
            if not _is_folder(folder):
                _remove(folder)
                folder.mkdir()
                self._give(folder)
            _unlock(folder)
        return folder

    def _give(self, path: Path) -> None:
        if self._owner:
            os.chown(path, *self._owner, follow_symlinks=False)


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
