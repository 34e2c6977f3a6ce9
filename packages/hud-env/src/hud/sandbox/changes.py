"""What has changed in a folder since it was listed, or beside the listing of its clean twin."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from hud._async.tasks import in_thread
from hud.sandbox.agent_files import MAX_ENTRIES
from hud.sandbox.folder import Folder, Listing, Walk

_MAX_KNOWN_ENTRIES = 1_000_000
_MAX_KNOWN_BYTES = 64 * 1024**3
_MAX_GROWTH_BYTES = 1024**3


@dataclass(frozen=True)
class Changes:
    """The differences from an earlier listing. Each list has parents before their children.

    Attributes:
        listing: All that is there now.
        written: The files and links that are new or changed.
        new_folders: The folders that are new.
        deleted: The earlier items that have gone, have become folders, or can't be read.
    """

    listing: Listing
    written: list[PurePosixPath]
    new_folders: list[PurePosixPath]
    deleted: list[PurePosixPath]


async def starting_point(folder: Folder, skipped: Sequence[str]) -> Listing:
    """List a folder that no agent has touched, for `changes_in`.

    Raises:
        NotADirectoryError: It is absent.
        ValueError: It is too large.
    """
    listing = await folder.walk(Walk(skipped, (), _MAX_KNOWN_ENTRIES, _MAX_KNOWN_BYTES), "digest")
    if not any(item.is_folder for item in listing.values()):
        reason = "".join(f" that can be read: {it}" for it in listing.left_out.values())
        raise NotADirectoryError(f"{folder.top} is not a folder{reason}")
    if any("too many" in reason for reason in listing.left_out.values()):
        raise ValueError(f"{folder.top} has over {_MAX_KNOWN_ENTRIES:,} files; name a folder within it")
    return listing


async def changes_in(folder: Folder, before: Listing, skipped: Sequence[str]) -> Changes:
    """Compare a folder with a `starting_point`, which passed over the same names."""
    # The earlier paths have an allowance of their own, which a build's output can't use up.
    known = await folder.visit(before, "digest", size_of(before) + _MAX_GROWTH_BYTES)
    listing = await folder.walk(Walk(skipped, max_entries=len(before) + MAX_ENTRIES), "list")
    return await in_thread(lambda: _compare(before, known, listing))


def size_of(listing: Listing) -> int:
    """Give the bytes of a listing's files."""
    return sum(item.size for item in listing.values())


def _compare(before: Listing, known: Listing, listed: Listing) -> Changes:
    now = Listing()
    now.update(known)
    now.update(
        {path: it for path, it in listed.items() if path not in before and path not in before.left_out}
    )
    unreadable = before.left_out.keys()
    now.left_out.update(
        {path: why for path, why in (listed.left_out | known.left_out).items() if path not in unreadable}
    )
    changed = {path: item for path, item in now.items() if not item.is_like(before.get(path))}
    return Changes(
        now,
        [path for path, item in changed.items() if not item.is_folder],
        [path for path, item in changed.items() if item.is_folder],
        [path for path in before if path not in now or (path in changed and changed[path].is_folder)],
    )
