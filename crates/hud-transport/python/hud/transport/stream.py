"""Reading and writing a control connection's frames, directly on its socket.

asyncio's streams would do, but setting up and closing two of them is a large part of a rollout in process.
"""

import asyncio
import errno
import os
import socket
from contextlib import suppress

from hud.transport._native import MAX_FRAME_BYTES
from hud.transport.frames import FrameTooLargeError

_READ_BYTES = 64 * 1024
_LINGER_SECONDS = 2
_LONGEST_LINE = MAX_FRAME_BYTES + len(b"\r\n")


async def dial(host: str, port: int) -> socket.socket:
    """Open a non-blocking connection to the first of the host's addresses that answers."""
    addresses = await _resolve(host, port)
    for remaining, (family, address) in enumerate(addresses, 1 - len(addresses)):
        connection = None
        try:
            connection = socket.socket(family)
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            await _connect(connection, address)
            return connection
        except BaseException as error:
            if connection:
                connection.close()
            if not (remaining and isinstance(error, OSError)):
                raise
    raise OSError(f"{host} has no address")


async def _resolve(host: str, port: int) -> list[tuple[int, tuple[object, ...]]]:
    for family in (socket.AF_INET, socket.AF_INET6):
        with suppress(OSError):
            socket.inet_pton(family, host)
            return [(family, (host, port))]
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return [(family, address) for family, *_, address in found]


async def _connect(connection: socket.socket, address: tuple[object, ...]) -> None:
    status = connection.connect_ex(address)
    if status == errno.EINPROGRESS:
        with suppress(OSError):
            connection.getpeername()
            return  # On loopback, it has connected already.
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        loop.add_writer(connection, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_writer(connection)
        status = connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
    if status:
        raise OSError(status, os.strerror(status))


class FrameStream:
    """The frames of one control connection.

    Sending never waits, so a cancellation can't cut a frame in two. A socket error ends the stream, and is
    not raised.
    """

    def __init__(self, connection: socket.socket, unread: bytes = b"") -> None:
        """Take over a non-blocking socket, from which `unread` has already been received."""
        self._socket = connection
        self._descriptor = connection.fileno()
        self._loop = asyncio.get_running_loop()
        self._inbox = bytearray(unread)
        self._searched = 0
        self._outbox = bytearray()
        self._is_reading = False
        self._has_ended = False
        self._waiter: asyncio.Future[None] | None = None

    async def receive(self) -> bytes | None:
        """Return the next line that isn't blank, or None once the peer has stopped sending."""
        while True:
            if (end := self._inbox.find(b"\n", self._searched)) >= 0:
                line, self._searched = bytes(self._inbox[:end]), 0
                del self._inbox[: end + 1]
                if end - line.endswith(b"\r") > MAX_FRAME_BYTES:
                    raise FrameTooLargeError
                if line.strip():
                    return line
            elif len(self._inbox) >= _LONGEST_LINE:
                raise FrameTooLargeError
            elif self._has_ended:
                return None
            else:
                self._searched = len(self._inbox)
                await self._read_more()

    def send(self, frame: bytes) -> None:
        """Send a frame, and queue whatever the socket can't take yet."""
        was_idle = not self._outbox
        self._outbox += frame
        if was_idle:
            self._write()
            if self._outbox:
                self._loop.add_writer(self._descriptor, self._write_the_rest)

    async def drain(self) -> None:
        """Wait until all that was sent has been handed to the kernel."""
        while self._outbox:
            await self._news()

    async def finish(self) -> None:
        """Deliver what was sent, and stop sending.

        What still arrives is dropped for a while, because closing over unread bytes sends a reset,
        which can overtake the last reply.
        """
        await self.drain()
        if not self._has_ended:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
                async with asyncio.timeout(_LINGER_SECONDS):
                    while not self._has_ended:
                        self._inbox.clear()
                        await self._read_more()

    def abort(self) -> None:
        """Close at once. A `receive` in progress gives None."""
        self._stop_reading()
        if self._outbox:
            self._loop.remove_writer(self._descriptor)
        self._outbox.clear()
        self._inbox.clear()
        self._has_ended = True
        self._socket.close()
        self._wake()

    def _read_more(self) -> "asyncio.Future[None]":
        if not self._is_reading:
            self._is_reading = True
            self._loop.add_reader(self._descriptor, self._read)
        return self._news()

    def _read(self) -> None:
        if len(self._inbox) > self._searched + _READ_BYTES:  # Nobody is taking it, so the peer can wait.
            self._stop_reading()
            self._wake()
            return
        try:
            chunk = self._socket.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            chunk = b""
        self._inbox += chunk
        if not chunk:
            self._has_ended = True
            self._stop_reading()
        self._wake()

    def _stop_reading(self) -> None:
        if self._is_reading:
            self._is_reading = False
            self._loop.remove_reader(self._descriptor)

    def _write(self) -> None:
        try:
            del self._outbox[: self._socket.send(self._outbox)]
        except BlockingIOError:
            pass
        except OSError:  # The peer has gone, and a read says so after its last words.
            self._outbox.clear()

    def _write_the_rest(self) -> None:
        self._write()
        if not self._outbox:
            self._loop.remove_writer(self._descriptor)
            self._wake()

    def _news(self) -> "asyncio.Future[None]":
        """Return a future for the next read or finished write. Only one task at a time may wait."""
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
