"""An engine, as one batch uses it. All that the batch makes on it is removed, however the batch ends."""

import asyncio
import logging
import secrets
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, ParamSpec, TypeVar

from hud._async.deadline import deadlines_paused
from hud._async.tasks import cancel_and_join, join, uninterrupted
from hud._secrets import forget_variables
from hud.eval.common.batch import shared_by_batch
from hud.eval.docker.api.connection import Connection, connection_to
from hud.eval.docker.api.endpoint import Endpoint, find_endpoint
from hud.eval.docker.api.errors import EngineError, ImageNotFoundError
from hud.eval.docker.api.ssh import socket_folder
from hud.eval.docker.cleanup.lifeline import Lifeline
from hud.eval.docker.cleanup.ownership import OWNER, labels_of
from hud.eval.docker.cleanup.sweep import sweep

logger = logging.getLogger("hud.eval")

P = ParamSpec("P")
T = TypeVar("T")


class Engine(Connection):
    """Put `labels` on every network and volume, so that it is removed even if this process is killed."""

    def __init__(self, connection: Connection, owner: str) -> None:
        super().__init__(connection.endpoint, connection.api, connection.ssh)
        self.labels = labels_of(owner)
        self._lifeline = Lifeline(self.endpoint, self.labels)
        self._once: dict[Hashable, asyncio.Future[Any]] = {}

    @property
    def is_local(self) -> bool:
        """Whether it sees this machine's files."""
        return self.endpoint.scheme == "unix"

    def new_name(self) -> str:
        return f"hud-{self.labels[OWNER][:6]}-{secrets.token_hex(5)}"

    async def create(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """As `call`, but a cancellation waits for the reply, so that a `finally` can remove by name."""
        with self._lifeline.creating():
            result = self.begin(partial(function, *args, **kwargs)).result
            await join([result])
        return result.result()

    async def once(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> T:
        """Do slow work once for all who ask, off their clocks. A failure that may pass is not kept."""
        if key not in self._once or _may_pass(self._once[key]):
            self._once[key] = asyncio.ensure_future(work())
        task: asyncio.Future[T] = self._once[key]
        if not task.done():
            with deadlines_paused():
                await asyncio.wait([task])
        if error := task.exception():
            raise error.with_traceback(None)  # Or it would grow with every rollout.
        return task.result()

    async def _close(self) -> None:
        owner, is_clean = self.labels[OWNER], False
        try:
            await cancel_and_join(*self._once.values())
            for task in self._once.values():
                _ = task.cancelled() or task.exception()
            if refusals := await sweep(self, owner):
                raise EngineError("; ".join(refusals.values()))
            is_clean = True
            self._lifeline.dismiss()
            shutil.rmtree(socket_folder(f"{owner}-lease"), ignore_errors=True)
            await sweep(self, owner)
        except EngineError as error:
            logger.warning("containers may be left on the engine, for `hud clean` to remove: %s", error)
        finally:
            if not is_clean:
                self._lifeline.let_go()


def shared_engine(host: str | None = None) -> AbstractAsyncContextManager[Engine]:
    """The batch's engine at `host`, which is by default the one that the `docker` command would use."""
    endpoint = find_endpoint(host)
    return shared_by_batch((Engine, endpoint), lambda: open_engine(endpoint))


@asynccontextmanager
async def open_engine(endpoint: Endpoint) -> AsyncIterator[Engine]:
    """One that is not the batch's, for a provider that outlasts batches."""
    owner = secrets.token_hex(8)
    async with connection_to(endpoint, owner) as connection:
        engine = Engine(connection, owner)
        try:
            yield engine
        finally:
            forget_variables(engine)
            await uninterrupted(engine._close())


def _may_pass(task: "asyncio.Future[Any]") -> bool:
    error = task.exception() if task.done() and not task.cancelled() else None
    return isinstance(error, EngineError) and not isinstance(error, ImageNotFoundError)
