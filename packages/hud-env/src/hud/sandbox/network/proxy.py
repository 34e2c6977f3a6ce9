"""An HTTP proxy on a sandbox's loopback. This decides on each connection, and Rust moves its bytes."""

import asyncio
import socket
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

from hud._async.tasks import cancel_and_join
from hud.protocol.address import is_on_this_machine
from hud.protocol.network import NONE, Rule
from hud.sandbox.guest import GuestSandbox
from hud.sandbox.network.outside import NotPublicError, reach
from hud.sandbox.network.refusals import NETWORK_IS_OFF, Refusals
from hud.sandbox.network.requests import Request, authority, response
from hud.sandbox.network.variables import PORT
from hud.transport._native import Relays
from hud.transport.limits import may_splice

# So that one sandbox can't use up the descriptors or the threads that other rollouts need.
_MOST_CONNECTIONS = 256
_MOST_LOOKUPS = 4
_OPENING_SECONDS = 60
_PAUSE_SECONDS = 0.05
_UNLISTED = "it is not among the allowed hosts"


@asynccontextmanager
async def serving_proxy(
    sandbox: GuestSandbox, refusals: Refusals, *, has_peers: bool = False
) -> AsyncIterator["Proxy"]:
    """Serve a proxy that allows nothing yet. With `has_peers`, the sandbox's DNS knows its sidecars."""
    await sandbox.ask("listen", PORT)
    proxy = Proxy(sandbox, refusals, has_peers)
    accepting = asyncio.create_task(proxy.accept())
    try:
        yield proxy
    finally:
        await cancel_and_join(accepting)
        await proxy.close()


class Proxy:
    """One sandbox's way out.

    A host that is not listed is dialled from inside, so a program that asks the proxy for its own machine or
    a sidecar gets what it would get without one.
    """

    def __init__(self, sandbox: GuestSandbox, refusals: Refusals, has_peers: bool) -> None:
        self._sandbox, self._refusals, self._has_peers = sandbox, refusals, has_peers
        self._rule, self._is_open = NONE, False
        self._inward, self._outward = Relays(may_splice()), Relays(may_splice())
        self._lookups = ThreadPoolExecutor(_MOST_LOOKUPS, "hud-lookup")
        self._opening: set[asyncio.Task[None]] = set()

    async def keep(self, rule: Rule, *, is_open: bool = False) -> None:
        """Change the rule, and end what the old one let out. An open sandbox has its own network."""
        if (rule, is_open) != (self._rule, self._is_open):
            self._rule, self._is_open = rule, is_open
            earlier, self._outward = self._outward, Relays(may_splice())
            earlier.close()
            await cancel_and_join(*self._opening)

    async def accept(self) -> None:
        """Take connections until cancelled."""
        while True:
            if len(self._opening) + self._inward.count() + self._outward.count() < _MOST_CONNECTIONS:
                with suppress(OSError):  # A sandbox that has gone is reported by whatever needs it.
                    self._begin(await self._sandbox.connect("accept", PORT))
                    continue
            await asyncio.sleep(_PAUSE_SECONDS)

    async def close(self) -> None:
        """End every connection."""
        self._inward.close()
        self._outward.close()
        self._lookups.shutdown(wait=False, cancel_futures=True)
        await cancel_and_join(*self._opening)

    def _begin(self, client: socket.socket) -> None:
        self._opening.add(task := asyncio.create_task(self._attend(client)))
        task.add_done_callback(self._opening.discard)
        task.add_done_callback(lambda _: client.close())

    async def _attend(self, client: socket.socket) -> None:
        with suppress(OSError):
            async with asyncio.timeout(_OPENING_SECONDS):
                if failure := await self._connect(client):
                    await asyncio.get_running_loop().sock_sendall(client, failure)

    async def _connect(self, client: socket.socket) -> bytes | None:
        """Hand the connection over to a relay, or give the reply that says why not."""
        try:
            request = await Request.read(client)
        except ValueError as error:
            return response("400 Bad Request", f"This is a proxy: {error}")
        try:
            server, early, relays = await self._reach(request.host, request.port)
        except _Refused as refusal:
            self._refusals.note(request.host, request.port, str(refusal))
            return request.failure("403 Host not allowed", str(refusal))
        except (OSError, ValueError) as error:
            return request.failure("502 Bad Gateway", str(error))
        with server:
            opening = request.own_opening if relays is self._inward else request.opening
            await asyncio.get_running_loop().sock_sendall(server, opening)
            await asyncio.get_running_loop().sock_sendall(client, request.acceptance + early)
            relays.add(client.detach(), server.detach())
        return None

    async def _reach(self, host: str, port: int) -> tuple[socket.socket, bytes, Relays]:
        reason = NETWORK_IS_OFF if self._rule == NONE else _UNLISTED
        if not self._is_open and self._rule.lists(host, port):
            if is_on_this_machine(f"//{authority(host, port)}"):
                with suppress(OSError):  # The sandbox's own server comes before the host's.
                    return await self._inside(host, port), b"", self._inward
            try:
                may_be_private = self._rule.opens_private(host, port)
                server, early = await reach(host, port, may_be_private=may_be_private, lookups=self._lookups)
                return server, early, self._outward
            except NotPublicError as error:
                reason = str(error)
        try:
            return await self._inside(host, port), b"", self._inward
        except OSError:
            if self._is_open:
                raise
            raise _Refused(reason) from None

    async def _inside(self, host: str, port: int) -> socket.socket:
        return await self._sandbox.connect("dial-host", host, port, self._is_open or self._has_peers)


class _Refused(Exception):
    """The rule keeps a host closed."""
