"""The exceptions that pass between the layers of hud-eval."""

from hud.agents.outcome import RunError
from hud.environment.loading.sources import SourceError
from hud.protocol.errors import KnownFaultError


class TaskFileError(SourceError):
    """The message begins with the file, and the line where there is one."""


class UnsupportedConfigError(KnownFaultError, ValueError):
    """A row asks for something that its provider can't give, however often it is tried."""

    fault = "environment"


class HostError(RuntimeError):
    """A cluster can't take these rollouts. If a provider's entry raises this, nothing has run."""


class Abandoned(Exception):
    """Unwinds a rollout whose error is recorded, and tells its provider that it failed."""

    def __init__(self, error: RunError | None) -> None:
        super().__init__(error)
        self.error = error
