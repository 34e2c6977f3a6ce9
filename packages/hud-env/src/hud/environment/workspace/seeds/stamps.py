"""Telling whether a seed has changed, by the status of all its files. All of this blocks."""

import fcntl
import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hud.environment.workspace.seeds.locks import locked
from hud.transport._native import stamp_folder

_SECOND = 10**9
# A file's times come from a clock that moves in ticks, or on some file systems in steps of up to 2 s.
_TICK, _COARSE_TICK = _SECOND // 20, 3 * _SECOND
_RECORD_BYTES = 256


class Stamp(NamedTuple):
    """What a look at a seed found.

    Attributes:
        digest: A hash of each entry's name, inode, size, mode and times.
        entries: How many files, links and folders it has.
        size: Their bytes.
        is_settled: Whether any later change is sure to give another digest. One that comes within the same
            tick of the clock as the last may not.
    """

    digest: int
    entries: int
    size: int
    is_settled: bool


def take_stamp(seed: Path) -> Stamp:
    """Look at a seed."""
    now = time.time_ns()
    digest, changed_at, entries, size = stamp_folder(seed)
    return Stamp(digest, entries, size, now - changed_at > (_TICK if changed_at % _SECOND else _COARSE_TICK))


def shared_stamp(store: Path, seed: Path) -> Stamp:
    """Give a stamp that was begun after this call was. Workspaces that start together thus share one."""
    asked_at = time.monotonic_ns()
    latest = store / f"{hashlib.sha256(bytes(seed)).hexdigest()[:32]}.stamp"
    with locked(latest, fcntl.LOCK_EX, os.O_RDWR | os.O_CREAT) as record:
        with suppress(ValueError):  # None has been written.
            begun_at, *fields = json.loads(os.pread(record, _RECORD_BYTES, 0))
            if begun_at > asked_at:
                return Stamp(*fields)
        begun_at, stamp = time.monotonic_ns(), take_stamp(seed)
        os.pwrite(record, json.dumps([begun_at, *stamp]).encode().ljust(_RECORD_BYTES), 0)
        return stamp
