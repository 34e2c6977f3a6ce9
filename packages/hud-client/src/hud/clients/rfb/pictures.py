"""The framebuffer as arrays and image files, at its own size or a smaller one."""

import io
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hud.clients.rfb.framebuffer import Framebuffer
from hud.clients.rfb.messages import PIXEL, Pixels
from hud.clients.rfb.png import PngEncoder

Size: TypeAlias = tuple[int, int]

MIME_TYPES = ("image/png", "image/jpeg", "image/webp")


def fit(size: Size, bounds: Size | None) -> Size:
    """Shrink `size` in proportion until it fits within `bounds`."""
    scale = 1 if bounds is None else min(1, bounds[0] / size[0], bounds[1] / size[1])
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


class Pictures:
    """Screenshots of one framebuffer."""

    def __init__(self, framebuffer: Framebuffer) -> None:
        self._framebuffer = framebuffer
        self._png = PngEncoder()

    def array(self, bounds: Size | None) -> NDArray[np.uint8]:
        return np.array(self._image(bounds))

    def copy(self) -> Pixels:
        return self._framebuffer.pixels.copy()

    def file(self, bounds: Size | None, mime_type: str, quality: int) -> bytes:
        screen = self._framebuffer
        if mime_type != "image/png":
            file = io.BytesIO()
            self._image(bounds).save(file, mime_type.removeprefix("image/"), quality=quality)
            return file.getvalue()
        if fit(screen.size, bounds) == screen.size:
            return self._png.encode(screen.pixels, screen.row_versions)
        image = self._image(bounds)
        pixels = np.frombuffer(image.tobytes("raw", "BGRX"), PIXEL).reshape(image.height, image.width)
        return PngEncoder().encode(pixels, np.zeros(image.height, np.int64))

    def _image(self, bounds: Size | None) -> Image.Image:
        screen = self._framebuffer
        image = Image.frombytes("RGB", screen.size, screen.pixels.data, "raw", "BGRX")
        # Hamming keeps small text nearly as sharp as Lanczos does, and costs less.
        return image.resize(fit(screen.size, bounds), Image.Resampling.HAMMING)
