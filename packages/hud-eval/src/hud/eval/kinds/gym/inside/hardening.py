"""Keeping the controller's process from the agent, who may be root beside it."""
# ruff: noqa: PTH123

from __future__ import annotations

import importlib
import os
import signal
from contextlib import suppress

_TITLE = b"hud-controller"
_SET_DUMPABLE, _SET_NAME = 4, 15
_ENDING = ("HUP", "INT", "QUIT", "USR1", "USR2", "ALRM", "TERM", "TSTP")


def protect() -> None:
    """Nothing may trace it, or open its memory and descriptors, and `pkill python` passes it by."""
    try:
        ctypes = importlib.import_module("ctypes")
        libc = ctypes.CDLL(None)
    except (ImportError, OSError):
        # A change of identity makes a process undumpable too, but only root may make one.
        with suppress(PermissionError):
            group = os.getegid()
            os.setegid(group + 1)
            os.setegid(group)
    else:
        with suppress(OSError, ValueError), open("/proc/self/stat", "rb") as status:
            start, end = map(int, status.read().rpartition(b") ")[2].split()[45:47])
            if end - start > len(_TITLE):
                ctypes.memmove(start, _TITLE.ljust(end - start, b"\0"), end - start)
        libc.prctl(_SET_NAME, _TITLE, 0, 0, 0)
        libc.prctl(_SET_DUMPABLE, *[ctypes.c_ulong(0)] * 4)

    numbers = [signal.Signals[f"SIG{name}"] for name in _ENDING]
    # Unlike SIG_IGN, a handler is not passed on to the programs that it starts.
    for number in numbers:
        signal.signal(number, _ignore)

    def restore() -> None:
        for number in numbers:
            if signal.getsignal(number) is _ignore:
                signal.signal(number, signal.SIG_DFL)

    os.register_at_fork(after_in_child=restore)


def _ignore(number: int, frame: object) -> None:
    pass
