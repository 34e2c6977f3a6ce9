"""The end of what a process prints, in bounded memory."""

import asyncio
import logging
import os

logger = logging.getLogger("hud.output")

_TAIL_BYTES = 16 * 1024
_READ_BYTES = 256 * 1024


class Tail:
    """The last 16 KiB of some output, all of which is logged. One thread may add while others read."""

    def __init__(self) -> None:
        self._kept = b""

    def add(self, chunk: bytes) -> None:
        """Take the next piece of output."""
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug("%s", chunk.decode(errors="replace").rstrip())
        self._kept = (self._kept + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    def text(self) -> str:
        """What is kept, after `[…]` if there was more."""
        kept = self._kept
        text = kept.decode(errors="replace")
        return f"[…]{text}" if len(kept) == _TAIL_BYTES else text


class OutputTail(Tail):
    """The tail of a pipe that is always read, so that its writer never blocks.

    The caller gives `far_end` to a process, and closes it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._pipe, self.far_end = os.pipe()
        self._loop = asyncio.get_running_loop()
        os.set_blocking(self._pipe, False)
        self._loop.add_reader(self._pipe, self._read)

    def text(self) -> str:
        """What is kept, with what has just been written."""
        self._read()
        return super().text()

    def close(self) -> None:
        """Stop reading. The text stays."""
        if self._pipe >= 0:
            self._read()
            self._loop.remove_reader(self._pipe)
            os.close(self._pipe)
            self._pipe = -1

    def _read(self) -> None:
        try:
            chunk = os.read(self._pipe, _READ_BYTES)
        except OSError:  # It is empty, or closed.
            return
        if chunk:
            self.add(chunk)
        else:
            self._loop.remove_reader(self._pipe)
