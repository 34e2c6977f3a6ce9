"""Pictures of a browser's front page, on a connection of their own."""

import asyncio
import base64
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from websockets.exceptions import ConnectionClosed, WebSocketException

from hud._async.tasks import cancel_and_join
from hud._cdp import Connection, Message
from hud.clients.cdp_endpoint import debugger_of
from hud.clients.tunnels import Tunnels
from hud.protocol.capability import Capability

_OPEN_SECONDS = 10
_FRAME_SECONDS = 1
_CAST = {"format": "jpeg", "quality": 80, "maxWidth": 1920, "maxHeight": 1920}


@dataclass(frozen=True)
class Shot:
    """A JPEG, and the width of its page in the pixels that clicks are given in."""

    file: bytes
    page_width: float


class PageCamera:
    """Takes each picture as the first frame of a screencast, since a screenshot holds up the agent's own.

    It changes nothing in the browser, and no failure of its own counts against the run. Its owner closes it.
    """

    def __init__(self, capability: Capability, tunnels: Tunnels) -> None:
        self._debugger = debugger_of(capability, tunnels, partial(tunnels.open, capability.name))
        self._path: str | None = None
        self._connection: Connection | None = None
        self._listening: list[asyncio.Task[None]] = []
        self._frames: asyncio.Queue[Message] = asyncio.Queue()

    async def shoot(self) -> Shot | None:
        """Give None if there is no picture to be had now, as when a dialog is open."""
        with suppress(OSError, WebSocketException):
            async with asyncio.timeout(_OPEN_SECONDS):
                connection = await self._follow_the_front()
            if connection:
                self._frames = asyncio.Queue()
                await connection.tell("Page.startScreencast", _CAST)
                try:
                    async with asyncio.timeout(_FRAME_SECONDS):
                        frame = await self._frames.get()
                finally:
                    await connection.tell("Page.stopScreencast")
                return Shot(base64.b64decode(frame["data"]), frame["metadata"]["deviceWidth"])
        return None

    async def aclose(self) -> None:
        await cancel_and_join(*self._listening)
        if self._connection:
            self._connection.close()
        self._path, self._connection, self._listening = None, None, []

    async def _follow_the_front(self) -> Connection | None:
        path = await self._debugger.front_path()
        if path != self._path or not (self._connection and self._connection.is_open):
            await self.aclose()
            if path:
                self._path, self._connection = path, Connection(await self._debugger.open(path))
                self._listening = [asyncio.create_task(self._listen(self._connection))]
        return self._connection

    async def _listen(self, connection: Connection) -> None:
        async def keep(event: Message, _size: int) -> None:
            if event["method"] == "Page.screencastFrame":
                self._frames.put_nowait(event["params"])

        with suppress(ConnectionClosed, ValueError, TypeError):
            await connection.listen(keep)
