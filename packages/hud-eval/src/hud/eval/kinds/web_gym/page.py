"""The page that a web gym's built-in steps set up and grade."""

import base64
from typing import Any
from urllib.parse import urlsplit

from hud.environment.browser.chromium import Chromium
from hud.environment.browser.devtools import PageError
from hud.environment.browser.storage import State, load_state
from hud.environment.browser.tab import Tab

# A page needs an origin for its cookies and storage. A data: URL has none, and would hold the page's text.
CONTENT_URL = "http://task.localhost/"


class Page:
    """Whatever a Chromium's graded tab holds at the moment."""

    def __init__(self, chromium: Chromium) -> None:
        self._chromium = chromium
        self._devtools = chromium.devtools
        self._content = ""

    async def tab(self) -> Tab:
        """The graded tab, which may be another at each call."""
        return await self._chromium.graded_tab()

    async def show(self, html: str) -> None:
        """Go to `CONTENT_URL`, and from now on answer the browser's requests for it with `html`."""
        self._content = html
        self._devtools.handlers["Fetch.requestPaused", ""] = self._serve_content
        await self._devtools.call("Fetch.enable", patterns=[{"urlPattern": f"{CONTENT_URL}*"}])
        await (await self.tab()).goto(CONTENT_URL)

    async def load(self, state: State) -> None:
        """Add saved logins to the browser's."""
        await load_state(self._devtools, state)

    async def cookie_names(self) -> set[str]:
        """The names of every site's cookies, HttpOnly ones too."""
        return {cookie["name"] for cookie in (await self._call("Storage.getCookies"))["cookies"]}

    async def check_syntax(self, expression: str) -> None:
        """Raise `PageError` if it is not JavaScript, without running it."""
        reply = await self._call(
            "Runtime.compileScript", expression=expression, sourceURL="", persistScript=False
        )
        if details := reply.get("exceptionDetails"):
            raise PageError(f"{expression!r} is not JavaScript: {details['exception']['description']}")

    async def _call(self, method: str, /, **params: Any) -> dict[str, Any]:
        return await self._devtools.call(method, await self._chromium.graded_session(), **params)

    async def _serve_content(self, paused: dict[str, Any]) -> None:
        is_found = urlsplit(paused["request"]["url"]).path == "/"
        await self._devtools.tell(
            "Fetch.fulfillRequest",
            requestId=paused["requestId"],
            responseCode=200 if is_found else 404,
            responseHeaders=[{"name": "Content-Type", "value": "text/html; charset=utf-8"}],
            body=base64.b64encode(self._content.encode(errors="replace") if is_found else b"404").decode(),
        )
