"""A session with a served environment."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from hud._async.tasks import ManagedContext, cancel_and_join, uninterrupted
from hud.clients.capability_clients import connect_capability
from hud.clients.channel import Channel, Result
from hud.clients.heartbeat import keep_watch
from hud.clients.tunnels import Tunnels
from hud.protocol.capability import Capability
from hud.protocol.errors import FAILED, HudProtocolError
from hud.protocol.manifest import Manifest
from hud.protocol.runtime import Runtime

logger = logging.getLogger("hud.clients")

_PARTING_SECONDS = 2


@asynccontextmanager
async def connect(runtime: Runtime, ready_timeout: float = 240.0) -> AsyncIterator["HudClient"]:
    """Dial until `hello` succeeds. On exit the tunnels close, and a task in progress is parked."""
    if not isinstance(runtime, Runtime):
        raise TypeError(
            f"connect() takes a Runtime, such as Runtime('tcp://127.0.0.1:8765'), not {runtime!r}"
        )
    channel = Channel(runtime)
    await channel.open(ready_timeout)
    client = HudClient(channel)
    try:
        yield client
    finally:
        await client.close()


class HudClient:
    """Made by `connect`. A cut connection is resumed, and no start or grade runs twice."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._tunnels = Tunnels(channel)
        self._opened: dict[str, ManagedContext[Any]] = {}
        self._workers = [asyncio.create_task(channel.run())]
        # A quick session is over before it needs a heartbeat.
        self._first_beat = asyncio.get_running_loop().call_later(
            1, lambda: self._workers.append(asyncio.create_task(keep_watch(channel)))
        )

    @property
    def manifest(self) -> Manifest:
        return self._channel.manifest

    async def hello(self, session_id: str | None = None) -> Manifest:
        """Refresh the manifest, or return to the parked session `session_id`."""
        current = self.manifest.session_id
        result = await self._channel.call("hello", session_id=session_id or current)
        self._channel.manifest = Manifest.from_wire(result)
        self._channel.may_have_task |= self.manifest.session_id != current
        return self.manifest

    async def list_tasks(self) -> list[dict[str, Any]]:
        return list((await self._channel.call("tasks.list"))["tasks"])

    async def start_task(self, task_id: str, args: Mapping[str, Any] | None = None) -> Result:
        result = await self._channel.call(
            "tasks.start", id=task_id, args=dict(args or {}), call_id=_call_id()
        )
        self._channel.may_have_task = True
        return result

    async def grade(self, payload: Mapping[str, Any]) -> Result:
        """Give `{"answer": …}` to the task, and wait for its grade and its clean-up."""
        if not isinstance(payload, Mapping):
            raise TypeError(
                f"grade() takes a dict, as in grade({{'answer': …}}), not {type(payload).__name__}"
            )
        try:
            result = await self._channel.call("tasks.grade", **{**payload, "call_id": _call_id()})
        except HudProtocolError as error:
            self._channel.may_have_task &= error.code != FAILED
            raise
        self._channel.may_have_task = False
        return result

    async def cancel(self) -> None:
        await self._channel.cancel_task()

    def binding(self, ref: str) -> Capability:
        """The capability with this name, protocol or family of protocols, at a loopback URL."""
        return self._tunnels.forward(self._find(ref))

    async def open(self, ref: str) -> Any:
        """A live client for the capability, which is kept until this client closes."""
        capability = self._find(ref)
        held = self._opened.get(capability.name)
        if held is None or held.has_ended:
            held = self._opened[capability.name] = ManagedContext(
                connect_capability(capability, self._tunnels)
            )
        return await held.value()

    async def close(self) -> None:
        self._first_beat.cancel()
        workers, self._workers = self._workers, []
        try:
            if self._opened:
                await uninterrupted(self._close_capability_clients())
        finally:
            if not self._channel.may_have_task:
                # Otherwise the server keeps the last grade, in case this client never got it.
                self._channel.notify("bye")
            self._channel.give_up("this client is closed")
            self._tunnels.close()
            await cancel_and_join(*workers)

    async def _close_capability_clients(self) -> None:
        while self._opened:
            name, held = self._opened.popitem()
            try:
                await held.close(_PARTING_SECONDS)
            except Exception as error:
                logger.debug("closing the client of %r failed: %r", name, error)

    def _find(self, ref: str) -> Capability:
        if not self._workers:
            raise RuntimeError("this client is closed")
        bindings = self.manifest.bindings
        matches = [cap for cap in bindings if cap.name == ref] or [
            cap for cap in bindings if ref in (cap.protocol, cap.protocol.partition("/")[0])
        ]
        if len(matches) == 1:
            return matches[0]
        choices = ", ".join(f"{cap.name} ({cap.protocol})" for cap in matches or bindings) or "none"
        if matches:
            raise KeyError(f"{ref!r} matches several capabilities: {choices}; use a name")
        raise KeyError(f"no capability {ref!r}; the environment has: {choices}")


def channel_of(client: HudClient) -> Channel:
    """The client's control connection, for the SDK's own use."""
    return client._channel


def tunnels_of(client: HudClient) -> Tunnels:
    """The client's tunnels, for the SDK's own use."""
    return client._tunnels


def _call_id() -> str:
    return secrets.token_hex(8)
