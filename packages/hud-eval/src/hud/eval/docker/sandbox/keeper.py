"""Network rules for a container that has no guest: it joins the network of one that has only a guest."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from hud.eval.containers.images.image import Image
from hud.eval.containers.network import Network
from hud.eval.docker.containers.container import Container
from hud.eval.docker.engine.engine import Engine
from hud.eval.docker.engine.fetching import fetch_file
from hud.eval.docker.sandbox.starting import Extras, attached, container_of

# The fields that the engine takes only from the container that owns a network.
_FIELDS = ("Hostname", "Domainname", "MacAddress", "ExposedPorts", "NetworkingConfig")
_HOST_FIELDS = ("NetworkMode", "PortBindings", "Dns", "DnsOptions", "DnsSearch", "ExtraHosts")
_IDLE = {"Entrypoint": [], "Cmd": [], "User": "0:0"}


@asynccontextmanager
async def kept_network(
    engine: Engine,
    image: Image,
    request: Mapping[str, Any],
    network: Network,
    *,
    ports: Sequence[int] = (),
    prepare: Callable[[Container], Awaitable[None]] | None = None,
    is_internal: bool = False,
) -> AsyncIterator[tuple[Container, dict[str, Any]]]:
    """Start the network's owner. Yield it, and the request as it must be in order to join that.

    Args:
        engine: Where to start it.
        image: Any image, since none of its programs run.
        request: The body of the request to create the container that has no guest.
        network: The rules.
        ports: What to publish for that container.
        prepare: What to do between the owner's creation and its start.
        is_internal: Whether it is to reach only its project, whatever the rules.
    """
    rest, host = dict(request), dict(request["HostConfig"])
    own = {key: rest.pop(key) for key in _FIELDS if key in rest}
    own_host = {key: host.pop(key) for key in _HOST_FIELDS if key in host}
    extras = Extras(own | _IDLE, prepare, ports=ports, is_internal=is_internal)
    own_host |= await name_servers(engine, image, own_host)
    async with attached(
        engine, image, host_config=own_host, is_fenced=False, network=network, extras=extras
    ) as owner:
        host["NetworkMode"] = f"container:{container_of(owner).name}"
        host["CapDrop"] = [*host.get("CapDrop", ()), "NET_RAW"]  # A raw socket passes any firewall.
        variables = dict(it.partition("=")[::2] for it in rest.get("Env", ()))
        variables |= {} if is_internal else network.variables
        yield container_of(owner), rest | {"HostConfig": host, "Env": list(map("=".join, variables.items()))}


async def name_servers(engine: Engine, image: Image, host_config: Mapping[str, Any]) -> dict[str, list[str]]:
    """Give the field that keeps a container's DNS behind its firewall.

    On a network of its own, the engine answers its questions, and may ask in turn from the host's network.
    It asks from the container's only if the servers were named.
    """
    if host_config.get("Dns") or host_config.get("NetworkMode", "default") in ("default", "bridge"):
        return {}

    async def find() -> list[str]:
        async with attached(engine, image, is_fenced=False, extras=Extras(_IDLE)) as probe:
            return _servers_in(await fetch_file(engine, container_of(probe).name, "/etc/resolv.conf"))

    return {"Dns": await engine.once(name_servers, find)}


def _servers_in(settings: bytes) -> list[str]:
    lines = map(str.split, settings.decode(errors="replace").splitlines())
    return [words[1] for words in lines if words[:1] == ["nameserver"] and words[1:]] or ["127.0.0.1"]
