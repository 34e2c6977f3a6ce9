"""The daemon behind `env.browser()`."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from websockets.exceptions import WebSocketException

from hud._async.tasks import cancel_and_join
from hud._process import Program, find_program, supervised
from hud.environment.browser.activity import Activity
from hud.environment.browser.confinement import confined, find_bubblewrap
from hud.environment.browser.devtools import DevTools, PageError
from hud.environment.browser.home import Home, fresh_home
from hud.environment.browser.settling import SCREEN_PACE, settle, settle_typing
from hud.environment.browser.switches import check_args, switches
from hud.environment.browser.tab import DEFAULT_TIMEOUT, Tab
from hud.environment.desktop import Desktop
from hud.protocol.capability import Capability
from hud.protocol.errors import DaemonError

_PROGRAMS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
_KEY_GAP_SECONDS = 2


@dataclass(frozen=True)
class _Running:
    home: Home
    program: Program
    devtools: DevTools


class Browser:
    """Made by `env.browser()`. It starts and ends with its environment.

    `size` is that of a page, or of the window if there is one. `url` is opened at the start. `args` are
    more switches, and `env` more variables. Of this machine's files, only `readable` ones can be opened.
    """

    def __init__(
        self,
        name: str = "browser",
        *,
        url: str | None = None,
        size: tuple[int, int] = (1280, 800),
        headless: bool = True,
        executable: str | os.PathLike[str] | None = None,
        args: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        readable: Iterable[str | os.PathLike[str]] = (),
        isolate: bool = True,
        require_isolation: bool = False,
    ) -> None:
        if url is not None and not (isinstance(url, str) and urlsplit(url).scheme):
            raise ValueError(f"url needs a scheme, as in http://127.0.0.1:8000, unlike {url!r}")
        if not _is_size(size):
            raise ValueError(f"size is a width and a height in pixels, as in (1280, 800), not {size!r}")
        if isinstance(readable, str | os.PathLike):
            raise TypeError(f"readable takes a list, as in readable=[{os.fspath(readable)!r}]")
        if require_isolation and not isolate:
            raise ValueError("require_isolation=True contradicts isolate=False")
        self.name = name
        self._url = url
        self._size = size
        self._headless = headless
        self._executable = None if executable is None else os.fspath(executable)
        self._args = check_args(args)
        self._env = dict(env or {})
        self._readable = [Path(os.path.normpath(Path(path).absolute())) for path in readable]
        self._isolate = isolate
        self._require_isolation = require_isolation
        self._desktop: Desktop | None = None
        self._running: _Running | None = None

    @property
    def downloads(self) -> Path:
        """The folder where downloads land. It is removed with the profile."""
        return self._live.home.downloads

    async def tabs(self) -> list[Tab]:
        """The open tabs, oldest first."""
        devtools = self._live.devtools
        await devtools.call("Browser.getVersion")  # News of tabs arrives ahead of the reply.
        return [Tab(devtools, session) for session in devtools.tabs]

    async def goto(self, url: str, *, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """`Tab.goto` in the oldest tab."""
        await (await self._oldest_tab()).goto(url, timeout=timeout)

    async def evaluate(self, expression: str, *, timeout: float | None = DEFAULT_TIMEOUT) -> Any:
        """`Tab.evaluate` in the oldest tab."""
        return await (await self._oldest_tab()).evaluate(expression, timeout=timeout)

    async def settle(self, timeout: float = 5) -> bool:
        """Wait for the navigations, requests and downloads in progress. This is done before each grading.

        Gives False if the browser is still busy after `timeout`. On a desktop, it first waits for the keys
        that are still reaching a page.
        """
        if desktop := self._desktop:
            await settle_typing(self._live.devtools, lambda: desktop.settle(_KEY_GAP_SECONDS))
        return await settle(self._live.devtools, timeout)

    def check(self) -> None:
        if running := self._running:
            running.program.check()
            running.devtools.check_tabs()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Capability]:
        if self._running:
            raise RuntimeError(f"the browser {self.name!r} is running already")
        async with AsyncExitStack() as stack:
            home = await stack.enter_async_context(fresh_home(self._readable))
            command, variables, is_isolated = await self._plan(home)
            windows = await self._desktop._windows() if self._desktop else {}
            program = await stack.enter_async_context(
                supervised(f"Chromium (capability {self.name!r})", command, env=variables, cwd=home.path)
            )
            devtools = await program.until(lambda: _attach(home, program))
            stack.callback(devtools.close)
            stack.push_async_callback(cancel_and_join, asyncio.create_task(devtools.listen()))
            self._running = _Running(home, program, devtools)
            stack.callback(setattr, self, "_running", None)
            await program.until(self._prepare)
            if self._desktop:
                self._desktop._wait_also_for(program)
                await self._desktop._await_window(program, "", windows, DEFAULT_TIMEOUT)
            if self._url:
                try:
                    await self.goto(self._url)
                except (PageError, TimeoutError) as error:
                    raise DaemonError(f"{program.name} could not open its start page: {error}") from error
            # Chromium builds debugger URLs from the request's Host, so they suit either end of a tunnel.
            address = urlsplit(await home.debugger_url() or "").netloc
            isolation = "bwrap" if is_isolated else "none"
            yield Capability(self.name, "cdp/1.3", f"http://{address}", {"isolation": isolation})

    @property
    def _live(self) -> _Running:
        if self._running is None:
            raise RuntimeError(f"the browser {self.name!r} is not running; use it in a template or a hook")
        return self._running

    def _show_on_last_desktop(self, daemons: Iterable[object]) -> None:
        if not self._headless and "DISPLAY" not in self._env:
            self._desktop = next((it for it in reversed(list(daemons)) if isinstance(it, Desktop)), None)
            if self._desktop:
                self._desktop._pace = SCREEN_PACE

    async def _plan(self, home: Home) -> tuple[list[str], dict[str, str], bool]:
        """The command, its variables, and whether it is isolated."""
        names = [self._executable] if self._executable else _PROGRAMS
        executable = Path(find_program(*names, install="apt-get install chromium")).absolute()
        if missing := [path for path in self._readable if not path.exists()]:
            raise DaemonError(
                f"the browser {self.name!r} lists {missing[0]} as readable, which doesn't exist"
            )
        variables, readable = home.variables() | self._env, list(self._readable)
        if not self._headless:
            screen = self._desktop.env if self._desktop else os.environ
            variables = {k: v for k, v in screen.items() if k in ("DISPLAY", "XAUTHORITY")} | variables
            if "DISPLAY" not in variables:
                raise DaemonError(
                    f"the browser {self.name!r} has headless=False, and no screen to show it on; "
                    "declare env.desktop() before it, or set DISPLAY"
                )
            display = filter(None, ["/tmp/.X11-unix", variables.get("XAUTHORITY")])
            readable += filter(Path.exists, map(Path, display))
        bwrap = await find_bubblewrap(required=self._require_isolation) if self._isolate else None
        command = confined(bwrap, executable.resolve(), home.path, readable) if bwrap else [str(executable)]
        command += switches(home.profile, self._size, headless=self._headless, args=self._args)
        return command, variables, bwrap is not None

    async def _prepare(self) -> Tab:
        await self._live.devtools.attach(has_window=not self._headless)
        tabs = await self.tabs()
        await tabs[0]._until_loaded()
        if self._headless:
            await tabs[0]._resize(*self._size)
        return tabs[0]

    async def _oldest_tab(self) -> Tab:
        # An agent that closed every tab is graded on a blank one.
        while not (tabs := await self.tabs()):
            await self._live.devtools.call("Target.createTarget", url="about:blank")
        return tabs[0]


def _is_size(size: object) -> bool:
    return isinstance(size, tuple | list) and len(size) == 2 and all(type(n) is int and n > 0 for n in size)


async def _attach(home: Home, program: Program) -> DevTools | None:
    if url := await home.debugger_url():
        with suppress(OSError, WebSocketException):
            return await DevTools.connect(url, program.error, Activity(home.downloads))
    return None
