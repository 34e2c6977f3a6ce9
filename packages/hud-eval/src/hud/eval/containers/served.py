"""Waiting for the environment that an image serves, and stopping it, on any backend."""

import asyncio
import json
import re
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal

from hud._advice import warn_once
from hud._async.tasks import uninterrupted
from hud.eval.containers.errors import ContainerLostError, failure
from hud.eval.containers.images.image import Image
from hud.eval.containers.running import Exit, Running
from hud.protocol.runtime import SupervisedRuntime
from hud.transport.frames import FrameTooLargeError, encode
from hud.transport.stream import FrameStream, dial

TOKEN_FOLDER = "/.hud-token"
TOKEN_FILE = f"{TOKEN_FOLDER}/once/token"
ANNOUNCEMENT = b"HUD_SERVE_PORT="
_PROBE_PAUSE_SECONDS = 0.25
_PROBE_SECONDS = 5
_STOP_SECONDS = 60
_HURRIED_STOP_SECONDS = 3


@dataclass(frozen=True)
class Served(SupervisedRuntime):
    """The address of an environment in a container, which can tell what that printed and how it ended."""

    container: Running = field(kw_only=True, repr=False, compare=False)

    def output(self) -> str:
        """Its output, and any lack of memory: a peer that can't resume gives up before that is known."""
        exit = self.container.exit
        return self.container.output() + (f"\n[{exit}]" if exit and exit.is_out_of_memory else "")

    def exit_reason(self) -> str | None:
        return self.container.exit_reason()

    def blame_for_exit(self) -> Literal["perhaps agent"] | None:
        """The author's code shares the container's memory with the agent's, and may have run the agent's."""
        exit = self.container.exit
        return "perhaps agent" if exit and (exit.is_past_own_limit or not exit.was_killed) else None


def check_has_command(image: Image, port: int) -> None:
    """Raise for an image that can serve nothing."""
    if not image.argv:
        raise failure("NoCommand", f"{image.name} has no command; {_advice(port)}")


@asynccontextmanager
async def stopping(container: Running) -> AsyncIterator[None]:
    """After the block, ask the server to stop, so that its shutdown hooks run."""
    try:
        yield
    except BaseException:
        await uninterrupted(container.stop(_HURRIED_STOP_SECONDS))
        raise
    _check_stop(container, await container.stop(_STOP_SECONDS))


async def until_it_serves(
    container: Running, announced: asyncio.Event, image: Image, port: int, local_port: int, seconds: float
) -> None:
    """Wait until it answers. The announcement only saves time, since a server's output may be buffered."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_PROBE_PAUSE_SECONDS):
                        await announced.wait()
                has_announced = announced.is_set()
                announced.clear()
                if container.exit:
                    break
                # The port of a container that has just ended may be another's by now.
                if await _answers(local_port, image) and (has_announced or await container.is_running()):
                    return
    if container.exit:
        raise ended_early(container, container.exit, port)
    raise _never_served(container, port, seconds)


async def _answers(port: int, image: Image) -> bool:
    """Docker accepts for a port that nothing listens on. With no token, this makes no session."""
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            stream = FrameStream(await dial("127.0.0.1", port))
            try:
                stream.send(encode(id=0, method="hello", params={}))
                reply = await stream.receive()
            finally:
                stream.abort()
    except (OSError, FrameTooLargeError):
        return False
    with suppress(ValueError, TypeError):
        if "result" in json.loads(reply or b""):
            warn_once(
                f"the server in {image.name} asks for no token, so other users of this machine and other "
                "containers can reach it"
            )
    return reply is not None


def ended_early(container: Running, exit: Exit, port: int) -> Exception:
    """Make the error for a container that ended before it served."""
    reason, output = f"{exit} before it served", container.output()
    if exit.was_killed:
        return ContainerLostError(f"{reason}\n{output}".rstrip())
    if exit.code == 0:
        return failure("ContainerExited", f"{reason}; {_advice(port)}", output)
    cause = _cause_in(output)
    return failure("ContainerExited", f"{reason}: {cause}" if cause else reason, output)


def _cause_in(output: str) -> str:
    """After its error, `hud serve` prints the user's frames, and whatever stdout had buffered."""
    lines = output.strip().split("\n")
    return next((it for it in reversed(lines) if it.startswith("Error: ")), lines[-1])[:500]


def _never_served(container: Running, port: int, seconds: float) -> Exception:
    output = container.output()
    announced = re.findall(rf"{ANNOUNCEMENT.decode()}(\d+)", output)
    if not announced:
        why = f"its import or a hook hangs, or else {_advice(port)}"
    elif int(announced[-1]) != port:
        why = f"it serves on port {announced[-1]}, so pass port={announced[-1]} or change its command"
    else:
        why = "it listens only on its own loopback, so its command needs --host 0.0.0.0"
    message = f"the container did not serve on port {port} within {seconds:g} s (startup_timeout_s): {why}"
    return failure("TimeoutError", message, output)


def _check_stop(container: Running, exit: Exit | None) -> None:
    if exit is None:
        raise failure("TimeoutError", f"it did not stop within {_STOP_SECONDS} s", container.output())
    if exit.code not in (0, 128 + signal.SIGTERM):
        if exit.was_killed:
            raise ContainerLostError(str(exit))
        raise failure("ContainerExited", f"{exit} as it stopped", container.output())


def _advice(port: int) -> str:
    return f"an image's command should be like `hud serve env.py --host 0.0.0.0 --port {port}`"
