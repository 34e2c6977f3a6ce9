"""The host's end of a program that a guest keeps running. docs/internals/guest.md describes the frames."""

import asyncio
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from hud._process import Program, Tail
from hud.protocol.errors import InfrastructureError, KnownFaultError
from hud.sandbox.wire import encode, string

# More than a socket holds, so one read takes all that has come.
_READ_BYTES = 1024 * 1024
_KILL_SECONDS = 1


class ConnectionCutError(KnownFaultError, InfrastructureError):
    """The way to a program's guest was lost, and the program with it."""

    fault = "infrastructure"


class GuestProgram(Program):
    """A program on a connection of its own. `check_sandbox` says why that was cut, if the sandbox knows."""

    def __init__(self, name: str, pid: int, line: socket.socket, check_sandbox: Callable[[], None]) -> None:
        self._frames = _Frames(line)
        super().__init__(name, pid, self._frames)
        self._line = line
        self._check_sandbox = check_sandbox

    def poll(self) -> int | None:
        self._frames.read()
        if self._frames.exit_code is None and self._frames.has_ended:
            return -signal.SIGKILL
        return self._frames.exit_code

    def check(self) -> None:
        if self.poll() is not None and self._frames.exit_code is None:
            self._check_sandbox()
            raise ConnectionCutError(f"the connection to {self.name} was cut")
        super().check()

    async def stop(self, grace: float) -> None:
        """Give it `grace` seconds after SIGTERM, and then have the guest kill its group."""
        try:
            with suppress(OSError):  # The guest has gone, or doesn't answer.
                if grace:
                    self._line.send(string(b"s" + encode(signal.SIGTERM)))
                    await self.wait(grace)
                self._line.shutdown(socket.SHUT_WR)
                await asyncio.wait_for(self._frames.ended.wait(), _KILL_SECONDS)
        finally:
            self._frames.close()


class _Frames(Tail):
    """What the guest has sent. It is read as it comes, and by any thread that wants to know sooner."""

    def __init__(self, line: socket.socket) -> None:
        super().__init__()
        self.exit_code: int | None = None
        self.has_ended = False
        self.ended = asyncio.Event()
        self._line = line
        self._unparsed = b""
        self._reading = threading.Lock()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(line, self._on_readable)

    def text(self) -> str:
        self.read()
        return super().text()

    def read(self) -> None:
        with self._reading:
            try:
                data = b"" if self.has_ended else self._line.recv(_READ_BYTES)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            self.has_ended = not data
            data = self._unparsed + data
            while len(data) >= (end := 4 + int.from_bytes(data[:4])):
                kind, value, data = data[4:5], data[5:end], data[end:]
                if kind == b"x":
                    self.exit_code = int.from_bytes(value, signed=True)
                else:
                    self.add(value)
            self._unparsed = data

    def close(self) -> None:
        with self._reading:
            self.has_ended = True
            self._loop.remove_reader(self._line)
            self._line.close()

    def _on_readable(self) -> None:
        self.read()
        if self.has_ended:
            self._loop.remove_reader(self._line)
            self.ended.set()
