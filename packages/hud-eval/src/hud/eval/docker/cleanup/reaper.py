"""A process that outlives its host by just long enough to remove what the host made.

While the host lives, it renews the lease by which `hud clean` on another machine can tell.
"""

import asyncio
import os
import secrets
import shutil
import sys
import time
from contextlib import suppress

from hud._async.tasks import cancel_and_join
from hud.eval.containers.errors import EngineError
from hud.eval.docker.api.connection import Connection, connection_to
from hud.eval.docker.api.endpoint import Endpoint
from hud.eval.docker.api.ssh import socket_folder
from hud.eval.docker.cleanup import lease, ownership
from hud.eval.docker.cleanup.lifeline import CREATING, Orders
from hud.eval.docker.cleanup.sweep import sweep

_LOOK_SECONDS = 0.25
_RETRY_SECONDS = 1
# The engine finishes a request to create something even though its sender has died.
_LATE_CREATION_SECONDS = 20
_GIVE_UP_SECONDS = 120


async def reap(orders: Orders) -> None:
    """Renew the host's lease until the host dies, and then remove all that it owned."""
    owner, endpoint = orders.labels[ownership.OWNER], orders.endpoint()
    renewing = asyncio.create_task(_renew_lease(endpoint, orders.labels))
    was_creating = await _death_of(orders.host_pid)
    await cancel_and_join(renewing)
    shutil.rmtree(socket_folder(owner), ignore_errors=True)
    watch_until = time.monotonic() + (_LATE_CREATION_SECONDS if was_creating else _RETRY_SECONDS)
    async with asyncio.timeout(_GIVE_UP_SECONDS):
        while True:
            with suppress(EngineError):
                async with connection_to(endpoint, secrets.token_hex(8)) as connection:
                    return await _sweep_until(connection, owner, watch_until)
            await asyncio.sleep(_RETRY_SECONDS)


async def _death_of(host_pid: int) -> bool:
    """Whether it was creating something. A fork of the host may hold the pipe, so its end is not enough."""
    os.set_blocking(0, False)
    last = b""
    while True:
        is_orphan = os.getppid() != host_pid
        with suppress(BlockingIOError):
            while news := os.read(0, 65_536):
                last = news[-1:]
            is_orphan = True
        if is_orphan:
            return last == CREATING
        await asyncio.sleep(_LOOK_SECONDS)


async def _renew_lease(endpoint: Endpoint, labels: dict[str, str]) -> None:
    while True:
        with suppress(EngineError):
            async with connection_to(endpoint, f"{labels[ownership.OWNER]}-lease") as connection:
                while True:
                    await connection.call(lease.renew, connection.api, labels)
                    await asyncio.sleep(lease.RENEWAL_SECONDS)
        await asyncio.sleep(lease.RENEWAL_SECONDS)


async def _sweep_until(connection: Connection, owner: str, moment: float) -> None:
    while True:
        is_last = time.monotonic() > moment
        if not await sweep(connection, owner) and is_last:
            return
        await asyncio.sleep(_RETRY_SECONDS)


if __name__ == "__main__":
    asyncio.run(reap(Orders.parse(sys.argv[1])))
