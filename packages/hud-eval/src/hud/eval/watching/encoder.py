"""Pictures as H.264 in MP4. Each frame is a fragment of its own, so a file that is cut short still plays."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from hud.clients.rfb.pictures import fit

_LARGEST = (1920, 1920)
_MILLISECONDS = Fraction(1, 1000)
# Without a trailer, nothing has to be remembered of earlier fragments.
_FILE = {"movflags": "empty_moov+default_base_moof+frag_every_frame+skip_trailer", "flush_packets": "1"}
_CODEC = {"preset": "ultrafast", "tune": "zerolatency", "crf": "26", "threads": "1", "g": "120"}


@dataclass(frozen=True)
class _Sink:
    """What the library takes for a file that can't be rewound."""

    write: Callable[[bytes], object]


class Encoder:
    """One video, which has the size of its first picture. Its calls block, and must take turns."""

    def __init__(self, write: Callable[[bytes], object], size: tuple[int, int]) -> None:
        self._file = av.open(_Sink(write), "w", format="mp4", options=_FILE)
        self._stream = self._file.add_stream("h264", options=_CODEC)
        self._stream.width, self._stream.height = (max(2, it - it % 2) for it in fit(size, _LARGEST))
        self._stream.pix_fmt = "yuv420p"
        self._stream.time_base = self._stream.codec_context.time_base = _MILLISECONDS
        self._converter = VideoReformatter()
        self._last: av.VideoFrame | None = None
        self._time = -1

    def add(self, image: Image.Image, layout: str, seconds: float) -> None:
        """Add a picture whose four bytes a pixel are `rgba` or `bgra`."""
        frame = av.VideoFrame.from_ndarray(np.asarray(image), format=layout)
        self._last = self._converter.reformat(
            frame, self._stream.width, self._stream.height, "yuv420p", threads=1
        )
        self.repeat(seconds)

    def repeat(self, seconds: float) -> None:
        """Add the last picture again. A frame is written only once the next has come."""
        if self._last:
            self._time = self._last.pts = max(self._time + 1, round(seconds * 1000))
            self._last.time_base = _MILLISECONDS
            self._file.mux(self._stream.encode(self._last))

    def close(self) -> None:
        try:
            self._file.mux(self._stream.encode(None))
        finally:
            self._file.close()
