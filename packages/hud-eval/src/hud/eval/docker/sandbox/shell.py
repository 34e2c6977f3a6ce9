"""A shell in an attached container. The SSH server is on the host, so the image needs none."""

import signal
import struct
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager

from hud.environment.workspace.ssh_server import serving_ssh
from hud.eval.docker.api.errors import ContainerLostError
from hud.eval.docker.sandbox.command import Command, Sink
from hud.eval.docker.sandbox.container import AttachedContainer
from hud.protocol.capability import Capability


@asynccontextmanager
async def serving_shell(box: AttachedContainer) -> AsyncIterator[Capability | None]:
    """None for an image with neither bash nor sh."""
    if not (shells := await box.which(["bash", "sh"])):
        yield None
        return
    async with serving_ssh(_Shell(box, shells[0]), "shell", "agent") as capability:
        capability.params["shell"] = shells[0]
        yield capability


class _Shell:
    isolation = None

    def __init__(self, box: AttachedContainer, program: str) -> None:
        self.cwd: str = box.image.config.get("WorkingDir") or "/"
        self._box, self._program = box, program

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        terminal: bytes | None = None,
        is_sftp: bool = False,
    ) -> "_Session":
        rows, columns = struct.unpack_from("HH", terminal) if terminal else (0, 0)
        try:
            command = await self._box.spawn(
                ["/proc/self/exe", "sftp", *argv] if is_sftp else [self._program, *argv[1:]],
                env=env,
                wiring="terminal" if terminal else "pipes",
                size=(columns, rows),
            )
        except ContainerLostError as error:
            raise OSError(str(error)) from error
        return _Session(self._box, command)


class _Session:
    """A command whose loss loses the container, so that the agent is not graded on a broken shell."""

    def __init__(self, box: AttachedContainer, command: Command) -> None:
        self._box, self._command = box, command
        self.write, self.end_input, self.resize = command.write, command.end_input, command.resize
        self.send_signal, self.close = command.send_signal, command.close

    async def relay(self, sink: Sink) -> int:
        try:
            return await self._command.relay(sink)
        except ConnectionError as error:
            await self._box.lose(error)
            return -signal.SIGKILL
