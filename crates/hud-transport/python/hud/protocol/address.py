"""The host and port inside a URL."""

import ipaddress
from urllib.parse import urlsplit

DEFAULT_PORTS = {"http": 80, "https": 443, "rfb": 5900, "ssh": 22, "ws": 80, "wss": 443}


def endpoint_of(url: str) -> tuple[str, int]:
    """Return a URL's host and port, by default its scheme's. Raise `ValueError` if either is missing."""
    parts = urlsplit(url if "://" in url else f"//{url}")
    try:
        port = parts.port or DEFAULT_PORTS.get(parts.scheme)
    except ValueError as error:
        raise ValueError(f"bad port in {url!r}: {error}") from None
    if not parts.hostname or port is None:
        raise ValueError(f"{url!r} needs a host and a port, as in tcp://127.0.0.1:8765")
    return parts.hostname, port


def is_on_this_machine(url: str) -> bool:
    """Whether a URL's host is `localhost`, a loopback address, or the address that stands for all."""
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def with_endpoint(url: str, host: str, port: int) -> str:
    """Return `url` with another host and port. Its credentials, path and query stay."""
    parts = urlsplit(url if "://" in url else f"//{url}")
    credentials, at, _ = parts.netloc.rpartition("@")
    host = f"[{host}]" if ":" in host else host
    return parts._replace(netloc=f"{credentials}{at}{host}:{port}").geturl().removeprefix("//")
