"""What the rollouts of one call to `run` have in common."""

import logging
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
)
from contextvars import Context, ContextVar
from typing import Any, TypeVar

from hud._async.deadline import deadlines_paused
from hud._async.tasks import ManagedContext, uninterrupted
from hud.agents.base import AgentFunction
from hud.protocol.runtime import Provider
from hud.transport._native import Transport

logger = logging.getLogger("hud.eval")

T = TypeVar("T")

_resources: ContextVar[dict[Hashable, ManagedContext[Any]] | None] = ContextVar("hud_batch", default=None)
# For a provider that sends the agent elsewhere, and should find out on entry that it can't.
batch_agent: ContextVar[AgentFunction | None] = ContextVar("hud_batch_agent", default=None)


@asynccontextmanager
async def batch(provider: Provider, agent: AgentFunction | None = None) -> AsyncIterator[None]:
    """Enter `provider` if it is a context manager, and own what `shared_by_batch` starts."""
    resources: dict[Hashable, ManagedContext[Any]] = {}
    stack = AsyncExitStack()
    token, agent_token = _resources.set(resources), batch_agent.set(agent)
    try:
        # This also raises the limit on open files, which a wide batch needs.
        stack.callback(Transport().close)
        if isinstance(provider, AbstractAsyncContextManager):
            await stack.enter_async_context(provider)
        elif isinstance(provider, AbstractContextManager):
            stack.enter_context(provider)
        yield
    finally:
        try:
            await stack.aclose()
        except Exception:  # Raising would throw away the batch's rewards.
            logger.exception("the provider failed to clean up after the batch")
        finally:
            _resources.reset(token)
            batch_agent.reset(agent_token)
            await uninterrupted(_close(resources))


@asynccontextmanager
async def shared_by_batch(
    key: Hashable, start: Callable[[], AbstractAsyncContextManager[T]]
) -> AsyncIterator[T]:
    """Start something on its first use in a batch, and keep it until the batch ends.

    This is how a provider behind a routing function, which nobody enters, still does its slow work once.
    Outside a batch, it lasts for this block.
    """
    resources = _resources.get()
    if resources is None:
        async with start() as value:
            yield value
        return
    if key not in resources:
        # In a context of its own, since it outlives the rollout that happened to come first.
        resources[key] = Context().run(lambda: ManagedContext(start()))
    with deadlines_paused():
        value = await resources[key].value()
    yield value


async def _close(resources: dict[Hashable, ManagedContext[Any]]) -> None:
    for held in reversed(resources.values()):
        try:
            await held.close()
        except Exception:
            logger.exception("cleaning up after the batch failed")
