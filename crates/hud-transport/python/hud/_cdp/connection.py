"""One WebSocket to a browser, on which any number of commands wait for their replies."""

import asyncio
import itertools
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn, TypeAlias

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed
from websockets.protocol import State

Message: TypeAlias = dict[str, Any]
# A message with a `result` or an `error`, or None if the connection was closed first.
Reply: TypeAlias = "asyncio.Future[Message | None]"


class Connection:
    """Matches replies to commands. Its owner runs `listen` in a task, and calls `close` once that has ended.

    A `session` is the id of one that was attached with `flatten`. None is the connection's own target.
    """

    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket
        self._ids = itertools.count(1)
        self._waiting: dict[int, tuple[str | None, Reply]] = {}
        self._is_closed = False

    @property
    def is_open(self) -> bool:
        """Whether neither end has closed it."""
        return not self._is_closed and self._socket.state is State.OPEN

    @asynccontextmanager
    async def request(
        self, method: str, params: Mapping[str, Any] | None = None, session: str | None = None
    ) -> AsyncIterator[Reply]:
        """Send a command, and give its future reply. One that comes after the block is dropped."""
        number, reply = next(self._ids), asyncio.get_running_loop().create_future()
        self._waiting[number] = session, reply
        try:
            if self._is_closed:
                reply.set_result(None)
            else:
                await self._write(number, method, params, session)
            yield reply
        finally:
            del self._waiting[number]

    async def tell(
        self, method: str, params: Mapping[str, Any] | None = None, session: str | None = None
    ) -> None:
        """Send a command, and drop its reply. Unlike `request`, it is safe in a handler of events."""
        await self._write(next(self._ids), method, params, session)

    async def listen(self, on_event: Callable[[Message, int], Awaitable[None]]) -> NoReturn:
        """Deliver replies, and pass each event to `on_event` with its size in bytes, all in order.

        Raises:
            ConnectionClosed: The connection has ended.
            ValueError, TypeError: The peer sent what is not CDP.
        """
        while True:
            data = await self._socket.recv(decode=False)
            if "id" in (message := json.loads(data.decode(errors="replace"))):
                if waiting := self._waiting.get(message["id"]):
                    _answer(waiting[1], message)
            elif "method" in message:
                await on_event(message, len(data))

    def fail(self, session: str, error: Message) -> None:
        """Answer with `error` the commands that wait on a session, since the browser never will."""
        for owner, reply in self._waiting.values():
            if owner == session:
                _answer(reply, {"error": error})

    def close(self) -> None:
        """Drop the connection, and wake every command that waits."""
        self._is_closed = True
        self._socket.transport.abort()
        for _, reply in self._waiting.values():
            _answer(reply, None)

    async def _write(
        self, number: int, method: str, params: Mapping[str, Any] | None, session: str | None
    ) -> None:
        command: Message = {"id": number, "method": method, "params": dict(params or {})}
        if session:
            command["sessionId"] = session
        with suppress(ConnectionClosed):  # `listen` raises it too, and then `close` tells every caller.
            await self._socket.send(json.dumps(command, allow_nan=False))


def _answer(reply: Reply, message: Message | None) -> None:
    if not reply.done():
        reply.set_result(message)
