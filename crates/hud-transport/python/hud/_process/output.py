"""The end of what a process prints, in bounded memory."""

import asyncio
import logging
import os

logger = logging.getLogger("hud.output")

_TAIL_BYTES = 16 * 1024
_READ_BYTES = 256 * 1024


class OutputTail:
    """A pipe that is always read, so that its writer never blocks. The caller closes `far_end`."""

    def __init__(self) -> None:
        self._pipe, self.far_end = os.pipe()
        self._tail = bytearray()
        self._loop = asyncio.get_running_loop()
        os.set_blocking(self._pipe, False)
        self._loop.add_reader(self._pipe, self._read)

    def text(self) -> str:
        self._read()
        return "[…]" * (len(self._tail) == _TAIL_BYTES) + self._tail.decode(errors="replace")

    def close(self) -> None:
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
        if not chunk:
            self._loop.remove_reader(self._pipe)
        elif logger.isEnabledFor(logging.DEBUG):
            logger.debug("%s", chunk.decode(errors="replace").rstrip())
        self._tail += chunk
        del self._tail[:-_TAIL_BYTES]
