"""PNG files of a changing picture, which cost only as much as what changed.

The picture is cut into bands of rows. Each is deflated on its own and ends on a byte boundary, so bands
from different moments join into one valid stream.
"""

import struct
from typing import NamedTuple

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from hud.clients.rfb.messages import Pixels

_BAND_ROWS = 32
_LEVEL = 1
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_ZLIB_HEADER = b"\x78\x01"
_LAST_BLOCK = b"\x03\x00"
_ADLER_MODULUS = 65_521
_NO_FILTER, _UP_FILTER = 0, 2


class _Band(NamedTuple):
    """A band of rows as a compressed chunk, with the length and checksum of its data."""

    version: int
    chunk: bytes
    length: int
    adler: int


class PngEncoder:
    """A PNG encoder that keeps the bands of its last picture, and compresses only those that changed."""

    def __init__(self) -> None:
        self._bands: dict[int, _Band] = {}

    def encode(self, pixels: Pixels, row_versions: NDArray[np.int64]) -> bytes:
        """Encode a picture as a PNG file.

        A row that differs from last time, if only in size, must have a higher version than any before.
        """
        height, width = pixels.shape
        tops = range(0, height, _BAND_ROWS)
        for top, version in zip(tops, np.maximum.reduceat(row_versions, tops).tolist(), strict=True):
            if top not in self._bands or self._bands[top].version != version:
                self._bands[top] = _deflate(pixels[top : top + _BAND_ROWS], version)
        bands = [self._bands[top] for top in tops]
        return b"".join(
            [
                _SIGNATURE,
                _chunk(b"IHDR", struct.pack(">IIBB3x", width, height, 8, 2)),
                _chunk(b"IDAT", _ZLIB_HEADER),
                *(band.chunk for band in bands),
                _chunk(b"IDAT", _LAST_BLOCK + _joint_adler(bands).to_bytes(4)),
                _chunk(b"IEND", b""),
            ]
        )


def _deflate(pixels: Pixels, version: int) -> _Band:
    height, width = pixels.shape
    channels = pixels.view(np.uint8).reshape(height, width, 4)
    rows = np.empty((height, 1 + 3 * width), np.uint8)
    # numpy copies one channel at a time much faster than three at once.
    for channel in range(3):
        rows[:, 1 + channel :: 3] = channels[..., 2 - channel]
    rows[1:] -= rows[:-1]
    rows[0, 0], rows[1:, 0] = _NO_FILTER, _UP_FILTER
    deflater = isal_zlib.compressobj(_LEVEL, wbits=-15)
    data = deflater.compress(rows.data) + deflater.flush(isal_zlib.Z_FULL_FLUSH)
    return _Band(version, _chunk(b"IDAT", data), rows.size, isal_zlib.adler32(rows.data))


def _joint_adler(bands: list[_Band]) -> int:
    low, high = 1, 0
    for band in bands:
        high = (high + (band.adler >> 16) + band.length * (low - 1)) % _ADLER_MODULUS
        low = (low + (band.adler & 0xFFFF) - 1) % _ADLER_MODULUS
    return high << 16 | low


def _chunk(kind: bytes, data: bytes) -> bytes:
    return len(data).to_bytes(4) + kind + data + isal_zlib.crc32(data, isal_zlib.crc32(kind)).to_bytes(4)
