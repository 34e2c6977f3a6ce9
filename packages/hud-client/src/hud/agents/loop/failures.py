"""What a provider's error means for the run."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from hud.agents.blocks import cut
from hud.agents.loop.wordings import find
from hud.protocol.errors import InfrastructureError, UnusableAgentError

_MAX_MESSAGE = 2000
_OVERLOADED = (429, 503, 529)
_RETRY_DELAY = re.compile(r'"retryDelay": "([\d.]+)s"')


class TransientError(Exception):
    """A request to a model failed, and trying again may help. `delay` is the wait that it asked for."""

    def __init__(self, message: str, delay: float | None = None, *, is_overloaded: bool = False) -> None:
        super().__init__(message)
        self.delay = delay
        self.is_overloaded = is_overloaded


class RunEnded(Exception):
    """The provider will take this conversation no further, for a reason that is the model's own."""

    def __init__(self, stop_reason: str, message: str) -> None:
        super().__init__(message)
        self.stop_reason = stop_reason


class ContextFull(RunEnded):
    """The conversation doesn't fit the model's context. `counts` are those that the server's words give.

    Attributes:
        shorter_reply_may_fit: Whether the room kept for the reply was counted, and the prompt alone may fit.
        room: The longest reply that fits, if the server said enough to tell.
    """

    def __init__(self, message: str, counts: Mapping[str, int] | None = None) -> None:
        super().__init__("context_full", message)
        counts = counts or {}
        reply, context = counts.get("reply", 0), counts.get("context")
        prompt = counts["total"] - reply if "total" in counts else counts.get("prompt")
        # Some servers refuse a request that would fill the context exactly.
        room = None if context is None or prompt is None else context - prompt - 1
        self.shorter_reply_may_fit = reply > 0 and (room is None or room > 0)
        # vLLM stops counting at one token too many, so such a prompt may be of any length.
        self.room = None if room == reply - 2 else room


class MalformedCallError(Exception):
    """The server refused to pass on the model's reply, since it could not parse a tool call in it."""


def failure_of(status: int, body: object, headers: Mapping[str, str]) -> Exception:
    """Return the exception for an error with this HTTP status and body."""
    text = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False, default=str)
    message = f"the model's server answered {status}: {cut(text, _MAX_MESSAGE)}"
    # This comes first since it quotes the model, which could write any of the other wordings.
    if status in (400, 500) and find("malformed_call", text):
        return MalformedCallError(message)
    if status == 401 or (status < 500 and find("no_credit", text)):
        return UnusableAgentError(message)
    if status in (413, 429) and find("too_large", text):  # It exceeds a whole minute's allowance.
        return _refusal(message)
    if status != 429 and (full := find("context_full", text)):
        # A 5xx from a server whose requests share one context says nothing of this conversation's length.
        if status < 500 or "exceed_context_size" in text:
            return ContextFull(message, {name: int(it) for name, it in full.groupdict().items() if it})
    elif status in (400, 403) and find("refusal", text):
        return RunEnded("refusal", message)
    if status == 400 and find("lacks_tool", text):
        return UnusableAgentError(f"{message}; with native_tools=false the model gets function tools instead")
    if status in (402, 403, 404, 405) or (status in (400, 422) and find("bad_setup", text)):
        return UnusableAgentError(message)
    if find("lacks_images", text):  # llama.cpp says so with a 500.
        return _refusal(message)
    hint = headers.get("x-should-retry")
    if hint == "true" or (hint != "false" and (status in (408, 409, 425, 429, 499) or status >= 500)):
        return TransientError(message, _delay(headers, text), is_overloaded=status in _OVERLOADED)
    return _refusal(message) if status in (400, 413, 422) else InfrastructureError(message)


def failure_within(error: object) -> Exception:
    """Return the exception for an error in the body of a 200, as gateways and streams send them."""
    code = error.get("code") if isinstance(error, dict) else None
    if isinstance(code, int) and 400 <= code < 600:
        return failure_of(code, error, {})
    failure = failure_of(400, error, {})
    if isinstance(failure, RunEnded | MalformedCallError | UnusableAgentError):
        return failure
    text = cut(str(error), _MAX_MESSAGE)
    is_overloaded = "overloaded" in text or "rate_limit" in text
    return TransientError(f"the model's server reported an error: {text}", is_overloaded=is_overloaded)


def broken_connection(error: BaseException) -> TransientError:
    """Describe a failed connection by its innermost cause, since the SDKs say only "Connection error"."""
    causes = [error]
    while causes[-1].__cause__ and len(causes) < 8:
        causes.append(causes[-1].__cause__)
    cause = next((it for it in reversed(causes) if str(it)), error)
    return TransientError(f"the connection to the model's server failed: {type(cause).__name__}: {cause}")


def _refusal(message: str) -> InfrastructureError:
    """The error for a request that is refused for what it holds, which the model's own turns may decide."""
    error = InfrastructureError(message)
    error.after_agent = True
    return error


def _delay(headers: Mapping[str, str], text: str) -> float | None:
    in_body = _RETRY_DELAY.search(text)
    hints = (
        (headers.get("retry-after-ms"), 1000),
        (headers.get("retry-after"), 1),
        (in_body and in_body[1], 1),
    )
    for hint, per_second in hints:
        with suppress(ValueError):
            if hint and 0 <= (seconds := float(hint) / per_second) < math.inf:
                return seconds
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None
