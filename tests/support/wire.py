"""Speaking the protocol by hand, and the small servers that tests put around it."""

import asyncio
import contextlib
import itertools
import json

from hud import Runtime
from hud.environment.server import Limits, bind

FRAME_LIMIT = 16 * 1024 * 1024


class Wire:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer
        self._ids = itertools.count(1)

    def write(self, data):
        self.writer.write(data)

    def send(self, method, **params):
        id = next(self._ids)
        self.write(
            json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).encode() + b"\n"
        )
        return id

    async def read(self):
        def refuse(constant):
            raise AssertionError(f"bare {constant} on the wire")

        return json.loads(await self.reader.readuntil(), parse_constant=refuse)

    async def reply(self, method, **params):
        id = self.send(method, **params)
        reply = await self.read()
        assert reply["id"] == id and reply["jsonrpc"] == "2.0"
        return reply

    async def call(self, method, **params):
        reply = await self.reply(method, **params)
        assert "result" in reply, reply
        return reply["result"]

    async def error(self, method, **params):
        reply = await self.reply(method, **params)
        assert "error" in reply, reply
        return reply["error"]

    async def is_closed(self):
        with contextlib.suppress(ConnectionResetError):
            return await self.reader.read() == b""
        return True

    async def hang_up(self):
        """Leave, and wait until the server has noticed."""
        self.writer.write_eof()
        assert await self.is_closed()

    def cut(self):
        self.writer.transport.abort()


class Port:
    """A served port, and the connections that a test makes to it."""

    def __init__(self, number):
        self.number = number
        self.url = f"tcp://127.0.0.1:{number}"
        self.runtime = Runtime(self.url)
        self._wires = []

    async def dial(self):
        self._wires.append(
            Wire(*await asyncio.open_connection("127.0.0.1", self.number, limit=2 * FRAME_LIMIT))
        )
        return self._wires[-1]

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        for wire in self._wires:
            wire.cut()
        await asyncio.sleep(0)


@contextlib.asynccontextmanager
async def served(env, token=None, **limits):
    async with (
        await bind(env, token=token, limits=Limits(**limits)) as server,
        Port(server.sockets[0].getsockname()[1]) as port,
    ):
        yield port


@contextlib.asynccontextmanager
async def tcp_server(handle):
    """Serve `handle(reader, writer)` on loopback, and give the port."""
    handlers = set()

    async def own(reader, writer):
        handlers.add(asyncio.current_task())
        try:
            with contextlib.suppress(OSError, asyncio.CancelledError):
                await handle(reader, writer)
                writer.close()
                await writer.wait_closed()
        finally:
            if not writer.is_closing():
                writer.transport.abort()

    server = await asyncio.start_server(own, "127.0.0.1", 0, backlog=1024)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        for handler in handlers:
            handler.cancel()
        await asyncio.gather(*handlers)
        await asyncio.sleep(0)


async def echo(reader, writer):
    while data := await reader.read(1 << 20):
        writer.write(data)
        await writer.drain()


class Proxy:
    """Stands between a client and a server, and breaks connections as networks do."""

    def __init__(self, port):
        self.port = port
        self.connections = 0
        self.cut_when = None  # a test of each chunk, which is lost with its connection
        self._open = []
        self._silenced = set()
        self._tunnels = []
        self._frozen_until = 0
        self._freezes_all = False

    def cut(self):
        for writer in self._open:
            writer.transport.abort()

    def silence(self):
        """The connections now open stay open, but carry nothing."""
        self._silenced.update(self._open)

    def freeze(self, seconds, only_tunnels=False):
        """Hold back bytes for a while, and then pass them on."""
        self._freezes_all = not only_tunnels
        self._frozen_until = asyncio.get_running_loop().time() + seconds

    def silence_tunnels(self, towards=("client", "server")):
        """The same for the tunnels alone, and perhaps in one direction."""
        self._silenced.update(writers[end] for writers in self._tunnels for end in towards)

    @contextlib.asynccontextmanager
    async def running(self):
        async with tcp_server(self._relay) as port:
            yield Runtime(f"tcp://127.0.0.1:{port}")

    async def _relay(self, reader, writer):
        self.connections += 1
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)
        self._open += [writer, far_writer]
        try:
            await asyncio.gather(
                self._pump(reader, far_writer, writer), self._pump(far_reader, writer, far_writer)
            )
            if writer in self._silenced:
                await asyncio.Event().wait()
        finally:
            far_writer.transport.abort()

    async def _pump(self, reader, writer, back):
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                seconds = self._frozen_until - asyncio.get_running_loop().time()
                if seconds > 0 and (self._freezes_all or any(writer in it.values() for it in self._tunnels)):
                    await asyncio.sleep(seconds)
                if b'"tunnel.open"' in data:
                    self._tunnels.append({"client": back, "server": writer})
                if self.cut_when and self.cut_when(data):
                    self.cut_when = None
                    self.cut()
                elif writer not in self._silenced:
                    writer.write(data)
        if writer not in self._silenced:
            writer.close()
