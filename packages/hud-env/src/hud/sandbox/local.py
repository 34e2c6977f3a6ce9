"""A sandbox on the host itself, served by the guest. Bubblewrap isolates it, if it is given a layout."""

import asyncio
import os
import socket
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field

from hud._async.tasks import uninterrupted
from hud._process import ChildProgram, OutputTail, kill_tree
from hud.protocol.errors import DaemonError
from hud.sandbox import bubblewrap
from hud.sandbox.base import CANNOT_RUN, NotRunError
from hud.sandbox.guest import GuestSandbox
from hud.sandbox.mount_table import without_other_overlays
from hud.sandbox.usage import tree_of
from hud.sandbox.wire import Field, encode, send_request, string
from hud.transport._native import guest_file

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# The first process of an isolated sandbox, which must echo its input. The kernel keeps signals from an init
# that has no handlers, and reaps for one that ignores SIGCHLD.
INIT = ["bash", "--norc", "-c", "trap '' CHLD; exec cat"]

# The keeper's exit code when the kernel refuses the sandbox a /proc.
_NO_PROC = 69
_LAST_WORDS_SECONDS = 1
_STOP_SECONDS = 10
_POLL_SECONDS = 0.002


class UnsupportedHostError(DaemonError):
    """This machine can't have the sandbox, whatever its options. The message says why."""


@dataclass(frozen=True)
class Plan:
    """What a sandbox on the host is to be.

    Attributes:
        name: What errors call it.
        cwd: The folder in which commands start, as they see it.
        env: All the variables of its commands.
        identity: The user and group that commands run as, if not this process's. That takes root.
        lock: A descriptor to keep open until its last process has ended, even if this process dies.
        cgroups: The files through which each command joins a cgroup, if the guest runs it.
    """

    name: str
    cwd: str
    env: Mapping[str, str] = field(repr=False)
    identity: tuple[int, int] | None = None
    lock: int | None = None
    cgroups: Sequence[str] = ()


@asynccontextmanager
async def local_sandbox(plan: Plan, isolation: Sequence[str] = ()) -> AsyncIterator["LocalSandbox"]:
    """Start the guest. Every process that it runs ends with the block, or with this process.

    This doesn't wait for the sandbox to be built, so a failure to build it is raised by its first use.

    Args:
        plan: What the sandbox is to be.
        isolation: The `bubblewrap.command` that runs `INIT`. Without it, commands reach all that their
            user can.

    Raises:
        UnsupportedHostError: There is no guest for this machine.
    """
    control, far_end = socket.socketpair()
    with control, far_end, closing(OutputTail()) as output:
        process = without_other_overlays(lambda: _start_keeper(plan, far_end, output), isolation)
        keeper = ChildProgram(plan.name, process, output, {})
        sandbox = LocalSandbox(plan, keeper, control)
        try:
            far_end.close()
            with suppress(ConnectionError):
                control.sendall(string(_encoded(plan, isolation)))
            control.setblocking(False)
            yield sandbox
        finally:
            await uninterrupted(sandbox.close())


class LocalSandbox(GuestSandbox):
    """The host's end of a guest that `local_sandbox` has started. If that dies, it raises `DaemonError`."""

    def __init__(self, plan: Plan, keeper: ChildProgram, control: socket.socket) -> None:
        self._plan = plan
        self._keeper = keeper
        self._control = control
        self._is_closed = False

    @property
    def cwd(self) -> str:
        return self._plan.cwd

    def check(self) -> None:
        if self._is_closed:
            raise DaemonError(f"{self._plan.name} has stopped")
        if has_hung_up := self._has_hung_up():
            # The keeper is about to say why.
            with suppress(subprocess.TimeoutExpired):
                self._keeper.process.wait(_LAST_WORDS_SECONDS)
        if self._keeper.process.poll() == _NO_PROC:
            raise UnsupportedHostError(
                "the kernel refuses it a /proc, since parts of this container's are masked"
            )
        self._keeper.check()
        if has_hung_up:
            raise DaemonError(f"{self._plan.name} has ended")

    async def connect(self, *request: Field) -> socket.socket:
        line, far_end = socket.socketpair()
        try:
            with far_end:
                while not self._pass(far_end):
                    await asyncio.sleep(_POLL_SECONDS)
            line.setblocking(False)
            await send_request(line, string(encode(*request)))
        except BaseException:
            line.close()
            raise
        return line

    async def lose(self, error: OSError) -> Exception:
        if not self._is_closed:
            await self._keeper.wait(_LAST_WORDS_SECONDS)
        if self._is_closed:
            return NotRunError(CANNOT_RUN, "the sandbox's processes were ended")
        try:
            self.check()
        except DaemonError as death:
            return death
        # It lives on. It drops a connection only when it has too many files open.
        return OSError(f"the guest of {self._plan.name} can't be reached: {error}")

    def process_ids(self) -> set[int]:
        """Give the host's ids of its processes, the guest's own among them. This blocks."""
        return tree_of(self._keeper.process.pid)

    async def close(self) -> None:
        """End the guest, and wait until every process that it ran has gone."""
        self._is_closed = True
        # Closing the socket is not enough, since a fork of this process may hold it too.
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        if await self._keeper.wait(_STOP_SECONDS) is None:
            kill_tree(self._keeper.process.pid)
            await self._keeper.wait(_STOP_SECONDS)

    def _has_hung_up(self) -> bool:
        # The guest never writes here.
        with suppress(ConnectionError):
            try:
                self._control.recv(1)
            except BlockingIOError:
                return False
        return True

    def _pass(self, line: socket.socket) -> bool:
        try:
            socket.send_fds(self._control, [b"+"], [line.fileno()])
        except BlockingIOError:
            return False
        return True


def _start_keeper(plan: Plan, control: socket.socket, output: OutputTail) -> "subprocess.Popen[bytes]":
    """It is not `supervised`, since it must outlive this process in order to clean up after it."""
    with open(output.far_end, "wb") as printed:  # noqa: PTH123
        try:
            program = guest_file()
        except OSError as error:
            raise UnsupportedHostError(error.strerror or str(error)) from error
        try:
            return subprocess.Popen(
                ["hud-guest", "keep"],
                executable=f"/proc/self/fd/{program}",
                env={"PATH": PATH},
                stdin=control.fileno(),
                stdout=printed,
                stderr=printed,
                pass_fds=[program] if plan.lock is None else [program, plan.lock],
                cwd="/",
                start_new_session=True,
            )
        except OSError as error:
            raise DaemonError(f"{plan.name} could not be started: {error}") from error
        finally:
            os.close(program)


def _encoded(plan: Plan, isolation: Sequence[str]) -> bytes:
    changes_user = plan.identity is not None
    maps_users = changes_user and not bubblewrap.may_mount()
    variables = [text for pair in plan.env.items() for text in pair]
    user = changes_user, *(plan.identity or (0, 0))
    steps = bubblewrap.is_proc_masked(), maps_users
    return encode(isolation, *steps, *user, plan.cwd, variables, plan.cgroups)
