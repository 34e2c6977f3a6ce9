"""Telling a busy environment from a dead one, and a dead connection from both.

A probe on the control connection is answered by the server's Python. A ping on a new connection is
answered by its Rust, however busy the interpreter is.
"""

import asyncio
import time
from contextlib import suppress
from typing import Any

from hud._async.tasks import cancel_and_join
from hud.clients.channel import Channel
from hud.clients.stall_aware_wait import done_within
from hud.protocol.errors import HudProtocolError
from hud.protocol.manifest import PING
from hud.protocol.runtime import Runtime
from hud.transport.stream import FrameStream

_INTERVAL_SECONDS = 3
_INTERVALS_WHILE_IDLE = 3
_REPLY_SECONDS = 3
_MISSED_PINGS = 4
_KEEPALIVE_SECONDS = 60


async def keep_watch(channel: Channel) -> None:
    """Probe the server until the channel is lost. Redial a dead connection, and give up on a dead server."""
    if PING not in channel.manifest.features:
        await _keep_open(channel)
    while not channel.lost.done():
        for _ in range(_INTERVALS_WHILE_IDLE):
            await asyncio.sleep(_INTERVAL_SECONDS)
            if channel.is_waiting:
                break
        probe = asyncio.create_task(_probe(channel, "ping"))
        try:
            _note_answer(channel, was_cut_off=await _await_probe(channel, probe))
        finally:
            await cancel_and_join(probe)


async def wait_out_outage(channel: Channel) -> None:
    """Wait until the server answers or is lost, so that `outage_seconds` is up to date."""
    for missed in range(_MISSED_PINGS + 2):
        if PING not in channel.manifest.features or channel.lost.done():
            break
        if await _answers_ping(channel, channel.lost):
            _note_answer(channel, was_cut_off=missed > 0)
            break


async def is_alive(runtime: Runtime) -> bool:
    """Whether a server that has been listening still answers."""
    ping = asyncio.create_task(_ping(channel := Channel(runtime)))
    try:
        return await done_within(ping, _REPLY_SECONDS * _MISSED_PINGS) and ping.result()
    finally:
        channel.port.close()
        await cancel_and_join(ping)


async def send_ping(channel: Channel, **params: Any) -> bytes | None:
    """Ping on a new connection, and return the reply's frame, if there is one."""
    try:
        stream = FrameStream(await channel.port.dial())
        try:
            stream.send(channel.first_frame("ping", **params))
            return await stream.receive()
        finally:
            stream.abort()
    except (OSError, ValueError):
        return None


def _note_answer(channel: Channel, *, was_cut_off: bool) -> None:
    now = time.monotonic()
    if was_cut_off:  # It may have begun at any time since the last answer.
        channel.outage_seconds += now - channel.answered_at
    channel.answered_at = now


async def _await_probe(channel: Channel, probe: "asyncio.Task[None]") -> bool:
    """Return whether the server missed a ping meanwhile, and so was out of reach and not only busy."""
    if await done_within(probe, _REPLY_SECONDS):
        return False
    was_cut_off = False
    rounds, next_redial, missed = 0, 1, 0
    while not probe.done():
        if await _answers_ping(channel, probe):
            rounds, missed = rounds + 1, 0
            if not await done_within(probe, _REPLY_SECONDS) and rounds == next_redial:
                # Harmless if it is only busy. Ever rarer, so that a slow upload gets through.
                channel.redial()
                next_redial = 2 * rounds + 1
            continue
        was_cut_off, missed = True, missed + 1
        if missed == _MISSED_PINGS and not probe.done():
            seconds = _REPLY_SECONDS * (_MISSED_PINGS + 1)
            channel.give_up(f"the environment at {channel.runtime.url} has not answered for {seconds} s")
            break
    return was_cut_off


async def _answers_ping(channel: Channel, probe: "asyncio.Future[Any]") -> bool:
    ping = asyncio.create_task(_ping(channel))
    try:
        if not await done_within(ping, _REPLY_SECONDS):
            return False
        if not ping.result():
            await done_within(probe, _REPLY_SECONDS)  # A refusal is instant, and an outage may be brief.
        return ping.result()
    finally:
        await cancel_and_join(ping)


async def _ping(channel: Channel) -> bool:
    """Whether the server answers a ping on a new connection. Even a refusal shows that it is alive."""
    return await send_ping(channel) is not None


async def _probe(channel: Channel, method: str, **params: str) -> None:
    with suppress(HudProtocolError, ConnectionError):
        await channel.call(method, **params)


async def _keep_open(channel: Channel) -> None:
    """Keep proxies from closing an idle connection, for a server that has no `ping`."""
    while not channel.lost.done():
        await asyncio.sleep(_KEEPALIVE_SECONDS)
        await _probe(channel, "hello", session_id=channel.manifest.session_id)
