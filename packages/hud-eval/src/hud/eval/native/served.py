"""A native container whose image holds an environment and serves it."""

import asyncio
import secrets
import signal
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from pathlib import PurePosixPath

from hud._async.tasks import cancel_and_join
from hud._process import Tail, temp_dir
from hud.environment.isolation import REQUIRED
from hud.eval.common.timeouts import startup_seconds
from hud.eval.containers.attached import AttachedContainer
from hud.eval.containers.errors import ContainerLostError, failure
from hud.eval.containers.images.image import Image
from hud.eval.containers.network import PhasedNetwork
from hud.eval.containers.running import Exit, Running
from hud.eval.containers.served import (
    ANNOUNCEMENT,
    TOKEN_FILE,
    Served,
    check_has_command,
    stopping,
    until_it_serves,
)
from hud.eval.native.backend import NativeBackend
from hud.eval.native.container import NativeContainer, exit_of
from hud.protocol.runtime_config import RuntimeConfig, network_rules
from hud.sandbox.base import NotRunError, Process
from hud.sandbox.folder import Change
from hud.sandbox.guest_folder import GuestFolder


@asynccontextmanager
async def served(
    backend: NativeBackend, image: Image, env: Mapping[str, str], port: int, config: RuntimeConfig
) -> AsyncIterator[Served]:
    """Yield once it answers. On exit it is asked to stop, so that its shutdown hooks run."""
    check_has_command(image, port)
    idle = replace(image, config={**image.config, "Entrypoint": [], "Cmd": []})
    token, network = secrets.token_hex(16), PhasedNetwork(network_rules(config))
    # Nobody sees a warning in the output of a container that goes on to give a reward.
    env = {REQUIRED: "1", **env, "HUD_TOKEN_HANDOFF": TOKEN_FILE}
    starting = backend.attached(idle, env=env, resources=config.resources, network=network, published=port)
    async with starting as sandbox:
        assert isinstance(sandbox.container, NativeContainer)
        await _hand_over(sandbox, token)
        try:
            process = await sandbox.spawn(image.argv)
        except NotRunError as error:
            raise failure("ContainerExited", f"the container's command can't be run: {error}") from None
        with closing(process):
            server, local_port = _Server(sandbox, process), sandbox.container.published_port
            try:
                await process.end_input()
                seconds = startup_seconds(config)
                await until_it_serves(server, server.announced, image, port, local_port, seconds)
                async with stopping(server):
                    url, keeper = f"tcp://127.0.0.1:{local_port}", network if network.is_ruled else None
                    yield Served(url, {"token": token}, config, container=server, network=keeper)
            finally:
                await cancel_and_join(server.watching)


async def _hand_over(sandbox: AttachedContainer, token: str) -> None:
    """The folder is open to all, since the server deletes the file, whichever user that is."""
    path = PurePosixPath(TOKEN_FILE).relative_to("/")
    async with temp_dir("hud-token-") as folder:
        (folder / "token").write_text(token)
        changes = [Change("folder", path.parent, mode=0o777), Change("file", path, folder / "token", 0o644)]
        await GuestFolder(sandbox, "/", "0:0").change(changes)


class _Server(Running):
    """The image's command. The container counts as ended when that has."""

    def __init__(self, sandbox: AttachedContainer, process: Process) -> None:
        self._sandbox, self._process, self._tail = sandbox, process, Tail()
        self.announced = asyncio.Event()
        self.watching = asyncio.create_task(self._watch())

    @property
    def exit(self) -> Exit | None:
        return self.watching.result() if self.watching.done() and not self.watching.cancelled() else None

    def output(self) -> str:
        return self._tail.text()

    async def wait(self, seconds: float | None = None) -> Exit | None:
        await asyncio.wait([self.watching], timeout=seconds)
        return self.exit

    async def stop(self, seconds: float) -> Exit | None:
        self._process.send_signal(signal.SIGTERM)
        return await self.wait(seconds)

    async def is_running(self) -> bool:
        return not self.watching.done()

    async def times(self) -> tuple[int, int]:
        return await self._sandbox.container.times()

    async def own_names(self) -> list[str]:
        return await self._sandbox.container.own_names()

    async def _watch(self) -> Exit:
        async def take(chunk: bytes, is_error: bool) -> None:
            self._tail.add(chunk)
            if ANNOUNCEMENT in chunk:
                self.announced.set()

        sandbox, code = self._sandbox, await self._process.relay(take)
        try:
            sandbox.check()
            is_out_of_memory = code == -signal.SIGKILL and (await sandbox.shortages()).memory_kills > 0
        except (ContainerLostError, OSError) as loss:
            return sandbox.container.exit or Exit(None, detail=str(loss))
        return exit_of(code, is_out_of_memory, sandbox.limits.memory_mb)
