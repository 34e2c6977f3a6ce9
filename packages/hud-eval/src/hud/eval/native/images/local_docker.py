"""The images of this machine's Docker engine, if it has one."""

import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from hud.eval.common.circumstances import circumstances
from hud.eval.containers.errors import EngineError, EngineUnreachableError
from hud.eval.docker.api.connection import Connection, connection_to
from hud.eval.docker.api.endpoint import find_endpoint
from hud.eval.native.images.image import Description


async def find_in_docker(name: str) -> Description | None:
    """Describe the engine's image of this name."""
    async with _engine() as engine:
        try:
            facts = engine and await engine.call(engine.api.inspect_image, name)
        except EngineError as error:
            if error.status in (400, 404) or "invalid reference" in str(error):
                return None
            raise
    if not facts:
        return None
    return Description.checked(
        facts["Id"], facts["Config"], facts["RootFS"].get("Layers"), facts["Architecture"]
    )


async def save_from_docker(image_id: str, path: Path) -> None:
    """Write one of the engine's images to an archive."""
    async with _engine() as engine:
        if engine is None:
            raise EngineError("the Docker engine that had it has gone")
        with path.open("wb") as file:
            await engine.follow(lambda: engine.api.get_image(image_id), lambda it: file.writelines([it]))


@asynccontextmanager
async def _engine() -> AsyncIterator[Connection | None]:
    async with AsyncExitStack() as stack:
        engine = None
        try:
            if (endpoint := find_endpoint(circumstances().docker_host)).scheme == "unix":
                engine = await stack.enter_async_context(connection_to(endpoint, secrets.token_hex(8)))
        except EngineUnreachableError:
            pass
        yield engine
