"""One connection to a VNC server, and the framebuffer that it keeps up to date on request."""

import asyncio
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from hud._async.tasks import cancel_and_join
from hud.clients.rfb import messages
from hud.clients.rfb.decoder import Decoder
from hud.clients.rfb.framebuffer import Framebuffer
from hud.clients.rfb.messages import PIXEL, Bell, Event, Paint, Reply, RFBError, Update
from hud.clients.rfb.pictures import Pictures
from hud.clients.rfb.speed import Speed

T = TypeVar("T")

_READ_BYTES = 1024 * 1024
_SILENCE_SECONDS = 60
# Servers round updates up to tiles, and one probe's tile must not hold the next probe.
_PROBE_STEP = 67


class Link:
    """A connection to a VNC server.

    It owns the socket until `close`, and one task at a time may wait on it.
    """

    def __init__(self, connection: socket.socket, password: str | None) -> None:
        self.size = (0, 0)
        self.version = 0
        self.changed_at = 0.0
        self.bells = 0
        self.least_round_trip = float("inf")
        self._failure: RFBError | None = None
        self._speed = Speed()
        self._bytes_read = 0
        self._heard_at = time.monotonic()
        self._replied_at: float | None = None
        self._last_rows = 0  # How often the screen's last row has been painted.
        self._socket = connection
        self._decoder = Decoder(password)
        self._framebuffer = Framebuffer()
        self.pictures = Pictures(self._framebuffer)
        # All work on pixels is done here: off the event loop, and in turn, so that no picture is torn.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="hud-rfb")
        self._is_whole = False
        self._is_compressed: bool | None = None
        self._probe = 0
        self._is_probe_answered = False
        self._outbox: asyncio.Queue[bytes | float] = asyncio.Queue()
        self._resumes_at = 0.0
        self._news = asyncio.Event()
        self._workers = [asyncio.create_task(self._read()), asyncio.create_task(self._write())]

    async def open(self) -> None:
        await self.until(lambda: self.version > 0)
        self.send(messages.SET_PIXEL_FORMAT)

    async def close(self) -> None:
        self._fail(RFBError("the connection to the VNC server was closed"))
        try:
            await cancel_and_join(*self._workers)
        finally:
            self._socket.close()
            self._thread.shutdown(wait=False)

    def send(self, data: bytes) -> None:
        """Queue whole messages, so that a cancelled caller never leaves half of one."""
        self._outbox.put_nowait(data)

    def pause(self, seconds: float) -> None:
        """Queue a gap between what was sent and what will be."""
        if seconds:
            self._resumes_at = time.monotonic() + self.delay + seconds
            self._outbox.put_nowait(seconds)

    @property
    def delay(self) -> float:
        """The seconds for which the queued gaps would hold up a message."""
        return max(0, self._resumes_at - time.monotonic())

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    @property
    def silence(self) -> float:
        """The seconds since the server last sent anything, or since the queued gaps ended."""
        return time.monotonic() - max(self._heard_at, self._resumes_at)

    async def compute(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def refresh(self, compress: bool | None) -> None:
        """Return once the server has handled all that was sent, and the framebuffer has caught up.

        A request for changes goes unanswered while there are none. So it is followed by a probe: a request
        for one pixel, changed or not. Requests are handled in order.
        """
        if compress is None:
            await self._speed.measure(self.least_round_trip, self._fetch_raw)
        self._ask_for(compress=not self._speed.is_fast if compress is None else compress)
        while not await self._fetch():
            pass

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self._failure:
                raise self._failure
            self._news.clear()
            silence = RFBError(f"the VNC server was silent for {_SILENCE_SECONDS} s")
            timer = asyncio.get_running_loop().call_later(self.delay + _SILENCE_SECONDS, self._fail, silence)
            try:
                await self._news.wait()
            finally:
                timer.cancel()

    def _ask_for(self, *, compress: bool) -> None:
        if compress != self._is_compressed:
            self._is_compressed = compress
            self.send(messages.set_encodings(compress=compress))

    async def _fetch_raw(self, count: int) -> None:
        """Have about `count` bytes of the screen sent, from the bottom, where they answer no probe."""
        (width, height), last_rows = (size := self.size), self._last_rows
        rows = max(1, min(count // (width * PIXEL.itemsize), height // 2))
        self._ask_for(compress=False)
        self.send(messages.request_update(0, height - rows, width, rows, incremental=False))
        await self.until(lambda: self.size != size or self._last_rows > last_rows)

    async def _fetch(self) -> bool:
        """Request an update and wait for it. Return False if a resize meanwhile has voided the request."""
        size = self.size
        self._probe = (self._probe + _PROBE_STEP) % size[0]
        self._is_probe_answered = False
        request = messages.request_update(0, 0, *size, incremental=self._is_whole)
        if self._is_whole:
            request += messages.request_update(self._probe, 0, 1, 1, incremental=False)
        self.send(request)
        asked_at, bytes_read = time.monotonic(), self._bytes_read
        await self.until(lambda: self.size != size or (self._is_whole and self._is_probe_answered))
        self.least_round_trip = min(self.least_round_trip, seconds := time.monotonic() - asked_at)
        self._speed.note(self._bytes_read - bytes_read, seconds)
        return self.size == size

    async def _read(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while data := await loop.sock_recv(self._socket, _READ_BYTES):
                self._bytes_read += len(data)
                self._heard_at = time.monotonic()
                if self._replied_at:
                    self.least_round_trip = min(self.least_round_trip, time.monotonic() - self._replied_at)
                    self._replied_at = None
                for event in await loop.run_in_executor(self._thread, self._digest, data):
                    self._note(event)
                self._news.set()
        except RFBError as error:
            self._fail(error)
        except OSError as error:
            self._fail(RFBError(f"the connection to the VNC server was lost: {error}"))
        finally:
            self._fail(RFBError("the VNC server closed the connection"))

    async def _write(self) -> None:
        try:
            while True:
                if isinstance(item := await self._outbox.get(), bytes):
                    await asyncio.get_running_loop().sock_sendall(self._socket, item)
                else:
                    await asyncio.sleep(item)
        except OSError as error:
            self._fail(RFBError(f"the connection to the VNC server was lost: {error}"))

    def _digest(self, data: bytes) -> list[Event]:
        events = self._decoder.feed(data)
        for event in events:
            if isinstance(event, Update):
                self._framebuffer.apply(event)
        return events

    def _note(self, event: Event) -> None:
        match event:
            case Reply(data):
                self.send(data)
                self._replied_at = time.monotonic()
            case Bell():
                self.bells += 1
            case Update(changes):
                screen = self._framebuffer
                if screen.version != self.version:
                    self.version, self.changed_at = screen.version, time.monotonic()
                self.size, self._is_whole = screen.size, screen.is_whole
                self._last_rows += any(
                    isinstance(it, Paint) and it.y + it.pixels.shape[0] == self.size[1] for it in changes
                )
                self._is_probe_answered |= any(
                    isinstance(change, Paint)
                    and change.y == 0
                    and 0 <= self._probe - change.x < change.pixels.shape[1]
                    for change in changes
                )

    def _fail(self, error: RFBError) -> None:
        self._failure = self._failure or error
        self._news.set()
