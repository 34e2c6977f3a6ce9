"""The dialogs of tabs that a page opens.

Such a dialog also blocks the page that opened its tab, and only a session that saw it open can close it. So a
connection to the browser itself attaches to each new tab before any of its scripts run.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from websockets.exceptions import ConnectionClosed, InvalidHandshake

from hud._async.tasks import cancel_and_join
from hud._cdp import Connection, Debugger, Message

_CONNECT_SECONDS = 30
_ATTACH = {"autoAttach": True, "flatten": True, "waitForDebuggerOnStart": True, "filter": [{"type": "page"}]}


class Popups:
    """Knows which tabs show a dialog, from `start` until `close`."""

    def __init__(self) -> None:
        self._connection: Connection | None = None
        self._listening: list[asyncio.Task[None]] = []
        self._targets: dict[str, str] = {}
        self._dialogs: dict[str, Message] = {}

    async def start(self, debugger: Debugger) -> None:
        """Attach to every tab from now on, unless the browser offers only its one page."""
        with suppress(OSError, InvalidHandshake, KeyError):
            async with asyncio.timeout(_CONNECT_SECONDS):
                self._connection = Connection(await debugger.open(await debugger.browser_path()))
            self._listening.append(asyncio.create_task(self._listen(self._connection)))
            await self._connection.tell("Target.setAutoAttach", _ATTACH)

    async def accept_dialogs(self, but_in: Collection[str]) -> list[Message]:
        """Accept the dialogs of all tabs but these targets, and return the fields of each."""
        open_now = {it: fields for it, fields in self._dialogs.items() if self._targets.get(it) not in but_in}
        for session, fields in open_now.items():
            assert self._connection is not None
            self._dialogs.pop(session, None)
            await self._connection.tell("Page.handleJavaScriptDialog", acceptance(fields), session)
        return list(open_now.values())

    async def close(self) -> None:
        await cancel_and_join(*self._listening)
        if self._connection:
            self._connection.close()

    async def _listen(self, connection: Connection) -> None:
        with suppress(ConnectionClosed, ValueError, TypeError):  # The tool's own connection hears of it too.
            await connection.listen(self._follow)

    async def _follow(self, event: Message, _size: int) -> None:
        assert self._connection is not None
        fields, session = event.get("params", {}), event.get("sessionId", "")
        match event["method"]:
            case "Target.attachedToTarget":
                self._targets[fields["sessionId"]] = fields["targetInfo"]["targetId"]
                for method in ("Page.enable", "Runtime.runIfWaitingForDebugger"):
                    await self._connection.tell(method, session=fields["sessionId"])
            case "Target.detachedFromTarget":
                self._targets.pop(fields["sessionId"], None)
                self._dialogs.pop(fields["sessionId"], None)
            case "Page.javascriptDialogOpening":
                self._dialogs[session] = fields
            case "Page.javascriptDialogClosed":
                self._dialogs.pop(session, None)


def acceptance(dialog: Message) -> Message:
    """The parameters that accept a dialog, with the text that it offers."""
    return {"accept": True, "promptText": dialog.get("defaultPrompt", "")}
