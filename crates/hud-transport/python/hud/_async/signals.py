"""Handling signals in this process, and not in its forks.

A worker of `multiprocessing` would inherit a handler, and so survive `terminate()`. With asyncio's own
handlers it would also pass the signal on to this process.
"""

import asyncio
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_replaced: dict[int, Any] = {}
_bells: list[int] = []
_forking = threading.local()


@contextmanager
def handling(number: int, handler: Callable[[], object], loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Call `handler` on the main thread, between any two of its steps. On other threads this does nothing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _watch_forks()
    is_outermost = number not in _replaced
    previous = signal.signal(number, lambda *_: handler()) or signal.SIG_DFL
    _replaced.setdefault(number, previous)
    try:
        with _woken_by_signals(loop):
            yield
    finally:
        signal.signal(number, previous)
        if is_outermost:
            _replaced.pop(number, None)


@contextmanager
def _woken_by_signals(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Wake the event loop whenever a signal arrives.

    A signal that comes just before the loop's wait, or to another thread, does not end that wait.
    """
    heard, bell = socket.socketpair()
    with heard, bell:
        bell.setblocking(False)
        if _replace_bell(-1, bell.fileno()):
            _bells.append(bell.fileno())
        loop.add_reader(heard, heard.recv, 4096)
        try:
            yield
        finally:
            loop.remove_reader(heard)
            if bell.fileno() in _bells:
                _replace_bell(_bells.pop(), -1)


def _replace_bell(old: int, new: int) -> bool:
    """Set the signal wake-up descriptor to `new` if it is now `old`, and say whether it was.

    Any other belongs to asyncio, whose own handlers need it, or to an outer block.
    """
    if (found := signal.set_wakeup_fd(new)) != old:
        signal.set_wakeup_fd(found)
    return found == old


@cache
def _watch_forks() -> None:
    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_restore)


def _block() -> None:
    """Hold signals during a fork, or one that reached the child before `_restore` would be lost."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, list(_replaced))


def _unblock() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _restore() -> None:
    while _replaced:
        signal.signal(*_replaced.popitem())
    if _bells:
        _replace_bell(_bells.pop(), -1)
    _unblock()
