"""Waiting for the browser to finish what an agent's last action began."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress

from hud._async.tasks import cancel_and_join
from hud.environment.browser.devtools import DevTools, PageError, Session
from hud.protocol.errors import DaemonError

# One step leads to the next after a gap: a click to its request, a response to its download.
_QUIET_SECONDS = 0.1
_TYPING_SECONDS = 300

# For the client of a screen that shows a browser, where a click shows at once and its page only later.
SCREEN_PACE = {"quiet": 0.3, "patience": 2.0}


async def settle_typing(devtools: DevTools, settle_screen: Callable[[], Awaitable[object]]) -> None:
    """Wait for as long as keys still reach a page, since a screen takes text far faster than a page does."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_TYPING_SECONDS):
            keys = None
            while keys != devtools.activity.keys:
                keys = devtools.activity.keys
                await settle_screen()


async def settle(devtools: DevTools, timeout: float) -> bool:
    """Wait for the navigations, requests and downloads in progress. False if they outlast `timeout`."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout), AsyncExitStack() as stack:
            await _until_quiet(devtools, stack)
            return True
    devtools.check()
    return False


async def _until_quiet(devtools: DevTools, stack: AsyncExitStack) -> None:
    activity, seen, freed = devtools.activity, None, set[str]()
    while True:
        for session in devtools.documents:
            if session.id not in freed:
                freed.add(session.id)
                await stack.enter_async_context(devtools.unblocked(session))
        loads = [asyncio.create_task(_until_loaded(devtools, session)) for session in devtools.documents]
        try:
            await asyncio.gather(*loads)
        finally:
            await cancel_and_join(*loads)
        # Events arrive ahead of the reply, and a browser that was just killed gives none.
        await devtools.call("Browser.getVersion")
        now = activity.changes, [session.id for session in devtools.documents]
        if now == seen and not activity.is_busy:
            return
        seen = now
        await asyncio.sleep(_QUIET_SECONDS)


async def _until_loaded(devtools: DevTools, session: Session) -> None:
    # Whether a closed or crashed tab matters is for `Browser.check` to say.
    with suppress(PageError, DaemonError):
        session.was_unresponsive = True
        with suppress(PageError):
            await devtools.call("Runtime.evaluate", session, expression="0")
        session.was_unresponsive = False
        await devtools.until_loaded(session)
