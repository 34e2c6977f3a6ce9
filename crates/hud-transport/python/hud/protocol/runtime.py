"""Where an environment is served, and the type of whatever starts it there."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

if TYPE_CHECKING:
    from socket import socket

    from hud.protocol.network import NetworkPhase, Refusal
    from hud.protocol.runtime_config import RuntimeConfig
    from hud.protocol.task import Task


@dataclass(frozen=True)
class Runtime:
    """The address of a served environment. It is also a provider, which yields itself for every row.

    Args:
        url: Where the environment listens, as in `tcp://127.0.0.1:8765` or `tls://example.com:8765`.
        params: How to connect. `token` is the server's token, if it has one. With TLS, `ca` is a file of
            the certificates that may sign the server's, and `fingerprint` is the SHA-256 of that one. With
            neither, it must be signed by one of the system's.
        config: The configuration that the environment was started with. Its limits apply to each run.
    """

    url: str
    params: dict[str, Any] = field(default_factory=dict, repr=False)
    config: RuntimeConfig | None = None

    def __call__(self, task: Task) -> AbstractAsyncContextManager[Runtime]:
        return nullcontext(self)

    def output(self) -> str:
        """The end of what the environment has printed. A provider that can tell overrides this."""
        return ""

    def exit_reason(self) -> str | None:
        """How the environment's process ended, if it has. A provider that can tell overrides this."""
        return None


class NetworkKeeper(Protocol):
    """What keeps an environment's containers to their network rules."""

    async def enter(self, phase: NetworkPhase) -> None:
        """Go over to a phase's rule."""

    async def take_refusals(self) -> list[Refusal]:
        """Give the connections that were refused since the last call."""


@dataclass(frozen=True)
class SupervisedRuntime(Runtime):
    """An environment that this process started and watches, so a client can ask it more than an address.

    `shortcut` is a faster way to the same port, which only tunnels take.
    """

    shortcut: tuple[str, int] | None = field(default=None, kw_only=True, repr=False, compare=False)
    network: NetworkKeeper | None = field(default=None, kw_only=True, repr=False, compare=False)

    async def confirm(self) -> None:
        """Raise if something beside the environment, such as a sidecar, has failed. No grade counts then."""

    def blame_for_exit(self) -> Literal["agent", "perhaps agent"] | None:
        """Whether the environment has ended through what its agent did, as by using up its own memory."""
        return None

    def take_files(self) -> dict[str, dict[str, Any]]:
        """Give the logs and artifacts that are to be kept with the run, since the last call."""
        return {}

    async def save_quickly(self) -> tuple[Provider, list[str]] | None:
        """Give a provider that starts the row on its files as they are now, if there can be one.

        With it come the names of the capabilities that act on nothing but those files.
        """
        return None

    def connect_in_process(self) -> socket | None:
        """Open a non-blocking control connection that needs no port, if the server is in this process."""
        return None


Provider: TypeAlias = Callable[["Task"], AbstractAsyncContextManager[Runtime]]
