"""A connection to an engine, whose calls are awaited."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing
from functools import partial
from typing import Any, ParamSpec, TypeVar

from docker import APIClient, auth
from docker.constants import MINIMUM_DOCKER_API_VERSION
from docker.credentials.errors import StoreError
from docker.errors import APIError, DockerException
from docker.transport.unixconn import UnixHTTPConnection, UnixHTTPConnectionPool
from requests import RequestException
from urllib3.exceptions import HTTPError

from hud.eval.containers.errors import EngineUnreachableError
from hud.eval.docker.api.endpoint import Endpoint
from hud.eval.docker.api.errors import translated
from hud.eval.docker.api.ssh import SshLink, socket_folder, ssh_link
from hud.eval.docker.api.threads import Call, note_response, own_streams

logger = logging.getLogger("hud.eval")

P = ParamSpec("P")
T = TypeVar("T")

_GREETING_SECONDS = 30
# An engine that is starting hundreds of containers is slow to answer.
_CALL_SECONDS = 280
_IDLE_CONNECTIONS = 64


class Connection:
    """An open connection to a Docker engine.

    `api` is the `docker` package's client. Its methods block, so pass them to `call` or `follow`.
    """

    def __init__(self, endpoint: Endpoint, api: APIClient, ssh: SshLink | None) -> None:
        self.endpoint = endpoint
        self.api = api
        self.ssh = ssh

    async def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a function in a thread, and raise its failure as an `EngineError`. If cancelled, it runs on."""
        return await asyncio.shield(self.begin(partial(function, *args, **kwargs)).result)

    async def follow(self, stream: Callable[[], Iterable[T]], on_item: Callable[[T], None]) -> None:
        """Give each item of a streamed reply to `on_item`, in another thread. Cancelling cuts the stream."""

        def read() -> None:
            own_streams()
            for item in stream():
                on_item(item)

        call = self.begin(read)
        try:
            await asyncio.shield(call.result)
        finally:
            call.abort()

    def begin(self, work: Callable[[], T]) -> Call[T]:
        return Call(partial(_translating, work, self.endpoint.host))


@asynccontextmanager
async def connection_to(endpoint: Endpoint, name: str) -> AsyncIterator[Connection]:
    """Connect to an engine, or raise `EngineUnreachableError`. `name` is unique to this connection."""
    async with AsyncExitStack() as stack:
        url, ssh = endpoint.host, None
        if endpoint.scheme == "ssh":
            ssh = await stack.enter_async_context(ssh_link(endpoint.host, socket_folder(name)))
            url = f"unix://{ssh.socket}"
        try:
            api = await asyncio.shield(
                Call(partial(_translating, partial(_greet, url, endpoint), endpoint.host)).result
            )
        except EngineUnreachableError as error:
            if not ssh:
                raise
            raise EngineUnreachableError(
                f"ssh reached {endpoint.host}, but not its Docker engine. Is that running, may this user "
                f"use its socket, and does sshd allow forwarding?\n{ssh.last_words()}".rstrip()
            ) from error
        stack.callback(api.close)
        yield Connection(endpoint, api, ssh)


class _Client(APIClient):
    """The `docker` package's client, whose builds go on if one registry's credential helper is broken."""

    def _set_auth_headers(self, headers: dict[str, Any]) -> None:
        try:
            super()._set_auth_headers(headers)  # type: ignore[misc]
        except (DockerException, StoreError):
            config, found = auth.load_config(), {}
            for registry in {*config.auths, *config.cred_helpers}:
                try:
                    found[registry] = config.resolve_authconfig(registry) or {}
                except (DockerException, StoreError):
                    logger.warning("the credential helper for %s failed, so the build does without", registry)
            headers["X-Registry-Config"] = auth.encode_header(found)


class _UnixConnection(UnixHTTPConnection):
    """An HTTP connection over an engine's Unix socket."""

    def connect(self) -> None:
        """Connect. The package's own method leaks its socket on failure, and fails if the engine is busy."""
        with ExitStack() as on_failure:
            connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            connection.connect(self.unix_socket)
            connection.settimeout(_CALL_SECONDS)
            on_failure.pop_all()
        self.sock = connection


class _UnixPool(UnixHTTPConnectionPool):
    """A pool of `_UnixConnection`s."""

    def _new_conn(self) -> Any:
        return _UnixConnection(self.base_url, self.socket_path, _CALL_SECONDS)


def _greet(url: str, endpoint: Endpoint) -> APIClient:
    with closing(_client(url, endpoint, MINIMUM_DOCKER_API_VERSION)) as api:
        api.timeout = _GREETING_SECONDS
        try:
            version = api.version(api_version=False)["ApiVersion"]
        except (APIError, KeyError, TypeError) as error:
            raise EngineUnreachableError(
                f"{endpoint.host} did not answer as a Docker engine: {error}"
            ) from None
    return _client(url, endpoint, version)


def _client(url: str, endpoint: Endpoint, version: str) -> APIClient:
    api = _Client(url, version, _CALL_SECONDS, tls=endpoint.tls or False)
    api.trust_env = False  # A proxy for the web is not the way to an engine, and looking for one is slow.
    api.hooks["response"].append(note_response)
    if url.startswith("unix:"):
        # The package keeps a pool for each URL, so a call about a new container would always dial anew.
        adapter: Any = api.get_adapter(api.base_url)
        pool = adapter.pools[url] = _UnixPool(url, adapter.socket_path, _CALL_SECONDS, _IDLE_CONNECTIONS)
        adapter.get_connection = lambda *_, **__: pool
    return api


def _translating(work: Callable[[], T], host: str) -> T:
    try:
        return work()
    except (DockerException, RequestException, HTTPError, ConnectionError) as error:
        raise translated(error, host) from error
