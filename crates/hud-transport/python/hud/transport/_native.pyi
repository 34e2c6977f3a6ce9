"""The types of the Rust extension, which owns the listening sockets and relays the tunnels."""

from collections.abc import Mapping

from hud.protocol.relayed import Route
from hud.transport.limits import Limits

MAX_FRAME_BYTES: int

class Transport:
    """A hold on the transport's thread, which keeps it running between one listener and the next."""

    def close(self) -> None: ...

class Permit:
    """One connection's share of `max_connections`, to be released when it closes."""

    def release(self) -> None: ...

class Listener:
    """A server's port. It relays tunnels itself, and makes `bell` readable when control connections wait."""

    address: tuple[str, int]
    bell: int
    def __init__(self, address: tuple[str, int], token: str | None, limits: Limits, splice: bool) -> None: ...
    def set_capabilities(self, table: Mapping[str, Route | tuple[str, int]]) -> None: ...
    def take_connections(self) -> list[tuple[int, bytes, Permit]]: ...
    def close(self) -> None: ...

class Forwarder:
    """A loopback port on the client, whose every connection is tunnelled to one capability."""

    port: int
    def __init__(self, server: tuple[str, int], capability: str, token: str | None, splice: bool) -> None: ...
    def take_failure(self) -> str | None: ...
    def close(self) -> None: ...

def guest_program(architecture: str) -> bytes: ...
def nests_deeper_than(text: bytes, limit: int) -> bool: ...
def erase_variable(name: str) -> None: ...
