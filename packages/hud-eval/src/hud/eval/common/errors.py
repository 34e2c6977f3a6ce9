"""The exceptions that pass between the layers of hud-eval."""

from hud.agents.outcome import RunError
from hud.environment.loading.sources import SourceError


class TaskFileError(SourceError):
    """The message begins with the file, and the line where there is one."""


class UnsupportedConfigError(ValueError):
    """A row asks for something that its provider can't give."""


class HostError(RuntimeError):
    """A host can't take these rollouts, and says why. Raised on a provider's entry, nothing has run."""


class Abandoned(Exception):
    """Unwinds a rollout whose error is recorded, and tells its provider that it failed."""

    def __init__(self, error: RunError | None) -> None:
        super().__init__(error)
        self.error = error
