"""Whether processes have work to do. One that has been sent an event is runnable until it has handled it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def is_any_busy(pids: Iterable[int]) -> bool:
    """Whether any thread of these processes, or of their descendants, is runnable or waits for a disk."""
    unvisited = list(pids)
    while unvisited:
        threads = Path(f"/proc/{unvisited.pop()}/task")
        with suppress(OSError):  # It has ended.
            for thread in os.listdir(threads):
                if (threads / thread / "stat").read_bytes().rpartition(b") ")[2][:1] in (b"R", b"D"):
                    return True
                with suppress(FileNotFoundError):  # Not every kernel lists children.
                    unvisited += map(int, (threads / thread / "children").read_bytes().split())
    return False
