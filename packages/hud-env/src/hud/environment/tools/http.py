"""A small HTTP server for an ASGI application, on a loopback port and behind a bearer token.

uvicorn is made to own a process: it takes the signals, sets up logging, and polls to start and stop.
"""

import asyncio
import json
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Any

import h11
from starlette.types import ASGIApp, Message

from hud._async.tasks import cancel_and_join
from hud.protocol.errors import INVALID_REQUEST

MAX_REQUEST_BYTES = 64 * 1024 * 1024
_READ_BYTES = 256 * 1024


@asynccontextmanager
async def serving_http(
    app: ASGIApp, token: str, on_failure: Callable[[Exception], None]
) -> AsyncIterator[int]:
    """Serve `app`, and yield the port. `on_failure` is told of anything that `app` raises."""
    connections: dict[asyncio.Task[None], asyncio.StreamWriter] = {}

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await _Connection(reader, writer).serve(app, f"Bearer {token}".encode())
        except Exception as error:
            on_failure(error)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if not server.is_serving():
            writer.close()
            return
        task = asyncio.create_task(serve(reader, writer))
        connections[task] = writer
        task.add_done_callback(lambda _: connections.pop(task).close())

    # A bound socket, because asyncio would look an address up in a thread. It sets TCP_NODELAY by `proto`.
    with socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP) as listener:
        listener.bind(("127.0.0.1", 0))
        server = await asyncio.start_server(accept, sock=listener, backlog=1024, start_serving=False)
        try:
            await server.start_serving()
            yield listener.getsockname()[1]
        finally:
            server.close()
            for writer in connections.values():
                writer.transport.abort()
            await cancel_and_join(*connections)


class _Connection:
    """One HTTP/1.1 connection.

    It never times out: a model thinks for long, and a close that crosses a request would lose a call.
    """

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._http = h11.Connection(h11.SERVER)
        self._is_head = False

    async def serve(self, app: ASGIApp, credential: bytes) -> None:
        with suppress(ConnectionError):
            try:
                while isinstance(request := await self._next_event(), h11.Request):
                    await self._answer(request, app, credential)
                    if self._http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                        return
                    self._http.start_next_cycle()
            except h11.RemoteProtocolError as error:
                # Not its text, which may quote a header that holds the token.
                with suppress(h11.LocalProtocolError):
                    await self._refuse(error.error_status_hint, "this is not valid HTTP")

    async def _answer(self, request: h11.Request, app: ASGIApp, credential: bytes) -> None:
        self._is_head = request.method == b"HEAD"
        given = dict(request.headers).get(b"authorization", b"")
        is_allowed = secrets.compare_digest(given[:7].title() + given[7:], credential)
        body = await self._read_body(MAX_REQUEST_BYTES if is_allowed else 0)
        if not is_allowed:
            await self._refuse(401, "send the capability's auth_token", ("www-authenticate", "Bearer"))
        elif request.method != b"POST":  # A GET would open a stream on which nothing is ever sent.
            await self._refuse(405, "only POST is served", ("allow", "POST"))
        elif body is None:
            await self._refuse(413, f"a request may have at most {MAX_REQUEST_BYTES} bytes")
        else:
            await self._run(app, request, body)

    async def _read_body(self, limit: int) -> bytes | None:
        """Read the body, or return None if it is too long.

        All is read, or the client might miss the refusal.
        """
        if self._http.they_are_waiting_for_100_continue:
            self._writer.write(self._http.send(h11.InformationalResponse(status_code=100, headers=[])))
        chunks, size = [], 0
        while isinstance(event := await self._next_event(), h11.Data):
            if (size := size + len(event.data)) <= limit:
                chunks.append(event.data)
        return b"".join(chunks) if size <= limit else None

    async def _run(self, app: ASGIApp, request: h11.Request, body: bytes) -> None:
        inbox: asyncio.Queue[Message] = asyncio.Queue()
        inbox.put_nowait({"type": "http.request", "body": body})
        reply: list[Message] = []

        async def send(message: Message) -> None:
            reply.append(message)

        path, _, query = request.target.partition(b"?")
        scope = {"type": "http", "method": "POST", "path": path.decode("latin-1"), "query_string": query}
        await app(scope | {"headers": list(request.headers)}, inbox.get, send)
        start, *parts = reply
        await self._send(start["status"], start["headers"], b"".join(part.get("body", b"") for part in parts))

    async def _refuse(self, status: int, reason: str, *headers: tuple[str, str]) -> None:
        # MCP clients show the reason only if it comes as a JSON-RPC error.
        error = {"code": INVALID_REQUEST, "message": reason}
        body = json.dumps({"jsonrpc": "2.0", "id": None, "error": error}).encode()
        about_body = [("content-type", "application/json"), ("content-length", str(len(body)))]
        await self._send(status, [*about_body, *headers], b"" if self._is_head else body)

    async def _send(self, status: int, headers: list[Any], body: bytes) -> None:
        head = h11.Response(status_code=status, headers=headers, reason=HTTPStatus(status).phrase)
        events = (head, h11.Data(body), h11.EndOfMessage())
        self._writer.write(b"".join(self._http.send(event) or b"" for event in events))
        await self._writer.drain()

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self._reader.read(_READ_BYTES))
        return event
