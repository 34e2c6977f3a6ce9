"""A Docker engine, as the backend of gyms and Harbor's tasks."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from hud.eval.containers.attached import AttachedContainer
from hud.eval.containers.backend import Backend
from hud.eval.containers.images.context import Build
from hud.eval.containers.images.image import Image
from hud.eval.containers.network import Network
from hud.eval.docker.containers.resources import host_config
from hud.eval.docker.engine.engine import Engine, shared_engine
from hud.eval.docker.images.image import get_image
from hud.eval.docker.sandbox.private import with_private_folders
from hud.eval.docker.sandbox.starting import attached
from hud.protocol.runtime_config import RuntimeResources


class DockerBackend(Backend):
    """The backend whose containers are those of `engine`."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    async def image(self, source: str | Build, seconds: float | None = None) -> Image:
        return await get_image(self.engine, source, seconds=seconds)

    async def processors(self) -> int:
        return int((await self.engine.info())["NCPU"])

    def attached(
        self,
        image: Image,
        *,
        env: Mapping[str, str] | None = None,
        resources: RuntimeResources | None = None,
        beside: AttachedContainer | None = None,
        network: Network | None = None,
    ) -> AbstractAsyncContextManager[AttachedContainer]:
        limits = host_config(resources)
        return attached(self.engine, image, env=env, host_config=limits, beside=beside, network=network)

    def with_private_folders(
        self, main: AttachedContainer, folders: Sequence[str]
    ) -> AbstractAsyncContextManager[AttachedContainer]:
        return with_private_folders(main, folders)


@asynccontextmanager
async def docker_backend(host: str | None = None) -> AsyncIterator[Backend]:
    """Give the batch's engine at `host`, which is by default the one that the `docker` command would use."""
    async with shared_engine(host) as engine:
        yield DockerBackend(engine)
