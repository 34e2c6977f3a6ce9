"""Showing an X display in a folder, for programs whose sandbox has a network of its own."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from hud._async.tasks import cancel_and_join

_CHUNK_BYTES = 256 * 1024
# The agent can connect too, and must not use up this process's descriptors.
_MOST_CLIENTS = 128
_RETRY_SECONDS = 0.1

Dial = Callable[[], Awaitable[socket.socket]]


@asynccontextmanager
async def relaying_display(tmp: Path, display: int, dial: Dial) -> AsyncIterator[None]:
    """Listen where X clients look for a display if `tmp` is their /tmp, and pass each on to the server."""
    (sockets := tmp / ".X11-unix").mkdir(exist_ok=True)
    sockets.chmod(0o755)
    with ExitStack() as stack:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        stack.callback(os.close, folder := os.open(sockets, os.O_DIRECTORY | os.O_NOFOLLOW))
        # The whole path may be too long for a socket.
        listener.bind(path := f"/proc/self/fd/{folder}/X{display}")
        Path(path).chmod(0o777)
        listener.listen()
        listener.setblocking(False)
        clients: set[asyncio.Task[None]] = set()
        accepting = asyncio.create_task(_accept(listener, dial, clients))
        try:
            yield
        finally:
            await cancel_and_join(accepting, *clients)


async def _accept(listener: socket.socket, dial: Dial, clients: set["asyncio.Task[None]"]) -> None:
    while True:
        try:
            client, _ = await asyncio.get_running_loop().sock_accept(listener)
        except OSError:
            await asyncio.sleep(_RETRY_SECONDS)
            continue
        if len(clients) >= _MOST_CLIENTS:
            client.close()
            await asyncio.sleep(_RETRY_SECONDS)
            continue
        clients.add(task := asyncio.create_task(_relay(client, dial)))
        task.add_done_callback(clients.discard)


async def _relay(client: socket.socket, dial: Dial) -> None:
    with client, suppress(OSError), await dial() as server:
        copies = [asyncio.create_task(_copy(*ends)) for ends in ((client, server), (server, client))]
        try:
            await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel_and_join(*copies)


async def _copy(source: socket.socket, target: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        while chunk := await loop.sock_recv(source, _CHUNK_BYTES):
            await loop.sock_sendall(target, chunk)
            # Neither call yields while the sockets keep up.
            await asyncio.sleep(0)
