"""Handling signals in this process, and not in its forks.

A worker of `multiprocessing` would inherit a handler, and so survive `terminate()`. With asyncio's own
handlers it would also pass the signal on to this process.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_replaced: dict[int, Any] = {}
_forking = threading.local()


@contextmanager
def handling(number: int, handler: Callable[[], object]) -> Iterator[None]:
    """Call `handler` on the main thread, between any two of its steps. On other threads this does nothing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _watch_forks()
    is_outermost = number not in _replaced
    previous = signal.signal(number, lambda *_: handler()) or signal.SIG_DFL
    _replaced.setdefault(number, previous)
    try:
        yield
    finally:
        signal.signal(number, previous)
        if is_outermost:
            _replaced.pop(number, None)


@cache
def _watch_forks() -> None:
    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_restore)


def _block() -> None:
    """A signal that reached a new child before its handlers were restored would be lost."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, list(_replaced))


def _unblock() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _restore() -> None:
    while _replaced:
        signal.signal(*_replaced.popitem())
    _unblock()
