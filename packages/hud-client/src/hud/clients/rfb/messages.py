"""What a client sends, and what the server's bytes are decoded to."""

import struct
from collections.abc import Generator
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from hud.protocol.errors import InfrastructureError

T = TypeVar("T")

RAW, COPY_RECT, TIGHT, DESKTOP_SIZE = 0, 1, 7, -223
_LIGHT_COMPRESSION = -254

# Rows of 0x00RRGGBB, which is how X servers keep them. The top byte means nothing.
Pixels: TypeAlias = NDArray[np.uint32]
PIXEL = np.dtype("<u4")
SET_PIXEL_FORMAT = struct.pack(">B3xBB??HHHBBB3x", 0, 32, 24, False, True, 255, 255, 255, 16, 8, 0)


class RFBError(InfrastructureError):
    """The VNC server refused us, broke the protocol or stopped answering. That is never the agent's doing."""


@dataclass(frozen=True, slots=True)
class Paint:
    """New pixels for the rectangle whose top left is (x, y)."""

    x: int
    y: int
    pixels: Pixels


@dataclass(frozen=True, slots=True)
class Copy:
    """A rectangle that takes its pixels from another part of the screen."""

    x: int
    y: int
    width: int
    height: int
    from_x: int
    from_y: int


@dataclass(frozen=True, slots=True)
class Resize:
    """A new size of the screen."""

    width: int
    height: int


@dataclass(frozen=True, slots=True)
class Update:
    """Changes that take the screen from one whole picture to the next. The first gives only its size."""

    changes: list[Paint | Copy | Resize]


@dataclass(frozen=True, slots=True)
class Reply:
    """Bytes that the handshake needs sent."""

    data: bytes


@dataclass(frozen=True, slots=True)
class Bell:
    """The server rang the bell."""


Event: TypeAlias = Update | Reply | Bell
# A parser yields either an event, or how many bytes it must be sent to go on.
Parser: TypeAlias = Generator[int | Event, bytes, T]


def set_encodings(*, compress: bool) -> bytes:
    # Tight is lossless unless a quality is named. Servers use it whenever it is listed at all.
    encodings = [*([TIGHT, _LIGHT_COMPRESSION] if compress else []), COPY_RECT, RAW, DESKTOP_SIZE]
    return struct.pack(f">BxH{len(encodings)}i", 2, len(encodings), *encodings)


def request_update(x: int, y: int, width: int, height: int, *, incremental: bool) -> bytes:
    return struct.pack(">B?HHHH", 3, incremental, x, y, width, height)


def key_event(keysym: int, *, down: bool) -> bytes:
    return struct.pack(">B?2xI", 4, down, keysym)


def pointer_event(x: int, y: int, buttons: int = 0) -> bytes:
    return struct.pack(">BBHH", 5, buttons, x, y)
