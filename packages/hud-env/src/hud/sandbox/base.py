"""The interface that every sandbox has, and that of the processes which it starts."""

import asyncio
import signal
import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, closing
from dataclasses import dataclass
from typing import TypeAlias

from hud._async.tasks import cancel_and_join
from hud._process import Program, not_installed

# Takes a chunk of output, and whether it is from standard error. The process waits while this does.
Sink: TypeAlias = Callable[[bytes, bool], Awaitable[None]]

# A shell's exit codes for a command that it could not run.
CANNOT_RUN, NOT_FOUND = 126, 127

_MAX_OUTPUT_BYTES = 16 * 1024 * 1024


class NotRunError(OSError):
    """A command's program, folder or arguments are at fault. `exit_code` is what a shell would give."""

    def __init__(self, exit_code: int, reason: str) -> None:
        super().__init__(reason)
        self.exit_code = exit_code


@dataclass(frozen=True)
class ProcessResult:
    """How a command ended, and what it printed.

    Attributes:
        returncode: The exit code, minus the number of the signal that ended it, or None after a timeout.
        stdout: Its standard output, up to 16 MiB.
        stderr: Its standard error, up to 16 MiB.
        timed_out: Whether it was killed for taking too long.
        truncated: Whether an output went past 16 MiB.
    """

    returncode: int | None
    stdout: bytes
    stderr: bytes
    timed_out: bool = False
    truncated: bool = False


@dataclass(frozen=True)
class Listener:
    """A port in a sandbox. `accept` gives its next connection, which doesn't block, or raises `OSError`."""

    port: int
    accept: Callable[[], Awaitable[socket.socket]]


class Process(ABC):
    """One command that runs in a sandbox. Whoever started it closes it."""

    @abstractmethod
    async def relay(self, sink: Sink) -> int:
        """Pass the output to `sink` until the command exits, whatever it has left in the background.

        Returns:
            The exit code, or minus the number of the signal that ended it. A command that is lost with its
            sandbox counts as killed by SIGKILL, and `Sandbox.check` then raises.
        """

    @abstractmethod
    async def write(self, data: bytes) -> None:
        """Send input, while `relay` runs. Input that the command no longer takes is dropped."""

    @abstractmethod
    async def end_input(self) -> None:
        """Close the command's input, or type the end-of-file character at its terminal."""

    @abstractmethod
    def resize(self, columns: int, rows: int) -> None:
        """Change the size of the command's terminal, if it has one."""

    @abstractmethod
    def send_signal(self, number: int) -> None:
        """Signal the command's process group. SIGKILL also reaches children that have left the group."""

    @abstractmethod
    def close(self) -> None:
        """Let go of the command. One that still runs is killed, or has its terminal hung up.

        No other call may be in progress.
        """


class Sandbox(ABC):
    """A running sandbox. The backend that started it also ends it, with every process in it."""

    @property
    @abstractmethod
    def cwd(self) -> str:
        """The folder in which commands start, as they see it."""

    @abstractmethod
    async def spawn(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        terminal: tuple[int, int] | None = None,
    ) -> Process:
        """Start a command.

        Args:
            argv: The program, which is looked for on the PATH that it gets, and its arguments.
            env: Variables to set over the sandbox's own.
            cwd: The folder to start in, absolute or relative to `self.cwd`.
            user: Whom to run it as, if not the sandbox's own user.
            terminal: The columns and rows of a terminal to run it on. Without one, it has pipes.

        Raises:
            OSError: This command could not be started, and the sandbox lives on. It is a `NotRunError` if
                the cause is in the command, and not in a lack of processes or the like.
        """

    @abstractmethod
    def supervised(
        self,
        name: str,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        grace: float = 1,
    ) -> AbstractAsyncContextManager[Program]:
        """Keep a program such as a browser running for a block. The other arguments are those of `spawn`.

        It has no input, and the end of its output is kept. Its process group ends with the block, and any
        daemon that it has started ends with the sandbox.

        Args:
            name: What errors call it.
            grace: The seconds between SIGTERM and SIGKILL. With 0 there is no SIGTERM.

        Raises:
            DaemonError: It could not be started.
        """

    @abstractmethod
    async def which(self, names: Sequence[str], path: str | None = None) -> dict[str, str]:
        """Find programs on the sandbox's PATH, or on `path`. Give the path of each that is there, by name."""

    @abstractmethod
    async def spawn_sftp(self, client_version: str) -> Process:
        """Start an SFTP server on a process's input and output, with the access that a command has.

        Args:
            client_version: The SSH client's version, which tells the order of a symbolic link's arguments.
        """

    @abstractmethod
    async def dial(self, address: int | str) -> socket.socket:
        """Connect to a server in the sandbox. The socket does not block, and the caller closes it.

        Args:
            address: A port on its loopback, or the name of an abstract Unix socket, such as X's.

        Raises:
            OSError: Nothing listens there.
        """

    @abstractmethod
    def listen(self, port: int = 0) -> AbstractAsyncContextManager[Listener]:
        """Listen on a port of its loopback for a block, for a server outside. With 0 it is a free one.

        Raises:
            OSError: The port is taken.
        """

    @abstractmethod
    async def settle(self, seconds: float = 5) -> bool:
        """Wait until its programs have handled the input sent so far. False if that takes over `seconds`."""

    @abstractmethod
    async def end_processes(self) -> None:
        """End every process in it, those in the background too. Its files stay, and new commands can run."""

    @abstractmethod
    def check(self) -> None:
        """Raise the error that says why the sandbox has gone, if it has."""

    async def find_program(self, *names: str, install: str) -> str:
        """Give the path of the first of these that is on its PATH.

        Raises:
            DaemonError: None is. The message gives `install` as the command that installs one.
        """
        for path in (await self.which(names)).values():
            return path
        raise not_installed(names[0], install)

    async def run(
        self,
        argv: Sequence[str],
        *,
        input: bytes = b"",
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        timeout: float | None = None,
    ) -> ProcessResult:
        """Run a command to its end. The other arguments are those of `spawn`.

        Args:
            input: All that it is given to read.
            timeout: The seconds after which it is killed, with its children.

        Raises:
            OSError: The command could not be started. If the sandbox has gone, this raises as `check` does.
        """
        with closing(await self.spawn(argv, env=env, cwd=cwd, user=user)) as process:
            result = await _finish(process, input, timeout)
        self.check()
        return result


def terminal_size(columns: int, rows: int) -> tuple[int, int]:
    """Give the nearest size that a terminal can have. SSH clients send 0 for a size that they don't know."""
    return min(columns or 80, 0xFFFF), min(rows or 24, 0xFFFF)


async def _finish(process: Process, input: bytes, timeout: float | None) -> ProcessResult:
    outputs, is_truncated = (bytearray(), bytearray()), False

    async def keep(chunk: bytes, is_error: bool) -> None:
        nonlocal is_truncated
        room = _MAX_OUTPUT_BYTES - len(outputs[is_error])
        outputs[is_error].extend(chunk[:room])
        is_truncated |= len(chunk) > room

    async def feed() -> None:
        await process.write(input)
        await process.end_input()

    feeding, relaying = asyncio.create_task(feed()), asyncio.create_task(process.relay(keep))
    try:
        if timed_out := not (await asyncio.wait([relaying], timeout=timeout))[0]:
            process.send_signal(signal.SIGKILL)
        code = await relaying
    finally:
        await cancel_and_join(feeding, relaying)
    return ProcessResult(
        None if timed_out else code, bytes(outputs[0]), bytes(outputs[1]), timed_out, is_truncated
    )
