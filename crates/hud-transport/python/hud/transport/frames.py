"""JSON-RPC frames, one to a line, and a connection that carries them."""

import asyncio
import json
import socket
from contextlib import suppress
from typing import Any, NoReturn, Self

from hud.protocol.errors import INVALID_REQUEST, PARSE_ERROR, HudProtocolError
from hud.transport._native import MAX_FRAME_BYTES, nests_deeper_than

_LINGER_SECONDS = 2


class FrameTooLargeError(ValueError):
    def __init__(self, size: int | None = None) -> None:
        super().__init__(size)
        self.size = size

    def __str__(self) -> str:
        size = "" if self.size is None else f" ({self.size} bytes)"
        return f"frame too large{size}: the limit is {MAX_FRAME_BYTES} bytes"


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_from_json = json.JSONDecoder(parse_constant=_refuse_constant).decode


def encode(**members: Any) -> bytes:
    """One frame, with its newline."""
    # UTF-8 can't hold a lone surrogate, and this error handler writes JSON's escape for it.
    line = _to_json({"jsonrpc": "2.0", **members}).encode(errors="backslashreplace")
    if len(line) > MAX_FRAME_BYTES:
        raise FrameTooLargeError(len(line))
    return line + b"\n"


def decode_request(line: bytes, max_depth: int) -> dict[str, Any]:
    """Parse by the rules that the listener applies to a first frame."""
    if nests_deeper_than(line, max_depth):
        raise HudProtocolError(
            PARSE_ERROR, f"JSON nested too deeply: the limit is {max_depth} (max_json_depth)"
        )
    try:
        frame = _from_json(line.decode())
    except (ValueError, RecursionError) as error:
        raise HudProtocolError(PARSE_ERROR, f"malformed JSON: {error}") from None
    if not isinstance(frame, dict):
        raise HudProtocolError(INVALID_REQUEST, "a frame must be a JSON object")
    return frame


class FrameStream:
    """A control connection. Sending never waits, so a cancellation can't cut a frame in two."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def dial(cls, host: str, port: int) -> Self:
        reader, writer = await asyncio.open_connection(host, port, limit=MAX_FRAME_BYTES + 1)
        with suppress(OSError):  # The peer has gone already, which the first read reports.
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        return cls(reader, writer)

    @classmethod
    async def adopt(cls, connection: socket.socket, unread: bytes) -> Self:
        """Take over a connection from which `unread` has already been received."""
        loop = asyncio.get_running_loop()
        reader = asyncio.StreamReader(limit=MAX_FRAME_BYTES + 1)
        reader.feed_data(unread)
        transport, protocol = await loop.connect_accepted_socket(
            lambda: asyncio.StreamReaderProtocol(reader), connection
        )
        return cls(reader, asyncio.StreamWriter(transport, protocol, reader, loop))

    async def receive(self) -> bytes | None:
        """The next line that isn't blank, or None once the peer has stopped sending."""
        while True:
            try:
                line = await self._reader.readuntil(b"\n")
            except asyncio.IncompleteReadError:
                return None
            except asyncio.LimitOverrunError:
                raise FrameTooLargeError from None
            if len(line) - (2 if line.endswith(b"\r\n") else 1) > MAX_FRAME_BYTES:
                raise FrameTooLargeError
            if not line.isspace():
                return line

    def send(self, frame: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(frame)

    async def drain(self) -> None:
        """Wait while the peer is far behind in reading."""
        await self._writer.drain()

    async def finish(self) -> None:
        """Deliver what was sent, and stop sending.

        What still arrives is dropped for a while, because closing over unread bytes sends a reset,
        which can overtake the last reply.
        """
        self._writer.transport.set_write_buffer_limits(0)
        await self._writer.drain()
        self._writer.write_eof()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while await self._reader.read(1 << 20):
                    pass

    def abort(self) -> None:
        """Close at once. A `receive` in progress gives None."""
        self._writer.transport.abort()
