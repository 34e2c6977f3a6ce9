"""An agent's SDK clients, which live for as long as runs use them."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache
from typing import Generic, TypeVar

import httpx2

from hud._async.tasks import uninterrupted
from hud.protocol.address import is_on_this_machine

Client = TypeVar("Client")

# A pool looks at all of its connections for each request, so many small ones cost less than one large one.
_RUNS_PER_POOL = 8
_CONNECT_SECONDS = 30


@cache
def tls_context() -> ssl.SSLContext:
    """Return the one TLS context of this process. Loading certificates can cost more than a rollout."""
    return httpx2.create_ssl_context()


@dataclass(eq=False)
class _Pool(Generic[Client]):
    """One SDK client with its HTTP connections, and how many runs are using it."""

    http: httpx2.AsyncClient
    client: Client
    loop: asyncio.AbstractEventLoop
    runs: int = 0


class Connections(Generic[Client]):
    """An agent's SDK clients. A few runs share each, and the last of them closes it."""

    def __init__(self) -> None:
        self._pools: list[_Pool[Client]] = []

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Pickle as empty, so that a copy has no client and no key."""
        return Connections, ()

    @asynccontextmanager
    async def client(
        self, make: Callable[[httpx2.AsyncClient], Client], url: str | None
    ) -> AsyncIterator[Client]:
        """Lend a client for the server at `url`, which is None for the provider's own."""
        loop = asyncio.get_running_loop()
        pool = next((it for it in self._pools[:] if it.loop is loop and it.runs < _RUNS_PER_POOL), None)
        if pool is None:
            http = httpx2.AsyncClient(
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
                timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
                follow_redirects=True,
                verify=tls_context(),
                trust_env=not (url and is_on_this_machine(url)),  # A proxy would dial its own machine.
            )
            self._pools.append(pool := _Pool(http, make(http), loop))
        pool.runs += 1
        try:
            yield pool.client
        finally:
            pool.runs -= 1
            if not pool.runs:
                self._pools.remove(pool)
                await uninterrupted(pool.http.aclose())
