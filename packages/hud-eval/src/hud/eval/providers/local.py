"""Serving an environment in this process."""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from weakref import WeakValueDictionary

from hud._async.deadline import Deadline, DeadlinePassedError, deadlines_paused
from hud._async.tasks import ManagedContext
from hud.environment.env import Environment
from hud.environment.loading.environments import choose_environment, declaring_file, environments_in
from hud.environment.loading.sources import existing_path, import_path
from hud.environment.seed_store import SeedStore, find_seed_store
from hud.environment.serving.server import Server, bind
from hud.eval.common.batch import shared_by_batch
from hud.eval.common.in_process import InProcessRuntime
from hud.eval.providers.base import BaseProvider
from hud.eval.providers.startup import never_ready, startup_timeout
from hud.protocol.errors import EnvironmentFailedError, Failure
from hud.protocol.runtime import Runtime
from hud.protocol.task import Task

_STOP_SECONDS = 90

# A lock lives only while rollouts hold it or wait for it, so none outlasts its event loop.
_turns: WeakValueDictionary[Environment, asyncio.Lock] = WeakValueDictionary()


class LocalRuntime(BaseProvider):
    """A provider that serves each environment in this process.

    It is the quickest, and the least isolated: a template that blocks holds up every rollout.

    Args:
        source: A file or folder, which is imported anew for each rollout; a function of the row that builds
            an `Environment`; or a live `Environment`, which serves one rollout at a time.
        env: The name of the environment, in a source with several. By default, the row's.
        ready_timeout: The seconds that the environment's hooks may take to start it.

    Raises:
        SourceError: `source` is a path that does not exist.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | Environment | Callable[[Task], Environment],
        env: str | None = None,
        ready_timeout: float = 120.0,
    ) -> None:
        self.source = existing_path(source) if isinstance(source, str | os.PathLike) else source
        self.env = env
        self.ready_timeout = ready_timeout

    @asynccontextmanager
    async def __call__(self, task: Task) -> AsyncIterator[Runtime]:
        seconds = startup_timeout(self, task, self.ready_timeout)
        with _authors_code():
            env = self._environment_for(task)
        turn = _turns.setdefault(env, asyncio.Lock())
        with deadlines_paused():
            await turn.acquire()
        token = secrets.token_hex(16)
        async with AsyncExitStack() as stack:
            stack.callback(turn.release)
            seeds = await stack.enter_async_context(shared_by_batch(SeedStore, SeedStore))
            # A shared environment may outlast the batch's own hold.
            await stack.enter_async_context(seeds)
            try:
                with Deadline(seconds):
                    # Made under the deadline, so that a hook that waits in line can pause it.
                    held = ManagedContext(_served(env, token, seeds))
                    stack.push_async_callback(held.close, _STOP_SECONDS)
                    server = await held.value()
            except DeadlinePassedError:
                raise never_ready(seconds) from None
            yield InProcessRuntime.of(server, token)

    def check_row(self, task: Task) -> None:
        startup_timeout(self, task, self.ready_timeout)

    def source_files(self) -> list[Path]:
        if isinstance(self.source, Environment):
            return sorted(set(filter(None, map(declaring_file, self.source.tasks.values()))))
        return super().source_files()

    def _environment_for(self, task: Task) -> Environment:
        if isinstance(self.source, Environment):
            return self.source
        if not callable(self.source):
            found = environments_in(import_path(self.source))
            return choose_environment(found, self.env or task.env, self.source)
        env = self.source(task)
        if not isinstance(env, Environment):
            raise TypeError(f"the function given to LocalRuntime must return an Environment, not {env!r}")
        return env


@asynccontextmanager
async def _served(env: Environment, token: str, seeds: SeedStore) -> AsyncIterator[Server]:
    find_seed_store.set(seeds.folder)  # This runs in a task of its own.
    with _authors_code():
        await env.start()
    try:
        with _authors_code(unless=OSError):  # This machine may have no port or descriptor left.
            server = await bind(env, token=token)
        async with server:
            yield server
    finally:
        with _authors_code():
            await env.stop()


@contextmanager
def _authors_code(unless: type[Exception] | tuple[()] = ()) -> Iterator[None]:
    try:
        yield
    except unless:
        raise
    except (Exception, SystemExit) as error:
        raise EnvironmentFailedError(Failure.of(error)) from error
