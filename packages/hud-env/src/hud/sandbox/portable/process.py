"""One command that is a child of this process, with the same ways as one that the guest runs."""

import asyncio
import os
import signal
import subprocess
import termios
from contextlib import suppress
from typing import Any

from hud._async.tasks import cancel_and_join
from hud._process import kill_tree
from hud._process.tree import send_signal
from hud.sandbox.base import Process, Sink, terminal_size

_CHUNK_BYTES = 64 * 1024
# No pipe holds more, so what comes after this much was written by a background process.
_MOST_PIPE_BYTES = 1024 * 1024
# A filter such as `> >(tee log)` ends just after the command does.
_SETTLE_SECONDS = 0.05
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.02


class ChildProcess(Process):
    """A child and our ends of its streams: its input, and two outputs or a terminal's one."""

    def __init__(self, process: "subprocess.Popen[bytes]", streams: list[int]) -> None:
        self.pid = process.pid
        self._process = process
        self._input: int | None = streams[0]
        self._outputs = streams[1:]
        self._is_terminal = len(self._outputs) == 1
        self._is_abandoned = False
        self._closed = asyncio.Event()
        for stream in streams:
            os.set_blocking(stream, False)

    async def relay(self, sink: Sink) -> int:
        settled = asyncio.get_running_loop().create_future()
        pumps = [asyncio.create_task(self._pump(stream, sink, settled)) for stream in self._outputs]
        try:
            code = await self.exit_code()
            await asyncio.wait(pumps, timeout=_SETTLE_SECONDS)
            settled.set_result(None)
            await asyncio.gather(*pumps)
        finally:
            await cancel_and_join(*pumps)
        return code

    async def write(self, data: bytes) -> None:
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
            with suppress(termios.error):
                termios.tcsetwinsize(self._input, terminal_size(columns, rows)[::-1])

    def send_signal(self, number: int) -> None:
        if self._process.poll() is None:
            if number == signal.SIGKILL:
                kill_tree(self.pid)
            else:
                send_signal(-self.pid, number)

    def close(self) -> None:
        self.send_signal(signal.SIGHUP if self._is_terminal else signal.SIGKILL)
        self._close_input()
        self._closed.set()
        if self._is_terminal or self._is_abandoned:
            self._close_outputs()

    async def exit_code(self) -> int:
        """Wait until it has exited."""
        pause = _SHORTEST_PAUSE
        while (code := self._process.poll()) is None:
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        return code

    async def tend(self) -> None:
        """Once it is closed, reap it, and discard what is printed until its process group has ended.

        A background process would die of SIGPIPE if its output were closed.
        """
        await self._closed.wait()
        await self.exit_code()
        while {_read(stream) for stream in self._outputs} - {b""} or _has_members(self.pid):
            await asyncio.sleep(_LONGEST_PAUSE)

    def abandon(self) -> None:
        """Say that `tend` has ended, so that the outputs are closed as soon as nobody relays them."""
        self._is_abandoned = True
        if self._closed.is_set():
            self._close_outputs()

    def _close_input(self) -> None:
        if self._input is not None:
            os.close(self._input)
            self._input = None

    def _close_outputs(self) -> None:
        while self._outputs:
            os.close(self._outputs.pop())

    async def _pump(self, stream: int, sink: Sink, settled: "asyncio.Future[None]") -> None:
        allowance = _MOST_PIPE_BYTES
        while allowance > 0 and (chunk := _read(stream)) != b"":
            if chunk is not None:
                if self._process.returncode is not None:
                    allowance -= len(chunk)
                await sink(chunk, stream != self._outputs[0])
                await asyncio.sleep(0)
            elif settled.done():
                return
            else:
                await _ready(stream, unless=settled)


def _has_members(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True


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
