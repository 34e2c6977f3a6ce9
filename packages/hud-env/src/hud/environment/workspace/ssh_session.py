"""One SSH channel: a command, an interactive shell or a file transfer."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import asyncssh

from hud._async.tasks import cancel_and_join
from hud.protocol.errors import DaemonError, InfrastructureError
from hud.sandbox.base import CANNOT_RUN, Process, Sandbox

_WATCH_SECONDS = 1


class Session(asyncssh.SSHServerSession[bytes]):
    """A channel and the process that serves it. Each side waits for the other, so nothing piles up.

    `tasks` belongs to the server, which ends them.
    """

    _channel: asyncssh.SSHServerChannel[bytes]

    def __init__(
        self,
        sandbox: Sandbox,
        shell: str,
        tasks: set["asyncio.Task[None]"],
        on_command: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._sandbox = sandbox
        self._shell = shell
        self._tasks = tasks
        self._on_command = on_command
        self._command: Process | None = None
        self._early_signals: list[int] = []
        self._input: asyncio.Queue[bytes] = asyncio.Queue()
        self._may_write = asyncio.Event()
        self._may_write.set()
        self._lost = asyncio.get_running_loop().create_future()

    def connection_made(self, chan: asyncssh.SSHServerChannel[bytes]) -> None:
        self._channel = chan

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost.set_result(None)

    def pty_requested(
        self, term_type: str, term_size: tuple[int, ...], term_modes: Mapping[int, int]
    ) -> bool:
        return True

    def shell_requested(self) -> bool:
        return True

    def exec_requested(self, command: str) -> bool:
        return True

    def subsystem_requested(self, subsystem: str) -> bool:
        return subsystem == "sftp"

    def session_started(self) -> None:
        task = asyncio.create_task(self._serve())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def data_received(self, data: bytes, datatype: int | None) -> None:
        self._channel.pause_reading()
        self._input.put_nowait(data)

    def eof_received(self) -> bool:
        self._input.put_nowait(b"")
        return True

    def pause_writing(self) -> None:
        self._may_write.clear()

    def resume_writing(self) -> None:
        self._may_write.set()

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        if self._command:
            self._command.resize(width, height)

    def signal_received(self, name: str) -> None:
        if number := signal.Signals.__members__.get(f"SIG{name}"):
            (self._command.send_signal if self._command else self._early_signals.append)(number)

    async def _serve(self) -> None:
        try:
            command = self._command = await self._spawn()
        except (OSError, DaemonError, InfrastructureError) as error:
            await self._send(f"the command could not be run: {error}\n".encode(), True)
            self._channel.exit(CANNOT_RUN)
            return
        relaying, feeding = (
            asyncio.create_task(command.relay(self._send)),
            asyncio.create_task(self._feed(command)),
        )
        try:
            for number in self._early_signals:
                command.send_signal(number)
            if any(size := self._channel.get_terminal_size()[:2]):
                command.resize(*size)
            # While there is input that the command has not read, no callback tells of a close.
            while not relaying.done() and not self._channel.is_closing():
                await asyncio.wait(
                    [relaying, self._lost], timeout=_WATCH_SECONDS, return_when="FIRST_COMPLETED"
                )
            if relaying.done():
                self._report(relaying.result())
        finally:
            self._channel.close()
            self._command = None
            try:
                await cancel_and_join(relaying, feeding)
            finally:
                command.close()

    async def _spawn(self) -> Process:
        if self._on_command:
            await self._on_command()
        channel = self._channel
        if channel.get_subsystem():
            return await self._sandbox.spawn_sftp(channel.get_extra_info("client_version", ""))
        env, terminal = dict(channel.get_environment()), None
        if (kind := channel.get_terminal_type()) is not None:
            env["TERM"], terminal = kind or "dumb", channel.get_terminal_size()[:2]
        argv = [self._shell] if (text := channel.get_command()) is None else [self._shell, "-c", text]
        return await self._sandbox.spawn(argv, env=env, terminal=terminal)

    async def _feed(self, command: Process) -> None:
        while data := await self._input.get():
            await command.write(data)
            self._channel.resume_reading()
        await command.end_input()

    async def _send(self, chunk: bytes, is_error: bool) -> None:
        await self._may_write.wait()
        with suppress(BrokenPipeError):
            self._channel.write(chunk, asyncssh.EXTENDED_DATA_STDERR if is_error else None)

    def _report(self, code: int) -> None:
        self._channel.write_eof()
        if -code in list(signal.Signals):
            self._channel.exit_with_signal(signal.Signals(-code).name.removeprefix("SIG"))
        else:
            self._channel.exit(code if code >= 0 else 128 - code)
