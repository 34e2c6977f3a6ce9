"""One container, from its creation to its removal."""

import asyncio
import re
import signal
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from datetime import datetime
from typing import Any

from hud._async.tasks import uninterrupted
from hud._process import Tail
from hud._secrets import declare, secrets_in_container
from hud.eval.containers.errors import EngineError
from hud.eval.containers.images.image import Image
from hud.eval.containers.running import FILE_CLOCK_LAG, PROCESS_LIMIT, Exit, Running
from hud.eval.docker.api.threads import Call, own_streams
from hud.eval.docker.containers.relay import relayed
from hud.eval.docker.engine.engine import Engine

_LAST_WORDS_SECONDS = 2
_PUBLISHING_SECONDS = 5
_REMOVAL_SECONDS = 60


class NoQuotasError(EngineError):
    """The engine's storage driver can't limit a container's disk."""


class Container(Running):
    """Made by `created` or `running`. `name` does wherever the engine takes an id."""

    def __init__(self, engine: Engine, name: str) -> None:
        self.engine = engine
        self.name = name
        self._tail = Tail()
        self._watch: Call[Exit] | None = None
        self._is_removed = False
        self._own_address: str | None = None

    async def start(self, on_output: Callable[[bytes], None] | None = None) -> None:
        """`on_output` is called in another thread."""
        loop = asyncio.get_running_loop()
        attached: asyncio.Future[None] = loop.create_future()
        self._watch = self.engine.begin(
            lambda: self._watch_over(lambda: loop.call_soon_threadsafe(attached.set_result, None), on_output)
        )
        either: list[asyncio.Future[Any]] = [attached, self._watch.result]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        try:
            await self.engine.create(self.engine.api.start, self.name)
        except EngineError as error:
            if "could not select device driver" in str(error):
                raise EngineError(f"this engine has no GPU to give, or lacks its toolkit: {error}") from None
            raise

    async def inspect(self) -> dict[str, Any]:
        return dict(await self.engine.call(self.engine.api.inspect_container, self.name))

    @asynccontextmanager
    async def reach(self, port: int) -> AsyncIterator[int]:
        """A port of this machine's loopback that leads to `port`, which is one of its `ports`."""
        async with await self._route_to(port) as local_port:
            yield local_port

    def shortcut_to(self, port: int) -> tuple[str, int] | None:
        """The way round Docker's proxy to a port that has been reached, if this machine has one.

        It is only for tunnels. When the container ends, its address goes silent and is soon another's.
        """
        return (self._own_address, port) if self._own_address else None

    def output(self) -> str:
        return self._tail.text()

    @property
    def exit(self) -> Exit | None:
        if self._watch is None or not self._watch.result.done():
            return None
        error = self._watch.result.exception()
        return Exit(None, detail=str(error)) if error else self._watch.result.result()

    async def is_running(self) -> bool:
        return bool((await self.inspect())["State"]["Running"])

    async def times(self) -> tuple[int, int]:
        facts = await self.inspect()
        created, started = (
            datetime.fromisoformat(it).timestamp() for it in (facts["Created"], facts["State"]["StartedAt"])
        )
        return int(created * 1e9) - FILE_CLOCK_LAG, int(started * 1e9)

    async def own_names(self) -> list[str]:
        facts = await self.inspect()
        addresses = (it.get("IPAddress") for it in (facts["NetworkSettings"].get("Networks") or {}).values())
        return list(filter(None, [facts["Config"].get("Hostname"), *addresses]))

    async def wait(self, seconds: float | None = None) -> Exit | None:
        assert self._watch is not None, "it has not been started"
        await asyncio.wait([self._watch.result], timeout=seconds)
        return self.exit

    async def stop(self, seconds: float) -> Exit | None:
        if self.exit is None:
            with suppress(EngineError):  # It has just ended, or the wait will tell what is wrong.
                await self.engine.call(self.engine.api.kill, self.name, "SIGTERM")
        return await self.wait(seconds)

    async def _route_to(self, port: int) -> AbstractAsyncContextManager[int]:
        if not self.engine.endpoint.is_loopback_reachable:
            return relayed(self.engine, self.name, port)
        give_up_at = time.monotonic() + _PUBLISHING_SECONDS
        # Docker Desktop publishes a port a moment after the start.
        while (bound := _published(port, settings := (await self.inspect())["NetworkSettings"])) is None:
            if (exit := await self.wait(0.05)) or time.monotonic() > give_up_at:
                reason = exit or "its network publishes none"
                raise EngineError(f"port {port} can't be reached: {reason}\n{self.output()}".rstrip())
        if await self.engine.shares_our_network():
            networks = (settings.get("Networks") or {}).values()
            self._own_address = next((it["IPAddress"] for it in networks if _is_next_door(it)), None)
        return self.engine.ssh.forward(bound) if self.engine.ssh else nullcontext(bound)

    def _watch_over(
        self, on_attached: Callable[[], object], on_output: Callable[[bytes], None] | None
    ) -> Exit:
        own_streams()
        api = self.engine.api
        chunks = api.attach(self.name, stream=True)
        on_attached()
        for chunk in chunks:
            self._tail.add(chunk)
            if on_output:
                on_output(chunk)
        if self._is_removed:
            return Exit(None, detail="it was removed")
        if not (code := api.wait(self.name)["StatusCode"]):
            return Exit(0)
        facts = api.inspect_container(self.name)
        limit = facts["HostConfig"].get("Memory")
        detail = f" (its limit is {limit / 2**20:.0f} MB)" if limit else ""
        # The mark stays if any of its processes was ever killed so, though it then stopped when asked to.
        return Exit(code, facts["State"].get("OOMKilled", False) and code != 128 + signal.SIGTERM, detail)

    async def remove(self) -> None:
        """Remove it, with its anonymous volumes. `created` does this on exit."""
        self._is_removed = True
        try:
            async with asyncio.timeout(_REMOVAL_SECONDS):
                while not await self._try_to_remove():
                    await asyncio.sleep(0.1)
            if self._watch and self._tail:
                await self.wait(_LAST_WORDS_SECONDS)
        except TimeoutError:
            raise EngineError(f"the engine did not remove {self.name} within {_REMOVAL_SECONDS} s") from None
        finally:
            if self._watch:
                self._watch.abort()

    async def _try_to_remove(self) -> bool:
        try:
            await self.engine.call(self.engine.api.remove_container, self.name, v=True, force=True)
        except EngineError as error:
            if error.status not in (404, 409):  # 409: someone else is removing it.
                raise
            return error.status == 404
        return True


def _published(port: int, settings: Mapping[str, Any]) -> int | None:
    """Find in a container's `NetworkSettings` the port of the engine's loopback that leads to `port`."""
    bindings = (settings["Ports"] or {}).get(f"{port}/tcp") or ()
    numbers = (int(it["HostPort"] or 0) for it in bindings if it["HostIp"] == "127.0.0.1")
    return next(filter(None, numbers), None)


def _is_next_door(network: Mapping[str, Any]) -> bool:
    """Whether this process would reach a container from its network's gateway, as Docker's proxy does."""
    if not network.get("IPAddress"):
        return False
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((network["IPAddress"], 9))  # This only looks up the route, and sends nothing.
        return bool(probe.getsockname()[0] == network.get("Gateway"))
    return False


@asynccontextmanager
async def created(
    engine: Engine,
    image: Image | str,
    config: Mapping[str, Any] | None = None,
    *,
    ports: Iterable[int] = (),
    platform: str | None = None,
) -> AsyncIterator[Container]:
    """A container that is yet to start, and is removed with its anonymous volumes on exit.

    `config` is the body of the Engine API's request to create one, and overrides the defaults.
    """
    container = Container(engine, engine.new_name())
    request = creation_request(engine, image.id if isinstance(image, Image) else image, config or {}, ports)
    declare(engine, secrets_in_container(request.get("Env") or ()))
    try:
        await _create(engine, request, container.name, platform)
        yield container
    except BaseException:
        with suppress(EngineError):  # The first failure is the one to tell, and the batch's end tries again.
            await uninterrupted(container.remove())
        raise
    await uninterrupted(container.remove())


@asynccontextmanager
async def running(engine: Engine, image: Image | str, config: Mapping[str, Any]) -> AsyncIterator[Container]:
    """As `created`, and started."""
    async with created(engine, image, config) as container:
        await container.start()
        yield container


async def _create(engine: Engine, request: dict[str, Any], name: str, platform: str | None) -> None:
    try:
        reply = await engine.create(engine.api.create_container_from_config, request, name, platform)
    except EngineError as error:
        if request["HostConfig"].get("StorageOpt") and re.search("storage.?opt", str(error), re.IGNORECASE):
            raise NoQuotasError(f"this engine can't honour resources.storage_mb: {error}") from None
        raise
    for warning in reply.get("Warnings") or ():
        # The default limit on processes is only a precaution.
        if "discarded" in warning and "PIDs" not in warning:
            raise EngineError(f"this engine can't honour a limit: {warning}")


def creation_request(
    engine: Engine, image: str, config: Mapping[str, Any], ports: Iterable[int]
) -> dict[str, Any]:
    host = {"Init": True, "PidsLimit": PROCESS_LIMIT, **config.get("HostConfig", {})}
    options = list(host.get("SecurityOpt") or ())
    if not any(option.startswith("no-new-privileges") for option in options):
        host["SecurityOpt"] = [*options, "no-new-privileges"]
    request = {**config, "Image": image, "HostConfig": host}
    request["Labels"] = {**(config.get("Labels") or {}), **engine.labels}
    if engine.endpoint.is_loopback_reachable:
        for port in (f"{port}/tcp" for port in ports):
            request["ExposedPorts"] = {**request.get("ExposedPorts", {}), port: {}}
            host["PortBindings"] = {**host.get("PortBindings", {}), port: [{"HostIp": "127.0.0.1"}]}
    return request
