"""Noticing that a tunnel has stopped carrying bytes, as when a proxy has forgotten it.

Silence proves nothing, since a command may be slow. A tunnel has stalled when one end has sent bytes that the
other is ready for, and none of them arrives, although the server answers on new connections.
"""

import asyncio
import fcntl
import json
import socket
import struct
import sys
import termios
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from hud.clients.channel import Channel
from hud.clients.heartbeat import send_ping

# What one end has `sent` and `received`, and whether it is `held` up by a program that doesn't read.
Counts: TypeAlias = Mapping[str, int]
# A tunnel's id, which of its ends is waiting, and how many bytes that end has got.
_Gap: TypeAlias = tuple[str, str, int]

STALL_SECONDS = 10
# A tunnel that is stuck for this long and then recovers has had an outage.
_OUTAGE_SECONDS = 1.5
_FIRST_PAUSE = 0.002
_LONGEST_PAUSE = 1
_PING_SECONDS = 5
# The start of Linux's `tcp_info`: its state, `tcpi_bytes_acked` and `tcpi_bytes_received`.
_TCP_INFO = struct.Struct("=B119xQQ")
_ESTABLISHED = 1


async def find_stalled(channel: Channel, own_counts: Callable[[], Mapping[str, Counts]]) -> set[str]:
    """Return the ids of the tunnels that have stalled. This takes `STALL_SECONDS` only if one has."""
    gaps, pause, waited = await _gaps(channel, own_counts), _FIRST_PAUSE, 0.0
    # Only the pauses count, so that this process's own stalls are not blamed on a tunnel.
    while gaps and waited < STALL_SECONDS:
        await asyncio.sleep(pause)
        gaps &= await _gaps(channel, own_counts)
        waited, pause = waited + pause, min(2 * pause, _LONGEST_PAUSE)
    if not gaps and waited > _OUTAGE_SECONDS:
        channel.outage_seconds += waited
    return {tunnel_id for tunnel_id, _, _ in gaps}


def counts_of(tunnel: socket.socket, first_frame_bytes: int) -> Counts | None:
    """Ask the kernel for a socket's counts. Return None if it has ended, or the kernel doesn't count."""
    if sys.platform != "linux" or tunnel.fileno() < 0:
        return None
    info = tunnel.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
    state, acked, received = _TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\0"))
    if state != _ESTABLISHED or not acked:
        return None
    sent = acked - 1 + _queued(tunnel, termios.TIOCOUTQ)  # The SYN is acknowledged as one byte.
    return {"sent": sent - first_frame_bytes, "received": received, "held": _queued(tunnel, termios.FIONREAD)}


def _queued(tunnel: socket.socket, queue: int) -> int:
    return int(struct.unpack("i", fcntl.ioctl(tunnel, queue, bytes(4)))[0])


async def _gaps(channel: Channel, own_counts: Callable[[], Mapping[str, Counts]]) -> set[_Gap]:
    if not (asked := list(own_counts())):
        return set()
    try:
        async with asyncio.timeout(_PING_SECONDS):
            far = json.loads(await send_ping(channel, tunnel_ids=asked) or "")["result"]["tunnels"]
    except (TimeoutError, ValueError, KeyError):
        return set()  # Whether the whole server is gone is for the heartbeat to say.
    own = own_counts()
    return {gap for it in asked if it in own for gap in _gaps_of(it, own[it], far.get(it))}


def _gaps_of(tunnel_id: str, own: Counts, far: Counts | None) -> Iterator[_Gap]:
    # Either direction, since a simple proxy that waits to write one doesn't read the other.
    if own["held"] or (far and far["held"]):
        return
    # A server that knows of no such tunnel never got its first frame, or has closed it unheard.
    if far is None or own["received"] < far["sent"]:
        yield tunnel_id, "client", own["received"]
    if far and far["received"] < own["sent"]:
        yield tunnel_id, "server", far["received"]
