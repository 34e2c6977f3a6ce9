"""A daemon that the environment's process can't dial directly."""

from dataclasses import dataclass, field
from typing import Self, TypeAlias

from hud.protocol.address import endpoint_of
from hud.protocol.capability import Capability

# A host and port, and then the request for each relay on the way. A relay answers with one line, which is
# empty unless it says why not.
Route: TypeAlias = tuple[str, int, list[bytes]]


@dataclass(frozen=True)
class RelayedCapability(Capability):
    """A capability that is reached through relays.

    Its URL is the address that the daemon itself sees. The route holds the relays' tokens, and is in no
    manifest.
    """

    route: Route = field(kw_only=True, repr=False)

    @classmethod
    def of(cls, capability: Capability, route: Route) -> Self:
        return cls(capability.name, capability.protocol, capability.url, capability.params, route=route)


def route_to(capability: Capability) -> Route | tuple[str, int]:
    """Return how the server reaches a daemon: through its relays, or at its host and port."""
    return capability.route if isinstance(capability, RelayedCapability) else endpoint_of(capability.url)
