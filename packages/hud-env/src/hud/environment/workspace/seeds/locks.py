"""Locks on the store's files and folders, which end with their holder's process."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def locked(path: Path, operation: int, flags: int = os.O_RDONLY) -> Iterator[int]:
    """Open a path with `flags`, and give its descriptor under the `flock` that `operation` names."""
    lock = os.open(path, flags, 0o600)
    try:
        fcntl.flock(lock, operation)
        yield lock
    finally:
        # Closing is not enough, since a fork of this process may hold it too.
        fcntl.flock(lock, fcntl.LOCK_UN)
        os.close(lock)
