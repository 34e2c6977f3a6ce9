"""An engine, as one batch uses it. All that the batch makes on it is removed, however the batch ends."""

import logging
import secrets
import shutil
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, ParamSpec, TypeVar

from hud._async.tasks import join, uninterrupted
from hud._secrets import withdraw
from hud.eval.common.batch import shared_by_batch
from hud.eval.common.circumstances import circumstances
from hud.eval.common.once import Once
from hud.eval.containers.errors import EngineError, may_pass
from hud.eval.docker.api.connection import Connection, connection_to
from hud.eval.docker.api.endpoint import Endpoint, find_endpoint
from hud.eval.docker.api.ssh import socket_folder
from hud.eval.docker.cleanup.lifeline import Lifeline
from hud.eval.docker.cleanup.ownership import OWNER, labels_of
from hud.eval.docker.cleanup.sweep import sweep

logger = logging.getLogger("hud.eval")

P = ParamSpec("P")
T = TypeVar("T")


class Engine(Connection):
    """A connection to a Docker engine that owns what is made through it.

    Put `labels` on every network and volume, so that it is removed even if this process is killed.
    `once(key, work)` does slow work, such as a build, once for all who ask.
    """

    def __init__(self, connection: Connection, owner: str) -> None:
        super().__init__(connection.endpoint, connection.api, connection.ssh)
        self.labels = labels_of(owner)
        self._lifeline = Lifeline(self.endpoint, self.labels)
        self.done_once = Once(may_pass)
        self.once = self.done_once.call

    @property
    def is_local(self) -> bool:
        """Whether it sees this machine's files."""
        return self.endpoint.scheme == "unix"

    async def info(self) -> dict[str, Any]:
        """Give what the engine says of itself and its machine."""
        return await self.once(Engine.info, lambda: self.call(self.api.info))

    async def shares_our_network(self) -> bool:
        """Whether its bridges are this machine's, unlike a rootless engine's or a virtual machine's."""
        if not self.is_local:
            return False
        info = await self.info()
        return info.get("Name") == socket.gethostname() and "name=rootless" not in (
            info.get("SecurityOptions") or ()
        )

    def new_name(self) -> str:
        return f"hud-{self.labels[OWNER][:6]}-{secrets.token_hex(5)}"

    async def create(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """As `call`, but a cancellation waits for the reply, so that a `finally` can remove by name."""
        with self._lifeline.creating():
            result = self.begin(partial(function, *args, **kwargs)).result
            await join([result])
        return result.result()

    async def clean_up(self) -> None:
        """Remove all that was made on the engine."""
        owner, is_clean = self.labels[OWNER], False
        try:
            await self.done_once.close()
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
    endpoint = find_endpoint(host or circumstances().docker_host)
    return shared_by_batch((Engine, endpoint), lambda: open_engine(endpoint))


@asynccontextmanager
async def open_engine(endpoint: Endpoint) -> AsyncIterator[Engine]:
    """Open an engine that is not the batch's, for a provider that outlasts batches."""
    owner = secrets.token_hex(8)
    async with connection_to(endpoint, owner) as connection:
        engine = Engine(connection, owner)
        try:
            yield engine
        finally:
            withdraw(engine)
            await uninterrupted(engine.clean_up())
