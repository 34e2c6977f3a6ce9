"""A Compose project for one rollout, which shares only images with the others."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from hud._async.deadline import Deadline, DeadlinePassedError
from hud._async.tasks import cancel_and_join
from hud.eval.containers.images.image import Image
from hud.eval.containers.network import Network, check_powers
from hud.eval.containers.served import Served
from hud.eval.docker.compose.document import MAIN, Document, read_document
from hud.eval.docker.compose.members import Members
from hud.eval.docker.compose.storage import Storage
from hud.eval.docker.containers.served import served
from hud.eval.docker.engine.engine import Engine
from hud.eval.docker.engine.network import own_network, subnets_of
from hud.eval.docker.images.image import get_image
from hud.eval.docker.options.values import ComposeError
from hud.protocol.errors import EnvironmentFailedError, Failure
from hud.protocol.runtime_config import ComposeProject, RuntimeConfig


@asynccontextmanager
async def served_project(
    engine: Engine,
    project: ComposeProject,
    overrides: Mapping[str, Any],
    *,
    port: int,
    startup_timeout: float,
    runtime_config: RuntimeConfig | None,
    network: Network,
) -> AsyncIterator[Served]:
    """Start a Compose project, yield the runtime of its `main`, and then remove it all.

    `overrides` are fields of the engine's request for `main`, which win over the document's.
    """
    document = await engine.once((Document, repr(project)), partial(_read, project))
    async with AsyncExitStack() as stack:
        members = await stack.enter_async_context(around_main(engine, document, port, network))
        ends = time.monotonic() + startup_timeout
        try:
            with in_time(members, ends, startup_timeout):
                request = await members.request_for(document.services[MAIN])
            main = served(
                engine,
                members.main.image,
                merged(request, overrides),
                port=port,
                startup_timeout=max(round(ends - time.monotonic(), 1), 0.1),
                runtime_config=runtime_config,
                platform=document.services[MAIN].platform,
                prepare=members.prepare_main,
                through=members.gateway,
                network=network if network.is_ruled else None,
            )
            runtime = await stack.enter_async_context(main)
            stack.callback(members.disable_fail_fast)
            with in_time(members, ends, startup_timeout):
                await members.until_ready()
        except Exception:
            ending = members.main.container and members.main.container.exit
            ended_by_itself = ending and not ending.was_killed
            if members.failure and (members.culprit or not ended_by_itself):
                raise members.failure from None
            raise
        yield _Project(**vars(runtime), members=members)


@asynccontextmanager
async def around_main(
    engine: Engine, document: Document, port: int, rules: Network
) -> AsyncIterator[Members]:
    """Make a project's networks and volumes, and start each service but `main` as soon as it may."""
    with _documents_fault():
        storage = Storage(engine, document.services.values())
    images = await images_of(engine, document)
    async with AsyncExitStack() as stack:
        networks = {
            name: await stack.enter_async_context(own_network(engine, len(images), is_internal=is_internal))
            for name, is_internal in document.networks.items()
        }
        if rules.is_ruled:
            rules.subnets = [it for name in networks.values() for it in await subnets_of(engine, name)]
            aliases = (names for it in document.services.values() for names in it.networks.values())
            rules.names = sorted({name for names in aliases for name in names})
        await stack.enter_async_context(storage.made(images))
        members = Members(engine, document, images, networks, storage, rules)
        await stack.enter_async_context(members.running(port))
        yield members


def check_services(document: Document) -> None:
    """Raise `ValueError` if a service could get round network rules."""
    for service in document.services.values():
        check_powers(service.host, f"the service {service.name!r}")


@dataclass(frozen=True)
class _Project(Served):
    """The runtime of a project's `main`, which also reports the failures of its other services."""

    members: Members = field(kw_only=True, repr=False, compare=False)

    def output(self) -> str:
        """Return the last output of `main`, then that of the service at fault, since errors show the end."""
        culprit = self.members.culprit
        return f"{self.members.main.report()}\n\n{culprit.report()}" if culprit else super().output()

    def exit_reason(self) -> str | None:
        culprit, failure = self.members.culprit, self.members.failure
        return culprit.problem if culprit else str(failure) if failure else super().exit_reason()

    async def confirm(self) -> None:
        await self.members.confirm()


@contextmanager
def in_time(
    members: Members, ends: float, seconds: float, setting: str = "startup_timeout_s"
) -> Iterator[None]:
    """Say which service is late, if the block lasts past the time `ends`."""
    try:
        with Deadline(max(ends - time.monotonic(), 1)):
            yield
    except DeadlinePassedError:
        delay, output = members.delay()
        message = f"the project was not ready within {seconds:g} s ({setting}): {delay}"
        raise EnvironmentFailedError(Failure("TimeoutError", message), output) from None


async def _read(project: ComposeProject) -> Document:
    with _documents_fault():
        return read_document(project)


@contextmanager
def _documents_fault() -> Iterator[None]:
    try:
        yield
    except ComposeError as error:
        raise EnvironmentFailedError(Failure("ComposeError", str(error))) from None


async def images_of(engine: Engine, document: Document, seconds: float | None = None) -> dict[str, Image]:
    """Get each service's image, in `seconds` each. A service may name the image that another builds."""
    services = document.services.values()
    builds = {service.image: service.build for service in services if service.build}
    getting = [
        asyncio.create_task(
            get_image(
                engine,
                it.build or builds.get(it.image) or str(it.image),
                platform=it.platform,
                seconds=seconds,
            )
        )
        for it in services
    ]
    try:
        return {name: await task for name, task in zip(document.services, getting, strict=True)}
    finally:
        await cancel_and_join(*getting)
        for task in getting:
            _ = task.cancelled() or task.exception()


def merged(request: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Lay fields over a request to create a container. Variables and mounts are laid one by one."""
    variables = {it.partition("=")[0]: it for it in [*request["Env"], *overrides.get("Env", ())]}
    host = {**request["HostConfig"], **overrides.get("HostConfig", {})}
    for key in ("Mounts", "SecurityOpt"):
        host[key] = [*request["HostConfig"].get(key, ()), *overrides.get("HostConfig", {}).get(key, ())]
    host["Mounts"] = list({PurePosixPath(it["Target"]): it for it in host["Mounts"]}.values())
    return {**request, **overrides, "Env": list(variables.values()), "HostConfig": host}
