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
from hud.clients.network import ClientNetwork
from hud.clients.tunnels import Tunnels
from hud.protocol.capability import Capability
from hud.protocol.errors import FAILED, HudProtocolError
from hud.protocol.grade import next_turn_in
from hud.protocol.manifest import FILES, Manifest
from hud.protocol.runtime import Runtime

logger = logging.getLogger("hud.clients")

_PARTING_SECONDS = 2


@asynccontextmanager
async def connect(runtime: Runtime, ready_timeout: float = 240.0) -> AsyncIterator["HudClient"]:
    """Open a session with a served environment, as an async context manager.

    On exit the tunnels close, and a task in progress is parked on the server.

    Args:
        runtime: The server's address.
        ready_timeout: How many seconds to keep dialling until it answers `hello`.

    Yields:
        The client.

    Raises:
        ConnectionLostError: The environment's process ended before it answered, or its TLS has failed.
        HudProtocolError: The server refused, as it does for a wrong token.
        TimeoutError: It was not ready in time.
        TypeError: `runtime` is not a `Runtime`.
        ValueError: Its address, `ca` or `fingerprint` is mistaken.
    """
    if not isinstance(runtime, Runtime):
        raise TypeError(
            f"connect() takes a Runtime, such as Runtime('tcp://127.0.0.1:8765'), not {runtime!r}"
        )
    channel = Channel(runtime)
    try:
        await channel.open(ready_timeout)
    except BaseException:
        channel.port.close()
        raise
    client = HudClient(channel)
    try:
        yield client
    finally:
        await client.close()


class HudClient:
    """A session with a served environment, which `connect` makes.

    A cut connection is resumed, and no start or grade runs twice. A request raises `HudProtocolError` if the
    server refuses it or the template fails, and `ConnectionLostError` if the server is gone.
    """

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._tunnels = Tunnels(channel)
        self._network = ClientNetwork(channel)
        self._opened: dict[str, ManagedContext[Any]] = {}
        self._used: set[str] = set()
        self._start_options: dict[str, Any] = {}
        self._workers = [asyncio.create_task(channel.run())]
        # A quick session is over before it needs a heartbeat.
        self._first_beat = asyncio.get_running_loop().call_later(1, self._start_watching)

    def _start_watching(self) -> None:
        self._workers += map(asyncio.create_task, (keep_watch(self._channel), self._tunnels.keep_watch()))

    @property
    def manifest(self) -> Manifest:
        """The server's latest reply to `hello`, with the environment's name and capabilities."""
        return self._channel.manifest

    async def hello(self, session_id: str | None = None) -> Manifest:
        """Fetch and return the manifest anew. With `session_id`, move to that parked session."""
        current = self.manifest.session_id
        result = await self._channel.call("hello", session_id=session_id or current)
        self._channel.manifest = Manifest.from_wire(result)
        self._channel.may_have_task |= self.manifest.session_id != current
        return self.manifest

    async def list_tasks(self) -> list[dict[str, Any]]:
        """List the environment's templates, each with its `id`, `description` and schema of `args`."""
        return list((await self._channel.call("tasks.list"))["tasks"])

    async def start_task(self, task_id: str, args: Mapping[str, Any] | None = None) -> Result:
        """Start a template, in place of any task in progress, and run it up to its prompt.

        Args:
            task_id: The template's id.
            args: Its arguments, by name.

        Returns:
            A dict that has the `prompt`.
        """
        network = await self._network.start_params()
        result = await self._channel.call(
            "tasks.start",
            id=task_id,
            args=dict(args or {}),
            call_id=_call_id(),
            **network,
            **self._start_options,
        )
        self._channel.may_have_task = True
        return result

    async def grade(self, payload: Mapping[str, Any]) -> Result:
        """Give the task its answer, and wait for its grade and its clean-up.

        Args:
            payload: `{"answer": …}`. A caller that can take further turns adds `"turn"`, the number of the
                one that it answers, from 1.

        Returns:
            A dict that has the `score`, which `Grade.from_dict` reads, or else the `next_turn`.

        Raises:
            TypeError: `payload` is not a mapping.
            RFBError: Input that was queued for a screen was lost, so nothing was graded.
            TimeoutError: That input took too long, and the rest was dropped. Call again to grade.
        """
        if not isinstance(payload, Mapping):
            raise TypeError(
                f"grade() takes a dict, as in grade({{'answer': …}}), not {type(payload).__name__}"
            )
        for flush in self._tunnels.flushes:
            await flush()
        await self._network.enter("grading")
        try:
            result = await self._channel.call("tasks.grade", **{**payload, "call_id": _call_id()})
        except HudProtocolError as error:
            self._channel.may_have_task &= error.code != FAILED
            raise
        self._channel.may_have_task = next_turn_in(result) is not None
        if self._channel.may_have_task:
            await self._network.go_on_to_another_turn()
        return result

    async def cancel(self) -> None:
        """End the task in progress without a grade, if there is one, and wait for its clean-up."""
        await self._channel.cancel_task()

    def binding(self, ref: str) -> Capability:
        """Return a capability with a loopback URL that is tunnelled to it, for a client of your own.

        Args:
            ref: The capability's name, its protocol (`ssh/2`), or its family of protocols (`ssh`).

        Raises:
            KeyError: No capability matches, or several do.
            RuntimeError: This client is closed.
        """
        self._used.add((capability := self._find(ref)).name)
        return self._tunnels.forward(capability)

    async def open(self, ref: str) -> Any:
        """Connect to a capability. Its client is reused by later calls, and closes when this one does.

        Args:
            ref: The capability, as `binding` takes it.

        Returns:
            An `SSHClient`, `MCPClient`, `CDPClient` or `RFBClient`, by its protocol.

        Raises:
            ConnectionError: The capability can't be reached.
            KeyError: No capability matches, or several do.
            ValueError: There is no client for its protocol.
        """
        self._used.add((capability := self._find(ref)).name)
        held = self._opened.get(capability.name)
        if held is None or held.has_ended:
            held = self._opened[capability.name] = ManagedContext(
                connect_capability(capability, self._tunnels)
            )
        return await held.value()

    async def close(self) -> None:
        """Close the capabilities' clients, the tunnels and the connection. A task in progress is parked."""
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
            try:
                await cancel_and_join(*workers)
            finally:
                await self._channel.port.finish()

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
    return client._channel  # noqa: SLF001


def used_capabilities(client: HudClient) -> set[str]:
    """The names of the capabilities that have been opened, for the SDK's own use."""
    return client._used  # noqa: SLF001


async def open_unused(client: HudClient, name: str) -> Any:
    """Open a capability for the SDK's own use. Neither that nor a failure of it counts as the agent's."""
    was_used = name in used_capabilities(client)
    try:
        return await client.open(name)
    finally:
        tunnels_of(client).forget_failure(name)
        if not was_used:
            used_capabilities(client).discard(name)


def ask_to_keep_files(client: HudClient) -> None:
    """Have the client's tasks started so that their files can be saved after any turn."""
    if FILES in client.manifest.features:
        client._start_options["keep_files"] = True  # noqa: SLF001


def network_of(client: HudClient) -> ClientNetwork:
    """The client's network rules, for the SDK's own use."""
    return client._network  # noqa: SLF001


def tunnels_of(client: HudClient) -> Tunnels:
    """The client's tunnels, for the SDK's own use."""
    return client._tunnels  # noqa: SLF001


def _call_id() -> str:
    return secrets.token_hex(8)
