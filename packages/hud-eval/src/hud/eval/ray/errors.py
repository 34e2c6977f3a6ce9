"""How hosting fails."""

from hud.eval.common.errors import HostError
from hud.protocol.errors import UnusableAgentError


class UnsendableError(HostError, UnusableAgentError):
    """The agent, the provider or their files can't reach a worker, so no rollout can run."""


class WorkerLostError(RuntimeError):
    """A worker died, or fell silent."""
