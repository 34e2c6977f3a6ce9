"""Our copy of the screen."""

import numpy as np
from numpy.typing import NDArray

from hud.clients.rfb.messages import PIXEL, Copy, Paint, Pixels, Resize, Update


class Framebuffer:
    """The screen's pixels, as the server's updates have painted them.

    `version` grows when pixels really change, and `row_versions` has the last that changed each row.
    """

    def __init__(self) -> None:
        self.version = 0
        self._missing: NDArray[np.bool_] | None = None
        self._resize(0, 0)

    @property
    def size(self) -> tuple[int, int]:
        height, width = self.pixels.shape
        return width, height

    @property
    def is_whole(self) -> bool:
        """Whether every pixel has arrived since the last resize."""
        return self._missing is None

    def apply(self, update: Update) -> None:
        for change in update.changes:
            match change:
                case Resize(width, height):
                    # Some servers repeat the size with every full update.
                    if (width, height) != self.size:
                        self._resize(width, height)
                case Paint(x, y, pixels):
                    self._paint(x, y, pixels)
                case Copy(x, y, width, height, from_x, from_y):
                    self._paint(x, y, self.pixels[from_y : from_y + height, from_x : from_x + width])
        if self._missing is not None and not self._missing.any():
            self._missing = None

    def _resize(self, width: int, height: int) -> None:
        self.version += 1
        self.pixels: Pixels = np.zeros((height, width), PIXEL)
        self.row_versions = np.full(height, self.version)
        self._missing = np.ones((height, width), np.bool_)

    def _paint(self, x: int, y: int, pixels: Pixels) -> None:
        rows, columns = slice(y, y + pixels.shape[0]), slice(x, x + pixels.shape[1])
        if self._missing is not None:
            self._missing[rows, columns] = False
        if (changed := (self.pixels[rows, columns] != pixels).any(axis=1)).any():
            self.version += 1
            self.row_versions[rows][changed] = self.version
            self.pixels[rows, columns] = pixels
