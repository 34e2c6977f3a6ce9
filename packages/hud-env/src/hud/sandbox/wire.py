"""The encoding of the guest's requests, and the way to a guest that listens on a TCP port.

docs/internals/guest.md describes the protocol, and crates/hud-guest is its other end.
"""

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
    """Encode numbers, strings and lists of strings as SSH does."""
    return b"".join(map(_encoded, fields))


def _encoded(value: Field) -> bytes:
    if isinstance(value, str):
        return string(value.encode(errors="surrogateescape"))
    return value.to_bytes(4) if isinstance(value, int) else encode(len(value), *value)


def string(data: bytes) -> bytes:
    """Put the length of `data` before it."""
    return len(data).to_bytes(4) + data


@dataclass(frozen=True)
class GuestAddress:
    """The route to a guest's TCP port, and the token that the guest asks for.

    `shortcut` is a faster way to the route's first host and port.
    """

    way: Route = field(repr=False)
    token: str = field(repr=False)
    shortcut: tuple[str, int] | None = None

    def tunnel_to(self, port: int) -> Route:
        """The fastest route to a port of the sandbox's."""
        host, first_port, requests = self.route("dial", port)
        return (*(self.shortcut or (host, first_port)), requests)

    def route(self, *request: Field) -> Route:
        """The route that ends with this request to the guest."""
        host, port, earlier = self.way
        return host, port, [*earlier, encode(self.token) + string(encode(*request))]

    async def open(self, *request: Field) -> socket.socket:
        """Give a non-blocking connection on which the request has been granted."""
        host, port, (*relays, last) = self.route(*request)
        line = await dial(host, port)
        try:
            for relay in relays:
                await send_request(line, relay, ConnectionRefusedError)
            await send_request(line, last)
        except BaseException:
            line.close()
            raise
        return line

    async def ask(self, *request: Field) -> list[str]:
        """Give the lines with which the guest answers a request."""
        with await self.open(*request) as line:
            return await receive_lines(line)


async def send_request(line: socket.socket, request: bytes, refused: type[OSError] = RefusedError) -> None:
    """Send a request, and raise `refused` with the guest's reason unless it is granted."""
    await asyncio.get_running_loop().sock_sendall(line, request)
    refusal = b""
    # A byte at a time, because what follows the line may be a daemon's.
    while (byte := await _receive(line, 1)) != b"\n" and len(refusal) < _MOST_REFUSAL_BYTES:
        refusal += byte
    if refusal:
        raise refused(refusal.decode(errors="replace"))


async def receive_lines(line: socket.socket) -> list[str]:
    """Read one string, and give those of its lines that aren't empty."""
    text = await _receive(line, int.from_bytes(await _receive(line, 4)))
    return list(filter(None, text.decode(errors="replace").split("\n")))


async def _receive(line: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (chunk := await asyncio.get_running_loop().sock_recv(line, min(size - len(data), 1 << 20))):
            raise ConnectionResetError("the guest closed the connection")
        data += chunk
    return data
