"""Which engine to use, decided as the `docker` command does."""

import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from docker.context import ContextAPI
from docker.tls import TLSConfig
from docker.utils import kwargs_from_env

from hud.eval.containers.errors import EngineUnreachableError

_DEFAULT_HOST = "unix:///var/run/docker.sock"


@dataclass(frozen=True)
class Endpoint:
    """An engine's URL, with the TLS settings that it needs."""

    host: str
    tls: TLSConfig | None = field(default=None, compare=False)

    @property
    def scheme(self) -> str:
        return urlsplit(self.host).scheme

    @property
    def is_loopback_reachable(self) -> bool:
        """Whether this machine can reach a port that the engine publishes on its own machine's loopback."""
        return self.scheme in ("unix", "ssh")


def find_endpoint(host: str | None = None) -> Endpoint:
    """Find the engine: `host`, else DOCKER_HOST, else DOCKER_CONTEXT or the current Docker context."""
    try:
        endpoint = _named(host) if (host := host or os.environ.get("DOCKER_HOST")) else _of_context()
        is_known = endpoint.scheme in ("unix", "ssh", "tcp", "http", "https")
    except Exception as error:  # The package raises a bare Exception for a damaged context.
        raise EngineUnreachableError(f"the settings that choose a Docker engine are wrong: {error}") from None
    if not is_known:
        raise EngineUnreachableError(
            f"a Docker engine is at unix://PATH, ssh://[USER@]HOST[:PORT] or tcp://HOST:PORT, "
            f"not {endpoint.host!r}"
        )
    return endpoint


def _named(host: str) -> Endpoint:
    if "://" not in host:
        host = f"unix://{host}" if host.startswith("/") else f"tcp://{host}"
    if host.startswith(("unix:", "ssh:")):
        return Endpoint(host)
    return Endpoint(host, kwargs_from_env().get("tls"))


def _of_context() -> Endpoint:
    name = os.environ.get("DOCKER_CONTEXT") or None
    context = ContextAPI.get_context(name)
    if context is None:
        raise LookupError(f"there is no context {name!r}" if name else "the current context does not exist")
    if context.Name == "default" or not context.Host:
        return Endpoint(_DEFAULT_HOST)
    return Endpoint(context.Host, context.TLSConfig)
