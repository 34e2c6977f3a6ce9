"""Removing all that one owner has on an engine."""

import asyncio
from collections.abc import Sequence

from hud.eval.docker.api.connection import Connection
from hud.eval.docker.cleanup.ownership import OWNER, DockerResource, find, remove

_AT_ONCE = 16


async def sweep(connection: Connection, owner: str) -> dict[str, str]:
    """Remove all that `owner` has, and give the engine's reason for each resource that is left."""
    return await remove_all(connection, await connection.call(find, connection.api, f"{OWNER}={owner}"))


async def remove_all(connection: Connection, things: Sequence[DockerResource]) -> dict[str, str]:
    """Remove these, several at a time, and give the engine's reason for each that is left."""
    refusals: dict[str, str] = {}
    for kind in ("container", "network", "volume"):
        alike = [thing for thing in things if thing.kind == kind]
        shares = (alike[first::_AT_ONCE] for first in range(min(_AT_ONCE, len(alike))))
        for refused in await asyncio.gather(*(connection.call(remove, connection.api, it) for it in shares)):
            refusals |= refused
    return refusals
