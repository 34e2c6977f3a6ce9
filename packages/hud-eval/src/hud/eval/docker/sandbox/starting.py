"""Starting an image's container with the guest as its first process."""

import asyncio
import secrets
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

from hud._advice import warn_once
from hud.eval.docker.api.errors import ContainerLostError, EngineError
from hud.eval.docker.containers.container import Container, NoQuotasError, created
from hud.eval.docker.engine.engine import Engine
from hud.eval.docker.images.image import Image
from hud.eval.docker.sandbox.container import AttachedContainer, failure
from hud.eval.docker.sandbox.limits import Limits
from hud.eval.docker.sandbox.network import Network
from hud.eval.docker.sandbox.program import PLAN, PROGRAM, archive_of, program_for
from hud.sandbox.wire import GuestAddress, encode

# The one port that the guest's fence leaves open.
_PORT = 65535
_GUEST_SECONDS = 120
_POLL_SECONDS = 0.005
# These work only as process 1, so the guest steps aside for them.
_INITS = ("init", "s6-svscan", "systemd")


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
    token, port = secrets.token_hex(16), _PORT - next(beside.companions) if beside else _PORT
    is_fenced, extras = is_fenced and not beside, extras or Extras()
    image = replace(image, config={**image.config, **extras.request})
    argv = [*(image.config.get("Entrypoint") or ()), *(image.config.get("Cmd") or ())]
    variables = dict(it.partition("=")[::2] for it in image.config.get("Env") or ()) | dict(env or {})
    variables |= network.variables if network else {}
    network = network if network and network.is_ruled and not beside else None
    is_init = bool(argv) and PurePosixPath(argv[0]).name in _INITS
    user = image.config.get("User") or ""
    program, limits = await program_for(engine), await Limits.of(engine, host_config or {})
    config = {**extras.request} | _config(
        variables, {**limits.defaults(), **(host_config or {})}, beside, is_fenced or bool(network)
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
        plan = encode(token, port, not beside, is_fenced, is_init, "HOME" in variables, user, argv)
        # The watch on the disk must not empty a file of the host's.
        is_bound = any(
            it["Type"] == "bind" and not it["ReadOnly"] for it in config["HostConfig"].get("Mounts", ())
        )
        plan += encode(limits.storage_mb or 0, has_quota or is_bound, extras.private, bool(network))
        if network:
            published = (it.partition("/")[0] for it in config["HostConfig"].get("PortBindings", ()))
            plan += network.plan([*ports, *map(int, published)], is_internal=extras.is_internal)
        await engine.call(engine.api.put_archive, container.name, "/", archive_of(program, plan))
        if extras.prepare:
            await extras.prepare(container)
        await container.start()
        if beside:
            way = beside.guest.route("dial", port)
        else:
            way = "127.0.0.1", await _reach(container, stack), []
        sandbox = AttachedContainer(container, image, GuestAddress(way, token), variables, argv, limits)
        sandbox.withholds_net_admin = is_fenced or bool(network)
        await _greet(sandbox)
        if network and not extras.is_internal:
            await stack.enter_async_context(network.keeping(sandbox))
        yield sandbox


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
        host["NetworkMode"] = f"container:{beside.container.name}"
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
        _check_running(container)
        raise


async def _greet(sandbox: AttachedContainer) -> None:
    try:
        async with asyncio.timeout(_GUEST_SECONDS):
            while (status := await sandbox.try_status()) is None:
                _check_running(sandbox.container)
                await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError:
        raise EngineError(
            f"the container of {sandbox.image.name} did not answer in {_GUEST_SECONDS} s"
        ) from None
    if status.unstarted:
        raise failure(
            "OSError", f"{_command(sandbox.argv)} could not be run: {status.unstarted}", sandbox.output()
        )
    if status.unfenced:
        warn_once(
            "servers in attached containers that listen on every address are open to this engine's other "
            f"containers and users, since its kernel refused a routing rule: {status.unfenced}"
        )


def _check_running(container: Container) -> None:
    if end := container.exit:
        if end.was_killed:
            raise ContainerLostError(str(end))
        raise failure("ContainerExited", f"{end} as it started", container.output())


def _command(argv: Sequence[str]) -> str:
    return f"the image's command ({shlex.join(argv)[:200]})"
