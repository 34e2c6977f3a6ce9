"""The server's side of HTTP/1.1, on any pair of streams, since those of a sandbox are channels of SSH."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import h11

MOST_BODY_BYTES = 64 * 1024**2

# So that one sandbox can't use up the host's memory.
_MOST_UNFINISHED_BYTES = 4 * MOST_BODY_BYTES
_CHUNK_BYTES = 256 * 1024


class Reader(Protocol):
    """The part of a stream that is read."""

    async def read(self, size: int, /) -> bytes: ...


class Writer(Protocol):
    """The part of a stream that is written."""

    def write(self, data: bytes, /) -> None: ...

    def close(self) -> None: ...


class Exchange:
    """One request, and the way to answer it. An answer to a client that has gone is dropped.

    Attributes:
        headers: The request's, by their names in lower case.
        has_begun: Whether any of the answer has been sent.
        is_open: Whether the client still waits for more.
    """

    def __init__(self, link: h11.Connection, writer: Writer, head: h11.Request, body: bytes) -> None:
        self.method, self.path = head.method.decode(), head.target.decode().partition("?")[0]
        self.headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        self.body, self.has_begun, self.is_open = body, False, True
        self.ended = asyncio.Event()
        self._link, self._writer = link, writer

    def answer(self, status: int, body: object) -> None:
        """Send all of an answer, as JSON."""
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = [("content-type", "application/json"), ("content-length", str(len(data)))]
        data = b"" if self.method == "HEAD" else data
        self._send(h11.Response(status_code=status, headers=headers), h11.Data(data), h11.EndOfMessage())

    def stream(self, data: bytes, *, is_last: bool = False) -> None:
        """Send some server-sent events."""
        events: list[h11.Event] = [h11.Data(data)] if data else []
        if not self.has_begun:
            events.insert(0, h11.Response(status_code=200, headers=[("content-type", "text/event-stream")]))
        self._send(*events, *([h11.EndOfMessage()] if is_last else []))

    def cut(self) -> None:
        """End the connection, unless the answer is whole."""
        if self.is_open:
            self.is_open = False
            self.ended.set()
            self._writer.close()

    def _send(self, *events: h11.Event) -> None:
        self.has_begun, link = True, self._link
        if not self.is_open:
            return
        try:
            self._writer.write(b"".join(link.send(it) or b"" for it in events))
        except OSError:
            self.cut()
        if link.our_state is h11.DONE and link.their_state is h11.DONE:
            self.is_open = False
            self.ended.set()
            link.start_next_cycle()
        elif link.our_state is not h11.SEND_BODY:
            self.cut()


class HttpServer:
    """Gives `handle` each request of some connections. That must answer it or cut it, now or later."""

    def __init__(self, handle: Callable[[Exchange], None]) -> None:
        self._handle = handle
        self._unfinished = 0

    async def serve(self, reader: Reader, writer: Writer) -> None:
        """Serve one connection until it closes."""
        link, body, exchange = h11.Connection(h11.SERVER), bytearray(), None
        try:
            with suppress(h11.ProtocolError, UnicodeError):
                while not isinstance(event := link.next_event(), h11.ConnectionClosed):
                    if isinstance(event, h11.Request):
                        head = event
                    elif isinstance(event, h11.Data):
                        body += event.data
                        self._unfinished += len(event.data)
                        if len(body) > MOST_BODY_BYTES or self._unfinished > _MOST_UNFINISHED_BYTES:
                            error = {"message": f"a request may have {MOST_BODY_BYTES >> 20} MiB"}
                            return Exchange(link, writer, head, b"").answer(413, {"error": error})
                    elif isinstance(event, h11.EndOfMessage):
                        exchange = Exchange(link, writer, head, bytes(body))
                        self._unfinished -= len(body)
                        body.clear()
                        self._handle(exchange)
                    elif event is h11.PAUSED:  # The client has sent its next request early.
                        if not (exchange and exchange.is_open):
                            return None
                        await exchange.ended.wait()
                    else:
                        if link.they_are_waiting_for_100_continue:
                            writer.write(link.send(h11.InformationalResponse(status_code=100, headers=[])))
                        link.receive_data(await reader.read(_CHUNK_BYTES))
        finally:
            self._unfinished -= len(body)
            if exchange:
                exchange.cut()
            writer.close()
