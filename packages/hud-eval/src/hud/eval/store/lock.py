"""The lock by which one process runs a job at a time. The kernel drops it however that process ends."""

import fcntl
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
            process, machine = _holder(folder)
            where = "" if machine in ("", socket.gethostname()) else f" on {machine}"
            raise StoreError(
                f"the job in {folder} is already running, in process {process or 'unknown'}{where}"
            )
        # Padded, so that one write replaces all of the last holder's.
        os.pwrite(descriptor, f"{os.getpid():<19}\n{socket.gethostname():<255}\n".encode(), 0)
        yield
    finally:
        with suppress(OSError):  # Closing alone would leave it to a child that an agent forked.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def was_run_here(folder: Path) -> bool:
    """Whether this machine is running the job, or was the last to."""
    return _holder(folder)[1] == socket.gethostname()


def is_locked(folder: Path) -> bool:
    try:
        with (folder / FILE).open("rb") as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH)
    except OSError:
        return False


def _holder(folder: Path) -> tuple[str, str]:
    """The id and the machine of the last process to hold the lock. Each is empty if it is unknown."""
    try:
        process, _, machine = (folder / FILE).read_text(errors="replace").partition("\n")
    except OSError:
        return "", ""
    return process.strip(), machine.strip()


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
