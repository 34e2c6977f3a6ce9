"""`hud view` in a process of its own, and Chromium to look at it."""

import asyncio
import contextlib
import json
import re
import subprocess
import urllib.error
import urllib.request
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

from playwright.async_api import Error, async_playwright, expect

from hud.environment.browser.switches import switches
from tests.capabilities.browsers import chromium
from tests.support.programs import HUD

expect.set_options(timeout=30_000)
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Viewer:
    def __init__(self, url):
        self.url, parts = url, urlsplit(url)
        self.port, self.origin = parts.port, f"http://{parts.netloc}"
        (self.token,) = parse_qs(parts.query)["token"]

    def link(self, fragment=""):
        return f"{self.origin}/?token={self.token}#{fragment}"

    def request(self, path, headers=None, method="GET"):
        """The status, headers and body, for a path as it is given."""
        try:
            response = _DIRECT.open(
                urllib.request.Request(self.origin + path, None, headers or {}, method=method)
            )
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.headers, response.read()

    def api(self, path, **params):
        return f"/api{path}?{urlencode({**params, 'token': self.token})}"

    async def get(self, path, status=200, **params):
        got, _, body = await asyncio.to_thread(self.request, self.api(path, **params))
        assert got == status, body
        return json.loads(body)

    async def until(self, path, condition, **params):
        """The first answer that meets the condition."""
        async with asyncio.timeout(60):
            while True:
                status, _, body = await asyncio.to_thread(self.request, self.api(path, **params))
                if status == 200 and condition(answer := json.loads(body)):
                    return answer
                await asyncio.sleep(0.05)


@contextlib.contextmanager
def viewing(*arguments, **options):
    command = [*HUD, "view", *map(str, arguments), "--no-open"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, **options) as process:
        try:
            url = process.stdout.readline().strip()
            assert url, process.stderr.read()
            yield Viewer(url)
        finally:
            process.terminate()
            errors = process.communicate()[1]
        assert errors in ("", "Press Ctrl-C to stop.\n"), errors


@contextlib.asynccontextmanager
async def browser():
    """With the switches that keep Chromium from making requests of its own."""
    own = ("--remote-debugging", "--user-data-dir", "--window-size", "about:")
    args = [it for it in switches(Path(), (0, 0), headless=False, args=()) if not it.startswith(own)]
    async with async_playwright() as playwright:
        async with await playwright.chromium.launch(executable_path=chromium(), args=args) as launched:
            yield launched


@contextlib.asynccontextmanager
async def open_page(launched, **options):
    """It fails on any error in the console, and on a request to anywhere else.

    `page.problems` may be cleared of those that a test expects.
    """
    async with await launched.new_context(
        **{"viewport": {"width": 1366, "height": 768}, **options}
    ) as context:
        page = await context.new_page()
        problems = page.problems = []
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error.stack or error.message))
        local = ("http://127.0.0.1:", "data:")
        page.on("request", lambda request: request.url.startswith(local) or problems.append(request.url))
        page.goto, page.reload = _patient(page.goto), _patient(page.reload)
        try:
            yield page
        finally:
            # Other tests' containers cause these, and the page asks again.
            assert not [it for it in problems if "ERR_NETWORK_CHANGED" not in it], problems


def _patient(navigate):
    """The page itself may be lost to a change of network, or reload itself after one."""

    async def again(*arguments):
        try:
            return await navigate(*arguments)
        except Error as error:
            if not re.search("ERR_NETWORK_CHANGED|interrupted by another navigation", error.message):
                raise
            return await navigate(*arguments)

    return again
