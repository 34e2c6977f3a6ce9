"""The interface that every sandbox has, and that of the processes which it starts."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeAlias

# Takes a chunk of output, and whether it is from standard error. The process waits while this does.
Sink: TypeAlias = Callable[[bytes, bool], Awaitable[None]]


class Process(ABC):
    """One command that runs in a sandbox. Whoever started it closes it."""

    @abstractmethod
    async def relay(self, sink: Sink) -> int:
        """Pass the output to `sink` until the command exits, whatever it has left in the background.

        Returns:
            The exit code, or minus the number of the signal that ended it.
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
        """Let go of the command. One that still runs is killed, or has its terminal hung up."""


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
            argv: The program, which is looked for on the sandbox's PATH, and its arguments.
            env: Variables to set over the sandbox's own.
            cwd: The folder to start in, absolute or relative to `self.cwd`.
            user: Whom to run it as, if not the sandbox's own user.
            terminal: The columns and rows of a terminal to run it on. Without one, it has pipes.

        Raises:
            OSError: This command could not be started, and the sandbox lives on.
        """

    @abstractmethod
    async def dial(self, port: int) -> socket.socket:
        """Connect to a port on the sandbox's loopback. The socket does not block, and the caller closes it.

        Raises:
            OSError: Nothing listens there.
        """

    @abstractmethod
    def check(self) -> None:
        """Raise the error that says why the sandbox has gone, if it has."""
