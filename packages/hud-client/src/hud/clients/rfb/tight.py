"""The lossless part of the Tight encoding, which of the compact ones needs no loop over pixels."""

import zlib

import numpy as np
from numpy.typing import NDArray

from hud.clients.rfb.messages import PIXEL, Parser, Pixels, RFBError

_FILL = 8
_HAS_FILTER = 4
_PLAIN, _PALETTE, _GRADIENT = range(3)
_MIN_COMPRESSED_BYTES = 12


class Tight:
    """A decoder of Tight rectangles. Its four zlib streams run through all those of a connection."""

    def __init__(self) -> None:
        self._streams = [zlib.decompressobj() for _ in range(4)]

    def rectangle(self, width: int, height: int) -> Parser[Pixels]:
        method, resets = divmod((yield 1)[0], 16)
        for stream in range(4):
            if resets >> stream & 1:
                self._streams[stream] = zlib.decompressobj()
        if method == _FILL:
            return np.broadcast_to(np.uint32(int.from_bytes((yield 3))), (height, width))
        if method > _FILL:
            raise RFBError("the VNC server used a lossy form of Tight, which was not asked for")

        kind = (yield 1)[0] if method & _HAS_FILTER else _PLAIN
        if kind == _PALETTE:
            return (yield from self._indexed(method % 4, width, height))
        if kind not in (_PLAIN, _GRADIENT):
            raise RFBError(f"the VNC server used the unknown Tight filter {kind}")
        colours = (yield from self._data(method % 4, 3 * width * height)).reshape(height, width, 3)
        return _packed(_undo_gradient(colours) if kind == _GRADIENT else colours)

    def _indexed(self, stream: int, width: int, height: int) -> Parser[Pixels]:
        count = (yield 1)[0] + 1
        palette = _packed(np.frombuffer((yield 3 * count), np.uint8).reshape(count, 3))
        stride = (width + 7) // 8 if count == 2 else width
        indices = (yield from self._data(stream, stride * height)).reshape(height, stride)
        if count == 2:
            indices = np.unpackbits(indices, axis=1)[:, :width]
        if indices.max(initial=0) >= count:
            raise RFBError(f"the VNC server used a colour beyond its palette of {count}")
        return palette.take(indices)

    def _data(self, stream: int, size: int) -> Parser[NDArray[np.uint8]]:
        if size < _MIN_COMPRESSED_BYTES:
            return np.frombuffer((yield size), np.uint8)
        compressed = yield (yield from _compact_length())
        try:
            # The extra byte shows a surplus without inflating it.
            data = self._streams[stream].decompress(compressed, size + 1)
        except zlib.error as error:
            raise RFBError(f"the VNC server sent corrupt pixels: {error}") from error
        if len(data) != size:
            raise RFBError(f"the VNC server sent pixels that don't inflate to the {size} bytes announced")
        return np.frombuffer(data, np.uint8)


def _compact_length() -> Parser[int]:
    length = 0
    for shift in (0, 7):
        (byte,) = yield 1
        length |= (byte & 0x7F) << shift
        if byte < 0x80:
            return length
    return length | (yield 1)[0] << 14


def _packed(colours: NDArray[np.uint8]) -> Pixels:
    channels = np.zeros((*colours.shape[:-1], 4), np.uint8)
    for channel in range(3):
        channels[..., 2 - channel] = colours[..., channel]
    return channels.view(PIXEL)[..., 0]


def _undo_gradient(errors: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Undo the gradient filter a diagonal at a time, since each pixel depends on those above and left."""
    height, width, _ = errors.shape
    known = np.zeros((height + 1, width + 1, 3), np.int16)
    for diagonal in range(height + width - 1):
        y = np.arange(max(0, diagonal - width + 1), min(height, diagonal + 1))
        x = diagonal - y
        predicted = (known[y, x + 1] + known[y + 1, x] - known[y, x]).clip(0, 255)
        known[y + 1, x + 1] = (predicted + errors[y, x]) % 256
    return known[1:, 1:].astype(np.uint8)
