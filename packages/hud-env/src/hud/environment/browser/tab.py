"""A tab, as a template uses it to set a task up and to grade it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from hud._async.tasks import cancel_and_join
from hud.environment.browser.devtools import DevTools, PageError, Session
from hud.protocol.errors import DaemonError

DEFAULT_TIMEOUT = 60.0

_SETTLE_SECONDS = 10
_REPLY_SECONDS = 1
_SHOW_SECONDS = 3


class Tab:
    """One of a browser's tabs, as `Browser.tabs` gives them."""

    def __init__(self, devtools: DevTools, session: Session) -> None:
        self._devtools = devtools
        self._session = session

    async def url(self) -> str:
        """The address that the browser shows, which a script can't fake for another origin."""
        found = await self._devtools.call("Target.getTargetInfo", targetId=self._session.target_id)
        return str(found["targetInfo"]["url"])

    async def goto(self, url: str, *, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Bring the tab to the front, go to `url`, and wait for the page to load.

        Args:
            url: The address, with its scheme.
            timeout: The seconds to wait, or None for no limit.

        Raises:
            PageError: The page could not be loaded, or the tab was closed.
            TimeoutError: It did not load in time.
        """
        answered = self._session.dialogs_answered
        patience = _SETTLE_SECONDS if self._session.dialog == "beforeunload" else _REPLY_SECONDS
        async with self._in_use("the page did not load", timeout):
            # Chromium loses a navigation that begins before the page has heard that its tab won't be closed.
            if self._session.dialogs_answered:
                with suppress(DaemonError):  # A crash, from which navigating revives it.
                    await self._replies(patience)
            await self._devtools.call("Target.activateTarget", targetId=self._session.target_id)
            reason = (await self._devtools.navigate(self._session, url)).get("errorText")
            # The answer to a "Leave site?" from before may arrive late, and cancel this navigation too.
            if reason == "net::ERR_ABORTED" and self._session.dialogs_answered > answered:
                reason = (await self._devtools.navigate(self._session, url)).get("errorText")
            if reason:
                if url.startswith("file:"):
                    reason += "; a file must be within the browser's `readable`"
                raise PageError(f"{url.partition('?')[0]} did not load: {reason}")
            await self._devtools.until_loaded(self._session)
        if self._devtools.has_window:
            await self._until_it_takes_input()

    async def evaluate(self, expression: str, *, timeout: float | None = DEFAULT_TIMEOUT) -> Any:
        """Run a JavaScript expression in the page, once that has loaded.

        Args:
            expression: The code. If it gives a promise, that is awaited.
            timeout: The seconds to wait, or None for no limit.

        Returns:
            Its value, as JSON would carry it.

        Raises:
            PageError: The script threw, or the tab was closed.
            TimeoutError: It gave no value in time.
        """
        async with self._in_use("the script gave no value", timeout):
            if await self._becomes_ready():
                return await self._devtools.evaluate(self._session, expression)
            with suppress(PageError):
                await self._call("Page.stopLoading")
            await self._stop_script()
            # A timer may start the script again at any moment.
            guard = asyncio.create_task(self._keep_stopping_scripts())
            try:
                return await self._devtools.evaluate(self._session, expression)
            finally:
                await cancel_and_join(guard)

    @asynccontextmanager
    async def _in_use(self, failure: str, timeout: float | None) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(timeout), self._devtools.unblocked(self._session):
                yield
        except TimeoutError:
            raise TimeoutError(f"{failure} within {timeout:g} s") from None

    async def _becomes_ready(self) -> bool:
        """An agent's last click may have begun a navigation, or a script that never ends."""
        session = self._session
        # A script that has outlasted `settle` is not waited for a second time.
        is_suspect = session.was_unresponsive and not self._devtools.activity.is_navigating(session.id)
        if is_suspect and not await self._replies():
            return False
        session.was_unresponsive = False
        with suppress(TimeoutError):
            async with asyncio.timeout(_SETTLE_SECONDS):
                await self._devtools.until_loaded(self._session)
                return True
        return False

    async def _replies(self, seconds: float = _REPLY_SECONDS) -> bool:
        try:
            with suppress(PageError):
                async with asyncio.timeout(seconds):
                    await self._call("Runtime.evaluate", expression="0")
        except TimeoutError:
            return False
        return True

    async def _stop_script(self) -> None:
        with suppress(PageError, TimeoutError):
            async with asyncio.timeout(_REPLY_SECONDS):
                await self._call("Runtime.terminateExecution")

    async def _keep_stopping_scripts(self) -> None:
        with suppress(DaemonError):  # The call that this guards reports it.
            while True:
                if await self._replies():
                    await asyncio.sleep(_REPLY_SECONDS)
                else:
                    await self._stop_script()

    async def _until_it_takes_input(self) -> None:
        with suppress(PageError, TimeoutError):  # The page is busy, hidden, or on its way to another.
            async with asyncio.timeout(_SHOW_SECONDS):
                # A window that opened on a blank page has left the keyboard in its address bar.
                await self._call("Page.bringToFront")
                # It drops the clicks on a page that it has not drawn yet, which a screenshot waits for.
                await self._call("Page.captureScreenshot", format="jpeg", quality=0, optimizeForSpeed=True)

    async def _call(self, method: str, /, **params: Any) -> dict[str, Any]:
        return await self._devtools.call(method, self._session, **params)
