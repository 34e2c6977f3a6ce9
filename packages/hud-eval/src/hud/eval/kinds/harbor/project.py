"""Starting a task that has a Compose project, which only Docker can run."""

import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from hud.eval.containers.attached import AttachedContainer
from hud.eval.containers.backend import Backend
from hud.eval.containers.images.image import Image
from hud.eval.containers.network import Network
from hud.eval.docker.backend import DockerBackend
from hud.eval.docker.compose.document import Document
from hud.eval.docker.compose.members import Members
from hud.eval.docker.compose.project import around_main, images_of, in_time, merged
from hud.eval.docker.containers.resources import host_config
from hud.eval.docker.sandbox.starting import Extras, attached
from hud.eval.kinds.harbor.command import keep_alive
from hud.eval.kinds.harbor.config import MAIN
from hud.protocol.runtime_config import RuntimeResources


async def main_image(backend: Backend, document: Document, seconds: float) -> Image:
    """Get all the project's images, and give that of `main`."""
    assert isinstance(backend, DockerBackend)
    return (await images_of(backend.engine, document, seconds))[MAIN]


def main_request(
    variables: Mapping[str, str], resources: RuntimeResources, workdir: str | None
) -> dict[str, Any]:
    """Give what the task's own settings lay over the service `main`."""
    request = {"Env": list(map("=".join, variables.items())), "HostConfig": host_config(resources)}
    return request | ({"WorkingDir": workdir} if workdir else {})


@asynccontextmanager
async def starting_project(
    backend: Backend,
    document: Document,
    request: dict[str, Any],
    network: Network,
    seconds: float,
    owner: AsyncExitStack,
) -> AsyncIterator[tuple[AttachedContainer, Members, Mapping[str, Any] | None]]:
    """Start the containers, which `owner` ends. Yield `main`, the project, and the service's health check.

    The block is for waiting until `main` is ready. The sidecars that need it are waited for afterwards.
    """
    assert isinstance(backend, DockerBackend)
    members = await owner.enter_async_context(around_main(backend.engine, document, 0, network))
    try:
        with in_time(members, time.monotonic() + seconds, seconds, "build_timeout_sec"):
            request = merged(await members.request_for(document.services[MAIN], has_guest=True), request)
            host, image = request.pop("HostConfig"), members.main.image
            main = attached(
                backend.engine,
                image,
                env=dict(it.partition("=")[::2] for it in request.pop("Env")),
                host_config=host,
                is_fenced=False,
                network=network,
                extras=Extras(request | keep_alive(request, image), members.prepare_main),
            )
            yield await owner.enter_async_context(main), members, request.get("Healthcheck")
            await members.until_ready()
    except Exception:
        if members.failure and members.culprit:
            raise members.failure from None
        raise
    # The task may be to stop a sidecar.
    members.disable_fail_fast()
