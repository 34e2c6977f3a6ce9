"""A VNC server's bytes, as events. There is no I/O here, and nothing but `RFBError` is raised."""

import struct

import numpy as np

from hud.clients.rfb.handshake import handshake
from hud.clients.rfb.messages import (
    COPY_RECT,
    DESKTOP_SIZE,
    PIXEL,
    RAW,
    TIGHT,
    Bell,
    Copy,
    Event,
    Paint,
    Parser,
    Resize,
    RFBError,
    Update,
)
from hud.clients.rfb.tight import Tight

MAX_SCREEN_PIXELS = 8192 * 8192
# An update is held until it is whole. Rectangles may overlap, but not cover the screen more often than this.
MAX_SCREENS_IN_UPDATE = 4

_UPDATE, _COLOUR_MAP, _BELL, _CLIPBOARD = range(4)
_SKIP_BYTES = 64 * 1024


class Decoder:
    """An incremental parser of one connection's bytes, from the handshake on."""

    def __init__(self, password: str | None = None) -> None:
        self._buffer = bytearray()
        self._tight = Tight()
        self._size = Resize(0, 0)
        self._failure: RFBError | None = None
        self._parser = self._connection(password)
        self._step = next(self._parser)

    def feed(self, data: bytes) -> list[Event]:
        """Return the events that `data` completes. Where the stream is split makes no difference."""
        if self._failure:
            raise self._failure
        events = []
        self._buffer += data
        try:
            while not isinstance(step := self._step, int) or step <= len(self._buffer):
                if isinstance(step, int):
                    self._step = self._parser.send(self._take(step))
                else:
                    events.append(step)
                    self._step = next(self._parser)
        except RFBError as error:
            self._failure = error
            raise
        return events

    def _take(self, count: int) -> bytes:
        taken = bytes(memoryview(self._buffer)[:count])
        del self._buffer[:count]
        return taken

    def _connection(self, password: str | None) -> Parser[None]:
        yield Update([self._resize(*(yield from handshake(password)))])
        while True:
            (kind,) = yield 1
            if kind == _UPDATE:
                yield (yield from self._update())
            elif kind == _BELL:
                yield Bell()
            elif kind == _COLOUR_MAP:
                yield from _skip(6 * int.from_bytes((yield 5)[3:]))
            elif kind == _CLIPBOARD:
                yield from _skip(int.from_bytes((yield 7)[3:]))
            else:
                raise RFBError(f"the VNC server sent a message of unknown type {kind}")

    def _update(self) -> Parser[Update]:
        changes: list[Paint | Copy | Resize] = []
        covered = largest = 0
        for _ in range(int.from_bytes((yield 3)[1:])):
            x, y, width, height, encoding = struct.unpack(">HHHHi", (yield 12))
            if encoding == DESKTOP_SIZE:
                changes.append(self._resize(width, height))
            else:
                self._check_inside(x, y, width, height)
            covered += width * height
            largest = max(largest, self._size.width * self._size.height)
            if covered > MAX_SCREENS_IN_UPDATE * largest:
                raise RFBError(f"the VNC server sent over {MAX_SCREENS_IN_UPDATE} screens in one update")

            if encoding == RAW:
                data = yield width * height * PIXEL.itemsize
                changes.append(Paint(x, y, np.frombuffer(data, PIXEL).reshape(height, width)))
            elif encoding == TIGHT:
                changes.append(Paint(x, y, (yield from self._tight.rectangle(width, height))))
            elif encoding == COPY_RECT:
                from_x, from_y = struct.unpack(">HH", (yield 4))
                self._check_inside(from_x, from_y, width, height)
                changes.append(Copy(x, y, width, height, from_x, from_y))
            elif encoding != DESKTOP_SIZE:
                raise RFBError(f"the VNC server used encoding {encoding}, which was not asked for")
        return Update(changes)

    def _resize(self, width: int, height: int) -> Resize:
        if not 0 < width * height <= MAX_SCREEN_PIXELS:
            raise RFBError(f"the screen is {width}x{height}; it must have 1 to {MAX_SCREEN_PIXELS} pixels")
        self._size = Resize(width, height)
        return self._size

    def _check_inside(self, x: int, y: int, width: int, height: int) -> None:
        if x + width > self._size.width or y + height > self._size.height:
            raise RFBError(
                f"the VNC server sent {width}x{height} pixels at ({x}, {y}), "
                f"outside its screen of {self._size.width}x{self._size.height}"
            )


def _skip(count: int) -> Parser[None]:
    while count:
        count -= len((yield min(count, _SKIP_BYTES)))
