"""Letting a root server's isolated shell use the files that the author has given to another user.

That shell is root without capabilities, so it has only a stranger's rights to them. An entry in their access
lists gives it the owner's, and leaves the owner as the author chose. The agent may be changing the folder
meanwhile, so no link is followed.
"""

import os
import stat
import struct
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

_ATTRIBUTE = "system.posix_acl_access"
_VERSION, _ENTRY = struct.pack("<I", 2), struct.Struct("<HHI")
_OWNER, _USER, _GROUP, _MASK, _OTHERS = 0x01, 0x02, 0x04, 0x10, 0x20
_NO_ID = 2**32 - 1
_MAX_DEPTH = 64
_MAX_QUICK_ENTRIES = 1000


@dataclass
class Sharing:
    """What `share_with_root` did.

    Attributes:
        owner: A user who has files in the folder.
        has_changed: Whether root was given access to any.
        refusal: Why it could not be given to one.
    """

    owner: int | None = None
    has_changed: bool = False
    refusal: str | None = None


def share_with_root(root: Path, changes: Path | None, *, is_thorough: bool) -> Sharing:
    """Give root the owner's rights to other users' files in a folder. This blocks.

    A private file stays private, unless its owner has the folder itself.

    Args:
        root: The folder.
        changes: A folder with the names of all in `root` that may be another user's, if there is one.
        is_thorough: If false, subfolders are searched only if something at the top was to be shared.
    """
    result = Sharing()
    with suppress(OSError):
        owner = root.lstat().st_uid
        if not is_thorough:
            _visit(str(root), None, 1, owner, result, _MAX_QUICK_ENTRIES, changes)
        if is_thorough or result.has_changed:
            _visit(str(root), None, _MAX_DEPTH, owner, result, None, changes)
    return result


def _visit(
    name: str,
    parent: int | None,
    depth: int,
    owner: int,
    result: Sharing,
    limit: int | None,
    changes: Path | None,
) -> None:
    with suppress(OSError):  # It has gone, or become a link.
        status = os.lstat(name, dir_fd=parent)
        is_folder = stat.S_ISDIR(status.st_mode)
        if not ((is_folder and depth) or (status.st_uid and (is_folder or stat.S_ISREG(status.st_mode)))):
            return
        file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        try:
            status = os.fstat(file)
            if status.st_uid and (status.st_uid == owner or status.st_mode & stat.S_IROTH):
                _share(file, status, result)
            if is_folder and depth:
                with os.scandir(changes or file) as entries:
                    names = [entry.name for entry in islice(entries, limit)]
                for child in names:
                    _visit(child, file, depth - 1, owner, result, limit, changes and changes / child)
        finally:
            os.close(file)


def _share(file: int, status: os.stat_result, result: Sharing) -> None:
    result.owner = status.st_uid
    owners, groups, others = (status.st_mode >> shift & 7 for shift in (6, 3, 0))
    current = b""
    with suppress(OSError):  # It has no list.
        current = os.getxattr(file, _ATTRIBUTE)
    for tag, rights, id in _ENTRY.iter_unpack(current[len(_VERSION) :]):
        if tag == _GROUP:
            groups &= rights
        elif id not in (0, _NO_ID):
            return  # The list is the author's.
    entries = [(_OWNER, owners, _NO_ID), (_USER, owners, 0), (_GROUP, groups, _NO_ID)]
    entries += [(_MASK, owners | groups, _NO_ID), (_OTHERS, others, _NO_ID)]
    if (wanted := _VERSION + b"".join(_ENTRY.pack(*entry) for entry in entries)) != current:
        try:
            os.setxattr(file, _ATTRIBUTE, wanted)
            result.has_changed = True
        except OSError as error:
            result.refusal = error.strerror
