"""The address of an environment that this process serves."""

import socket
from dataclasses import dataclass, field
from typing import Any, Self

from hud.environment.serving.server import Server
from hud.protocol.runtime import SupervisedRuntime


@dataclass(frozen=True)
class InProcessRuntime(SupervisedRuntime):
    """A runtime whose control connections are socket pairs.

    A closed TCP connection holds its ports for a minute, and a quick batch would use them all up.
    """

    server: Server = field(kw_only=True, repr=False, compare=False)

    @classmethod
    def of(cls, server: Server, token: str, **fields: Any) -> Self:
        return cls(_url_of(server), {"token": token}, server=server, **fields)

    def connect_in_process(self) -> socket.socket | None:
        # A copy with another URL may lead through a user's proxy.
        return self.server._connect_in_process() if self.url == _url_of(self.server) else None  # noqa: SLF001


def _url_of(server: Server) -> str:
    return f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
