"""The services of one rollout: starting them in order, and ending the environment if one fails."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

from hud._async.tasks import cancel_and_join
from hud.eval.containers.errors import ContainerLostError, EngineError
from hud.eval.containers.images.image import Image
from hud.eval.containers.network import Network
from hud.eval.docker.compose.document import MAIN, Document
from hud.eval.docker.compose.member import Member
from hud.eval.docker.compose.service import COMPLETED, HEALTHY, STARTED, Service
from hud.eval.docker.compose.storage import Storage, copy_in
from hud.eval.docker.containers.container import Container, created
from hud.eval.docker.engine.engine import Engine
from hud.eval.docker.sandbox.keeper import kept_network, name_servers
from hud.protocol.errors import EnvironmentFailedError, Failure

_POLL_SECONDS = 0.1


class Members:
    """The services of one rollout. It runs all but `main`, whose container is the caller's."""

    def __init__(
        self,
        engine: Engine,
        document: Document,
        images: Mapping[str, Image],
        networks: Mapping[str, str],
        storage: Storage,
        rules: Network,
    ) -> None:
        self._engine = engine
        self._gateway = document.gateway.name
        # The first network is the one that publishes ports, so the internal ones go last.
        self._networks = dict(sorted(networks.items(), key=lambda item: document.networks[item[0]]))
        self._internal = {name for name, is_internal in document.networks.items() if is_internal}
        self._storage, self._rules = storage, rules
        # Under network rules, the container that has each service's addresses.
        self._keepers: dict[str, Container] = {}
        self._keeping = AsyncExitStack()
        self._ports: list[int] = []
        services = document.services.values()
        jobs = {name for it in services for name, condition in it.needs.items() if condition == COMPLETED}
        self._all = {it.name: Member(it, images[it.name], is_job=it.name in jobs) for it in services}
        self.main = self._all[MAIN]
        self._sidecars = [member for member in self._all.values() if member is not self.main]
        self._tasks: list[asyncio.Task[None]] = []
        self._has_failed = asyncio.Event()
        self._may_end_main = True
        # Why the project can't start, and the sidecar that failed first.
        self.failure: Exception | None = None
        self.culprit: Member | None = None

    @asynccontextmanager
    async def running(self, port: int) -> AsyncIterator[None]:
        for member in self._all.values():
            for name, condition in member.service.needs.items():
                if condition == HEALTHY and not self._all[name].has_health_check:
                    problem = f"{member.name!r} waits for {name!r} to be healthy, which has no health check"
                    raise EnvironmentFailedError(Failure("ComposeError", problem))
        self._ports = [port] if port else []
        for member in self._sidecars:
            self._spawn(self._run(member))
        async with self._keeping:
            try:
                yield
            finally:
                await cancel_and_join(*self._tasks)

    @property
    def gateway(self) -> Container | None:
        """The container that publishes the port of `main`, if that is another's."""
        own = None if self._gateway == MAIN else self._all[self._gateway].container
        return self._keepers.get(self._gateway, own)

    async def request_for(self, service: Service, *, has_guest: bool = False) -> dict[str, Any]:
        """Wait for the services that this one needs, and return the request to create its container.

        A container that `has_guest` keeps the network rules itself.
        """
        for name, condition in service.needs.items():
            await self._until(self._all[name].reached[condition])
        host = service.host | {"Mounts": self._storage.mounts_of(service), "NetworkMode": "none"}
        variables = service.environment
        if service.network_of and (other := self._all[service.network_of].container):
            host["NetworkMode"] = f"container:{other.name}"
            if self._rules.is_ruled:
                host["CapDrop"] = [*host.get("CapDrop", ()), "NET_RAW"]
                variables = variables | self._rules.variables
        request = service.container | {"Env": list(map("=".join, variables.items())), "HostConfig": host}
        for network, aliases in self._networks_of(service)[:1]:
            host["NetworkMode"] = network
            request["NetworkingConfig"] = {"EndpointsConfig": {network: {"Aliases": aliases}}}
        if self._rules.is_ruled and service.networks:
            host |= await name_servers(self._engine, self.main.image, host)
            return request if has_guest else await self._behind_keeper(service, request)
        return request

    async def _behind_keeper(self, service: Service, request: dict[str, Any]) -> dict[str, Any]:
        if is_internal := self._internal.issuperset(service.networks):
            # Its keeper needs a port of the host's, which no internal network has.
            request["HostConfig"]["NetworkMode"] = "bridge"
            del request["NetworkingConfig"]
        keeping = kept_network(
            self._engine,
            self.main.image,
            request,
            self._rules,
            ports=self._ports if service.name == self._gateway else [],
            prepare=partial(self._connect, self._networks_of(service)[0 if is_internal else 1 :]),
            is_internal=is_internal,
        )
        self._keepers[service.name], request = await self._keeping.enter_async_context(keeping)
        return request

    async def prepare_main(self, container: Container) -> None:
        await self._prepare(self.main, container)
        self._spawn(self._follow_main(container))

    def container_of(self, name: str) -> Container | None:
        """Give a service's container, once it has one."""
        return self._all[name].container

    async def until_ready(self) -> None:
        for member in self._all.values():
            await self._until(member.reached[HEALTHY])

    def delay(self) -> tuple[str, str]:
        """Say what the project is waiting for, and give the output of that service."""
        unmet = [
            (self._all[name], condition)
            for member in self._all.values()
            for name, condition in member.service.needs.items()
        ]
        unmet += [(member, HEALTHY) for member in self._all.values()]
        for member, condition in unmet:
            if not member.reached[condition].is_set():
                condition = condition if member.reached[STARTED].is_set() else STARTED
                state = {STARTED: "has not started", HEALTHY: "is not healthy", COMPLETED: "has not ended"}
                return f"the service {member.name!r} {state[condition]}", member.report()
        return f"the service {MAIN!r} does not serve the environment", self.main.report()

    async def failed_sidecar(self) -> Member | None:
        """Give the first service other than `main` that has failed."""
        await asyncio.gather(*(member.examine() for member in self._sidecars))
        self.culprit = self.culprit or next((it for it in self._sidecars if it.problem), None)
        return self.culprit

    async def confirm(self) -> None:
        """Raise `ContainerLostError` if there is one."""
        if culprit := await self.failed_sidecar():
            raise ContainerLostError(str(culprit.problem))

    def disable_fail_fast(self) -> None:
        """From here on, no failure cuts the environment's shutdown hooks short."""
        self._may_end_main = False

    async def _run(self, member: Member) -> None:
        try:
            request = await self.request_for(member.service)
            ports = self._ports if self._gateway == member.name and member.name not in self._keepers else []
            creating = created(
                self._engine, member.image, request, ports=ports, platform=member.service.platform
            )
            async with creating as container:
                await self._prepare(member, container)
                await container.start()
                await member.follow(container)
                if member.problem:
                    self.culprit = self.culprit or member
                    await self._fail(member.failure_to_start())
                await asyncio.Future()  # Others may still use its network.
        except EngineError as error:
            await self._fail(_refusal(member, error))
        except Exception as error:
            await self._fail(error)

    async def _follow_main(self, container: Container) -> None:
        """Follow `main` from its start.

        Others may wait for that, while it waits for them before it serves.
        """
        try:
            while (await container.inspect())["State"]["Status"] == "created":
                await asyncio.sleep(_POLL_SECONDS)
            await self.main.follow(container)
        except EngineError as error:
            await self._fail(error)
        else:
            if not self.main.reached[HEALTHY].is_set():
                await self._fail(self.main.failure_to_start())

    async def _prepare(self, member: Member, container: Container) -> None:
        member.container = container
        if member.name not in self._keepers:
            await self._connect(self._networks_of(member.service)[1:], container)
        await copy_in(container, self._storage.files_of(member.service))

    async def _connect(self, networks: list[tuple[str, list[str]]], container: Container) -> None:
        connect = self._engine.api.connect_container_to_network
        for network, aliases in networks:
            await self._engine.call(connect, container.name, network, aliases=aliases)

    async def _fail(self, error: Exception) -> None:
        """Record the first failure and kill `main`, which ends a turn that could no longer be graded."""
        if self.failure is None:
            self.failure = error
            self._has_failed.set()
            while self._may_end_main and (container := self.main.container) and container.exit is None:
                with suppress(EngineError):  # It is yet to start, or has just ended.
                    await self._engine.call(self._engine.api.kill, container.name)
                await asyncio.sleep(_POLL_SECONDS)

    async def _until(self, event: asyncio.Event) -> None:
        either = [asyncio.create_task(it.wait()) for it in (event, self._has_failed)]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel_and_join(*either)
        if self.failure:
            raise self.failure

    def _networks_of(self, service: Service) -> list[tuple[str, list[str]]]:
        joined = service.networks
        return [(made, joined[name]) for name, made in self._networks.items() if name in joined]

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(asyncio.create_task(work))


def _refusal(member: Member, error: EngineError) -> Exception:
    problem = f"the service {member.name!r} could not start: {error}"
    is_the_documents = error.status == 400
    return (
        EnvironmentFailedError(Failure("ServiceFailed", problem))
        if is_the_documents
        else EngineError(problem)
    )
