"""The host's end of one command that a guest runs. docs/internals/guest.md describes the frames."""

import asyncio
import signal
from collections.abc import Awaitable, Callable

from hud.sandbox.base import Process, Sink, terminal_size
from hud.sandbox.wire import encode, string

CHUNK_BYTES = 256 * 1024

_MOST_UNTAKEN_BYTES = 1024 * 1024
# Those that a Mac numbers differently.
_ON_LINUX = {"BUS": 7, "USR1": 10, "USR2": 12, "CHLD": 17, "CONT": 18, "STOP": 19, "TSTP": 20, "SYS": 31}
_TO_LINUX: dict[int, int] = {signal.Signals[f"SIG{name}"]: number for name, number in _ON_LINUX.items()}
_FROM_LINUX = {linux: ours for ours, linux in _TO_LINUX.items()}


class GuestProcess(Process):
    """A command on a connection of its own. `lose` gives up the sandbox when that connection is cut."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        lose: Callable[[OSError], Awaitable[Exception]],
        *,
        is_terminal: bool,
    ) -> None:
        self._reader, self._writer = reader, writer
        self._lose = lose
        self._is_terminal = is_terminal
        self._untaken = 0
        self._has_ended = False
        self._progress = asyncio.Event()

    async def relay(self, sink: Sink) -> int:
        try:
            while frame := await self._receive():
                kind, value = frame[:1], frame[1:]
                if kind == b"x":
                    code = int.from_bytes(value, signed=True)
                    return -_FROM_LINUX.get(-code, -code)
                if kind == b"t":
                    self._untaken -= int.from_bytes(value)
                    self._progress.set()
                else:
                    await sink(value, kind == b"e")
            return -signal.SIGKILL
        finally:
            self._has_ended = True
            self._progress.set()

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), CHUNK_BYTES):
            while self._untaken >= _MOST_UNTAKEN_BYTES and not self._has_ended:
                self._progress.clear()
                await self._progress.wait()
            self._untaken += len(chunk := data[start : start + CHUNK_BYTES])
            self._send(b"i" + chunk)

    async def end_input(self) -> None:
        if self._is_terminal:
            await self.write(b"\x04")
        else:
            self._send(b"c")

    def resize(self, columns: int, rows: int) -> None:
        self._send(b"w" + encode(*terminal_size(columns, rows)))

    def send_signal(self, number: int) -> None:
        self._send(b"s" + encode(_TO_LINUX.get(number, number)))

    def close(self) -> None:
        self._has_ended = True
        self._writer.transport.abort()

    async def _receive(self) -> bytes | None:
        try:
            return await self._reader.readexactly(int.from_bytes(await self._reader.readexactly(4)))
        except (asyncio.IncompleteReadError, OSError):
            # So that the agent is not graded on a broken shell. A cut that `close` made is no loss.
            if not self._has_ended:
                await self._lose(ConnectionResetError("the connection to a command was cut"))
            return None

    def _send(self, frame: bytes) -> None:
        if not (self._has_ended or self._writer.is_closing()):
            self._writer.write(string(frame))
