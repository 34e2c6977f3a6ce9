"""One long-lived shell on an SSH connection, from its start until it exits."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass

import asyncssh

from hud._async.tasks import cancel_and_join
from hud.agents.tools.shell import scripts
from hud.clients.errors import ConnectionLostError
from hud.clients.output import StartAndEnd
from hud.clients.ssh import SSHClient

_MAX_OUTPUT_BYTES = 1024 * 1024
MAX_STATE_BYTES = 4 * 1024 * 1024
_CHUNK_BYTES = 256 * 1024
_EXIT_SECONDS = 15
# OpenSSH keeps a channel open for as long as a background process has its output.
_POLL_SECONDS = 0.25
_GREETING_FIELDS, _REPORT_FIELDS = 3, 4


@dataclass(frozen=True)
class Completion:
    """A command's outputs and exit status. `status` is None if it ran out of time."""

    stdout: str
    stderr: str
    status: int | None


def status_of(returncode: int | None) -> int:
    """Return an exit status as a shell gives it, with 128 added to the number of a signal."""
    return 1 if returncode is None else 128 - returncode if returncode < 0 else returncode


class ShellProcess:
    """A shell that runs one command after another. Its owner calls `close`.

    Attributes:
        state: The code that gives another shell what this one last reported.
        is_state_current: Whether it has reported since the last command began. A command that replaces the
            shell or its EXIT trap, or kills it outright, ends it with no report.
    """

    def __init__(
        self, ssh: SSHClient, process: asyncssh.SSHClientProcess[bytes], mark: str, state: str
    ) -> None:
        self.state = state
        self.is_state_current = True
        self._ssh, self._conn, self._process, self._mark = ssh, ssh.conn, process, mark
        self._scripts: scripts.Scripts | None = None
        self._output = StartAndEnd(_MAX_OUTPUT_BYTES)
        self._finished_output: StartAndEnd | None = None
        self._status: int | None = 0  # None while a command runs.
        self._children: list[int] = []
        self._changed = asyncio.Event()
        self._readers = [asyncio.create_task(self._read_output()), asyncio.create_task(self._read_reports())]

    @classmethod
    async def start(cls, ssh: SSHClient, state: str) -> "ShellProcess":
        """Start a shell with this state."""
        mark = f"hud{secrets.token_hex(8)}"
        shell = cls(ssh, await ssh.create_process(scripts.launch(mark)), mark, state)
        shell._send(scripts.greeting(mark))
        return shell

    @property
    def has_ended(self) -> bool:
        return self._process.returncode is not None or self._readers[-1].done()

    def check(self) -> None:
        """Raise `ConnectionLostError` if it went with its connection, and took its background processes."""
        if self._process.returncode is None and self._conn.is_closed():
            raise ConnectionLostError(f"the SSH connection to {self._ssh.capability.name!r} was lost")

    async def run(self, command: str, timeout: float | None) -> Completion:
        """Run a command. One that takes too long is killed, and the shell ends with it."""
        last_status, self._status, self._finished_output = self._status or 0, None, None
        self.is_state_current = False
        try:
            async with asyncio.timeout(timeout):
                await self._until(lambda: self._scripts is not None)
                if self._scripts:
                    self._send(self._scripts.run(command, last_status))
                await self._until(lambda: self._status is not None and self._finished_output is not None)
        except TimeoutError:
            await self.close()
            status = None
        else:
            if self._status is None:
                await asyncio.wait(self._readers, timeout=_POLL_SECONDS)  # For its last words.
            status = status_of(self._process.returncode) if self._status is None else self._status
        self.check()
        return Completion(str((self._finished_output or self._output).text("utf-8", "replace")), "", status)

    async def close(self) -> None:
        """End the shell and any command that it is running. What others left in the background stays."""
        try:
            with suppress(TimeoutError, ConnectionError):
                async with asyncio.timeout(_EXIT_SECONDS):
                    if await self._ask_to_exit():
                        await self._until(lambda: False)
                        await asyncio.wait(self._readers, timeout=_POLL_SECONDS)
        finally:
            if not self.has_ended:
                with suppress(OSError):
                    self._process.kill()
            self._process.close()
            await cancel_and_join(*self._readers)

    async def _ask_to_exit(self) -> bool:
        """Return whether it will. Killing it through the server would kill all that it ever began."""
        if self.has_ended:
            return True
        if self._status is not None:
            self._send(scripts.LEAVE_QUIETLY)
        with suppress(OSError):
            self._process.stdin.write_eof()
        if self._status is not None or self._scripts is None:
            return True
        return (await self._ssh.run("sh", input=self._scripts.interrupt(self._children))).returncode == 0

    def _send(self, script: str) -> None:
        with suppress(OSError):  # It has ended, which whoever waits will see.
            self._process.stdin.write(script.encode(errors="surrogateescape"))

    async def _until(self, condition: Callable[[], bool]) -> None:
        """Wait until the condition holds, or the shell has ended."""
        while not (condition() or self.has_ended):
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._changed.wait()

    async def _read_output(self) -> None:
        async for piece, is_last in self._pieces(self._process.stdout):
            self._output.add(piece)
            if is_last:
                self._finished_output, self._output = self._output, StartAndEnd(_MAX_OUTPUT_BYTES)

    async def _read_reports(self) -> None:
        fields = [StartAndEnd(MAX_STATE_BYTES)]
        async for piece, is_last in self._pieces(self._process.stderr):
            fields[-1].add(piece)
            if is_last and len(fields) == (_REPORT_FIELDS if self._scripts else _GREETING_FIELDS):
                texts = ["" if it.is_cut else str(it.text("utf-8", "surrogateescape")) for it in fields]
                (self._take_report if self._scripts else self._take_greeting)(*texts[1:])
                fields.clear()
            if is_last:
                fields.append(StartAndEnd(MAX_STATE_BYTES))
        if self._scripts is None:  # It says why the shell could not start.
            self._output = fields[0]
        await self._process.wait_closed()  # The exit status follows the end of the output.
        self._changed.set()

    def _take_greeting(self, pid: str, bash_version: str) -> None:
        self._scripts = scripts.Scripts(self._mark, int(pid), bool(bash_version))
        self._send(self._scripts.setup(self.state))

    def _take_report(self, status: str, children: str, state: str) -> None:
        if state.endswith(scripts.STATE_END):
            self.state, self.is_state_current = state, True
        if status.isascii() and status.isdecimal() and len(status) <= 3:
            self._status = int(status)
            self._children = [int(it) for it in children.split() if it.isdecimal() and len(it) < 10]

    async def _pieces(self, stream: asyncssh.SSHReader[bytes]) -> AsyncIterator[tuple[bytes, bool]]:
        """Yield what a stream carries, without the marks, and whether one came after each piece."""
        mark, held = self._mark.encode(), b""
        with suppress(asyncssh.Error, OSError):  # A lost connection shows as a missing exit status.
            while chunk := await stream.read(_CHUNK_BYTES):
                *whole, held = (held + chunk).split(mark)
                for piece in whole:
                    yield piece, True
                # The end of a chunk may be the start of a mark.
                unsure = next(size for size in range(len(mark), -1, -1) if held.endswith(mark[:size]))
                yield held[: len(held) - unsure], False
                held = held[len(held) - unsure :]
                self._changed.set()
        yield held, False
