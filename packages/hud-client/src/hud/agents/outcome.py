"""Why a run went wrong, and whose fault that was."""

from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

from hud.agents.open_files import shortage
from hud.protocol.errors import (
    DaemonError,
    EnvironmentFailedError,
    Failure,
    HudProtocolError,
    KnownFaultError,
    UnusableAgentError,
)

Phase: TypeAlias = Literal["placement", "connect", "setup", "agent", "grade", "verify", "teardown"]
Fault: TypeAlias = Literal["agent", "environment", "infrastructure"]


@dataclass(frozen=True, slots=True)
class RunError:
    """Why a run went wrong. A run is graded despite an `agent` fault, and never despite another.

    Attributes:
        phase: The part of the rollout in which it happened.
        fault: Whose it was. Only an `infrastructure` fault is retried.
        type: The name of the exception's class.
        message: The exception's text.
        traceback: Where it was raised, in this process or in the environment's.
        output: The end of what the environment printed.
        is_fatal: Whether every rollout of this agent would fail alike.
    """

    phase: Phase
    fault: Fault
    type: str
    message: str
    traceback: str = ""
    output: str = ""
    is_fatal: bool = False

    @classmethod
    def of(cls, error: BaseException, phase: Phase, fault: Fault | None = None) -> Self:
        failure = Failure.of(error)
        output = error.output if isinstance(error, EnvironmentFailedError) else ""
        is_fatal = BaseExceptionGroup("", [error]).subgroup(UnusableAgentError) is not None
        fault = fault or _fault_of(error, phase)
        message = failure.message
        if fault == "infrastructure" and (short := shortage()):
            message += f" ({short})"
        return cls(phase, fault, failure.type, message, failure.traceback, output, is_fatal)

    def __str__(self) -> str:
        return f"{self.type} in {self.phase} ({self.fault}): {self.message}"


def is_daemon_failure(error: RunError) -> bool:
    """Whether one of the environment's daemons died, or could not start."""
    return error.type == DaemonError.__name__


def _fault_of(error: BaseException, phase: Phase) -> Fault:
    """Decide a fault outside the agent's turn. It is the environment's if trying again would not help."""
    if isinstance(error, KnownFaultError):
        return error.fault
    if phase in ("placement", "connect"):
        return "infrastructure"
    if isinstance(error, HudProtocolError):
        # An image built with release 0.1.0 sends no data with this refusal.
        is_overloaded = not error.data and "max_parked_sessions" in error.message
        return (
            "infrastructure"
            if error.data.get("fault") == "infrastructure" or is_overloaded
            else "environment"
        )
    # A row's arguments that can't be sent.
    return "environment" if isinstance(error, ValueError | TypeError) else "infrastructure"
