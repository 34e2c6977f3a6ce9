"""Failures on the way to an environment."""


class ConnectionLostError(ConnectionError):
    """The environment is gone, and reconnecting did not help."""


class TunnelError(ConnectionError):
    """A tunnel to a capability could not be opened."""

    def __init__(self, capability: str, reason: str) -> None:
        super().__init__(f"the tunnel to {capability!r} failed: {reason}")
        self.is_daemon_unreachable = reason.startswith("cannot reach capability")
