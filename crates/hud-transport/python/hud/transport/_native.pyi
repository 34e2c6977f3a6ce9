"""The types of the Rust extension, which owns the listening sockets and relays the tunnels."""

from collections.abc import Mapping
from pathlib import Path

from hud.protocol.relayed import Route
from hud.transport.limits import Limits

MAX_FRAME_BYTES: int
TLS_FAILURE: str

class Transport:
    """A hold on the transport's thread, which keeps it running between one listener and the next."""

    def close(self) -> None: ...

class Permit:
    """One connection's share of `max_connections`, to be released when it closes."""

    def release(self) -> None: ...

class Identity:
    """A server's certificates and key, from PEM. Bad ones raise `ValueError`."""

    def __init__(self, certificates: bytes, key: bytes) -> None: ...

class Trust:
    """What a client asks of a server's certificate: a signer, from PEM, or its SHA-256, or both."""

    def __init__(self, host: str, authorities: bytes | None, fingerprint: bytes | None) -> None: ...

class Listener:
    """A server's port. It relays tunnels itself, and makes `bell` readable when control connections wait."""

    address: tuple[str, int]
    bell: int
    def __init__(
        self,
        address: tuple[str, int],
        token: str | None,
        identity: Identity | None,
        limits: Limits,
        splice: bool,
    ) -> None: ...
    def set_capabilities(self, table: Mapping[str, Route | tuple[str, int]]) -> None: ...
    def take_connections(self) -> list[tuple[int, bytes, Permit]]: ...
    def close(self) -> None: ...

class Forwarder:
    """A loopback port on the client, whose every connection is tunnelled to a capability or the server."""

    port: int
    def __init__(
        self,
        server: tuple[str, int],
        trust: Trust | None,
        capability: str | None,
        token: str | None,
        splice: bool,
    ) -> None: ...
    def take_failure(self) -> str | None: ...
    def counts(self) -> dict[str, dict[str, int]]: ...
    def cut(self, tunnel_id: str) -> bool: ...
    def close(self) -> None: ...

class Relays:
    """Pairs of connected sockets, between which it moves bytes. `add` takes over both descriptors."""

    def __init__(self, splice: bool) -> None: ...
    def add(self, one: int, other: int) -> None: ...
    def count(self) -> int: ...
    def close(self) -> None: ...

def guest_file() -> int: ...
def guest_program(architecture: str) -> bytes: ...
def nests_deeper_than(text: bytes, limit: int) -> bool: ...
def stamp_folder(folder: Path) -> tuple[int, int, int, int]: ...
def erase_variable(name: str) -> None: ...
