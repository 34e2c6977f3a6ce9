"""The description of a daemon that an environment publishes."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from hud.protocol.address import with_endpoint


@dataclass(frozen=True)
class Capability:
    """A daemon that an environment publishes for the agent, and how to connect to it.

    Make one with `ssh`, `mcp`, `cdp` or `rfb`. Each adds the default scheme and port to a URL that lacks
    them, and raises `ValueError` for one that has no host.

    Attributes:
        name: The name by which a client opens it.
        protocol: The protocol and its version, such as `ssh/2`.
        url: The daemon's address, as the environment's process sees it.
        params: What else a client needs, such as credentials.
    """

    name: str
    protocol: str
    url: str
    # Params hold credentials, which must not reach a log by way of a repr.
    params: dict[str, Any] = field(default_factory=dict, repr=False)

    def to_manifest(self) -> dict[str, Any]:
        """Return the capability as an entry of a manifest's `bindings`, with its credentials."""
        return {"name": self.name, "protocol": self.protocol, "url": self.url, "params": dict(self.params)}

    @classmethod
    def from_manifest(cls, data: Mapping[str, Any]) -> Self:
        """Read an entry of a manifest's `bindings`. Raise `KeyError` if it lacks a name, protocol or URL."""
        return cls(data["name"], data["protocol"], data["url"], dict(data.get("params") or {}))

    @classmethod
    def ssh(
        cls,
        *,
        name: str = "shell",
        url: str,
        user: str = "agent",
        host_pubkey: str,
        client_key: str | None = None,
        client_key_path: str | os.PathLike[str] | None = None,
        shell: str | None = None,
        cwd: str | None = None,
        isolation: Literal["bwrap", "none"] | None = None,
    ) -> Self:
        """Describe an SSH server.

        Args:
            name: The capability's name.
            url: The server's address. The default port is 22.
            user: The user to log in as.
            host_pubkey: The server's public key, which the client checks.
            client_key: The private key to log in with, as text.
            client_key_path: The file that holds that key, on the client's machine.
            shell: The server's shell, by default `bash`.
            cwd: The folder in which commands start.
            isolation: How the server isolates commands, for the client's information.
        """
        params = _given(
            user=user,
            host_pubkey=host_pubkey,
            shell=shell or "bash",
            client_key=client_key,
            client_key_path=None if client_key_path is None else os.fspath(client_key_path),
            cwd=cwd,
            isolation=isolation,
        )
        return cls(name, "ssh/2", _complete(url, "ssh", 22), params)

    @classmethod
    def mcp(
        cls,
        *,
        name: str = "tools",
        url: str,
        auth_token: str | None = None,
        transport: Literal["sse", "streamable-http", "websocket"] | None = None,
    ) -> Self:
        """Describe an MCP server.

        Args:
            name: The capability's name.
            url: The server's address. Without a scheme it is a WebSocket's, unless `transport` says
                otherwise.
            auth_token: The bearer token to send.
            transport: By default `websocket` for a ws or wss URL, and `streamable-http` for http or https.

        Raises:
            ValueError: The URL has another scheme, or `transport` doesn't fit it.
        """
        is_secure = url.startswith(("https://", "wss://"))
        url = _complete(url, "ws" if transport in (None, "websocket") else "http", 443 if is_secure else 80)
        fitting = {"ws": ["websocket"], "http": ["streamable-http", "sse"]}.get(
            {"wss": "ws", "https": "http"}.get(scheme := urlsplit(url).scheme, scheme), []
        )
        if not fitting:
            raise ValueError(f"an MCP server's URL starts with http, https, ws or wss, unlike {url!r}")
        if transport not in (None, *fitting):
            raise ValueError(f"transport {transport!r} does not fit {url!r}; use {' or '.join(fitting)}")
        return cls(
            name, "mcp/2025-11-25", url, _given(transport=transport or fitting[0], auth_token=auth_token)
        )

    @classmethod
    def cdp(cls, *, name: str = "browser", url: str, target_id: str | None = None) -> Self:
        """Describe a browser that speaks the Chrome DevTools Protocol.

        Args:
            name: The capability's name.
            url: The browser's debugging address. The default port is 9222.
            target_id: The page that a client attaches to.
        """
        return cls(name, "cdp/1.3", _complete(url, "ws", 9222), _given(target_id=target_id))

    @classmethod
    def rfb(cls, *, name: str = "screen", url: str, password: str | None = None, display: int = 0) -> Self:
        """Describe a VNC server.

        Args:
            name: The capability's name.
            url: The server's address. The default port is 5900 plus `display`.
            password: The VNC password, if there is one.
            display: The display's number.
        """
        params = _given(display=display, password=password)
        return cls(name, "rfb/3.8", _complete(url, "rfb", 5900 + display), params)


def _given(**params: Any) -> dict[str, Any]:
    return {name: value for name, value in params.items() if value is not None}


def _complete(url: str, scheme: str, port: int) -> str:
    url = url if "://" in url else f"{scheme}://{url}"
    parts = urlsplit(url)
    if not parts.hostname:
        raise ValueError(f"{url!r} has no host")
    return with_endpoint(url, parts.hostname, parts.port or port)
