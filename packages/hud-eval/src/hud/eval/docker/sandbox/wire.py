"""Talking to the guest. `serve.rs` and `wire.rs` are the other end."""

import asyncio
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from hud.protocol.relayed import Route
from hud.transport.stream import dial

Field: TypeAlias = str | int | Sequence[str]

_MOST_REFUSAL_BYTES = 4096


class RefusedError(OSError):
    """The guest is there, and could not do what was asked."""


def encode(*fields: Field) -> bytes:
    """As SSH does."""
    return b"".join(
        string(it.encode(errors="surrogateescape"))
        if isinstance(it, str)
        else it.to_bytes(4)
        if isinstance(it, int)
        else encode(len(it), *it)
        for it in fields
    )


def string(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data


@dataclass(frozen=True)
class GuestAddress:
    """`way` ends at the guest's port."""

    way: Route = field(repr=False)
    token: str = field(repr=False)

    def route(self, *request: Field) -> Route:
        host, port, earlier = self.way
        return host, port, [*earlier, encode(self.token) + string(encode(*request))]

    async def open(self, *request: Field) -> socket.socket:
        """A non-blocking connection on which the request has been granted."""
        loop = asyncio.get_running_loop()
        host, port, requests = self.route(*request)
        line = await dial(host, port)
        try:
            for each in requests:
                await loop.sock_sendall(line, each)
                refusal = b""
                # A byte at a time, because what follows the line is the daemon's.
                while (byte := await receive(line, 1)) != b"\n" and len(refusal) < _MOST_REFUSAL_BYTES:
                    refusal += byte
                if refusal:
                    kind = RefusedError if each is requests[-1] else ConnectionRefusedError
                    raise kind(refusal.decode(errors="replace"))
        except BaseException:
            line.close()
            raise
        return line

    async def ask(self, *request: Field) -> list[str]:
        with await self.open(*request) as line:
            return list(filter(None, (await receive_string(line)).decode(errors="replace").split("\n")))


async def receive_string(line: socket.socket) -> bytes:
    return await receive(line, int.from_bytes(await receive(line, 4)))


async def receive(line: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (chunk := await asyncio.get_running_loop().sock_recv(line, min(size - len(data), 1 << 20))):
            raise ConnectionResetError("the container closed the connection")
        data += chunk
    return data
