"""One environment for many rollouts."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass

from hud._async.deadline import deadlines_paused
from hud._async.tasks import ManagedContext, join
from hud.agents.outcome import is_daemon_failure
from hud.clients.heartbeat import is_alive
from hud.eval.common.checks import check_count
from hud.eval.common.errors import Abandoned, UnsupportedConfigError
from hud.eval.kinds.rows import kind_of
from hud.eval.providers.base import as_provider
from hud.eval.providers.pool import Key, Pool, Pooled
from hud.protocol.runtime import Provider, Runtime
from hud.protocol.task import Task

logger = logging.getLogger("hud.eval")

# For this long after a rollout has ended well, its environment is lent without a ping.
_TRUST_SECONDS = 1


class Shared(Pooled):
    """A provider that lends one environment to many rollouts. If it dies, it is replaced.

    They share its process, tools and workspaces, and nothing is reset between them. A gym is never shared.

    Args:
        inner: The provider that starts the environment.
        width: The most rollouts that use it at once. The rest wait.
        key: A function of a row. Rows with different values get an environment each. By default, those
            that differ in `env` or `runtime_config` do.

    Raises:
        TypeError: `inner` is not a provider.
        ValueError: `width` is not a positive whole number.
    """

    def __init__(self, inner: Provider, *, width: int, key: Key | None = None) -> None:
        check_count("width", width)
        super().__init__(inner, key)
        self.task_kinds = as_provider(inner).task_kinds
        self.width = width

    def check_row(self, task: Task) -> None:
        config = task.runtime_config
        has_phases = config and config.grading_network not in (None, config.network)
        if has_phases and self.width > 1 and not kind_of(task).is_self_contained:
            raise UnsupportedConfigError(
                f"{task.slug} has a grading_network, which other rollouts' agents would get if it were shared"
            )
        super().check_row(task)

    def _new_pool(self) -> Pool:
        return _Lender(self._wrapped, self.width)


@dataclass(eq=False)
class _Environment:
    held: ManagedContext[Runtime]
    users: int = 0
    # None until a rollout has ended on it: before that, it may not be listening yet.
    trusted_until: float | None = None


class _Lender(Pool):
    def __init__(self, provider: Provider, width: int) -> None:
        super().__init__(provider)
        self._seats: dict[Hashable, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(width))
        self._current: dict[Hashable, _Environment] = {}
        self._ending: set[asyncio.Task[None]] = set()

    def lease(self, task: Task, key: Hashable) -> AbstractAsyncContextManager[Runtime]:
        # Such a row's setup and grader take it that they have the environment to themselves.
        return self._provider(task) if kind_of(task).is_self_contained else self._share(task, key)

    @asynccontextmanager
    async def _share(self, task: Task, key: Hashable) -> AsyncIterator[Runtime]:
        with deadlines_paused():
            await self._seats[key].acquire()
        try:
            environment = await self._live_environment(task, key)
            environment.users += 1
            try:
                yield await environment.held.value()
                environment.trusted_until = time.monotonic() + _TRUST_SECONDS
            except BaseException as error:
                if environment.held.entered:
                    environment.trusted_until = 0
                if isinstance(error, Abandoned) and error.error and is_daemon_failure(error.error):
                    self._retire(key, environment)
                raise
            finally:
                environment.users -= 1
                self._end_if_unused(key, environment)
        finally:
            self._seats[key].release()

    async def close(self) -> None:
        for key, environment in list(self._current.items()):
            del self._current[key]
            self._end_if_unused(key, environment, is_sound=not _has_died(environment))
        await join(self._ending)

    async def _live_environment(self, task: Task, key: Hashable) -> _Environment:
        while environment := self._current.get(key):
            if not await _works(environment):
                self._retire(key, environment)
            elif self._current.get(key) is environment:
                return environment
        self._current[key] = _Environment(self.start(task))
        return self._current[key]

    def _retire(self, key: Hashable, environment: _Environment) -> None:
        """Lend it no more. Rollouts that are on it may yet finish there."""
        if self._current.get(key) is environment:
            del self._current[key]
            self._end_if_unused(key, environment)

    def _end_if_unused(self, key: Hashable, environment: _Environment, *, is_sound: bool = False) -> None:
        if environment.users == 0 and self._current.get(key) is not environment:
            ending = asyncio.create_task(_close(environment.held) if is_sound else environment.held.abort())
            self._ending.add(ending)
            ending.add_done_callback(self._ending.discard)


def _has_died(environment: _Environment) -> bool:
    runtime = environment.held.entered
    return bool(environment.held.has_ended or (runtime and runtime.exit_reason()))


async def _works(environment: _Environment) -> bool:
    runtime, trusted_until = environment.held.entered, environment.trusted_until
    if _has_died(environment):
        return False
    return (
        runtime is None
        or trusted_until is None
        or time.monotonic() < trusted_until
        or await is_alive(runtime)
    )


async def _close(held: ManagedContext[Runtime]) -> None:
    try:
        await held.close()
    except Exception:  # No one run is there to report it.
        logger.exception("a shared environment failed to clean up")
