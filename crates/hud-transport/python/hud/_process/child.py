"""Running an outside program so that nothing of it outlives this process."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from typing import Any

from hud._async.tasks import uninterrupted
from hud._process import tree
from hud._process.ending import until_ended
from hud._process.output import OutputTail, Tail
from hud._process.program import Program
from hud._process.watchdog import Watchdog
from hud.protocol.errors import DaemonError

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
    raise not_installed(names[0], install)


def not_installed(name: str, install: str) -> DaemonError:
    """The error which says that a program is missing, and that the command `install` installs it."""
    return DaemonError(f"{name} is not installed; install it with: {install}")


class ChildProgram(Program):
    """A program that is this process's child. Any process with the variables `marker` ends with it."""

    def __init__(
        self, name: str, process: "subprocess.Popen[bytes]", output: Tail, marker: Mapping[str, str]
    ) -> None:
        super().__init__(name, process.pid, output)
        self.process = process
        self.marker = marker

    def poll(self) -> int | None:
        return self.process.poll()

    async def _until_ended(self) -> None:
        await until_ended(self.process)


@asynccontextmanager
async def supervised(
    name: str,
    command: Sequence[str],
    *,
    env: Mapping[str, str],
    grace: float = 1,
    kill_daemons: bool = True,
    **options: Any,
) -> AsyncIterator[ChildProgram]:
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
        program = ChildProgram(name, process, output, marker)
        try:
            yield program
        finally:
            await uninterrupted(_stop(program, variable, grace))


async def _stop(program: ChildProgram, marker: str | None, grace: float) -> None:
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
