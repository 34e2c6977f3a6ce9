"""The daemon behind `env.browser()`."""

import json
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from hud._process import find_program, temp_dir
from hud.environment.browser import headless_shell
from hud.environment.browser.confinement import confined, find_bubblewrap
from hud.environment.browser.devtools import PageError
from hud.environment.browser.folder import BrowserFolder
from hud.environment.browser.session import SCREEN_VARIABLES, BrowserOptions, BrowserSession, running_browser
from hud.environment.browser.settling import SCREEN_PACE
from hud.environment.browser.storage import Source, load_state, read_state, saved_state
from hud.environment.browser.switches import check_args
from hud.environment.browser.tab import DEFAULT_TIMEOUT, Tab
from hud.environment.desktop import Desktop
from hud.protocol.capability import Capability
from hud.protocol.errors import DaemonError, KnownFaultError
from hud.sandbox.host import host_sandbox, plan_for_programs

_PROGRAMS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
_KEY_GAP_SECONDS = 2


def find_chromium(executable: str | None = None) -> Path:
    """Give the path of `executable`, or else of the Chromium that is installed, or raise `DaemonError`."""
    names = [executable] if executable else _PROGRAMS
    return Path(find_program(*names, install="apt-get install chromium")).absolute()


class Browser:
    """Chromium with a fresh profile, made by `env.browser()`. It starts and ends with its environment.

    Args:
        name: The capability's name.
        url: The page to open at the start.
        size: The width and height of a page, or of the window if there is one.
        headless: If false, it is shown on the desktop that was declared last, or on `DISPLAY`.
        executable: The browser's program, if not the Chromium or Chrome that is installed.
        args: More of Chromium's switches.
        env: More variables for it.
        readable: The only files and folders of this machine that it may open.
        isolate: Whether to hide the rest of this machine from it, where bubblewrap works.
        require_isolation: Whether it is an error, and not a warning, if that can't be done.
        storage_state: Saved logins to start with, as `load_storage_state` takes them.

    Raises:
        ValueError, TypeError: An option is malformed, or contradicts another.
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
        storage_state: Source | None = None,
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
        self._storage_state = None if storage_state is None else read_state(storage_state)
        self._desktop: Desktop | None = None
        self._running: BrowserSession | None = None

    @property
    def downloads(self) -> Path:
        """The folder where downloads land. It is removed with the profile."""
        return self._live.folder.downloads

    async def tabs(self) -> list[Tab]:
        """The open tabs, oldest first."""
        chromium = self._live.chromium
        return [Tab(chromium.devtools, session) for session in await chromium.tabs()]

    async def goto(self, url: str, *, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Go to `url` in the oldest tab. The arguments and errors are those of `Tab.goto`."""
        await (await self._live.chromium.graded_tab()).goto(url, timeout=timeout)

    async def evaluate(self, expression: str, *, timeout: float | None = DEFAULT_TIMEOUT) -> Any:
        """Run JavaScript in the oldest tab. The arguments, value and errors are those of `Tab.evaluate`."""
        return await (await self._live.chromium.graded_tab()).evaluate(expression, timeout=timeout)

    async def load_storage_state(self, state: Source) -> None:
        """Add saved logins to the browser's: cookies, and each site's local storage.

        Args:
            state: A file in the form of Playwright's `storage_state`, or its content as a dict.

        Raises:
            ValueError: It can't be read, or has IndexedDB.
            PageError: The browser refuses a part of it.
        """
        await load_state(self._live.chromium.devtools, read_state(state))

    async def storage_state(self, path: str | os.PathLike[str] | None = None) -> dict[str, Any]:
        """Give the browser's logins in that form. With `path`, also write them to a private file there."""
        state = await saved_state(self._live.chromium.devtools)
        if path is not None:
            Path(path).touch(mode=0o600)
            Path(path).write_text(json.dumps(state, indent=2))
        return state

    async def settle(self, timeout: float = 5) -> bool:
        """Wait for the navigations, requests and downloads in progress. This is done before each grading.

        On a desktop, it first waits for the keys that are still reaching a page.

        Args:
            timeout: The seconds to wait, after those keys.

        Returns:
            False if the browser is still busy by then.
        """
        settle_screen = partial(self._desktop.settle, _KEY_GAP_SECONDS) if self._desktop else None
        try:
            return await self._live.chromium.settle(timeout, settle_screen)
        except DaemonError:
            if self._live.is_closed:
                return True
            raise

    def check(self) -> None:
        """Raise `DaemonError` if Chromium has died, or all its tabs have crashed."""
        if self._running:
            self._running.check()

    async def incidents(self) -> list[KnownFaultError]:
        """Report it if the agent has closed the browser. The environment asks this around each grading."""
        return await self._running.incidents() if self._running else []

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Capability]:
        """Run Chromium while the block does, and give its capability once it is ready."""
        if self._running:
            raise RuntimeError(f"the browser {self.name!r} is running already")
        async with AsyncExitStack() as stack:
            folder = BrowserFolder(await stack.enter_async_context(temp_dir("hud-browser-")))
            screen = self._desktop._live if self._desktop else None  # noqa: SLF001 (not for authors)
            options, is_isolated = await self._options(folder)
            if screen:  # So that the desktop settles only once the browser has.
                sandbox = screen.sandbox
            else:
                plan = plan_for_programs(f"the guest of browser {self.name!r}")
                sandbox = await stack.enter_async_context(host_sandbox(plan))
            session = await stack.enter_async_context(running_browser(sandbox, folder, options, screen))
            self._running = session
            stack.callback(setattr, self, "_running", None)
            if self._storage_state:
                await load_state(session.chromium.devtools, self._storage_state)
            if self._url:
                try:
                    await self.goto(self._url)
                except (PageError, TimeoutError) as error:
                    name = session.program.name
                    raise DaemonError(f"{name} could not open its start page: {error}") from error
            params = {**session.capability.params, "isolation": "bwrap" if is_isolated else "none"}
            yield replace(session.capability, params=params)

    @property
    def _live(self) -> BrowserSession:
        if self._running is None:
            raise RuntimeError(f"the browser {self.name!r} is not running; use it in a template or a hook")
        return self._running

    def _show_on_last_desktop(self, daemons: Iterable[object]) -> None:
        if not self._headless and "DISPLAY" not in self._env:
            self._desktop = next((it for it in reversed(list(daemons)) if isinstance(it, Desktop)), None)
            if self._desktop:
                self._desktop._pace = SCREEN_PACE  # noqa: SLF001 (not for authors)

    async def _options(self, folder: BrowserFolder) -> tuple[BrowserOptions, bool]:
        """How to start it on this machine, and whether that isolates it."""
        executable = find_chromium(self._executable)
        if missing := [path for path in self._readable if not path.exists()]:
            raise DaemonError(
                f"the browser {self.name!r} lists {missing[0]} as readable, which doesn't exist"
            )
        variables, readable = self._env, list(self._readable)
        if not self._headless:
            screen = self._desktop.env if self._desktop else os.environ
            variables = {k: v for k, v in screen.items() if k in SCREEN_VARIABLES} | variables
            if "DISPLAY" not in variables:
                raise DaemonError(
                    f"the browser {self.name!r} has headless=False, and no screen to show it on; "
                    "declare env.desktop() before it, or set DISPLAY"
                )
            display = filter(None, ["/tmp/.X11-unix", variables.get("XAUTHORITY")])
            readable += filter(Path.exists, map(Path, display))
        bwrap = await find_bubblewrap(required=self._require_isolation) if self._isolate else None
        command = confined(bwrap, executable.resolve(), folder.path, readable) if bwrap else [str(executable)]
        is_shell = headless_shell.is_headless_shell(str(executable))
        options = BrowserOptions(
            self.name,
            command,
            self._size,
            self._headless,
            args=[*headless_shell.SWITCHES * is_shell, *self._args],
            is_shell=is_shell,
            env=variables,
            readable=self._readable,
            downloads=folder.downloads,
        )
        return options, bwrap is not None


def _is_size(size: object) -> bool:
    return isinstance(size, tuple | list) and len(size) == 2 and all(type(n) is int and n > 0 for n in size)
