"""A folder that an agent may have written, wherever it lies: listing it, and copying files out and in."""

import posixpath
import stat
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal, TypeAlias

from hud._async.tasks import in_thread
from hud.sandbox.agent_files import MAX_BYTES, MAX_ENTRIES, MAX_LINKS, LeftOut

TOP = PurePosixPath()

# `list` opens no file, and `digest` hashes each. A path is where on the host to save the top.
Action: TypeAlias = Literal["list", "digest"] | Path


@dataclass(frozen=True, slots=True)
class Item:
    """A folder, a regular file or a link.

    Attributes:
        mode: Its kind and permissions, as `stat` gives them.
        size: The bytes of a regular file.
        target: Where a link leads, as it was written.
        digest: A hash of a file, if one was asked for. It compares only with those of a like `Folder`.
    """

    mode: int
    size: int = 0
    target: str = ""
    digest: bytes = b""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    def is_like(self, other: "Item | None") -> bool:
        """Whether the two are of one kind and content, and are both programs or both not."""
        if other is None or (self.mode ^ other.mode) & (0o170000 if self.is_folder else 0o170100):
            return False
        return (self.target, self.digest) == (other.target, other.digest)


class Listing(dict[PurePosixPath, Item]):
    """The items of a folder by their paths in it, each after its parent. The top itself is `TOP`."""

    def __init__(self) -> None:
        super().__init__()
        self.left_out = LeftOut()

    def link_within(self, link: PurePosixPath, top: PurePosixPath) -> PurePosixPath | None:
        """Follow a link as a command would, for which the top is at `top`. None if it leads out, or round."""
        reached, steps, links = top / link.parent, [link.name], 0
        while steps:
            step = steps.pop()
            reached = reached.parent if step == ".." else reached / step
            item = self.get(reached.relative_to(top)) if reached.is_relative_to(top) else None
            if item and item.is_link:
                if (links := links + 1) > MAX_LINKS:
                    return None
                reached = reached.parent
                steps += reversed(PurePosixPath(item.target).parts)
        return reached.relative_to(top) if reached.is_relative_to(top) else None


async def make_links(
    paths: Iterable[PurePosixPath], listing: Listing, top: PurePosixPath, copy: Path, left_out: LeftOut
) -> None:
    """Make, in a saved copy, those links among `paths` that stay within it."""

    def make() -> None:
        for path in (it for it in paths if it in listing and listing[it].is_link):
            if (target := listing.link_within(path, top)) is None:
                left_out.note_outward_link(path)
            elif (copy / path.parent).resolve() == copy / path.parent:  # Nothing is written through a link.
                with left_out.on_failure(path):
                    (copy / path).symlink_to(posixpath.relpath(f"/{target}", f"/{path.parent}"))

    await in_thread(make)


@dataclass(frozen=True)
class Change:
    """One step of `Folder.change`, which replaces whatever is in its way and follows no link.

    Attributes:
        kind: What to put at `path`. `empty` is a folder with nothing left in it. `remove` takes away all that
            is there, and `prune` only an empty folder.
        source: The host's file to copy, with its permissions and time, or the target of a link.
        mode: Permissions for the file or the folder, if not 0.
    """

    kind: Literal["file", "folder", "empty", "link", "remove", "prune"]
    path: PurePosixPath
    source: Path | str = ""
    mode: int = 0


def copy_of(source: Path, path: PurePosixPath, *, follows_links: bool) -> Iterator[Change]:
    """Yield the changes that put a file or a folder of the host's at `path`. This blocks."""
    if source.is_symlink() and not (follows_links and source.exists()):
        yield Change("link", path, str(source.readlink()))
    elif source.is_dir():
        yield Change("folder", path)
        for child in sorted(source.iterdir()):
            yield from copy_of(child, path / child.name, follows_links=follows_links)
    elif source.is_file():
        yield Change("file", path, source)


@dataclass(frozen=True)
class Walk:
    """Which of a folder's items to visit. The limits of `AgentFiles` hold too.

    Attributes:
        skipped: Names to pass over, with all that is under them, in any case. One may start with `*`.
        only: The paths to visit, with their parents. If it is empty, all are.
    """

    skipped: Sequence[str] = ()
    only: Collection[PurePosixPath] = ()
    max_entries: int = MAX_ENTRIES
    max_bytes: int = MAX_BYTES


class Folder(ABC):
    """A folder, or a single file, which may be absent. What can't be read is left out, and noted.

    Attributes:
        top: Where commands see it.
    """

    top: PurePosixPath

    @abstractmethod
    async def walk(self, walk: Walk, action: Action) -> Listing:
        """Visit its items, the shallow ones first. Saving makes its folders and files, but no link."""

    @abstractmethod
    async def change(self, changes: Sequence[Change]) -> None:
        """Make the changes in order, and the top first if that is absent.

        Raises:
            OSError: One could not be made.
        """

    async def visit(self, paths: Iterable[PurePosixPath], action: Action, max_bytes: int) -> Listing:
        """Walk to just these paths."""
        only = await in_thread(lambda: {TOP, *(step for path in paths for step in (path, *path.parents))})
        return await self.walk(Walk(only=only, max_entries=len(only), max_bytes=max_bytes), action)
