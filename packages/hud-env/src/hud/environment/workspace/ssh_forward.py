"""A port of the sandbox's loopback whose connections go to the SSH client, as with `ssh -R`."""

import asyncio
import socket
from contextlib import closing, suppress

import asyncssh

from hud._async.tasks import cancel_and_join
from hud.protocol.errors import DaemonError, InfrastructureError
from hud.sandbox.base import Listener, Sandbox

# So that one sandbox can't use up the descriptors that other rollouts need.
_MOST_CONNECTIONS = 128
_CHUNK_BYTES = 256 * 1024
_PAUSE_SECONDS = 0.05


class Forward(asyncssh.SSHListener):
    """One such port. It lasts as long as `task`, which its server ends."""

    def __init__(
        self, sandbox: Sandbox, connection: asyncssh.SSHServerConnection, host: str, port: int
    ) -> None:
        super().__init__()
        self._connection, self._host, self._port = connection, host, port
        self._opened: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.task = asyncio.create_task(self._serve(sandbox))

    async def is_listening(self) -> bool:
        """Wait until it is, or has failed."""
        await asyncio.wait([self._opened, self.task], return_when=asyncio.FIRST_COMPLETED)
        return not self.task.done()

    def get_port(self) -> int:
        return self._port

    def close(self) -> None:
        self.task.cancel()

    async def wait_closed(self) -> None:
        await asyncio.wait([self.task])

    async def _serve(self, sandbox: Sandbox) -> None:
        with suppress(OSError, DaemonError, InfrastructureError):
            async with sandbox.listen(self._port) as listener:
                self._port = listener.port
                self._opened.set_result(None)
                await self._accept(listener)

    async def _accept(self, listener: Listener) -> None:
        relays: set[asyncio.Task[None]] = set()

        def begin(line: socket.socket) -> None:
            relays.add(task := asyncio.create_task(self._relay(line)))
            task.add_done_callback(relays.discard)
            task.add_done_callback(lambda _: line.close())

        try:
            while True:
                if len(relays) < _MOST_CONNECTIONS:
                    with suppress(OSError):  # The agent may be holding every process.
                        begin(await listener.accept())
                        continue
                await asyncio.sleep(_PAUSE_SECONDS)
        finally:
            await cancel_and_join(*relays)

    async def _relay(self, line: socket.socket) -> None:
        with suppress(OSError, asyncssh.Error):
            outer = await self._connection.open_connection(self._host, self._port)
            with closing(outer[1]):
                inner = await asyncio.open_connection(sock=line, limit=_CHUNK_BYTES)
                outward = asyncio.create_task(_copy(inner[0], outer[1]))
                try:
                    await _copy(outer[0], inner[1])
                    inner[1].transport.set_write_buffer_limits(0)
                    await inner[1].drain()
                    await outer[1].wait_closed()
                finally:
                    inner[1].transport.abort()
                    await cancel_and_join(outward)


async def _copy(
    source: "asyncio.StreamReader | asyncssh.SSHReader[bytes]",
    sink: "asyncio.StreamWriter | asyncssh.SSHWriter[bytes]",
) -> None:
    with suppress(OSError, asyncssh.Error):
        while chunk := await source.read(_CHUNK_BYTES):
            sink.write(chunk)
            await sink.drain()
    with suppress(OSError, asyncssh.Error):
        sink.write_eof()
