"""What `Shared` and `Warm` have in common: substrates that outlive the rollout that started them."""

import contextvars
import json
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, Self

from hud._async.tasks import ManagedContext
from hud.agents.base import AgentFunction
from hud.eval.common.batch import batch, batch_agent, shared_by_batch
from hud.eval.common.checks import check_place, check_provider
from hud.eval.common.ref_counted import RefCounted
from hud.eval.providers.default import provider_for
from hud.eval.providers.host import Host
from hud.protocol.runtime import Provider, Runtime
from hud.protocol.task import Task, is_gym_row

Key = Callable[[Task], Hashable]


class Pool(ABC):
    """Owns substrates from the first rollout that needs one until it is closed."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        # That of the pool's own batch, without the deadlines of whichever rollout asks for a start.
        self._context = contextvars.copy_context()

    @abstractmethod
    def lease(self, task: Task, key: Hashable) -> AbstractAsyncContextManager[Runtime]: ...

    @abstractmethod
    async def close(self) -> None: ...

    def start(self, task: Task) -> ManagedContext[Runtime]:
        return self._context.run(ManagedContext, _substrate(self._provider, task))


class Pooled(ABC):
    """A provider that keeps a pool for one batch, or for as long as it is entered."""

    def __init__(self, inner: Provider, key: Key | None) -> None:
        check_provider(inner)
        self.inner = inner
        self._key = key or same_place
        self._pool: RefCounted[Pool] = RefCounted()

    @property
    def source(self) -> Any:
        """So that a stored job notices when it is edited."""
        return getattr(self.inner, "source", None)

    async def __aenter__(self) -> Self:
        async with self._pool.entering(partial(self._open, batch_agent.get())):
            return self

    async def __aexit__(self, *exception: object) -> None:
        await self._pool.exit()

    @asynccontextmanager
    async def __call__(self, task: Task) -> AsyncIterator[Runtime]:
        of_batch = partial(shared_by_batch, self, partial(self._open, batch_agent.get()))
        async with self._pool.or_else(of_batch) as pool, pool.lease(task, self._key(task)) as place:
            yield place

    @abstractmethod
    def _new_pool(self) -> Pool: ...

    @asynccontextmanager
    async def _open(self, agent: AgentFunction | None) -> AsyncIterator[Pool]:
        async with batch(self.inner, agent), AsyncExitStack() as stack:
            pool = self._new_pool()
            stack.push_async_callback(pool.close)
            yield pool


def same_place(task: Task) -> Hashable:
    """Rows with equal keys may run on one another's substrate."""
    if is_gym_row(task):
        return task.env, json.dumps(task.args, sort_keys=True)
    return task.env, task.runtime_config and task.runtime_config.model_dump_json()


@asynccontextmanager
async def _substrate(provider: Provider, task: Task) -> AsyncIterator[Runtime]:
    async with provider_for(task, provider)(task) as place:
        if isinstance(place, Host):
            raise TypeError("Shared and Warm go inside HostedRuntime, as in HostedRuntime(Warm(provider))")
        check_place(place)
        yield place
