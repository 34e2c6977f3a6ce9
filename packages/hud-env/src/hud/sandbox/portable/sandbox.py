"""Starting commands as plain children of this process, and ending all that they leave."""

import asyncio
import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import termios
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from hud._async.tasks import cancel_and_join, uninterrupted
from hud._process import Program, supervised
from hud._process.tree import send_signal
from hud.protocol.errors import DaemonError
from hud.sandbox.base import CANNOT_RUN, NOT_FOUND, Listener, NotRunError, Process, Sandbox, terminal_size
from hud.sandbox.local import PATH, Plan
from hud.sandbox.portable.process import ChildProcess
from hud.sandbox.usage import tree_of
from hud.transport.stream import dial

_FOR_EVER = ["sleep", str(2**31 - 1)]
_SETTLE_SECONDS = 0.1


@asynccontextmanager
async def portable_sandbox(plan: Plan) -> AsyncIterator["PortableSandbox"]:
    """Give a sandbox whose processes end with the block, or with this process, as `supervised`'s do."""
    sandbox = PortableSandbox(plan)
    try:
        yield sandbox
    finally:
        await uninterrupted(sandbox.close())


class PortableSandbox(Sandbox):
    """Commands carry the marker of one idle, supervised program, and so end with it."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._tree = AsyncExitStack()
        self._marker: Mapping[str, str] = {}
        self._idle_pid = 0
        self._children: dict[ChildProcess, asyncio.Task[None]] = {}
        self._turn = asyncio.Lock()
        self._is_closed = False

    @property
    def cwd(self) -> str:
        return self._plan.cwd

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        terminal: tuple[int, int] | None = None,
    ) -> Process:
        if user:
            raise OSError("this sandbox runs every command as one user")
        return await self._spawn(argv, env or {}, cwd or "", terminal, self._plan.identity)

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
        async with AsyncExitStack() as stack:
            async with self._turn:
                running = supervised(
                    name,
                    argv,
                    env=await self._variables(env or {}),
                    grace=grace,
                    kill_daemons=False,
                    cwd=Path(self.cwd, cwd or ""),
                    **_as_user(self._plan.identity),
                )
                program = await stack.enter_async_context(running)
            yield program

    async def which(self, names: Sequence[str], path: str | None = None) -> dict[str, str]:
        path = path or self._plan.env.get("PATH", "")
        return {name: found for name in names if (found := shutil.which(name, path=path))}

    async def spawn_sftp(self, client_version: str) -> Process:
        # It changes user itself, since that user may be unable to read this Python.
        identity = map(str, self._plan.identity or ())
        script = str(Path(__file__).with_name("sftp.py"))
        argv = [sys.executable, "-P", "-Wignore", script, client_version, *identity]
        env = {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))}
        return await self._spawn(argv, env, "", None, None)

    async def dial(self, address: int | str) -> socket.socket:
        if isinstance(address, int):
            return await dial("localhost", address)
        with ExitStack() as closed_on_failure:
            line = closed_on_failure.enter_context(socket.socket(socket.AF_UNIX))
            line.setblocking(False)
            await asyncio.get_running_loop().sock_connect(line, f"\0{address}")
            closed_on_failure.pop_all()
            return line

    @asynccontextmanager
    async def listen(self, port: int = 0) -> AsyncIterator[Listener]:
        async def accept() -> socket.socket:
            return (await asyncio.get_running_loop().sock_accept(server))[0]

        with socket.create_server(("127.0.0.1", port)) as server:
            server.setblocking(False)
            yield Listener(server.getsockname()[1], accept)

    async def settle(self, seconds: float = 5) -> bool:
        # Without /proc there is no cheap way to see whether they are busy.
        await asyncio.sleep(min(seconds, _SETTLE_SECONDS))
        return True

    async def end_processes(self) -> None:
        async with self._turn:
            self._marker = {}
            children = dict(self._children)
            for child in children:
                send_signal(-child.pid, signal.SIGKILL)
            await self._tree.aclose()
            for child in children:
                await child.exit_code()
            await cancel_and_join(*children.values())

    def check(self) -> None:
        if self._is_closed:
            raise DaemonError(f"{self._plan.name} has stopped")

    def process_ids(self) -> set[int]:
        """Give the ids of its commands, and of all that they have started. This blocks."""
        idle = self._idle_pid
        return {pid for name in self._marker for pid in tree_of(idle, name)} - {idle}

    async def close(self) -> None:
        self._is_closed = True
        await self.end_processes()

    async def _spawn(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: str,
        terminal: tuple[int, int] | None,
        identity: tuple[int, int] | None,
    ) -> Process:
        async with self._turn:
            child = _start(argv, await self._variables(env), str(Path(self.cwd, cwd)), terminal, identity)
            self._children[child] = asyncio.create_task(child.tend())
            self._children[child].add_done_callback(lambda _: self._forget(child))
            return child

    async def _variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Give all the variables of a new command, with the marker. The caller holds the turn."""
        self.check()
        if not self._marker:
            held = [] if self._plan.lock is None else [self._plan.lock]
            idle = supervised(self._plan.name, _FOR_EVER, env={"PATH": PATH}, grace=0, pass_fds=held)
            program = await self._tree.enter_async_context(idle)
            self._marker, self._idle_pid = program.marker, program.pid
        return {**self._plan.env, **env, **self._marker}

    def _forget(self, child: ChildProcess) -> None:
        del self._children[child]
        child.abandon()


def _as_user(identity: tuple[int, int] | None) -> dict[str, Any]:
    return {"user": identity[0], "group": identity[1], "extra_groups": []} if identity else {}


def _start(
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: str,
    terminal: tuple[int, int] | None,
    identity: tuple[int, int] | None,
) -> ChildProcess:
    def prepare() -> None:
        if terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_DFL)
        # Again, now as its user.
        os.chdir(cwd)

    with ExitStack() as closed_always, ExitStack() as closed_on_failure:
        ours, theirs = [], []
        for index in range(1 if terminal else 3):
            first, second = os.openpty() if terminal else os.pipe()
            near, far = (first, second) if terminal or index else (second, first)
            ours.append(near)
            theirs.append(far)
            closed_on_failure.callback(os.close, near)
            closed_always.callback(os.close, far)
            if identity:  # Or /dev/stdout could not be opened.
                with suppress(OSError):
                    os.fchown(far, *identity)
        stdin, stdout, stderr = theirs * 3 if terminal else theirs
        if terminal:
            ours.append(os.dup(ours[0]))
            closed_on_failure.callback(os.close, ours[1])
            termios.tcsetwinsize(ours[0], terminal_size(*terminal)[::-1])
        try:
            process = subprocess.Popen(
                argv,
                env=env,
                cwd=cwd,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                preexec_fn=prepare,
                **_as_user(identity),
            )
        except (OSError, TypeError, ValueError, subprocess.SubprocessError) as error:
            if isinstance(error, OSError) and error.filename is None:  # The fork failed.
                raise
            is_missing = isinstance(error, FileNotFoundError) and error.filename == argv[0]
            raise NotRunError(NOT_FOUND if is_missing else CANNOT_RUN, str(error)) from error
        closed_on_failure.pop_all()
        return ChildProcess(process, ours)
