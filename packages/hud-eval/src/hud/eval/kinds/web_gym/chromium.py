"""The host's connection to a Chromium that runs elsewhere."""

import asyncio
import base64
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from websockets.asyncio.client import connect

from hud._async.tasks import cancel_and_join
from hud.environment.browser.activity import Activity
from hud.environment.browser.devtools import DevTools, PageError
from hud.environment.browser.settling import settle, settle_typing
from hud.environment.browser.tab import Tab
from hud.protocol.errors import DaemonError

# A page needs an origin for its cookies and storage. A data: URL has none, and would hold the page's text.
CONTENT_URL = "http://task.localhost/"

_SETTLE_SECONDS = 5


class _Connection(DevTools):
    """Also answers the browser's requests for `CONTENT_URL`."""

    content = ""

    async def _follow(self, event: str, params: dict[str, Any], session_id: str) -> None:
        if event != "Fetch.requestPaused":
            await super()._follow(event, params, session_id)
            return
        is_found = urlsplit(params["request"]["url"]).path == "/"
        reply = {
            "requestId": params["requestId"],
            "responseCode": 200 if is_found else 404,
            "responseHeaders": [{"name": "Content-Type", "value": "text/html; charset=utf-8"}],
            "body": base64.b64encode(self.content.encode(errors="replace") if is_found else b"404").decode(),
        }
        await self._send(0, "Fetch.fulfillRequest", None, reply)


class Chromium:
    def __init__(self, connection: _Connection) -> None:
        self._connection = connection

    async def front_tab(self) -> Tab:
        """The one that the screen shows. An agent that closed every tab is graded on a blank one."""
        connection = self._connection
        await connection.call("Browser.getVersion")  # News of tabs arrives ahead of the reply.
        while not connection.tabs:
            await connection.call("Target.createTarget", url="about:blank")
            await connection.call("Browser.getVersion")
        self.check()
        tabs = [Tab(connection, session) for session in connection.tabs if not session.has_crashed]
        for tab in reversed(tabs[1:]):
            with suppress(PageError):  # It has just closed.
                if await tab.evaluate("document.visibilityState") == "visible":
                    return tab
        return tabs[0]

    async def show(self, html: str) -> None:
        self._connection.content = html
        await self._connection.call("Fetch.enable", patterns=[{"urlPattern": f"{CONTENT_URL}*"}])
        await (await self.front_tab()).goto(CONTENT_URL)

    async def cookie_names(self) -> set[str]:
        """Of every site, and HttpOnly ones too."""
        found = await (await self.front_tab())._call("Storage.getCookies")
        return {cookie["name"] for cookie in found["cookies"]}

    async def check_syntax(self, expression: str) -> None:
        tab = await self.front_tab()
        reply = await tab._call(
            "Runtime.compileScript", expression=expression, sourceURL="", persistScript=False
        )
        if details := reply.get("exceptionDetails"):
            raise PageError(f"{expression!r} is not JavaScript: {details['exception']['description']}")

    async def settle_typing(self, settle_screen: Callable[[], Awaitable[object]]) -> None:
        await settle_typing(self._connection, settle_screen)

    async def settle(self) -> bool:
        return await settle(self._connection, _SETTLE_SECONDS)

    def check(self) -> None:
        self._connection.check_tabs()


@asynccontextmanager
async def connected(
    dial: Callable[[], Awaitable[socket.socket]], death: Callable[[str], DaemonError]
) -> AsyncIterator[Chromium]:
    """`dial` connects to its debugging port. `death` makes the error which says that it has ended."""
    url = await _debugger_url(await dial())
    websocket = await connect(
        url, sock=await dial(), compression=None, max_size=None, ping_interval=None, open_timeout=None
    )
    # No grader reads the downloads, so any folder will do for them.
    connection = _Connection(websocket, death, Activity(Path("/")))
    listening = asyncio.create_task(connection.listen())
    try:
        await connection.attach(has_window=True)
        await Tab(connection, connection.tabs[0])._until_loaded()
        yield Chromium(connection)
    finally:
        await cancel_and_join(listening)
        connection.close()


async def _debugger_url(connection: socket.socket) -> str:
    reader, writer = await asyncio.open_connection(sock=connection)
    try:
        writer.write(b"GET /json/version HTTP/1.1\r\nHost: localhost\r\n\r\n")
        await reader.readuntil(b"/devtools/browser/")
        return "ws://localhost/devtools/browser/" + (await reader.readuntil(b'"'))[:-1].decode()
    finally:
        writer.transport.abort()
