"""What a page may send to a desktop. The job has logged in, so the page's own handshake ends here."""

import struct
from collections.abc import Iterator

# The size of each of the page's handshake messages, and what it is sent before it.
HANDSHAKE = ((b"RFB 003.008\n", 12), (b"\x01\x01", 1), (b"\0\0\0\0", 1))

_PIXEL_FORMAT, _ENCODINGS, _REQUEST, _KEY, _POINTER, _CLIPBOARD = 0, 2, 3, 4, 5, 6
_CONTINUOUS, _FENCE, _POWER, _RESIZE, _SCANCODE = 150, 248, 250, 251, 255
_WATCHING = {_PIXEL_FORMAT, _ENCODINGS, _REQUEST, _CONTINUOUS, _FENCE}
_DRIVING = {*_WATCHING, _KEY, _POINTER, _CLIPBOARD, _SCANCODE}
# Each message's head, as a format that yields the count of the items after it, and their size.
_SHAPES = {
    _PIXEL_FORMAT: ("20x", 0),
    _ENCODINGS: (">2xH", 4),
    _REQUEST: ("10x", 0),
    _KEY: ("8x", 0),
    _POINTER: ("6x", 0),
    _CLIPBOARD: (">4xi", 1),  # A negative count marks the extended form.
    _CONTINUOUS: ("10x", 0),
    _FENCE: ("8xB", 1),
    _POWER: ("4x", 0),
    _RESIZE: ("6xBx", 16),
    _SCANCODE: ("12x", 0),
}
_MOST_BYTES = 1024 * 1024


class InputFilter:
    """A filter that passes whole VNC messages of the allowed kinds, never a resize or a power-off."""

    def __init__(self, may_drive: bool) -> None:
        self._allowed = _DRIVING if may_drive else _WATCHING
        self._waiting = bytearray()

    def feed(self, data: bytes) -> bytes:
        self._waiting += data
        return b"".join(message for message in self._messages() if message[0] in self._allowed)

    def _messages(self) -> Iterator[bytes]:
        while waiting := self._waiting:
            if waiting[0] not in _SHAPES:
                raise ValueError(f"the page sent a message of the unknown type {waiting[0]}")
            head, item_size = _SHAPES[waiting[0]]
            if len(waiting) < (size := struct.calcsize(head)):
                return
            size += abs(sum(struct.unpack_from(head, waiting))) * item_size
            if size > _MOST_BYTES:
                raise ValueError(f"the page sent a message of {size} bytes; the limit is {_MOST_BYTES}")
            if len(waiting) < size:
                return
            yield bytes(waiting[:size])
            del waiting[:size]
