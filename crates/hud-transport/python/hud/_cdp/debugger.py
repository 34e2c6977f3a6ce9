"""A browser's debugging port: asking it what it has, and opening a WebSocket to that."""

import asyncio
import json
import socket
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection, connect

from hud.protocol.address import endpoint_of

T = TypeVar("T")

# Chromium sends no more than this.
_MAX_MESSAGE_BYTES = 256 * 1024 * 1024


class NotABrowserError(ConnectionError):
    """The port was reached, and did not answer as a browser does. The message follows the peer's name."""


class Debugger:
    """The debugging port at `url`. With `dial`, each connection is made by that, as through a tunnel.

    Only the paths in the browser's answers are used, since its addresses may mean nothing here. No error
    quotes the URL, which may hold a credential.
    """

    def __init__(self, url: str, dial: Callable[[], Awaitable[socket.socket]] | None = None) -> None:
        self._url = urlsplit(url)
        self._host, self._port = endpoint_of(url)
        self._is_secure = self._url.scheme in ("https", "wss")
        self._dial = dial

    async def browser_path(self) -> str:
        """The path of the browser's own target, from which every tab can be attached."""
        return _path_of(await self._ask("GET", "/json/version", dict))

    async def front_path(self) -> str | None:
        """The path of the page in front, if there is one."""
        for target in await self._ask("GET", "/json", list):
            if target.get("type") == "page" and "webSocketDebuggerUrl" in target:
                return _path_of(target)
        return None

    async def page_path(self) -> str:
        """The path of the page in front, or of a new one if there is none."""
        return await self.front_path() or _path_of(await self._ask("PUT", "/json/new?about:blank", dict))

    async def ping(self) -> None:
        """Raise `OSError` unless a browser answers."""
        await self._ask("GET", "/json/version", dict)

    async def open(self, path: str) -> ClientConnection:
        """Open a WebSocket to a target. A refusal raises as `websockets.connect` does."""
        url = self._url._replace(scheme="wss" if self._is_secure else "ws", path=path, fragment="")
        return await self._over_socket(
            lambda **route: connect(
                url.geturl(),
                proxy=None,
                compression=None,
                max_size=_MAX_MESSAGE_BYTES,
                open_timeout=None,
                ping_interval=None,
                **route,
            )
        )

    async def _ask(self, method: str, path: str, kind: type) -> Any:
        tls: dict[str, Any] = {"ssl": True, "server_hostname": self._host} if self._is_secure else {}
        address: dict[str, Any] = {} if self._dial else {"host": self._host, "port": self._port}
        reader, writer = await self._over_socket(
            lambda **route: asyncio.open_connection(**route | address | tls)
        )
        try:
            host = self._url.netloc.rpartition("@")[2]
            writer.write(f"{method} {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n".encode())
            if not isinstance(answer := json.loads(await _read_body(reader)), kind):
                raise ValueError(f"it is not a {kind.__name__}")
            return answer
        except (OSError, EOFError, ValueError, asyncio.LimitOverrunError) as error:
            raise NotABrowserError(f"did not answer {path} as a browser does: {error}") from error
        finally:
            writer.transport.abort()

    async def _over_socket(self, open: Callable[..., Awaitable[T]]) -> T:
        if self._dial is None:
            return await open()
        connection = await self._dial()
        try:
            return await open(sock=connection)
        except BaseException:
            connection.close()
            raise


def _path_of(target: dict[str, Any]) -> str:
    return str(urlsplit(target["webSocketDebuggerUrl"]).path)


async def _read_body(reader: asyncio.StreamReader) -> bytes:
    status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")
    if status.split()[1:2] != ["200"]:
        raise ValueError(status[:100])
    headers = {name: value.strip() for name, _, value in (line.lower().partition(":") for line in lines)}
    if "content-length" in headers:
        return await reader.readexactly(int(headers["content-length"]))
    if headers.get("transfer-encoding") != "chunked":
        return await reader.read()
    body = b""
    while size := int((await reader.readline()).partition(b";")[0], 16):
        body += (await reader.readexactly(size + 2))[:-2]
    return body
