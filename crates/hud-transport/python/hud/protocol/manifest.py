"""What a server says of itself in reply to `hello`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from hud.protocol.capability import Capability

# The names of the protocol's optional features; docs/internals/control-channel.md defines them.
PING = "ping"
RESUME = "resume"
FINISH = "finish"
ARTIFACTS = "artifacts"
COUNTS = "counts"
TURNS = "turns"
NETWORK = "network"
INCIDENTS = "incidents"
FILES = "files"


@dataclass(frozen=True)
class ServerInfo:
    """The `name` and `version` of the environment that a server serves."""

    name: str
    version: str


@dataclass(frozen=True)
class Manifest:
    """A server's reply to `hello`.

    Attributes:
        session_id: The id by which a client can resume this session.
        server_info: The environment's name and version.
        bindings: The capabilities that the environment publishes.
        features: The optional parts of the protocol that the server supports.
        protocol_version: The version of the wire protocol.
    """

    session_id: str
    server_info: ServerInfo
    bindings: list[Capability]
    features: frozenset[str] = frozenset()
    protocol_version: str = "hud/1.0"

    @classmethod
    def from_wire(cls, hello: Mapping[str, Any]) -> Self:
        """Read the result of `hello`."""
        env = hello.get("env") or {}
        return cls(
            session_id=hello["session_id"],
            server_info=ServerInfo(env.get("name", ""), env.get("version", "")),
            bindings=[Capability.from_manifest(binding) for binding in hello.get("bindings") or ()],
            features=frozenset(hello.get("features") or ()),
        )
