"""One command in an attached container. `command.rs` is the other end, and describes the frames."""

import asyncio
import signal
import socket
from collections.abc import Awaitable, Callable
from typing import Self

from hud.eval.docker.sandbox.wire import encode, string

# Takes a chunk, and whether it is from standard error. The command waits while this does.
Sink = Callable[[bytes, bool], Awaitable[None]]

_CHUNK_BYTES = 256 * 1024
_MOST_UNTAKEN_BYTES = 1024 * 1024
# Those that a Mac numbers differently.
_ON_LINUX = {"BUS": 7, "USR1": 10, "USR2": 12, "CHLD": 17, "CONT": 18, "STOP": 19, "TSTP": 20, "SYS": 31}
_TO_LINUX: dict[int, int] = {signal.Signals[f"SIG{name}"]: number for name, number in _ON_LINUX.items()}
_FROM_LINUX = {linux: ours for ours, linux in _TO_LINUX.items()}


class Command:
    """Closing it kills a command that still runs, or hangs up its terminal."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, is_terminal: bool) -> None:
        self._reader, self._writer = reader, writer
        self._is_terminal = is_terminal
        self._untaken = 0
        self._has_ended = False
        self._progress = asyncio.Event()

    @classmethod
    async def on(cls, line: socket.socket, *, is_terminal: bool) -> Self:
        try:
            return cls(*await asyncio.open_connection(sock=line, limit=_CHUNK_BYTES), is_terminal)
        except BaseException:
            line.close()
            raise

    async def relay(self, sink: Sink) -> int:
        """Pass on the output until the command exits, whatever it has left in the background.

        The result is its exit code, or minus the number of its signal. A cut is a `ConnectionError`.
        """
        try:
            while True:
                kind, value = await self._receive()
                if kind == b"x":
                    code = int.from_bytes(value, signed=True)
                    return -_FROM_LINUX.get(-code, -code)
                if kind == b"t":
                    self._untaken -= int.from_bytes(value)
                    self._progress.set()
                else:
                    await sink(value, kind == b"e")
        finally:
            self._has_ended = True
            self._progress.set()

    async def write(self, data: bytes) -> None:
        """Input that the command no longer takes is dropped. This needs `relay` to be running."""
        for start in range(0, len(data), _CHUNK_BYTES):
            while self._untaken >= _MOST_UNTAKEN_BYTES and not self._has_ended:
                self._progress.clear()
                await self._progress.wait()
            self._untaken += len(chunk := data[start : start + _CHUNK_BYTES])
            self._send(b"i" + chunk)

    async def end_input(self) -> None:
        if self._is_terminal:
            await self.write(b"\x04")
        else:
            self._send(b"c")

    def resize(self, columns: int, rows: int) -> None:
        self._send(b"w" + encode(min(columns or 80, 0xFFFF), min(rows or 24, 0xFFFF)))

    def send_signal(self, number: int) -> None:
        """Signal its process group. SIGKILL also reaches the children that have left the group."""
        self._send(b"s" + encode(_TO_LINUX.get(number, number)))

    def close(self) -> None:
        self._has_ended = True
        self._writer.transport.abort()

    async def _receive(self) -> tuple[bytes, bytes]:
        try:
            frame = await self._reader.readexactly(int.from_bytes(await self._reader.readexactly(4)))
        except (asyncio.IncompleteReadError, OSError) as error:
            raise ConnectionResetError("the connection to the container was cut") from error
        return frame[:1], frame[1:]

    def _send(self, frame: bytes) -> None:
        if not (self._has_ended or self._writer.is_closing()):
            self._writer.write(string(frame))
