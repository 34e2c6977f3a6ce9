"""The sandbox whose work is done by the guest, the static program of crates/hud-guest."""

import asyncio
import os
import socket
from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import PurePosixPath
from types import MappingProxyType
from typing import Literal

from hud._async.tasks import uninterrupted
from hud._process import Program
from hud.protocol.errors import DaemonError
from hud.sandbox.base import CANNOT_RUN, Listener, NotRunError, Process, Sandbox, terminal_size
from hud.sandbox.guest_process import CHUNK_BYTES, GuestProcess
from hud.sandbox.guest_program import GuestProgram
from hud.sandbox.wire import Field, RefusedError, encode, receive_lines

# The guest reads no longer request, and Linux would run no longer command.
_MOST_REQUEST_BYTES = 4 * 1024 * 1024
_PARTING_SECONDS = 5
_MOST_NUMBER = 2**32 - 1


class GuestSandbox(Sandbox):
    """A sandbox that speaks the guest's protocol. A backend starts the guest, and says how to reach it.

    Attributes:
        default_user: Whom commands run as unless they say, if not the guest's own user.
        default_env: Variables that commands get over the guest's own.
    """

    default_user: str | None = None
    default_env: Mapping[str, str] = MappingProxyType({})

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
        line, _ = await self._spawn("terminal" if terminal else "pipes", argv, env, cwd, user, terminal)
        return await self._process(line, is_terminal=bool(terminal))

    @asynccontextmanager
    async def supervised(
        self,
        name: str,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        grace: float = 1,
    ) -> AsyncIterator[Program]:
        try:
            line, pid = await self._spawn("supervised", argv, env, cwd)
        except (NotRunError, RefusedError) as error:
            raise DaemonError(f"{name} could not be started: {error}") from error
        program = GuestProgram(name, pid, line, self.check)
        try:
            yield program
        finally:
            await uninterrupted(program.stop(grace))

    async def which(self, names: Sequence[str], path: str | None = None) -> dict[str, str]:
        return {PurePosixPath(found).name: found for found in await self.ask("which", names, path or "")}

    async def spawn_private(
        self, argv: Sequence[str], *, cwd: str | None = None, user: str | None = None
    ) -> Process:
        """Start a command whose input and first output are a socket, at its descriptor 3.

        No other process can open that through /proc. All that the command prints is its second output.
        """
        line, _ = await self._spawn("private", argv, None, cwd, user)
        return await self._process(line, is_terminal=False)

    async def spawn_sftp(self, client_version: str) -> Process:
        return await self.spawn(["/proc/self/exe", "sftp", client_version])

    async def dial(self, address: int | str) -> socket.socket:
        return await self._open("dial" if isinstance(address, int) else "dial-abstract", address)

    @asynccontextmanager
    async def listen(self, port: int = 0) -> AsyncIterator[Listener]:
        port = int((await self.ask("listen", port))[0])
        try:
            yield Listener(port, lambda: self.connect("accept", port))
        finally:
            await uninterrupted(self._stop_listening(port))

    async def _stop_listening(self, port: int) -> None:
        with suppress(OSError):  # A sandbox that has gone is reported by whatever needs it.
            async with asyncio.timeout(_PARTING_SECONDS):
                (await self.connect("unlisten", port)).close()

    async def settle(self, seconds: float = 5) -> bool:
        milliseconds = round(min(max(seconds * 1000, 0), _MOST_NUMBER))
        with suppress(RefusedError):  # The agent has used up the processes, and is graded as it stands.
            return "busy" not in await self.ask("settle", milliseconds)
        return False

    async def end_processes(self) -> None:
        await self.ask("end")

    async def spare_running_processes(self) -> None:
        """Note that the agent begins. `end_processes` then leaves what runs now, and all that that starts."""
        await self.ask("spare")

    async def ask(self, *request: Field) -> list[str]:
        """Give the lines with which the guest answers a request."""
        with await self._open(*request) as line:
            return await self._answer(line)

    async def _spawn(
        self,
        wiring: Literal["pipes", "terminal", "private", "supervised"],
        argv: Sequence[str],
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        terminal: tuple[int, int] | None = None,
    ) -> tuple[socket.socket, int]:
        """Give the connection that carries the command's frames, and its process id."""
        size = terminal_size(*terminal or (0, 0))
        try:
            variables = [
                _passable(text) for pair in {**self.default_env, **(env or {})}.items() for text in pair
            ]
            if any(not name or "=" in name for name in variables[::2]):
                raise ValueError("illegal environment variable name")
            arguments = list(map(_passable, argv))
            request = (
                "spawn",
                wiring,
                *size,
                user or self.default_user or "",
                _passable(cwd or ""),
                variables,
                arguments,
            )
            if len(encode(*request)) > _MOST_REQUEST_BYTES:
                raise ValueError("Argument list too long")
        except (TypeError, ValueError) as error:  # Any of them may be made of an agent's answer.
            raise NotRunError(CANNOT_RUN, str(error)) from error
        line = await self._open(*request)
        try:
            code, *rest = await self._answer(line)
            if int(code):
                raise NotRunError(int(code), " ".join(rest))
        except BaseException:
            line.close()
            raise
        return line, int(rest[0])

    async def _process(self, line: socket.socket, *, is_terminal: bool) -> Process:
        try:
            reader, writer = await asyncio.open_connection(sock=line, limit=CHUNK_BYTES)
        except BaseException:
            line.close()
            raise
        return GuestProcess(reader, writer, self.lose, is_terminal=is_terminal)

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
