"""The way to a server's one port, with TLS or without."""

import asyncio
import os
import re
import socket
import ssl
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from hud.clients.errors import TLSError
from hud.protocol.address import endpoint_of
from hud.protocol.runtime import Runtime, SupervisedRuntime
from hud.transport._native import TLS_FAILURE, Forwarder, Trust
from hud.transport.limits import may_splice
from hud.transport.stream import dial

_PARTING_SECONDS = 2
_SHORTCUT_SECONDS = 2
_POLL_SECONDS = 0.002

_trust = lru_cache(maxsize=16)(Trust)


class ServerPort:
    """Makes connections to a server. With TLS they pass through Rust, by a port on the loopback."""

    def __init__(self, runtime: Runtime) -> None:
        self._url, self._endpoint, self._trust = runtime.url, endpoint_of(runtime.url), trust_in(runtime)
        self._shortcut = runtime.shortcut if isinstance(runtime, SupervisedRuntime) else None
        self._exit_reason = runtime.exit_reason
        self._bridge = self.forwarder(None, None) if self._trust else None
        self._is_closed = False

    async def dial(self) -> socket.socket:
        """Open a non-blocking socket, which takes plain text."""
        if self._is_closed:  # The loopback's port may be another program's by now.
            raise ConnectionAbortedError("this client is closed")
        return await dial(*(("127.0.0.1", self._bridge.port) if self._bridge else self._endpoint))

    async def dial_for_tunnel(self) -> socket.socket:
        """As `dial`, by any shortcut that there is."""
        if self._shortcut and not self._exit_reason():
            with suppress(OSError):  # The usual way gives the usual error.
                async with asyncio.timeout(_SHORTCUT_SECONDS):
                    return await dial(*self._shortcut)
        return await self.dial()

    def forwarder(self, capability: str | None, token: str | None) -> Forwarder:
        return Forwarder(self._shortcut or self._endpoint, self._trust, capability, token, may_splice())

    def closed_early(self, otherwise: str) -> OSError:
        """Give the error for a connection that ended before its first reply."""
        failure = (self._bridge and self._bridge.take_failure()) or otherwise
        if failure.startswith(TLS_FAILURE):
            return TLSError(f"{self._url} can't be trusted: {failure.removeprefix(TLS_FAILURE)}")
        return ConnectionResetError(failure)

    async def finish(self) -> None:
        """Close, once what was sent on the sockets that have been closed is out."""
        try:
            with suppress(TimeoutError):
                if self._bridge:
                    async with asyncio.timeout(_PARTING_SECONDS):
                        while self._bridge.counts():
                            await asyncio.sleep(_POLL_SECONDS)
        finally:
            self.close()

    def close(self) -> None:
        if self._bridge:
            self._is_closed = True
            self._bridge.close()


def trust_in(runtime: Runtime) -> Trust | None:
    """Read what is asked of a server's certificate, if it has TLS. Raise `ValueError` for a bad request."""
    ca, fingerprint = runtime.params.get("ca"), runtime.params.get("fingerprint")
    if not runtime.url.lower().startswith("tls://"):
        if ca or fingerprint:
            raise ValueError(f"{runtime.url} would not be encrypted; with a ca or a fingerprint, use tls://")
        return None
    if fingerprint is None and ca is None and not (ca := ssl.get_default_verify_paths().cafile):
        raise ValueError(
            f"this machine has no file of certificates, so give {runtime.url} a ca or a fingerprint"
        )
    pinned = None if fingerprint is None else _digest_in(fingerprint)
    try:
        authorities = None if ca is None else Path(ca).expanduser().read_bytes()
        return _trust(endpoint_of(runtime.url)[0], authorities, pinned)
    except (OSError, ValueError) as error:
        # It may be a file's content, or even a key's.
        name = f" {os.fspath(ca)}" if ca and "\n" not in os.fspath(ca) else ""
        reason = error.strerror if isinstance(error, OSError) else error
        raise ValueError(f"the ca file{name} can't be used for {runtime.url}: {reason}") from None


def _digest_in(fingerprint: object) -> bytes:
    """It may be as `openssl x509 -fingerprint -sha256` prints it."""
    if not (
        found := re.fullmatch(
            r"(?i)(?:sha-?256(?:fingerprint=)?)?([0-9a-f]{64})", re.sub(r"[\s:]", "", str(fingerprint))
        )
    ):
        raise ValueError(f"a fingerprint is a certificate's SHA-256 in hexadecimal, not {fingerprint!r:.200}")
    return bytes.fromhex(found[1])
