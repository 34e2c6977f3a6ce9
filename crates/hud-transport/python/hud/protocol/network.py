"""What a sandbox may reach: nothing, anything, or a list of hosts."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Any, Literal, Self, TypeAlias, TypedDict

Address: TypeAlias = IPv4Address | IPv6Address
NetworkPhase: TypeAlias = Literal["agent", "grading"]

# The key of a grade, and of a step's `extra`, that lists a run's `Refusal`s.
REFUSED = "refused_connections"

_FIELDS = {"host", "port", "phase", "reason"}
_NAME = re.compile(r"(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_WITH_PORT = re.compile(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})")
_FORMS = '"none", "public" or {"allow": ["pypi.org", "*.example.org"]}'
_GLOBAL_IPV6 = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Azure's agent service has a public address, which leads to the machine's own host.
_AZURE = ip_address("168.63.129.16")


class Refusal(TypedDict):
    """A connection that a network rule stopped."""

    host: str
    port: int
    phase: NetworkPhase
    reason: str


def take_refusals(grade: dict[str, Any]) -> list[Refusal]:
    """Remove them from a grade. An author's own value under that key stays."""
    found = grade.get(REFUSED)
    is_ours = isinstance(found, list) and all(isinstance(it, dict) and it.keys() == _FIELDS for it in found)
    return list(grade.pop(REFUSED)) if is_ours else []


@dataclass(frozen=True)
class Entry:
    """One allowed host: a name, `*.suffix`, `*`, or a range of addresses. With no `port`, any will do."""

    host: str | IPv4Network | IPv6Network
    port: int | None

    @classmethod
    def parse(cls, text: object) -> Self:
        """Read an entry of a list, or raise `ValueError`."""
        host, port = text.strip() if isinstance(text, str) else "", None
        if found := _WITH_PORT.fullmatch(host):
            host, port = found[1] or found[2], int(found[3])
        with suppress(ValueError):
            if port is None or 0 < port < 65_536:
                with suppress(ValueError):
                    return cls(ip_network(host, strict=False), port)
                name = host.encode("idna").decode().lower().removesuffix(".")
                if host == "*" or _NAME.fullmatch(name):
                    return cls(name, port)
        raise ValueError(
            f"{text!r:.100} is not a host; write a name, *.suffix, an address or a range such as "
            "10.0.0.0/8, with a :PORT if you like"
        )

    def matches(self, host: str, port: int) -> bool:
        """Whether it covers a host as a program wrote it. A range never covers a name."""
        if self.port not in (None, port):
            return False
        if self.host == "*":
            return True
        if (address := address_in(host)) is not None:
            return not isinstance(self.host, str) and address in self.host
        if not isinstance(self.host, str) or not _NAME.fullmatch(host) or host.startswith("*"):
            return False
        return host.endswith(self.host[1:]) if self.host.startswith("*") else host == self.host


@dataclass(frozen=True)
class Rule:
    """What a sandbox may reach during one phase.

    Attributes:
        mode: Which of the three kinds it is.
        entries: With "allow", the hosts.
        is_trusted: Whether the user wrote them. A downloaded task's lead only to public addresses.
    """

    mode: Literal["none", "public", "allow"]
    entries: tuple[Entry, ...] = ()
    is_trusted: bool = True

    @classmethod
    def allowing(cls, hosts: object, *, is_trusted: bool = True) -> Self:
        """Make the rule for a list of hosts, or raise `ValueError`."""
        if isinstance(hosts, str | bytes | Mapping) or not isinstance(hosts, Iterable):
            raise ValueError(f'the allowed hosts are a list, such as ["pypi.org"], not {hosts!r:.100}')
        return cls("allow", tuple(map(Entry.parse, hosts)), is_trusted)

    @classmethod
    def parse(cls, given: object) -> Self:
        """Read the `network` of a `runtime_config`, or raise `ValueError`."""
        if isinstance(given, Mapping) and given.keys() == {"allow"}:
            return cls.allowing(given["allow"])
        if given == "none":
            return cls("none")
        if given == "public":
            return cls("public")
        raise ValueError(f"a network is {_FORMS}, not {given!r:.100}")

    def lists(self, host: str, port: int) -> bool:
        """Whether it lets a program ask for this host, whose name is in lower case."""
        return self.mode == "public" or any(it.matches(host, port) for it in self.entries)

    def opens_private(self, host: str, port: int) -> bool:
        """Whether this host may be reached at an address that is not public."""
        named = (it for it in self.entries if it.host != "*")
        return self.mode == "public" or (self.is_trusted and any(it.matches(host, port) for it in named))


NONE, PUBLIC = Rule("none"), Rule("public")


def address_in(host: str) -> Address | None:
    """Give the address that a host is, unless it is a name."""
    with suppress(ValueError):
        return ip_address(host)
    return None


def is_public(address: Address) -> bool:
    """Whether an address is on the internet, and not a loopback, link-local, private or reserved one."""
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(inner)
        return address in _GLOBAL_IPV6 and address.is_global
    return address.is_global and not address.is_multicast and address != _AZURE
