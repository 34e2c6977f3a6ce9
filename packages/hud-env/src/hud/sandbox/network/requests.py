"""The first request on a connection to a proxy, which says where the rest is to go."""

import asyncio
import socket
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

_END = b"\r\n\r\n"
_MOST_HEAD_BYTES = 64 * 1024
_MOST_HOST_CHARACTERS = 254
# Like CONNECT, but answered as a relay of a `Route` must be.
_RELAY = "RELAY"
_ACCEPTANCES = {"CONNECT": b"HTTP/1.1 200 Connection established" + _END, _RELAY: b"\n"}
_REPLACED = {"host", "connection", "keep-alive", "proxy-connection", "proxy-authorization"}


@dataclass(frozen=True)
class Request:
    """What a program has asked of the proxy.

    Attributes:
        opening: What to send the server first. All that follows is passed on unread.
        own_opening: The same, for a server in the sandbox, which gets the `Host` that the program gave.
    """

    method: str
    host: str
    port: int
    opening: bytes
    own_opening: bytes

    @classmethod
    async def read(cls, client: socket.socket) -> Self:
        """Read one, or raise `ValueError`."""
        (first, *headers), rest = await read_head(client)
        method, target, version = first.split(" ")
        is_tunnel = method in _ACCEPTANCES
        url = urlsplit(f"//{target}" if is_tunnel else target)
        if not url.hostname or len(url.hostname) > _MOST_HOST_CHARACTERS or url.scheme not in ("", "http"):
            raise ValueError("it takes CONNECT, or a whole http:// URL")
        host, port = url.hostname.encode("idna").decode().removesuffix("."), url.port or 80
        if is_tunnel:
            return cls(method, host, port, rest, rest)
        named = [(header.partition(":")[0].strip().lower(), header) for header in headers]
        start = f"{method} {url.path or '/'}{'?' * bool(url.query)}{url.query} {version}"
        others = [header for name, header in named if name not in _REPLACED]
        # The next request may be for another host, so it needs a connection of its own.
        others.append(f"Connection: {'Upgrade' if 'upgrade' in dict(named) else 'close'}")
        checked = f"Host: {url.netloc.rpartition('@')[2]}"
        heads = ("\r\n".join([start, it, *others]) for it in (checked, dict(named).get("host", checked)))
        return cls(method, host, port, *(head.encode("latin-1") + _END + rest for head in heads))

    @property
    def acceptance(self) -> bytes:
        """What to tell the program once the server is reached."""
        return _ACCEPTANCES.get(self.method, b"")

    def failure(self, status: str, reason: str) -> bytes:
        """Give what to tell the program if it is not."""
        text = f"{authority(self.host, self.port)} can't be reached: {reason}"
        return f"{text}\n".encode() if self.method == _RELAY else response(status, text)


async def read_head(source: socket.socket) -> tuple[list[str], bytes]:
    """Give the lines of an HTTP message's head, and what was read past it. Raise `ValueError` for none."""
    data = b""
    while _END not in data:
        chunk = await asyncio.get_running_loop().sock_recv(source, 4096)
        if not chunk or len(data := data + chunk) > _MOST_HEAD_BYTES or not data[:1].isalpha():
            raise ValueError("this is not HTTP")
    head, _, rest = data.partition(_END)
    return head.decode("latin-1").split("\r\n"), rest


def response(status: str, text: str) -> bytes:
    """Make an HTTP response that ends its connection.

    It is a byte short, so that `curl` fails as it would with no proxy, and does not take it for the server's.
    """
    body = f"{text}\n".encode()
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nConnection: close\r\n"
    return f"{head}Content-Length: {len(body) + 1}".encode() + _END + body


def relay_request(host: str, port: int) -> bytes:
    """Make the step of a `Route` that leads from the proxy to a host."""
    return f"{_RELAY} {authority(host, port)} HTTP/1.1".encode() + _END


def authority(host: str, port: int) -> str:
    """Write a host and a port as a URL does."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
