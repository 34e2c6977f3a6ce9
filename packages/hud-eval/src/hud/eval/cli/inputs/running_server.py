"""A server that is already running, as a command meets it."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from hud._command_errors import BadInput
from hud.clients.client import HudClient, connect
from hud.clients.errors import TLSError
from hud.clients.server_port import trust_in
from hud.eval.common.signatures import Signature
from hud.protocol.address import endpoint_of
from hud.protocol.errors import UNAUTHORIZED, HudProtocolError
from hud.protocol.runtime import Runtime

# Enough for a server that was started a moment ago, and short enough to report a mistyped port.
_READY_SECONDS = 10
_FOR_TLS = {"ca": "HUD_TLS_CA", "fingerprint": "HUD_TLS_FINGERPRINT"}


class NoAnswer(BadInput):
    """Nothing answers at the address, or not yet."""


def is_server(runtime: str) -> bool:
    """Whether a value of `--runtime` is the address of a running server."""
    return runtime.startswith(("tcp://", "tls://"))


def server_at(url: str) -> Runtime:
    if "://" in url and not is_server(url):
        advice = "; an image goes in --source or --runtime" if url.startswith("docker://") else ""
        raise BadInput(f"a server's address is tcp://HOST:PORT or tls://HOST:PORT, not {url!r}{advice}")
    variables = {"token": "HUD_TOKEN"} | (_FOR_TLS if url.startswith("tls://") else {})
    params = {param: value for param, name in variables.items() if (value := os.environ.get(name))}
    try:
        endpoint_of(url)
        trust_in(server := Runtime(url if "://" in url else f"tcp://{url}", params))
    except ValueError as error:
        raise BadInput(str(error)) from None
    return server


@asynccontextmanager
async def connected(server: Runtime) -> AsyncIterator[HudClient]:
    async with AsyncExitStack() as stack:
        try:
            client = await stack.enter_async_context(connect(server, _READY_SECONDS))
        except TimeoutError as error:
            raise NoAnswer(f"{error}; is `hud serve` running there?") from None
        except TLSError as error:
            raise BadInput(f"{error}; see {' and '.join(_FOR_TLS.values())}") from None
        except HudProtocolError as error:
            advice = "; set HUD_TOKEN to the server's token" if error.code == UNAUTHORIZED else ""
            raise BadInput(f"{server.url} refused the connection: {error.message}{advice}") from None
        except RuntimeError as error:  # Some other kind of server.
            raise BadInput(f"{server.url}: {error}") from None
        yield client


def signatures_at(server: Runtime) -> list[Signature]:
    async def ask() -> list[Signature]:
        async with connected(server) as client:
            try:
                listing = await asyncio.wait_for(client.list_tasks(), _READY_SECONDS)
            except (HudProtocolError, OSError) as error:
                raise NoAnswer(f"{server.url} did not list its templates: {error!r}") from None
            return [Signature.from_listing(client.manifest.server_info.name, entry) for entry in listing]

    return asyncio.run(ask())
