"""Starting bubblewrap where it doesn't see the overlays of other workspaces.

It reads the whole table of mounts again for each mount that it makes, so with hundreds of workspaces running
that would be most of a start.
"""

import ctypes
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple, TypeVar

from hud.sandbox.bubblewrap import may_mount
from hud.sandbox.usage import read

T = TypeVar("T")

# The source that the table shows for a workspace's overlay.
OVERLAY_SOURCE = "hud-seed"

# So few cost bubblewrap less than a new namespace would.
_FEW_OVERLAYS = 16
_CLONE_NEWNS, _MS_REC, _MS_SLAVE, _MNT_DETACH = 0x20000, 0x4000, 0x80000, 0x2
_AT_FDCWD, _AT_RECURSIVE, _AT_NO_AUTOMOUNT, _OPEN_TREE_CLONE, _FROM_DESCRIPTOR = -100, 0x8000, 0x800, 0x1, 0x4
# These calls have the same numbers on every processor, and older C libraries have no names for them.
_OPEN_TREE, _MOVE_MOUNT = 428, 429
_libc = ctypes.CDLL(None, use_errno=True)


class _Row(NamedTuple):
    id: str
    parent: str
    path: str


def without_other_overlays(start: Callable[[], T], arguments: Sequence[str]) -> T:
    """Call `start` so that its process sees every mount but the overlays in which none of `arguments` lies.

    Where that is not worth while or can't be done, the process sees them all.
    """
    table, mark = read("/proc/self/mountinfo") if arguments else "", f" - overlay {OVERLAY_SOURCE} "
    if table.count(mark) <= _FEW_OVERLAYS or not may_mount():
        return start()
    kept, unwanted, needed = [], Counter[str](), "/\0".join([*arguments, ""])
    for line in table.split("\n")[:-1]:
        id, parent, _, _, path, _ = line.split(" ", 5)
        if "\\" in path:
            path = re.sub(r"\\([0-7]{3})", lambda it: chr(int(it[1], 8)), path)
        if mark in line and f"{path}/" not in needed:
            unwanted[parent] += 1
        else:
            kept.append(_Row(id, parent, path))
    crowded = [it for it in kept if unwanted[it.id] > 1]
    # A mount namespace can be one thread's, and what that thread starts inherits it.
    with ThreadPoolExecutor(1) as thread:
        if not thread.submit(_leave_overlays_behind, crowded, kept).exception():
            return thread.submit(start).result()
    return start()


def _leave_overlays_behind(crowded: Sequence[_Row], kept: Sequence[_Row]) -> None:
    """Give this thread a namespace in which the `crowded` mounts have only those of `kept` on them."""
    _checked(_libc.unshare(_CLONE_NEWNS))
    # From here on, no change reaches the host's namespace.
    _checked(_libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None))
    for mount in crowded:
        _replace(mount.path, [it.path for it in kept if it.parent == mount.id and it is not mount])


def _replace(path: str, children: Sequence[str]) -> None:
    """Unmounting waits for every processor, so a mount goes whole, and these are put on a copy of it."""
    with ExitStack() as stack:
        bare = _clone(path, 0, stack)
        clones = [_clone(child, _AT_RECURSIVE, stack) for child in children]
        if path == "/":
            _attach(bare, path)
            os.fchdir(bare)
            _checked(_libc.pivot_root(b".", b"."))
            _checked(_libc.umount2(b".", _MNT_DETACH))
        else:
            _checked(_libc.umount2(os.fsencode(path), _MNT_DETACH))
            _attach(bare, path)
        for clone, child in zip(clones, children, strict=True):
            _attach(clone, child)


def _clone(path: str, flags: int, stack: ExitStack) -> int:
    flags |= _OPEN_TREE_CLONE | _AT_NO_AUTOMOUNT | os.O_CLOEXEC
    stack.callback(
        os.close, clone := _checked(_libc.syscall(_OPEN_TREE, _AT_FDCWD, os.fsencode(path), flags))
    )
    return clone


def _attach(clone: int, path: str) -> None:
    _checked(_libc.syscall(_MOVE_MOUNT, clone, b"", _AT_FDCWD, os.fsencode(path), _FROM_DESCRIPTOR))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
