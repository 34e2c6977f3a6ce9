"""Serving an environment in this process, whose agent works in attached containers.

So its rollout is like any other, and graders and tokens stay out of the agent's container.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from hud._async.tasks import cancel_and_join
from hud.environment.env import Environment
from hud.environment.serving.server import bind
from hud.eval.common.in_process import InProcessRuntime
from hud.eval.containers.attached import AttachedContainer
from hud.eval.containers.errors import ContainerLostError
from hud.eval.containers.network import Network
from hud.protocol.runtime import Provider, Runtime

SaveQuickly: TypeAlias = Callable[[], Awaitable[tuple[Provider, list[str]] | None]]
TakeFiles: TypeAlias = Callable[[], dict[str, dict[str, Any]]]


@asynccontextmanager
async def serving(
    env: Environment,
    containers: Sequence[AttachedContainer],
    network: Network,
    take_files: TakeFiles = dict,
    save: SaveQuickly | None = None,
) -> AsyncIterator[Runtime]:
    """Serve the environment. Losing any of the containers ends the server."""
    token = secrets.token_hex(16)
    async with await bind(env, token=token) as server:

        async def watch(container: AttachedContainer) -> None:
            # To the rollout this is a lost environment, which is the infrastructure's fault and is retried.
            await container.lost()
            server.close()

        watchers = [asyncio.create_task(watch(container)) for container in containers]
        try:
            yield _ContainersRuntime.of(
                server, token, containers=containers, network=network, files=take_files, save=save
            )
        finally:
            await cancel_and_join(*watchers)


@asynccontextmanager
async def unless_lost(containers: Sequence[AttachedContainer]) -> AsyncIterator[None]:
    """Replace an error with the loss of a container, if one has gone. Its programs are missed first."""
    try:
        yield
    except Exception:
        await _raise_if_lost(containers)
        raise


@asynccontextmanager
async def agents_turn(containers: Sequence[AttachedContainer]) -> AsyncIterator[None]:
    """Surround a template's `yield` of a prompt."""
    try:
        yield
    except asyncio.CancelledError:
        # A tunnel may have failed since its container has gone, which `exit_reason` must then know.
        with suppress(ContainerLostError, OSError):
            await _raise_if_lost(containers)
        raise


async def _raise_if_lost(containers: Sequence[AttachedContainer]) -> None:
    """Ask each container's guest, which shows a loss before the engine tells of it."""
    for container in containers:
        await container.status()


@dataclass(frozen=True)
class _ContainersRuntime(InProcessRuntime):
    containers: Sequence[AttachedContainer] = field(kw_only=True, repr=False, compare=False)
    files: TakeFiles = field(kw_only=True, repr=False, compare=False)
    save: SaveQuickly | None = field(kw_only=True, repr=False, compare=False)

    async def save_quickly(self) -> tuple[Provider, list[str]] | None:
        return await self.save() if self.save else None

    def take_files(self) -> dict[str, dict[str, Any]]:
        return self.files()

    def output(self) -> str:
        printed = [container for container in self.containers if container.output().strip()]
        if len(self.containers) == 1:
            return "".join(container.output() for container in printed)
        return "\n".join(f"[{container.image.name}]\n{container.output()}" for container in printed)

    def blame_for_exit(self) -> Literal["agent"] | None:
        return "agent" if any(it.has_died_of_its_limit for it in self.containers) else None

    def exit_reason(self) -> str | None:
        try:
            for container in self.containers:
                container.check()
        except ContainerLostError as loss:
            return str(loss)
        return None
