"""Running an outside program so that nothing of it outlives this process."""

import asyncio
import os
import secrets
import shutil
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hud._async.tasks import cancel_and_join, uninterrupted
from hud._process import tree
from hud._process.output import OutputTail
from hud._process.watchdog import Watchdog
from hud.protocol.errors import DaemonError

T = TypeVar("T")

_POLL_SECONDS = 0.01
_EXIT_POLL_SECONDS = 0.002
_KILL_SECONDS = 1
# Python starts only once it is needed. Until it has, the group is held still.
_KILL_TREE = """
read -r group || exit
read -r _
kill -s STOP -- "-$group"
"$0" -I -S "$1" "$2" "$group"
kill -s KILL -- "-$group"
"""
_KILL_GROUP = 'read -r group || exit; read -r _; kill -s KILL -- "-$group"'


def find_program(*names: str, install: str) -> str:
    """The path of the first of these that is installed. `install` is the command that installs one."""
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    raise DaemonError(f"{names[0]} is not installed; install it with: {install}")


@dataclass(eq=False)
class Program:
    """A program that `supervised` runs. Any process with the variables `marker` ends with it."""

    name: str
    process: "subprocess.Popen[bytes]"
    output: OutputTail
    marker: Mapping[str, str] = field(default_factory=dict)

    def check(self) -> None:
        """Raise `DaemonError` if it has ended."""
        if (code := self.process.poll()) is not None:
            raise self.error(f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}")

    async def wait(self, timeout: float) -> int | None:
        """Wait for its exit code. None if it still runs after `timeout` seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self.process.poll() is None:
                    await asyncio.sleep(_EXIT_POLL_SECONDS)
        # Asked again, because it may have ended in time while something blocked the event loop.
        return self.process.poll()

    async def until(self, probe: Callable[[], Awaitable[T | None]], timeout: float = 60) -> T:
        """Repeat `probe` until it gives a value, or raise `DaemonError` if the program ends or time does."""
        probing = asyncio.create_task(_repeat(probe))
        give_up_at = asyncio.get_running_loop().time() + timeout
        try:
            while not (await asyncio.wait([probing], timeout=_POLL_SECONDS))[0]:
                self.check()
                if asyncio.get_running_loop().time() > give_up_at:
                    raise self.error(f"was not ready within {timeout:g} s")
            return probing.result()
        finally:
            await cancel_and_join(probing)

    def error(self, what: str) -> DaemonError:
        """The error which says that the program did `what`, with its last output."""
        if output := self.output.text().rstrip()[-4000:]:
            return DaemonError(f"{self.name} {what}. Its last output:\n{output}")
        return DaemonError(f"{self.name} {what}")


@asynccontextmanager
async def supervised(
    name: str,
    command: Sequence[str],
    *,
    env: Mapping[str, str],
    grace: float = 1,
    kill_daemons: bool = True,
    **options: Any,
) -> AsyncIterator[Program]:
    """Run a program in a session of its own. All that it started ends with the block, or with this process.

    A daemon is found by a variable that it inherits. One that drops its variables too, and outlives its
    parent, can't be told from a stranger: only a sandbox or the fork server's keeper ends that.

    Args:
        name: What errors call it.
        command: The program and its arguments.
        env: All its variables, but for the one that marks it.
        grace: The seconds between SIGTERM and SIGKILL. With 0 there is no SIGTERM.
        kill_daemons: If false, only its process group ends, since others may use what it started.
        **options: For `subprocess.Popen`. By default it has no input, and `Program.output` gets its output.

    Raises:
        DaemonError: It could not be started.
    """
    # The name is what is unique, so that a process within several trees has the mark of each.
    variable = f"HUD_TREE_{secrets.token_hex(8)}" if kill_daemons else None
    marker = {variable: "1"} if variable else {}
    output = OutputTail()
    streams: dict[str, Any] = {
        "stdin": subprocess.DEVNULL,
        "stdout": output.far_end,
        "stderr": output.far_end,
    }
    with closing(output), ExitStack() as stack:
        try:
            if variable:
                watchdog = Watchdog(_KILL_TREE, sys.executable, tree.__file__, variable)
            else:
                watchdog = Watchdog(_KILL_GROUP)
            stack.callback(watchdog.dismiss)
            lifeline = watchdog.input.fileno()
            process = subprocess.Popen(
                command,
                env={**env, **marker},
                start_new_session=True,
                # The child names itself, so there is no moment at which it runs unwatched.
                preexec_fn=lambda: os.write(lifeline, b"%d\n" % os.getpid()),
                **streams | options,
            )
        except OSError as error:
            raise DaemonError(f"{name} could not be started: {error}") from error
        finally:
            os.close(output.far_end)
        program = Program(name, process, output, marker)
        try:
            yield program
        finally:
            await uninterrupted(_stop(program, variable, grace))


async def _repeat(probe: Callable[[], Awaitable[T | None]]) -> T:
    while (value := await probe()) is None:
        await asyncio.sleep(_POLL_SECONDS)
    return value


async def _stop(program: Program, marker: str | None, grace: float) -> None:
    leader = program.process.pid
    if program.process.returncode is not None and tree.send_signal(leader, 0):
        # Its id is given to another process only once its group and its session are empty.
        if marker:
            tree.kill_tree(None, marker)
        return
    known: set[tree.Member] = set()
    if grace:
        if marker:  # SIGTERM makes orphans, so look while they have their parents.
            known = tree.find_tree(leader)
        tree.send_signal(-leader, signal.SIGTERM)
        await program.wait(grace)
    if marker:
        tree.kill_tree(leader, marker, known=known)
    else:
        tree.send_signal(-leader, signal.SIGKILL)
    await program.wait(_KILL_SECONDS)
