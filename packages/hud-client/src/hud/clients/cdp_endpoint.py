"""Reaching a browser's debugging port, and finding a page there."""

import asyncio
import json
import socket
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import quote, urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidHandshake, InvalidStatus

from hud.clients.errors import ConnectionLostError
from hud.clients.tunnels import Tunnels
from hud.protocol.address import endpoint_of, with_endpoint
from hud.protocol.capability import Capability

# Chromium sends no more than this.
_MAX_MESSAGE_BYTES = 256 * 1024 * 1024


class Endpoint:
    """No error here quotes the URL, which may hold a credential."""

    def __init__(self, capability: Capability, tunnels: Tunnels | None) -> None:
        self._capability = capability
        self._tunnels = tunnels
        self._host, self._port = endpoint_of(capability.url)
        self._is_secure = urlsplit(capability.url).scheme in ("https", "wss")
        # Chromium refuses a Host that is a name, such as that of its container.
        host = self._host if self._is_secure or tunnels is None else "127.0.0.1"
        self._url = urlsplit(with_endpoint(capability.url, host, self._port))

    async def open_page(self) -> ClientConnection:
        """The target in the URL's path, else `target_id`, else the page in front, else a new one."""
        path = await self._page_path()
        url = self._url._replace(scheme="wss" if self._is_secure else "ws", path=path, fragment="")
        try:
            socket: ClientConnection = await self._over_socket(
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
        except (InvalidHandshake, ConnectionResetError) as error:
            target = path.rpartition("/")[2]
            # A refusal may be the agent's doing, if it closed that tab. Silence can't be.
            raise (ConnectionError if isinstance(error, InvalidStatus) else ConnectionLostError)(
                f"the browser {self._capability.name!r} would not attach to the target {target!r}: {error}"
            ) from error
        return socket

    async def request(self, method: str, path: str, kind: type = dict) -> Any:
        tls: dict[str, Any] = {"ssl": True, "server_hostname": self._host} if self._is_secure else {}
        address: dict[str, Any] = {} if self._tunnels else {"host": self._host, "port": self._port}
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
            raise ConnectionLostError(
                f"{self._capability.name!r} did not answer {path} as a browser does: {error}"
            ) from error
        finally:
            writer.transport.abort()

    async def _page_path(self) -> str:
        if self._url.path.startswith("/devtools/"):
            return self._url.path
        if target_id := self._capability.params.get("target_id"):
            return f"/devtools/page/{quote(target_id)}"
        for target in await self.request("GET", "/json", list):
            if target.get("type") == "page" and "webSocketDebuggerUrl" in target:
                break
        else:
            target = await self.request("PUT", "/json/new?about:blank")
        return str(urlsplit(target["webSocketDebuggerUrl"]).path)

    async def _over_socket(self, open: Callable[..., Awaitable[Any]]) -> Any:
        if self._tunnels is None:
            return await open()
        tunnel: socket.socket = await self._tunnels.dial(self._capability)
        try:
            return await open(sock=tunnel)
        except BaseException:
            tunnel.close()
            raise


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
