"""Why a run went wrong, and whose fault that was."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, Self, TypeAlias

from hud.agents.open_files import shortage
from hud.protocol.errors import (
    DaemonError,
    EnvironmentFailedError,
    Failure,
    Fault,
    HudProtocolError,
    InfrastructureError,
    KnownFaultError,
    UnusableAgentError,
)

Phase: TypeAlias = Literal["placement", "connect", "setup", "agent", "grade", "verify", "teardown"]

# The phases in which the agent has had control.
AFTER_SETUP = ("agent", "grade", "verify")
# An image of release 0.1.0, and a gym's controller, tell of an outage only by the exception's name.
_OUTAGES = ("GraderUnavailableError", "JudgeError")


@dataclass(frozen=True, slots=True)
class RunError:
    """Why a run went wrong. A run is graded despite an `agent` fault, and never despite another.

    Attributes:
        phase: The part of the rollout in which it happened.
        fault: Whose it was. Only an `infrastructure` fault is retried, and not if it is `after_agent`.
        type: The name of the exception's class.
        message: The exception's text.
        traceback: Where it was raised, in this process or in the environment's.
        output: The end of what the environment printed.
        is_fatal: Whether every rollout of this agent would fail alike.
        after_agent: Whether it kept the run from being graded, and the agent may have caused it. Such a run
            is ungraded, or has 0 if the fault is surely the agent's. For training it is its group's worst.
    """

    phase: Phase
    fault: Fault
    type: str
    message: str
    traceback: str = ""
    output: str = ""
    is_fatal: bool = False
    after_agent: bool = False

    @classmethod
    def of(cls, error: BaseException, phase: Phase, fault: Fault | None = None) -> Self:
        failure = Failure.of(error)
        output = error.output if isinstance(error, EnvironmentFailedError) else ""
        is_fatal = BaseExceptionGroup("", [error]).subgroup(UnusableAgentError) is not None
        is_named, fault = fault is not None, fault or _fault_of(error, phase)
        # A caller that names the agent as the fault goes on to have it graded.
        is_forfeit = fault == "agent" and not is_named
        is_refusal = isinstance(error, InfrastructureError) and error.after_agent
        after_agent = (
            is_forfeit or is_refusal or may_be_the_agents(phase, fault, failure.type, failure.is_outage)
        )
        message = failure.message
        if fault == "infrastructure" and (short := shortage()):
            message += f" ({short})"
        return cls(phase, fault, failure.type, message, failure.traceback, output, is_fatal, after_agent)

    def __str__(self) -> str:
        return f"{self.type} in {self.phase} ({self.fault}): {self.message}"


def is_daemon_failure(error: RunError) -> bool:
    """Whether one of the environment's daemons died, or could not start."""
    return error.type == DaemonError.__name__


def restore_error(saved: Mapping[str, Any]) -> RunError:
    """Read a stored error. Release 0.1.0 did not store `after_agent`, so that is worked out."""
    known = {field.name: saved[field.name] for field in fields(RunError) if field.name in saved}
    known.setdefault("after_agent", may_be_the_agents(saved["phase"], saved["fault"], saved["type"]))
    return RunError(**known)


def may_be_the_agents(phase: Phase, fault: Fault, type: str, is_outage: bool | None = None) -> bool:
    """Whether the environment failed once the agent had acted, and not through an outage."""
    is_outage = type in _OUTAGES if is_outage is None else is_outage
    return fault == "environment" and phase in AFTER_SETUP and not is_outage


def _fault_of(error: BaseException, phase: Phase) -> Fault:
    """Decide a fault outside the agent's turn. It is the environment's if trying again would not help."""
    if phase in ("placement", "connect") and not isinstance(error, KnownFaultError):
        return "infrastructure"
    if isinstance(error, HudProtocolError) and not error.data and "max_parked_sessions" in error.message:
        return "infrastructure"  # An image built with release 0.1.0 sends no data with this refusal.
    if isinstance(error, KnownFaultError | HudProtocolError):
        fault = Failure.of(error).fault
        return "environment" if fault == "agent" and phase not in AFTER_SETUP else fault
    # A row's arguments that can't be sent.
    return "environment" if isinstance(error, ValueError | TypeError) else "infrastructure"
