"""Failures on the way to an environment."""


class ConnectionLostError(ConnectionError):
    """The environment is gone, and reconnecting did not help."""


class TLSError(ConnectionLostError):
    """The server has not proved who it is, so nothing was sent to it."""


class TunnelError(ConnectionError):
    """A tunnel to a capability could not be opened."""

    def __init__(self, capability: str, reason: str) -> None:
        super().__init__(f"the capability {capability!r} could not be opened: {reason}")
        self.is_daemon_unreachable = reason.startswith("cannot reach capability")
