"""Starting an image's container with the guest as its first process."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from hud._advice import warn_once
from hud.eval.containers.attached import AttachedContainer
from hud.eval.containers.errors import EngineError
from hud.eval.containers.images.image import Image
from hud.eval.containers.limits import Limits
from hud.eval.containers.network import Network
from hud.eval.containers.plan import Plan, check_command, check_running
from hud.eval.docker.containers.container import Container, NoQuotasError, created
from hud.eval.docker.engine.engine import Engine
from hud.eval.docker.sandbox.program import PLAN, PROGRAM, archive_of, program_for
from hud.sandbox.wire import GuestAddress, encode

# The one port that the guest's fence leaves open.
_PORT = 65535
_GUEST_SECONDS = 120
_POLL_SECONDS = 0.005


@dataclass(frozen=True)
class Extras:
    """What only some attached containers need.

    Attributes:
        request: Fields of the engine's request. Those that an image has too take the place of its own.
        prepare: What to do between its creation and its start.
        private: With a `PidMode`, the folders that it has to itself among the other container's files.
        ports: What to publish besides the guest's port.
        is_internal: Whether it reaches only its project, whatever its network's rule.
    """

    request: Mapping[str, Any] = field(default_factory=dict)
    prepare: Callable[[Container], Awaitable[None]] | None = None
    private: Sequence[str] = ()
    ports: Sequence[int] = ()
    is_internal: bool = False


@asynccontextmanager
async def attached(
    engine: Engine,
    image: Image,
    *,
    env: Mapping[str, str] | None = None,
    host_config: Mapping[str, Any] | None = None,
    beside: AttachedContainer | None = None,
    is_fenced: bool = True,
    network: Network | None = None,
    extras: Extras | None = None,
) -> AsyncIterator[AttachedContainer]:
    """A container that runs the image's command, outlives it, and is removed on exit.

    With `beside`, it shares that one's ports and `network`. While it `is_fenced`, its servers answer
    only on its loopback.
    """
    port = _PORT - next(beside.companions) if beside else _PORT
    is_fenced, extras = is_fenced and not beside, extras or Extras()
    image = replace(image, config={**image.config, **extras.request})
    variables = image.variables | dict(env or {}) | (network.variables if network else {})
    network = network if network and network.is_ruled and not beside else None
    program, limits = await program_for(engine), await _limits_of(engine, host_config or {})
    defaults = {"Memory": limits.default_memory, "MemorySwap": -1} if limits.default_memory else {}
    folder = {"WorkingDir": image.config["WorkingDir"]} if image.config.get("WorkingDir") else {}
    config = {**folder, **extras.request} | _config(
        variables, {**defaults, **(host_config or {})}, beside, is_fenced or bool(network)
    )

    async with AsyncExitStack() as stack:
        ports, has_quota = [] if beside else [port, *extras.ports], bool(limits.storage_mb)
        try:
            container = await stack.enter_async_context(created(engine, image, config, ports=ports))
        except NoQuotasError:
            warn_once(
                "this engine has no quotas, so resources.storage_mb is kept by watching the disk, and a fast "
                "writer can pass it for a moment"
            )
            del config["HostConfig"]["StorageOpt"]
            has_quota = False
            container = await stack.enter_async_context(created(engine, image, config, ports=ports))
        # The watch on the disk must not empty a file of the host's.
        is_bound = any(
            it["Type"] == "bind" and not it["ReadOnly"] for it in config["HostConfig"].get("Mounts", ())
        )
        firewall = b""
        if network:
            published = (it.partition("/")[0] for it in config["HostConfig"].get("PortBindings", ()))
            firewall = network.plan([*ports, *map(int, published)], is_internal=extras.is_internal)
        plan = Plan(image, variables, limits.storage_mb, has_quota or is_bound, extras.private, firewall)
        archive = archive_of(program, encode(port, not beside, is_fenced) + plan.encoded())
        await engine.call(engine.api.put_archive, container.name, "/", archive)
        if extras.prepare:
            await extras.prepare(container)
        await container.start()
        if beside:
            way, shortcut = beside.guest.route("dial", port), beside.guest.shortcut
        else:
            way = "127.0.0.1", await _reach(container, stack), []
            shortcut = container.shortcut_to(_PORT)
        sandbox = AttachedContainer(
            container, image, GuestAddress(way, plan.token, shortcut), variables, limits
        )
        sandbox.withholds_net_admin = is_fenced or bool(network)
        await _greet(sandbox)
        if network and not extras.is_internal:
            await stack.enter_async_context(network.keeping(sandbox))
        yield sandbox


def container_of(sandbox: AttachedContainer) -> Container:
    """Give the engine's container of a sandbox that `attached` has started."""
    assert isinstance(sandbox.container, Container)
    return sandbox.container


async def _limits_of(engine: Engine, host_config: Mapping[str, Any]) -> Limits:
    info = await engine.info()
    size = (host_config.get("StorageOpt") or {}).get("size")
    return Limits(
        host_config.get("Memory", 0) >> 20 or None,
        size and int(size.removesuffix("M")),
        info.get("MemTotal", 0) if info.get("MemoryLimit") else 0,
    )


def _config(
    variables: Mapping[str, str], given: Mapping[str, Any], beside: AttachedContainer | None, is_ruled: bool
) -> dict[str, Any]:
    host = {
        **given,
        # The image's `sudo` and `su` are to work as they do under `docker run`.
        "SecurityOpt": ["no-new-privileges=false", *given.get("SecurityOpt", ())],
        "Init": False,
        # The guest withholds this from all that it starts.
        "CapAdd": [*given.get("CapAdd", ()), *(["NET_ADMIN"] if is_ruled else [])],
        # Raw sockets could divert the traffic of the other containers on the bridge, with their tokens.
        "CapDrop": [*given.get("CapDrop", ()), "NET_RAW"],
    }
    if beside:
        host["NetworkMode"] = f"container:{container_of(beside).name}"
    return {
        "Entrypoint": [PROGRAM, "start", PLAN],
        "Cmd": [],
        "User": "0:0",
        "Env": [f"{name}={value}" for name, value in variables.items()],
        # It would run files that the agent can edit, with what the guest has given up.
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": host,
    }


async def _reach(container: Container, stack: AsyncExitStack) -> int:
    try:
        return await stack.enter_async_context(container.reach(_PORT))
    except EngineError:
        check_running(container)
        raise


async def _greet(sandbox: AttachedContainer) -> None:
    try:
        async with asyncio.timeout(_GUEST_SECONDS):
            while (status := await sandbox.try_status()) is None:
                check_running(sandbox.container)
                await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError:
        raise EngineError(
            f"the container of {sandbox.image.name} did not answer in {_GUEST_SECONDS} s"
        ) from None
    check_command(sandbox, status)
    if status.unfenced:
        warn_once(
            "servers in attached containers that listen on every address are open to this engine's other "
            f"containers and users, since its kernel refused a routing rule: {status.unfenced}"
        )
