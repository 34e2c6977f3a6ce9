"""Repeating an agent's changes, and then laying the hidden tests, in a fresh copy of the seed."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from hud._async.tasks import in_thread
from hud.graders.suite.selection import TOOLS, Selection
from hud.sandbox.agent_files import LeftOut
from hud.sandbox.changes import Changes, changes_in, size_of
from hud.sandbox.folder import Change, Folder, Listing

_MAX_ADDED_BYTES = 1024**3


def twins_disk_mb(limit: int) -> int:
    """Give a twin room for the copy, in which links and holes are filled, and then its limit once more."""
    return 2 * limit + (_MAX_ADDED_BYTES >> 20)


async def repeat_changes(
    work: Folder, copy: Folder, seed: Listing, selection: Selection, scratch: Path
) -> tuple[list[PurePosixPath], LeftOut]:
    """Make in `copy` the changes that `selection` allows, and give the files taken and what was left out.

    Args:
        work: The agent's root.
        copy: A root in which nothing of the agent's has run.
        seed: What that holds, with digests.
        selection: Which changes to take.
        scratch: A new folder of the host's, which the files pass through.
    """
    changes = await changes_in(work, seed, TOOLS)
    choice = _Choice(seed, changes, selection, work.top)
    wanted = await in_thread(choice.files)
    saved = await work.visit(wanted, scratch, _MAX_ADDED_BYTES + size_of(seed))
    await copy.change(await in_thread(lambda: list(choice.steps(saved, scratch))))
    return wanted, choice.left_out


async def lay(files: Mapping[PurePosixPath, Path], copy: Folder) -> None:
    """Copy the author's files in, over whatever is in their way."""
    steps = [Change("file", path, source) for path, source in files.items()]
    await copy.change(list(_without_bytecode(steps)))


@dataclass
class _Choice:
    """Decides what to do about each change. Its methods block."""

    seed: Listing
    changes: Changes
    selection: Selection
    top: PurePosixPath
    left_out: LeftOut = field(default_factory=LeftOut)
    _links: list[Change] = field(default_factory=list)

    def files(self) -> list[PurePosixPath]:
        """Give the regular files to take."""
        files, listing = [], self.changes.listing
        self.left_out.update(listing.left_out)
        for path in self.changes.written:
            if reason := self.selection.refusal(path) or self._refusal_within(path):
                self.left_out[path] = reason
            elif not listing[path].is_link:
                files.append(path)
            elif (target := listing.link_within(path, self.top)) is None:
                self.left_out[path] = "a link that leads out of the root"
            elif reason := self.selection.link_refusal(path, target):
                self.left_out[path] = reason
            else:
                self._links.append(Change("link", path, posixpath.relpath(f"/{target}", f"/{path.parent}")))
        return files

    def steps(self, saved: Listing, scratch: Path) -> Iterator[Change]:
        """Yield what makes the copy like the agent's root, given the files that could be saved."""
        self.left_out.update(saved.left_out)
        files = [Change("file", path, scratch / path) for path, item in saved.items() if not item.is_folder]
        taken = {change.path for change in (*files, *self._links)}
        # A file that can't be copied counts as deleted, so that spoiling one never brings back the seed's.
        lost = [*self.changes.deleted, *(it for it in self.changes.written if self._is_seeds_file(it))]
        yield from _without_bytecode([*self._removals(lost, taken), *files, *self._links])
        for path in reversed(self.changes.deleted):
            if self.seed[path].is_folder and not self.selection.refusal(path):
                yield Change("prune", path)
        for path in self.changes.new_folders:  # Some are empty.
            if not (self.selection.refusal(path) or self._refusal_within(path)):
                yield Change("folder", path)

    def _removals(self, lost: list[PurePosixPath], taken: set[PurePosixPath]) -> Iterator[Change]:
        for path in lost:
            if self._is_seeds_file(path) and taken.isdisjoint([path, *path.parents]):
                if reason := self.selection.refusal(path):
                    self.left_out.setdefault(path, reason)
                else:
                    yield Change("remove", path)

    def _refusal_within(self, path: PurePosixPath) -> str | None:
        """A file that replaces a folder deletes all that was in it, and a folder deletes a file likewise."""
        lost = [it for it in path.parents if self._is_seeds_file(it)]
        if path in self.seed and self.seed[path].is_folder:
            lost = [it for it in self.seed if path in it.parents and self._is_seeds_file(it)]
        return next(filter(None, map(self.selection.refusal, lost)), None)

    def _is_seeds_file(self, path: PurePosixPath) -> bool:
        return path in self.seed and not self.seed[path].is_folder


def _without_bytecode(steps: list[Change]) -> Iterator[Change]:
    """Bytecode that came with the seed may not notice that its source has changed."""
    yield from (Change("remove", it / "__pycache__") for it in {step.path.parent for step in steps})
    yield from steps
