"""Serving an environment in this process."""

import asyncio
import os
import secrets
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from hud._async.deadline import Deadline, DeadlinePassedError, deadlines_paused
from hud._async.tasks import ManagedContext
from hud.environment.env import Environment
from hud.environment.loading.environments import choose_environment, environments_in
from hud.environment.loading.sources import existing_path, import_path
from hud.environment.serving.server import Server, serving
from hud.eval.providers.startup import never_ready, startup_timeout
from hud.protocol.errors import EnvironmentFailedError, Failure
from hud.protocol.runtime import Runtime
from hud.protocol.task import Task

_STOP_SECONDS = 90

# A lock lives only while rollouts hold it or wait for it, so none outlasts its event loop.
_turns: WeakValueDictionary[Environment, asyncio.Lock] = WeakValueDictionary()


class LocalRuntime:
    """The quickest provider, and the least isolated: a template that blocks holds up every rollout.

    A path is imported anew for each rollout, and a function of the task builds an `Environment` for each.
    A live `Environment` serves one rollout at a time. `env` names the environment in a source with several.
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
            try:
                with Deadline(seconds):
                    # Made under the deadline, so that a hook that waits in line can pause it.
                    held = ManagedContext(_served(env, token))
                    stack.push_async_callback(held.close, _STOP_SECONDS)
                    server = await held.value()
            except DeadlinePassedError:
                raise never_ready(seconds) from None
            yield _InProcess(_url_of(server), {"token": token}, server=server)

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


@dataclass(frozen=True)
class _InProcess(Runtime):
    """A closed TCP connection holds its ports for a minute, and a quick batch would use them all up."""

    server: Server = field(kw_only=True, repr=False, compare=False)

    def _shortcut(self) -> socket.socket | None:
        return self.server._connect_in_process() if self.url == _url_of(self.server) else None


def _url_of(server: Server) -> str:
    return f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@asynccontextmanager
async def _served(env: Environment, token: str) -> AsyncIterator[Server]:
    with _authors_code():
        async with serving(env, token=token) as server:
            yield server


@contextmanager
def _authors_code() -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, OSError) and "cannot listen on" in str(error):
            raise
        raise EnvironmentFailedError(Failure.of(error)) from error
