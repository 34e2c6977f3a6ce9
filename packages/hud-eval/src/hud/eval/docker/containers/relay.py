"""A port of a container on a tcp:// engine, where nothing may be published and there is no ssh.

Each connection is an `exec` of a few lines of Python in the container, so it crosses the engine's own
port, with that port's TLS.
"""

import asyncio
import select
import socket
import ssl
import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from hud._async.tasks import join
from hud.eval.docker.api.connection import Connection
from hud.eval.docker.api.threads import Call, own_streams

_CHUNK = 256 * 1024
_HEADER = struct.Struct(">BxxxI")
_STDOUT = 1
# TLS has no half-close. So both ways, bytes go in counted pieces, of which an empty one is the last.
# Nothing is written until a first byte comes, lest it be read ahead with the engine's HTTP reply.
_INSIDE = """
import os, socket, sys, threading
read = sys.stdin.buffer.read
read(1)
peer = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
def answer():
    try:
        while True:
            data = peer.recv(1 << 18)
            if not data: break
            sys.stdout.buffer.write(len(data).to_bytes(4, "big") + data); sys.stdout.buffer.flush()
        os.write(1, bytes(4))
    except OSError: os._exit(1)
thread = threading.Thread(target=answer, daemon=True)
thread.start()
try:
    while True:
        size = read(4)
        if len(size) < 4: os._exit(1)
        if size == bytes(4): break
        peer.sendall(read(int.from_bytes(size, "big")))
    peer.shutdown(socket.SHUT_WR)
except OSError: os._exit(1)
thread.join()
"""
_FIND_PYTHON = 'exec "$(command -v python3 || command -v python)" -I -S -c "$0" "$1"'


@asynccontextmanager
async def relayed(engine: Connection, container: str, port: int) -> AsyncIterator[int]:
    """Yield a port of this machine's loopback that leads to `port` on the container's."""
    loop = asyncio.get_running_loop()
    calls: dict[Call[None], socket.socket] = {}

    def accept() -> None:
        with suppress(OSError):
            client, _ = listener.accept()
            calls[call := engine.begin(partial(_relay, engine, container, port, client))] = client
            call.result.add_done_callback(lambda _: calls.pop(call).close())

    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        listener.setblocking(False)
        loop.add_reader(listener, accept)
        try:
            yield listener.getsockname()[1]
        finally:
            loop.remove_reader(listener)
            for call in calls:
                call.abort()
            await join([call.result for call in calls])


def _relay(engine: Connection, container: str, port: int, client: socket.socket) -> None:
    own_streams()
    command = ["sh", "-c", _FIND_PYTHON, _INSIDE, str(port)]
    execution = engine.api.exec_create(container, command, stdin=True)
    stream: Any = engine.api.exec_start(execution["Id"], socket=True)
    far = getattr(stream, "_sock", stream)
    for end in (client, far):
        end.setblocking(False)
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(OSError):
        _Pump(client, far).run()


class _Pump:
    """A copier of bytes between a client and an `exec`. One thread does both ways, as TLS requires."""

    def __init__(self, client: socket.socket, far: socket.socket) -> None:
        self._client, self._far = client, far
        self._to_far, self._to_client = bytearray(b"\n"), bytearray()
        self._frames, self._pieces = bytearray(), bytearray()
        self._client_speaks = self._far_is_open = True
        self._owes_shutdown = False

    def run(self) -> None:
        while self._far_is_open or self._to_client:
            hears_client = self._client_speaks and len(self._to_far) < _CHUNK
            hears_far = self._far_is_open and len(self._to_client) < _CHUNK
            if not (hears_far and isinstance(self._far, ssl.SSLSocket) and self._far.pending()):
                self._wait(hears_client, hears_far)
            if hears_client and (data := _receive(self._client)) is not None:
                self._to_far += len(data).to_bytes(4) + data
                self._client_speaks = bool(data)
            if hears_far and (data := _receive(self._far)) is not None:
                self._far_is_open = bool(data)
                self._unwrap(data)
            if self._far_is_open:
                _send(self._far, self._to_far)
            _send(self._client, self._to_client)
            if self._owes_shutdown and not self._to_client:
                self._client.shutdown(socket.SHUT_WR)
                self._owes_shutdown = False

    def _wait(self, hears_client: bool, hears_far: bool) -> None:
        poll = select.poll()
        if events := _events(hears_client, self._to_client):
            poll.register(self._client, events)
        if self._far_is_open:
            poll.register(self._far, _events(hears_far, self._to_far))
        if any(event & (select.POLLERR | select.POLLHUP) for _, event in poll.poll()) and not hears_far:
            raise ConnectionAbortedError

    def _unwrap(self, data: bytes) -> None:
        """Take the counted pieces out of the engine's frames, and queue their bytes for the client."""
        self._frames += data
        while len(self._frames) >= _HEADER.size:
            channel, size = _HEADER.unpack_from(self._frames)
            if len(self._frames) < (end := _HEADER.size + size):
                break
            if channel == _STDOUT:
                self._pieces += self._frames[_HEADER.size : end]
            del self._frames[:end]
        while len(self._pieces) >= 4 and len(self._pieces) >= (end := 4 + int.from_bytes(self._pieces[:4])):
            self._to_client += self._pieces[4:end]
            self._owes_shutdown |= end == 4
            del self._pieces[:end]


def _events(reads: bool, unsent: bytearray) -> int:
    return (select.POLLIN if reads else 0) | (select.POLLOUT if unsent else 0)


def _receive(source: socket.socket) -> bytes | None:
    try:
        return source.recv(_CHUNK)
    except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
        return None


def _send(sink: socket.socket, waiting: bytearray) -> None:
    if waiting:
        with suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            del waiting[: sink.send(waiting)]
