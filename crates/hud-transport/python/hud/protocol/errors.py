"""The protocol's error codes, and the exceptions that cross between the halves."""

import difflib
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self, TypeAlias

Fault: TypeAlias = Literal["agent", "environment", "infrastructure"]

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
FAILED = -32000
UNAUTHORIZED = -32001

_MAX_MESSAGE = 8_000
_MAX_TRACEBACK = 32_000


class KnownFaultError(Exception):
    """An exception that says whose fault it is, wherever in a rollout it is raised."""

    fault: ClassVar[Fault]


class AgentFaultError(KnownFaultError, RuntimeError):
    """The agent broke what it was given, as by closing its browser or passing a limit.

    Raised under a grader, it gives the run 0. Before the agent has had its turn, it is the author's error.
    """

    fault = "agent"


class GraderUnavailableError(RuntimeError):
    """A service that a grader depends on is down, whatever the agent did.

    The run is ungraded, and left out of training. Any other error in a grader may be the agent's doing.
    """

    is_outage = True


class ReplayError(KnownFaultError, RuntimeError):
    """An earlier rollout can't be repeated faithfully, for a branch or a new grade. The run is ungraded."""

    fault = "environment"


class HudProtocolError(RuntimeError):
    """An error reply from an environment's server.

    Attributes:
        code: The JSON-RPC error code.
        message: What went wrong.
        data: The `type` and `traceback` of the exception, if the environment's code raised one. It also
            has a `fault`, `"agent"` or `"infrastructure"`, if that code is not to blame.
    """

    def __init__(self, code: int, message: str, data: Mapping[str, Any] | None = None) -> None:
        super().__init__(code, message, data)
        self.code = code
        self.message = message
        self.data = dict(data or {})
        if remote := self.data.get("traceback"):
            self.add_note(f"\nIn the environment:\n{remote}")

    def __str__(self) -> str:
        return f"{self.message} (code {self.code})"

    def to_wire(self) -> dict[str, Any]:
        return {"code": self.code, "message": self.message} | ({"data": self.data} if self.data else {})

    @classmethod
    def from_wire(cls, error: object) -> Self:
        fields = error if isinstance(error, dict) else {}
        code, data = fields.get("code"), fields.get("data")
        return cls(
            code if isinstance(code, int) else FAILED,
            str(fields.get("message", error)),
            data if isinstance(data, dict) else None,
        )


class InfrastructureError(RuntimeError):
    """Something that an agent depends on failed, such as its model's service.

    An agent that raises this is left ungraded, since a reward would not measure it.

    Attributes:
        after_agent: Whether the agent's own actions may be the cause, as when a request is refused for what
            it holds. The run is then not retried, and for training it is its group's worst.
    """

    after_agent = False


class UnusableAgentError(InfrastructureError):
    """No rollout of this agent can work, as with a bad key or model name. Its job stops at once."""


class DaemonError(RuntimeError):
    """A daemon failed to start, or died. The message names it and shows its output."""


@dataclass(frozen=True, slots=True)
class Failure:
    """An exception as text of bounded size, which can leave the process that raised it.

    `is_outage` is None unless the exception says whether a grader's service was down.
    """

    type: str
    message: str
    traceback: str = ""
    fault: Fault = "environment"
    is_outage: bool | None = None

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, EnvironmentFailedError):
            return replace(error.failure, fault="environment")
        if isinstance(error, HudProtocolError):
            data, kind = error.data, str(error.data.get("type", type(error).__name__))
            message, remote = error.message.removeprefix(f"{kind}: "), str(data.get("traceback", ""))
            fault: Fault = (
                data["fault"] if data.get("fault") in ("agent", "infrastructure") else "environment"
            )
            return cls(kind, message, remote, fault, bool(data["outage"]) if "outage" in data else None)
        cause = error
        while isinstance(cause, BaseExceptionGroup) and len(cause.exceptions) == 1:
            cause = cause.exceptions[0]
        return cls(
            type(cause).__name__,
            _shorten(_message_of(cause), _MAX_MESSAGE),
            _shorten("".join(traceback.format_exception(error)), _MAX_TRACEBACK),
            cause.fault if isinstance(cause, KnownFaultError) else "environment",
            _is_outage(cause),
        )

    def to_reply(self) -> HudProtocolError:
        data: dict[str, Any] = {"type": self.type, "traceback": self.traceback}
        if self.fault != "environment":
            data["fault"] = self.fault
        if self.is_outage is not None:
            data["outage"] = self.is_outage
        return HudProtocolError(FAILED, str(self), data)

    def __str__(self) -> str:
        return f"{self.type}: {self.message}"


class EnvironmentFailedError(KnownFaultError, RuntimeError):
    """The author's code failed outside a task: on import or in a hook. Trying again won't help."""

    fault = "environment"

    def __init__(self, failure: Failure, output: str = "") -> None:
        super().__init__(failure, output)
        self.failure = failure
        self.output = output
        for note in filter(None, [failure.traceback, output and f"The environment's last output:\n{output}"]):
            self.add_note(f"\n{note}")

    def __str__(self) -> str:
        return str(self.failure)


def suggest(name: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else a list."""
    names = sorted(known)
    if nearest := difflib.get_close_matches(str(name), names, n=1):
        return f"did you mean {nearest[0]!r}?"
    if not names:
        return "there are none"
    shown = [*names[:20], "…"] if len(names) > 20 else names
    return f"there {'is' if len(names) == 1 else 'are'}: {', '.join(shown)}"


def _is_outage(error: BaseException) -> bool | None:
    if isinstance(error, BaseExceptionGroup):  # As from a task group of judges.
        return all(map(_is_outage, error.exceptions)) or None
    if isinstance(error, ReplayError):  # Like an outage, it says nothing of the agent.
        return True
    return error.is_outage if isinstance(error, GraderUnavailableError) else None


def _message_of(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"sys.exit({error.code!r}) was called"
    try:
        if text := str(error):
            return text
    except Exception:
        return "its __str__ failed"
    # A bare `assert` has no message, so its line stands in.
    frames = traceback.extract_tb(error.__traceback__)
    return f"{frames[-1].line} ({frames[-1].filename}:{frames[-1].lineno})" if frames else "no message"


def _shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[… {len(text) - limit} characters cut …]\n{text[-limit // 2 :]}"
