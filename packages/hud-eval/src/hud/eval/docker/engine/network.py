"""A network for one rollout.

Docker would give each a whole block of its address pools, which by default have about thirty. So one block
is cut into small subnets. Docker gives no one else a block while a subnet of it is in use.
"""

import asyncio
import random
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from ipaddress import IPv4Network, ip_network
from typing import Any

from docker.types import IPAMConfig, IPAMPool

from hud._advice import warn_once
from hud._async.deadline import deadlines_paused
from hud._async.tasks import uninterrupted
from hud.eval.containers.errors import EngineError
from hud.eval.docker.engine.engine import Engine

BLOCK = "hud.block"

# The network's own address, the gateway's and the broadcast's.
_RESERVED_ADDRESSES = 3
_SMALLEST_PREFIX = 28
_CLASHES_ALLOWED = 20
_REMOVAL_TRIES = 50


@asynccontextmanager
async def own_network(engine: Engine, containers: int, *, is_internal: bool = False) -> AsyncIterator[str]:
    """Yields its name. Docker keeps each such network from all others."""
    name = engine.new_name()
    prefix = min(_SMALLEST_PREFIX, 32 - (containers + _RESERVED_ADDRESSES - 1).bit_length())
    try:
        turn = await engine.once(own_network, _new_lock)
        with deadlines_paused():
            await turn.acquire()
        try:
            await _create(engine, name, prefix, is_internal)
        finally:
            turn.release()
        yield name
    finally:
        await uninterrupted(_remove(engine, name))


async def subnets_of(engine: Engine, name: str) -> list[IPv4Network]:
    """Give the IPv4 subnets of a network."""
    return _subnets_of(await engine.call(engine.api.inspect_network, name))


async def _new_lock() -> asyncio.Lock:
    return asyncio.Lock()


async def _create(engine: Engine, name: str, prefix: int, is_internal: bool) -> None:
    clashes, refused = 0, set[IPv4Network]()
    while True:
        networks = await engine.call(engine.api.networks)
        blocks = {IPv4Network(it["Labels"][BLOCK]) for it in networks if BLOCK in (it["Labels"] or ())}
        taken = [subnet for network in networks for subnet in _subnets_of(network)]
        choice = next((it for block in blocks - refused for it in _free(block, prefix, taken)), None)
        try:
            if choice is None:
                choice = next(_free(await _new_block(engine, prefix), prefix, []))
            block, subnet = choice
            await engine.create(
                engine.api.create_network,
                name,
                driver="bridge",
                internal=is_internal,
                ipam=IPAMConfig(pool_configs=[IPAMPool(subnet=str(subnet))]),
                labels={**engine.labels, BLOCK: str(block)},
            )
            return
        except EngineError as error:
            if _is_exhaustion(error):
                if not blocks - refused:
                    raise EngineError(
                        f"other networks hold all of Docker's address pools; remove some. {error}"
                    ) from None
                warn_once("Docker has no addresses left, so rollouts are waiting for others to end")
                with deadlines_paused():
                    await asyncio.sleep(1)
            elif "overlap" not in str(error) or (clashes := clashes + 1) > _CLASHES_ALLOWED:
                raise
            elif choice and clashes % 5 == 0:  # Not another job's lucky pick, so a route covers the block.
                refused.add(choice[0])


async def _new_block(engine: Engine, prefix: int) -> IPv4Network:
    """Docker knows its pools and the machine's routes, so it chooses."""
    name = engine.new_name()
    try:
        await engine.create(engine.api.create_network, name, driver="bridge", labels=engine.labels)
        block = (await subnets_of(engine, name))[0]
    finally:
        await uninterrupted(_remove(engine, name))
    if block.prefixlen > prefix:
        raise EngineError(f"Docker's address pools give a /{block.prefixlen}, and a /{prefix} is needed")
    return block


def _free(
    block: IPv4Network, prefix: int, taken: list[IPv4Network]
) -> Iterator[tuple[IPv4Network, IPv4Network]]:
    """From a random start, since other jobs are choosing too."""
    if block.prefixlen > prefix:
        return
    count, size = 2 ** (prefix - block.prefixlen), 2 ** (32 - prefix)
    first = random.SystemRandom().randrange(count)
    for step in range(count):
        subnet = IPv4Network((int(block.network_address) + (first + step) % count * size, prefix))
        if not any(subnet.overlaps(other) for other in taken):
            yield block, subnet


def _subnets_of(network: dict[str, Any]) -> list[IPv4Network]:
    pools = (network.get("IPAM") or {}).get("Config") or ()
    subnets = [ip_network(pool["Subnet"], strict=False) for pool in pools if pool.get("Subnet")]
    return [subnet for subnet in subnets if isinstance(subnet, IPv4Network)]


def _is_exhaustion(error: EngineError) -> bool:
    """As Docker 20 and Docker 27 put it."""
    return "address pool among the defaults" in str(error) or "fully subnetted" in str(error)


async def _remove(engine: Engine, name: str) -> None:
    """What can't be removed now is left for the batch's end, which reports it."""
    with suppress(EngineError):
        for _ in range(_REMOVAL_TRIES):
            try:
                await engine.call(engine.api.remove_network, name)
                return
            except EngineError as error:
                if "active endpoints" not in str(error):
                    raise
            await asyncio.sleep(0.1)
