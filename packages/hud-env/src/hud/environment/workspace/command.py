"""One command in a sandbox, as the environment's process sees it."""

import asyncio
import fcntl
import os
import signal
import socket
import struct
import termios
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from hud._async.tasks import cancel_and_join
from hud.environment.workspace.guest import leftovers
from hud.environment.workspace.guest.spawner import NUMBER
from hud.sandbox.base import Process

# Takes a chunk, and whether it is from standard error. The command waits while this does.
Sink = Callable[[bytes, bool], Awaitable[None]]

_CHUNK_BYTES = 64 * 1024
# No pipe holds more, so what comes after this much was written by a background process.
_MAX_PIPE_BYTES = 1024 * 1024
# A filter such as `> >(tee log)` ends just after the command does.
_SETTLE_SECONDS = 0.05


def window_size(columns: int, rows: int) -> bytes:
    return struct.pack("HHHH", min(rows or 24, 0xFFFF), min(columns or 80, 0xFFFF), 0, 0)


class Command(Process):
    """`streams` are its input and outputs. A terminal has one output, and a command without has two."""

    def __init__(self, pid: int, line: socket.socket, streams: list[int], discard: Callable[[int], None]):
        self._pid = pid
        self._line = line
        self._input: int | None = streams[0]
        self._outputs = streams[1:]
        self._is_terminal = len(self._outputs) == 1
        self._discard = discard
        self._has_exited = False
        self._settled = asyncio.get_running_loop().create_future()
        for stream in streams:
            os.set_inheritable(stream, False)
            os.set_blocking(stream, False)

    async def relay(self, sink: Sink) -> int:
        """Pass on the output until the command exits, whatever it has left in the background.

        The result is its exit code, or minus the number of the signal that ended it.
        """
        pumps = [asyncio.create_task(self._pump(stream, sink)) for stream in self._outputs]
        try:
            report = b""
            with suppress(ConnectionError):
                report = await asyncio.get_running_loop().sock_recv(self._line, NUMBER.size)
            self._has_exited = True
            await asyncio.wait(pumps, timeout=_SETTLE_SECONDS)
            self._settled.set_result(None)
            await asyncio.gather(*pumps)
        finally:
            await cancel_and_join(*pumps)
        # With no report, the whole sandbox has ended.
        return int(NUMBER.unpack(report)[0]) if report else -signal.SIGKILL

    async def write(self, data: bytes) -> None:
        """Input that the command no longer takes is dropped."""
        unsent = memoryview(data)
        while unsent and self._input is not None:
            try:
                unsent = unsent[os.write(self._input, unsent) :]
            except BlockingIOError:
                await _ready(self._input, to_write=True)
            except OSError:
                return

    async def end_input(self) -> None:
        if self._is_terminal:
            await self.write(b"\x04")
        else:
            self._close_input()

    def resize(self, columns: int, rows: int) -> None:
        if self._is_terminal and self._input is not None:
            with suppress(OSError):
                fcntl.ioctl(self._input, termios.TIOCSWINSZ, window_size(columns, rows))

    def send_signal(self, number: int) -> None:
        """Signal its process group. SIGKILL also reaches the children that have left the group."""
        if self._has_exited:
            return
        if number == signal.SIGKILL:
            leftovers.kill_family(self._pid)
        elif not leftovers.send(-self._pid, number):
            leftovers.send(self._pid, number)

    def close(self) -> None:
        """Hang up a terminal, or kill a command that still runs. No other call may be in progress."""
        if not self._is_terminal:
            self.send_signal(signal.SIGKILL)
        self._close_input()
        self._line.close()
        while self._outputs:
            # A background process would die of SIGPIPE if its output were closed.
            (os.close if self._is_terminal else self._discard)(self._outputs.pop())

    def _close_input(self) -> None:
        if self._input is not None:
            os.close(self._input)
            self._input = None

    async def _pump(self, stream: int, sink: Sink) -> None:
        allowance = _MAX_PIPE_BYTES
        while allowance > 0 and (chunk := _read(stream)) != b"":
            if chunk is not None:
                allowance -= len(chunk) * self._has_exited
                await sink(chunk, stream != self._outputs[0])
                await asyncio.sleep(0)
            elif self._settled.done():
                return
            else:
                await _ready(stream, unless=self._settled)


async def discard_output(stream: int) -> None:
    """Read to the end, slowly enough that `yes &` can't occupy this process."""
    while _read(stream) != b"":
        await asyncio.sleep(0.01)
        await _ready(stream)


def _read(stream: int) -> bytes | None:
    try:
        return os.read(stream, _CHUNK_BYTES)
    except BlockingIOError:
        return None
    except OSError:  # This is how a terminal ends.
        return b""


async def _ready(stream: int, *, to_write: bool = False, unless: "asyncio.Future[Any] | None" = None) -> None:
    loop = asyncio.get_running_loop()
    add, remove = (loop.add_writer, loop.remove_writer) if to_write else (loop.add_reader, loop.remove_reader)
    ready = loop.create_future()
    add(stream, lambda: None if ready.done() else ready.set_result(None))
    try:
        await asyncio.wait([ready, unless or ready], return_when=asyncio.FIRST_COMPLETED)
    finally:
        remove(stream)
