"""Blocking calls of the `docker` package, awaited.

Each has a thread of its own. A pool would let streams starve the calls that end them, and would hold up
the interpreter's exit while an engine hangs.
"""

import asyncio
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

from requests import Response

T = TypeVar("T")

_local = threading.local()


class Call(Generic[T]):
    """A blocking call in its own thread. `result` is never cancelled, so its end can always be awaited."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._loop = asyncio.get_running_loop()
        self.result: asyncio.Future[T] = self._loop.create_future()
        self.result.add_done_callback(lambda done: done.exception())  # Its caller may have gone.
        self._lock = threading.Lock()
        self._streams: list[tuple[Response, socket.socket]] = []
        self._is_aborted = False
        threading.Thread(target=self._run, args=(work,), name="hud-docker", daemon=True).start()

    def abort(self) -> None:
        """Cut the streams that it reads, which also has the engine stop a build or a pull."""
        with self._lock:
            self._is_aborted = True
            for response, connection in self._streams:
                if response.raw.connection:  # Or it has been read to its end, and another call may have it.
                    with suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)

    def _run(self, work: Callable[[], T]) -> None:
        _local.call = self
        try:
            settle = partial(self.result.set_result, work())
        except BaseException as error:
            settle = partial(self.result.set_exception, error)
        with self._lock:
            while self._streams:
                for stream in self._streams.pop():
                    stream.close()
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(settle)

    def own(self, response: Response) -> None:
        """Take a streamed response, to close when the call ends and to cut if it is aborted."""
        with self._lock:
            self._streams.append((response, socket.socket(fileno=os.dup(response.raw.fileno()))))
        if self._is_aborted:
            self.abort()


def own_streams() -> None:
    """From here on, this thread's streamed responses end with its `Call`, which can abort them."""
    _local.owns_streams = True


def note_response(response: Response, *, stream: bool = False, **_: Any) -> None:
    """Hand a streamed response to this thread's `Call`. This is a hook for `requests`."""
    if stream and response.ok and getattr(_local, "owns_streams", False):
        with suppress(OSError, ValueError):  # It has ended already.
            _local.call.own(response)
