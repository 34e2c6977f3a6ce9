"""A Docker container whose image holds an environment and serves it."""

import asyncio
import io
import re
import secrets
import tarfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from hud.environment.isolation import REQUIRED
from hud.eval.common.timeouts import STARTUP_SECONDS
from hud.eval.containers.errors import EngineError, failure
from hud.eval.containers.images.image import Image
from hud.eval.containers.served import (
    ANNOUNCEMENT,
    TOKEN_FILE,
    TOKEN_FOLDER,
    Served,
    check_has_command,
    ended_early,
    stopping,
    until_it_serves,
)
from hud.eval.docker.containers.container import Container, created
from hud.eval.docker.containers.security import masked_by, with_isolation
from hud.eval.docker.engine.engine import Engine
from hud.protocol.runtime import NetworkKeeper
from hud.protocol.runtime_config import RuntimeConfig

_REFUSES_ISOLATION = re.compile(r"seccomp profile|/dev/hud")
_UNRUNNABLE = re.compile(r"executable file not found|exec: |exec format|unable to find user|chdir")


@asynccontextmanager
async def served(
    engine: Engine,
    image: Image,
    config: Mapping[str, Any],
    *,
    port: int,
    startup_timeout: float = STARTUP_SECONDS,
    runtime_config: RuntimeConfig | None = None,
    platform: str | None = None,
    prepare: Callable[[Container], Awaitable[None]] | None = None,
    through: Container | None = None,
    network: NetworkKeeper | None = None,
) -> AsyncIterator[Served]:
    """Yield once it answers. On exit it is asked to stop, so that its shutdown hooks run.

    `prepare` comes between its creation and its start. `through` is a container whose network it joins,
    and `network` has that one's rules.
    """
    check_has_command(replace(image, config={**image.config, **{k: v for k, v in config.items() if v}}), port)
    token, announced = secrets.token_hex(16), asyncio.Event()
    request = with_isolation(_expecting_token(config), await masked_by(engine, image, platform))
    async with AsyncExitStack() as stack:
        with _explaining_refusals():
            container = await stack.enter_async_context(
                created(engine, image, request, ports=[] if through else [port], platform=platform)
            )
        await _hand_over(container, request, token)
        if prepare:
            await prepare(container)
        with _explaining_refusals():
            await _start(container, announced)
        try:
            local_port = await stack.enter_async_context((through or container).reach(port))
        except EngineError:
            if container.exit:
                raise ended_early(container, container.exit, port) from None
            raise
        await until_it_serves(container, announced, image, port, local_port, startup_timeout)
        async with stopping(container):
            url, shortcut = f"tcp://127.0.0.1:{local_port}", (through or container).shortcut_to(port)
            yield Served(
                url, {"token": token}, runtime_config, container=container, network=network, shortcut=shortcut
            )


@contextmanager
def _explaining_refusals() -> Iterator[None]:
    """Say what to do if the engine refuses what `with_isolation` added, as Podman and rootless Docker may."""
    try:
        yield
    except EngineError as error:
        if not _REFUSES_ISOLATION.search(str(error)):
            raise
        advice = (
            "This engine refuses the options that isolate a workspace inside a container. Use Docker as "
            f"root, or do without that: DockerRuntime(…, env_vars={{'{REQUIRED}': '0'}})"
        )
        raise failure("IsolationRefused", f"{str(error)[:300]}\n{advice}") from None


def _expecting_token(config: Mapping[str, Any]) -> dict[str, Any]:
    """Hand the token over in a file. As a variable, it would stay readable, and go to every health check."""
    request = {**config, "Env": [*(config.get("Env") or ()), f"HUD_TOKEN_HANDOFF={TOKEN_FILE}"]}
    if config.get("HostConfig", {}).get("ReadonlyRootfs"):
        request["Volumes"] = {**(config.get("Volumes") or {}), TOKEN_FOLDER: {}}
    return request


async def _hand_over(container: Container, request: Mapping[str, Any], token: str) -> None:
    """In a folder that is open to all, since the server deletes it, whichever user that is."""
    # Of a read-only container, the engine writes only to a volume.
    root = PurePosixPath(TOKEN_FOLDER if TOKEN_FOLDER in (request.get("Volumes") or ()) else "/")
    name = PurePosixPath(TOKEN_FILE).relative_to(root)
    folder, file = tarfile.TarInfo(str(name.parent)), tarfile.TarInfo(str(name))
    folder.type, folder.mode, file.size = tarfile.DIRTYPE, 0o777, len(token)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(folder)
        archive.addfile(file, io.BytesIO(token.encode()))
    engine = container.engine
    await engine.call(engine.api.put_archive, container.name, str(root), packed.getvalue())


async def _start(container: Container, announced: asyncio.Event) -> None:
    loop = asyncio.get_running_loop()

    def look(output: bytes) -> None:
        if not announced.is_set() and ANNOUNCEMENT in output:
            loop.call_soon_threadsafe(announced.set)

    try:
        await container.start(look)
    except EngineError as error:
        if _UNRUNNABLE.search(str(error)):
            raise failure("ContainerExited", f"the container's command can't be run: {error}") from None
        raise
