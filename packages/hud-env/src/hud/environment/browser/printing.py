"""Cancelling print previews. A page that calls `print()` is paused until its preview closes."""

import asyncio
from collections.abc import Callable
from typing import Any

from hud._cdp import Connection

_URL = "chrome://print/"
_POLL_SECONDS = 0.1
# This is the Cancel button. Closing the preview's target instead would leave the page paused.
_CANCEL = "globalThis.isCancelled ??= (chrome.send('dialogClose'), true)"


class PrintPreviews:
    """A browser's print previews. `is_tab` tells, by a target's id, a tab that merely has their address."""

    def __init__(self, connection: Connection, is_tab: Callable[[str], bool]) -> None:
        self._connection = connection
        self._is_tab = is_tab
        self._targets: set[str] = set()

    def __contains__(self, target_id: str) -> bool:
        return target_id in self._targets

    async def keep_cancelling(self) -> None:
        """Cancel those that are open and each that opens, asking again if one had yet to load."""
        while True:
            for target in (await self._ask("Target.getTargets")).get("targetInfos", ()):
                if target["url"] == _URL and not self._is_tab(target["targetId"]):
                    await self._cancel(target["targetId"])
            await asyncio.sleep(_POLL_SECONDS)

    async def _cancel(self, target_id: str) -> None:
        self._targets.add(target_id)
        attached = await self._ask("Target.attachToTarget", targetId=target_id, flatten=True)
        if session := attached.get("sessionId"):
            await self._connection.tell("Runtime.evaluate", {"expression": _CANCEL}, session)

    async def _ask(self, method: str, **params: Any) -> dict[str, Any]:
        """A command's result, which is empty if the preview or the browser has gone."""
        async with self._connection.request(method, params) as reply:
            return dict((await reply or {}).get("result", {}))
