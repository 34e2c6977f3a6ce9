"""The lock by which one process runs a job at a time. The kernel drops it however that process ends."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hud.eval.store.errors import StoreError

FILE = "lock"

# `is_locked` holds the lock for an instant, which must not turn a runner away.
_TRIES, _PAUSE_SECONDS = 25, 0.02


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder / FILE, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        for _ in range(_TRIES):
            if _try_lock(descriptor, fcntl.LOCK_EX):
                break
            time.sleep(_PAUSE_SECONDS)
        else:
            holder = os.pread(descriptor, 20, 0).decode(errors="replace").strip() or "unknown"
            raise StoreError(f"the job in {folder} is already running, in process {holder}")
        os.pwrite(descriptor, f"{os.getpid():<10}\n".encode(), 0)
        yield
    finally:
        fcntl.flock(
            descriptor, fcntl.LOCK_UN
        )  # Closing alone would leave it to a child that an agent forked.
        os.close(descriptor)


def is_locked(folder: Path) -> bool:
    try:
        with (folder / FILE).open("rb") as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH)
    except OSError:
        return False


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
