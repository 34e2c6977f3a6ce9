"""A running Chromium as its environment drives it, whether it is on this machine or in a container."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Literal

from hud._async.tasks import cancel_and_join
from hud._cdp import Connection, Debugger
from hud.environment.browser.activity import Activity
from hud.environment.browser.devtools import DevTools, PageError, Session
from hud.environment.browser.settling import settle, settle_typing
from hud.environment.browser.tab import Tab
from hud.protocol.errors import DaemonError

_RESIZE_SECONDS = 2
_PAGE_SIZE = "[innerWidth, innerHeight]"
_IS_SHOWN_AND_FOCUSED = "[!document.hidden, document.hasFocus()]"


class Chromium:
    """A browser that `connected` has attached to.

    `graded` is the tab that tasks are set up and graded in: the `oldest`, or the one in `front`, which is
    what a screen shows.
    """

    def __init__(self, devtools: DevTools, graded: Literal["oldest", "front"]) -> None:
        self.devtools = devtools
        self._graded = graded

    async def tabs(self) -> list[Session]:
        """The open tabs, oldest first."""
        await self.devtools.call("Browser.getVersion")  # News of tabs arrives ahead of the reply.
        return self.devtools.tabs

    async def graded_session(self) -> Session:
        """The session of the graded tab. An agent that closed every tab is graded on a blank one."""
        while not (tabs := await self.tabs()):
            await self.devtools.call("Target.createTarget", url="about:blank")
        if self._graded == "oldest":
            return tabs[0]
        self.check()
        tabs = [session for session in tabs if not session.has_crashed]
        if len(tabs) == 1:
            return tabs[0]
        shown = []  # Each window shows a tab, even a window that another covers.
        for session in reversed(tabs):
            with suppress(PageError):  # It has just closed.
                is_shown, has_focus = await Tab(self.devtools, session).evaluate(_IS_SHOWN_AND_FOCUSED)
                if is_shown and has_focus:
                    return session
                if is_shown:
                    shown.append(session)
        return (shown or tabs)[0]

    async def graded_tab(self) -> Tab:
        """The tab of `graded_session`."""
        return Tab(self.devtools, await self.graded_session())

    async def resize_page(self, width: int, height: int) -> None:
        """Give the graded tab's page this size, by adding that of the window's toolbars."""
        devtools, session = self.devtools, await self.graded_session()
        window = await devtools.call("Browser.getWindowForTarget", targetId=session.target_id)
        inner_width, inner_height = await devtools.evaluate(session, _PAGE_SIZE)
        bounds = {
            "width": window["bounds"]["width"] + width - inner_width,
            "height": window["bounds"]["height"] + height - inner_height,
        }
        await devtools.call("Browser.setWindowBounds", windowId=window["windowId"], bounds=bounds)
        with suppress(TimeoutError):  # A window has a least size.
            async with asyncio.timeout(_RESIZE_SECONDS):
                while await devtools.evaluate(session, _PAGE_SIZE) != [width, height]:
                    await asyncio.sleep(0.01)

    async def settle(
        self, timeout: float = 5, settle_screen: Callable[[], Awaitable[object]] | None = None
    ) -> bool:
        """Wait for what the agent's last action began. False if it is still busy after `timeout`.

        `settle_screen` waits for the screen that shows it, whose keys have yet to reach a page.
        """
        if settle_screen:
            await settle_typing(self.devtools, settle_screen)
        return await settle(self.devtools, timeout)

    def check(self) -> None:
        """Raise if it has ended, or every tab has crashed. While one tab works, the agent has a browser."""
        self.devtools.check()
        if (tabs := self.devtools.tabs) and all(session.has_crashed for session in tabs):
            self.devtools.check(tabs[0])


@asynccontextmanager
async def connected(
    debugger: Debugger,
    *,
    graded: Literal["oldest", "front"],
    has_window: bool,
    death: Callable[[str], DaemonError],
    downloads: Path | None = None,
) -> AsyncIterator[Chromium]:
    """Attach to a Chromium that has just started, and wait until its first tab has loaded.

    Args:
        debugger: Its debugging port.
        graded: As for `Chromium`.
        has_window: Whether it is shown on a screen.
        death: Makes the error which says that it did something fatal.
        downloads: Where a grader will look for downloads, if one will.
    """
    connection = Connection(await debugger.open(await debugger.browser_path()))
    devtools = DevTools(connection, death, Activity(downloads), has_window=has_window)
    listening = asyncio.create_task(devtools.listen())
    try:
        await devtools.attach()
        await devtools.until_loaded(devtools.tabs[0])
        yield Chromium(devtools, graded)
    finally:
        connection.close()
        await cancel_and_join(listening)
