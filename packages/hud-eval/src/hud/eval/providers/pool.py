"""What `Shared` and `Warm` have in common: environments that outlive the rollout that started them."""

import contextvars
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Self

from hud._async.tasks import ManagedContext
from hud.eval.common.batch import batch, shared_by_batch
from hud.eval.common.once import RefCounted
from hud.eval.kinds.rows import kind_of
from hud.eval.providers.base import Wrapper, check_runtime
from hud.eval.providers.executor import HandOver
from hud.eval.providers.router import Router
from hud.protocol.runtime import Provider, Runtime
from hud.protocol.task import Task

Key = Callable[[Task], Hashable]


class Pool(ABC):
    """Owns environments, from the first rollout that needs one until it is closed."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        # That of the pool's own batch, without the deadlines of whichever rollout asks for a start.
        self._context = contextvars.copy_context()

    @abstractmethod
    def lease(self, task: Task, key: Hashable) -> AbstractAsyncContextManager[Runtime]:
        """Give one rollout an environment that was started for a row with this key."""

    @abstractmethod
    async def close(self) -> None:
        """End every environment."""

    def start(self, task: Task) -> ManagedContext[Runtime]:
        """Begin to start an environment for the row."""
        return self._context.run(ManagedContext, _environment(self._provider, task))


class Pooled(Wrapper):
    """A provider that keeps a pool for one batch, or for as long as it is entered."""

    def __init__(self, inner: Provider, key: Key | None) -> None:
        self.inner = inner
        super().__init__(Router.given(inner))
        self._key = key or _environment_key
        self._pool: RefCounted[Pool] = RefCounted()

    async def __aenter__(self) -> Self:
        async with self._pool.entering(self._open):
            return self

    async def __aexit__(self, *exception: object) -> None:
        await self._pool.exit()

    @asynccontextmanager
    async def __call__(self, task: Task) -> AsyncIterator[Runtime]:
        of_batch = partial(shared_by_batch, self, self._open)
        async with self._pool.or_else(of_batch) as pool, pool.lease(task, self._key(task)) as runtime:
            yield runtime

    @abstractmethod
    def _new_pool(self) -> Pool: ...

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[Pool]:
        async with batch(self._wrapped.open_batch(None)), AsyncExitStack() as stack:
            pool = self._new_pool()
            stack.push_async_callback(pool.close)
            yield pool


def _environment_key(task: Task) -> Hashable:
    return kind_of(task).environment_key(task)


@asynccontextmanager
async def _environment(provider: Provider, task: Task) -> AsyncIterator[Runtime]:
    async with provider(task) as runtime:
        if isinstance(runtime, HandOver):
            raise TypeError("Shared and Warm go inside HostedRuntime, as in HostedRuntime(Warm(provider))")
        check_runtime(runtime)
        yield runtime
