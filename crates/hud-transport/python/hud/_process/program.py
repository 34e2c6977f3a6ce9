"""An outside program that a daemon runs, and that never outlives this process."""

import asyncio
import os
import shutil
import signal
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from typing import Any, TypeVar

from hud._async.tasks import cancel_and_join, uninterrupted
from hud._process.output import OutputTail
from hud.protocol.errors import DaemonError

T = TypeVar("T")

_POLL_SECONDS = 0.01
_STOP_SECONDS = 1
# Its input closes when this process ends, however that happens.
_WATCHDOG = 'read -r group || exit; read -r _; kill -s KILL -- "-$group"'


def find_program(*names: str, install: str) -> str:
    """The path of the first of these that is installed. `install` is the command that installs one."""
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    raise DaemonError(f"{names[0]} is not installed; install it with: {install}")


class Program:
    def __init__(self, name: str, process: "subprocess.Popen[bytes]", output: OutputTail) -> None:
        self.name = name
        self.process = process
        self.output = output

    def check(self) -> None:
        """Raise `DaemonError` if it has ended."""
        if (code := self.process.poll()) is not None:
            raise self.error(f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}")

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
        output = self.output.text().rstrip()[-4000:]
        return DaemonError(f"{self.name} {what}" + f". Its last output:\n{output}" * bool(output))


@asynccontextmanager
async def running_program(
    name: str, command: Sequence[str], *, env: Mapping[str, str], **options: Any
) -> AsyncIterator[Program]:
    """Run `command` in a process group of its own, with just the variables `env`. The group ends on exit."""
    output = OutputTail()
    streams: dict[str, Any] = {
        "stdin": subprocess.DEVNULL,
        "stdout": output.far_end,
        "stderr": output.far_end,
    }
    with closing(output), ExitStack() as stack:
        try:
            lifeline = stack.enter_context(_watchdog())
            process = subprocess.Popen(
                command,
                env=env,
                start_new_session=True,
                # The child names itself, so there is no moment at which it runs unwatched.
                preexec_fn=lambda: os.write(lifeline, b"%d\n" % os.getpid()),
                **streams | options,
            )
        except OSError as error:
            raise DaemonError(f"{name} could not be started: {error}") from error
        finally:
            os.close(output.far_end)
        try:
            yield Program(name, process, output)
        finally:
            await uninterrupted(_stop(process))


@contextmanager
def _watchdog() -> Iterator[int]:
    """Give a descriptor. The process group that is written to it is killed if this process dies."""
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={},
        start_new_session=True,
    ) as watchdog:
        try:
            assert watchdog.stdin is not None
            yield watchdog.stdin.fileno()
        finally:
            watchdog.kill()


async def _repeat(probe: Callable[[], Awaitable[T | None]]) -> T:
    while (value := await probe()) is None:
        await asyncio.sleep(_POLL_SECONDS)
    return value


async def _stop(process: "subprocess.Popen[bytes]") -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                while process.poll() is None:
                    await asyncio.sleep(_POLL_SECONDS / 5)
