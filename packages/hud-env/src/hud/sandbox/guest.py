"""The sandbox whose work is done by the guest, the static program of crates/hud-guest."""

import asyncio
import os
import socket
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Literal

from hud.sandbox.base import CANNOT_RUN, NotRunError, Process, Sandbox, terminal_size
from hud.sandbox.guest_process import CHUNK_BYTES, GuestProcess
from hud.sandbox.wire import Field, RefusedError, encode, receive_lines

# The guest reads no longer request, and Linux would run no longer command.
_MOST_REQUEST_BYTES = 4 * 1024 * 1024


class GuestSandbox(Sandbox):
    """A sandbox that speaks the guest's protocol. A backend starts the guest, and says how to reach it."""

    @abstractmethod
    async def connect(self, *request: Field) -> socket.socket:
        """Give a new, non-blocking connection on which the guest has granted `request`.

        Raises:
            RefusedError: The guest said no. Any other `OSError` means that it can't be reached.
        """

    @abstractmethod
    async def lose(self, error: OSError) -> Exception:
        """Give the sandbox up, since a connection to the guest failed, and return the error to raise."""

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        terminal: tuple[int, int] | None = None,
    ) -> Process:
        return await self._spawn("terminal" if terminal else "pipes", argv, env, cwd, user, terminal)

    async def spawn_private(self, argv: Sequence[str]) -> Process:
        """Start a command whose input and first output are a socket, at its descriptor 3.

        No other process can open that through /proc. All that the command prints is its second output.
        """
        return await self._spawn("private", argv)

    async def spawn_sftp(self, client_version: str) -> Process:
        return await self.spawn(["/proc/self/exe", "sftp", client_version])

    async def dial(self, port: int) -> socket.socket:
        return await self._open("dial", port)

    async def settle(self, seconds: float = 5) -> None:
        with suppress(RefusedError):  # The agent has used up the processes, and is graded as it stands.
            await self.ask("settle", round(seconds * 1000))

    async def end_processes(self) -> None:
        await self.ask("end")

    async def ask(self, *request: Field) -> list[str]:
        """Give the lines with which the guest answers a request."""
        with await self._open(*request) as line:
            return await self._answer(line)

    async def _spawn(
        self,
        wiring: Literal["pipes", "terminal", "private"],
        argv: Sequence[str],
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        terminal: tuple[int, int] | None = None,
    ) -> Process:
        size = terminal_size(*terminal or (0, 0))
        try:
            variables = [_passable(text) for pair in (env or {}).items() for text in pair]
            if any(not name or "=" in name for name in variables[::2]):
                raise ValueError("illegal environment variable name")
            arguments = list(map(_passable, argv))
            request = "spawn", wiring, *size, user or "", _passable(cwd or ""), variables, arguments
            if len(encode(*request)) > _MOST_REQUEST_BYTES:
                raise ValueError("Argument list too long")
        except (TypeError, ValueError) as error:  # Any of them may be made of an agent's answer.
            raise NotRunError(CANNOT_RUN, str(error)) from error
        line = await self._open(*request)
        try:
            if failure := await self._answer(line):
                raise NotRunError(int(failure[0]), " ".join(failure[1:]))
            reader, writer = await asyncio.open_connection(sock=line, limit=CHUNK_BYTES)
        except BaseException:
            line.close()
            raise
        return GuestProcess(reader, writer, self.lose, is_terminal=wiring == "terminal")

    async def _answer(self, line: socket.socket) -> list[str]:
        try:
            return await receive_lines(line)
        except OSError as error:
            raise await self.lose(error) from error

    async def _open(self, *request: Field) -> socket.socket:
        try:
            return await self.connect(*request)
        except RefusedError:
            raise
        except OSError as error:
            raise await self.lose(error) from error


def _passable(value: str | bytes | os.PathLike[str]) -> str:
    """Give an argument or a variable as text, or raise `TypeError` or `ValueError` as `os.execve` would."""
    given = os.fspath(value)
    text = given if isinstance(given, str) else given.decode(errors="surrogateescape")
    if "\0" in text:
        raise ValueError("embedded null byte")
    return text
