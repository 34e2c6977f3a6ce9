"""The client's ends of the tunnels to an environment's capabilities."""

import asyncio
import json
import secrets
import socket
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

from hud.clients.channel import Channel
from hud.clients.errors import ConnectionLostError, TunnelError
from hud.clients.stalls import STALL_SECONDS, Counts, counts_of, find_stalled
from hud.protocol.address import endpoint_of, with_endpoint
from hud.protocol.capability import Capability
from hud.protocol.errors import HudProtocolError
from hud.protocol.manifest import COUNTS
from hud.transport._native import Forwarder
from hud.transport.stream import dial

_MAX_REPLY_BYTES = 65_536
_PROBE_SECONDS = 15
_WATCH_SECONDS = 8

_forwarding: "WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str, str], Tunnels]" = (
    WeakValueDictionary()
)


def tunnels_behind(capability: Capability) -> "Tunnels | None":
    """The tunnels that gave this capability its loopback URL, if they belong to this event loop."""
    return _forwarding.get((asyncio.get_running_loop(), capability.name, capability.url))


class Direct:
    """A stand-in for `Tunnels`, for a client that can reach a capability's own URL."""

    def forward(self, capability: Capability) -> Capability:
        return capability

    async def dial(self, capability: Capability) -> socket.socket:
        return await dial(*endpoint_of(capability.url))


@dataclass(slots=True)
class _Dialled:
    """A tunnel whose socket a client of ours holds."""

    capability: str
    socket: socket.socket
    first_frame_bytes: int


class Tunnels:
    """One session's tunnels, the latest failure to open each, and the first that stalled.

    Each of `on_input` hears of the commands that our client of that browser sends. Each of `flushes`
    delivers the input that one of our clients still holds, and gives the failure of its last call.
    """

    def __init__(self, channel: Channel) -> None:
        self.on_input: dict[str, Callable[[str, Any], None]] = {}
        self.flushes: list[Callable[[], Awaitable[Exception | None]]] = []
        self._channel = channel
        self._loop = asyncio.get_running_loop()
        self._forwarders: dict[str, Forwarder] = {}
        self._dial_failures: dict[str, TunnelError] = {}
        self._dialled: dict[str, _Dialled] = {}
        self._stall: ConnectionLostError | None = None

    def forward(self, capability: Capability) -> Capability:
        """Return the capability at a loopback port, for programs that want an address."""
        name = capability.name
        if name not in self._forwarders:
            self._forwarders[name] = self._channel.port.forwarder(name, self._channel.token)
        url = with_endpoint(capability.url, "127.0.0.1", self._forwarders[name].port)
        _forwarding[self._loop, name, url] = self
        return replace(capability, url=url)

    async def dial(self, capability: Capability) -> socket.socket:
        """Open a non-blocking socket to the daemon, without the forwarder's hop. The caller closes it."""
        try:
            tunnel = await self.open(capability.name, is_watched=True)
        except (OSError, ValueError, HudProtocolError) as error:
            reason = error.message if isinstance(error, HudProtocolError) else str(error)
            raise self.note_failure(capability, reason) from error
        self.forget_failure(capability.name)
        return tunnel

    def note_failure(self, capability: Capability, reason: str) -> TunnelError:
        failure = self._dial_failures[capability.name] = TunnelError(capability.name, reason)
        return failure

    def forget_failure(self, name: str) -> None:
        """Don't hold it against the run that this capability could not be opened."""
        self._dial_failures.pop(name, None)

    def take_failure(self) -> TunnelError | None:
        """Return why some capability's latest tunnel could not be opened, and forget all such failures."""
        failures, self._dial_failures = list(self._dial_failures.values()), {}
        for name, forwarder in self._forwarders.items():
            if reason := forwarder.take_failure():
                failures.append(TunnelError(name, reason))
        return next(iter(failures), None)

    async def probe(self, used: Collection[str]) -> None:
        """Dial each capability that was used or forwarded, so that `take_failure` knows of a dead one."""
        # A dial that succeeds would wipe out an earlier failure.
        names = {*used, *self._forwarders} - self._dial_failures.keys()
        for capability in self._channel.manifest.bindings:
            if capability.name in names:
                with suppress(TunnelError, TimeoutError):
                    async with asyncio.timeout(_PROBE_SECONDS):
                        (await self.dial(capability)).close()

    async def keep_watch(self) -> None:
        """Cut each tunnel that stalls, so that nothing waits on it for ever."""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            await self.cut_stalled()

    async def cut_stalled(self) -> None:
        """Cut the tunnels that have stalled, and note that for `take_stall`."""
        if COUNTS not in self._channel.manifest.features:
            return
        for tunnel_id in await find_stalled(self._channel, self._counts):
            name, url = self._cut(tunnel_id), self._channel.runtime.url
            self._stall = self._stall or ConnectionLostError(
                f"a tunnel to {name!r} has stalled: bytes that were sent have not arrived in "
                f"{STALL_SECONDS} s, although {url} answers. A proxy on the way may have dropped it"
            )

    def take_stall(self) -> ConnectionLostError | None:
        """Return the error of the first tunnel that stalled, and forget it."""
        stall, self._stall = self._stall, None
        return stall

    def _counts(self) -> dict[str, Counts]:
        counts = {id: counts_of(it.socket, it.first_frame_bytes) for id, it in self._dialled.items()}
        for forwarder in self._forwarders.values():
            counts |= forwarder.counts()
        return {id: it for id, it in counts.items() if it}

    def _cut(self, tunnel_id: str) -> str:
        """End a tunnel, and return the name of its capability."""
        if dialled := self._dialled.pop(tunnel_id, None):
            with suppress(OSError):
                dialled.socket.shutdown(socket.SHUT_RDWR)
            return dialled.capability
        return next((name for name, it in self._forwarders.items() if it.cut(tunnel_id)), "")

    def close(self) -> None:
        for key in [key for key, tunnels in _forwarding.items() if tunnels is self]:
            del _forwarding[key]
        while self._forwarders:
            self._forwarders.popitem()[1].close()

    async def open(self, name: str, *, is_watched: bool = False) -> socket.socket:
        """Open a tunnel as `dial` does, but don't hold a failure against the run."""
        loop, tunnel_id = asyncio.get_running_loop(), secrets.token_hex(8)
        frame = self._channel.first_frame("tunnel.open", capability=name, tunnel_id=tunnel_id)
        tunnel = await self._channel.port.dial_for_tunnel()
        try:
            await loop.sock_sendall(tunnel, frame)
            if is_watched:
                self._dialled = {id: it for id, it in self._dialled.items() if it.socket.fileno() >= 0}
                self._dialled[tunnel_id] = _Dialled(name, tunnel, len(frame))
            line = b""
            # A byte at a time, because what follows the reply is the daemon's.
            while not line.endswith(b"\n") and len(line) < _MAX_REPLY_BYTES:
                if not (byte := await loop.sock_recv(tunnel, 1)):
                    raise self._channel.port.closed_early("the server closed without a reply")
                line += byte
            if error := json.loads(line).get("error"):
                raise HudProtocolError.from_wire(error)
        except BaseException:
            tunnel.close()
            raise
        return tunnel
