"""The host's end of a gym's `hud_controller`, which `inside/` loads and calls in the container."""

import asyncio
import json
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from typing import Any

from hud._advice import warn_once
from hud._async.deadline import Deadline, DeadlinePassedError
from hud._async.tasks import cancel_and_join, uninterrupted
from hud.eval.containers.attached import AttachedContainer
from hud.eval.kinds.gym.sources import BOOTSTRAP, PackageFiles, inside_sources, package_in
from hud.protocol.errors import EnvironmentFailedError, Failure, GraderUnavailableError, suggest
from hud.protocol.gym import STOP_PROCESSES, SUITE, Call, CustomGym
from hud.sandbox.base import Process

PACKAGE = "hud_controller"

_PYTHONS = ("python3", "python", *(f"python3.{minor}" for minor in range(20, 7, -1)))
_STACK_SECONDS = 2
_QUIET_SECONDS = 0.1


class NoControllerError(EnvironmentFailedError):
    """The image has no Python that will do, or no `hud_controller`."""


@asynccontextmanager
async def running_controller(
    sandbox: AttachedContainer, gym: CustomGym, seconds: float
) -> AsyncIterator["Controller"]:
    """Start the gym's controller in the first of the image's Pythons that can import it.

    The image's own package is preferred to the build context's. Importing it may take `seconds`.

    Raises:
        NoControllerError: No Python can.
    """
    usable: list[str] = []
    too_old: list[str] = []
    pythons, files = await sandbox.which(_PYTHONS), await package_in(gym)
    for python in pythons:
        async with _started(sandbox, python, seconds) as controller:
            reply = await controller.load(files)
            if "names" in reply:
                yield controller
                return
        (too_old if "too_old" in reply else usable).append(f"{python} {reply.get('too_old', '')}".strip())
    if usable:
        where = f"is not installed for {usable[0]}, nor in its working folder or its build context"
        problem = Failure(
            "ModuleNotFoundError", f"{sandbox.image.name} has no package hud_controller: it {where}"
        )
    else:
        found = f"only {', '.join(too_old)}" if too_old else "no Python on its PATH"
        problem = Failure(
            "NoPython", f"setup and evaluate need Python 3.8 or later, and {sandbox.image.name} has {found}"
        )
    raise NoControllerError(problem, sandbox.output())


@asynccontextmanager
async def _started(sandbox: AttachedContainer, python: str, seconds: float) -> AsyncIterator["Controller"]:
    try:
        command = await sandbox.spawn_private([python, "-uBc", BOOTSTRAP])
    except OSError as error:
        raise NoControllerError(Failure("NoPython", f"the image's Python can't be run: {error}")) from None
    with closing(command):
        controller = Controller(sandbox, command, seconds)
        try:
            await command.write(inside_sources())
            yield controller
        finally:
            await controller.close()


class Controller:
    """A process in the container that calls the functions in `names`, one call at a time."""

    def __init__(self, sandbox: AttachedContainer, command: Process, seconds: float) -> None:
        self.names: list[str] = []
        self.sandbox, self._command, self._seconds = sandbox, command, seconds
        self.was_killed_while_idle = False
        self._is_idle = False
        self._unread = bytearray()
        self._has_reply, self._has_printed = asyncio.Event(), asyncio.Event()
        self._relaying = asyncio.create_task(self._relay())

    async def prepare(self, setup: Sequence[Call], evaluate: Sequence[Call]) -> None:
        """Find each function and fit its arguments, so that a mistake is known before the agent starts."""
        calls = {"setup": [dict(it) for it in setup], "evaluate": [dict(it) for it in evaluate]}
        reply = await self._ask_in_time("prepare", **calls)
        if name := reply.get("unknown"):
            built_in = [SUITE, STOP_PROCESSES] if name.startswith("hud.") else []
            message = (
                f"hud_controller has no function {name!r}; {suggest(name, [*reply['names'], *built_in])}"
            )
            raise EnvironmentFailedError(Failure("LookupError", message), self.sandbox.output())
        for advice in reply["advice"]:
            warn_once(advice)

    async def set_up(self, call: Call) -> None:
        """Call a function that prepares the task."""
        await self._ask(call.function, "set_up", **dict(call))

    async def evaluate(self, call: Call, answer: Any) -> object:
        """Call a function that grades the task, and give what it returns."""
        await self._ask(call.function, "ping")  # So that a death before the call is not put down to it.
        return await self._ask(call.function, "evaluate", **dict(call), answer=answer)

    async def load(self, files: PackageFiles | None) -> dict[str, Any]:
        """Import the package, from `files` if the image lacks it. The reply has `names` if that worked."""
        reply = await self._ask_in_time("load", files=files)
        self.names = reply.get("names", [])
        return reply

    async def close(self) -> None:
        """Stop listening to its process."""
        await cancel_and_join(self._relaying)

    async def _ask_in_time(self, request: str, **arguments: Any) -> dict[str, Any]:
        try:
            with Deadline(self._seconds):
                return dict(await self._ask("the import of hud_controller", request, **arguments))
        except DeadlinePassedError:
            message = f"importing hud_controller took over {self._seconds:g} s (startup_timeout_s)"
            raise EnvironmentFailedError(Failure("TimeoutError", message), self.sandbox.output()) from None

    async def _ask(self, what: str, request: str, **arguments: Any) -> Any:
        was_running = not self._relaying.done()
        self._command.send_signal(signal.SIGCONT)  # The agent may have stopped it.
        self._is_idle = request == "ping"
        try:
            await self._command.write(json.dumps([request, arguments]).encode() + b"\n")
            await self._has_reply.wait()
        except asyncio.CancelledError:
            await uninterrupted(self._show_stack(what))
            raise
        if not self._unread.endswith(b"\n"):
            raise await self._death(f"during {what}" if was_running else f"before {what} could be called")
        reply, self._unread = json.loads(self._unread), bytearray()
        self._is_idle = True
        if not self._relaying.done():
            self._has_reply.clear()
        if "error" in reply:
            await self._hear_out()
            is_outage = reply["error"]["type"] == GraderUnavailableError.__name__ or None
            failure = Failure(**reply["error"], is_outage=is_outage)
            raise EnvironmentFailedError(failure, self.sandbox.output())
        return reply["value"]

    async def _relay(self) -> int:
        try:
            end = await self._command.relay(self._receive)
            self.was_killed_while_idle = self._is_idle and end == -signal.SIGKILL
            return end
        finally:
            self._has_reply.set()

    async def _receive(self, chunk: bytes, is_printed: bool) -> None:
        if is_printed:
            self.sandbox.note_output(chunk)
            self._has_printed.set()
        else:
            self._unread += chunk
            if chunk.endswith(b"\n"):
                self._has_reply.set()

    async def _death(self, when: str) -> Exception:
        end = await self._relaying
        self.sandbox.check()
        is_signal = -end in set(signal.Signals)
        how = f"was killed by {signal.Signals(-end).name}" if is_signal else f"exited with code {end}"
        return EnvironmentFailedError(
            Failure("ControllerDied", f"the controller's process {how} {when}"), self.sandbox.output()
        )

    async def _show_stack(self, what: str) -> None:
        """A call is cancelled when it takes too long, and the error then shows the container's output."""
        self.sandbox.note_output(f"\n{what} had not returned:\n".encode())
        self._has_printed.clear()
        self._command.send_signal(signal.SIGUSR1)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_printed.wait(), _STACK_SECONDS)
        await self._hear_out()

    async def _hear_out(self) -> None:
        """What it prints travels apart from its replies."""
        await asyncio.sleep(_QUIET_SECONDS)
