"""What a provider's error means. Statuses differ between servers, so its words count too."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from hud.agents.blocks import cut
from hud.protocol.errors import InfrastructureError, UnusableAgentError

_MAX_MESSAGE = 2000
_OVERLOADED = (429, 503, 529)
_CONTEXT_FULL = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum context length|prompt is too long"
    r"|exceeds? (the )?(model's |available )?context (limit|window|size|length)"
    r"|context size has been exceeded"
    r"|longer than the (maximum model|model's context) length|input token count.{0,20} exceeds the maximum"
    r"|input is too long",
    re.IGNORECASE,
)
# How vLLM, OpenAI and Anthropic give the sizes when they refuse a prompt and its longest reply together.
_COUNTS_THE_REPLY = re.compile(r"max_tokens|in the completion|output tokens")
_CONTEXT_SIZE = re.compile(r"(?:context length is|context limit: \d+ \+ \d+ >) (\d+)")
_PROMPT_SIZE = re.compile(r"\d+(?= in the messages| input tokens| \+ \d+ >)")
_REFUSED = re.compile(
    r"content_policy_violation|content_filter|content filtering policy|(bio|cyber)_policy"
    r"|misalignment_policy_violation|flagged as potentially violating|requires moderation",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance is too low|billing_hard_limit", re.IGNORECASE)
_BAD_SETUP = re.compile(
    r"API_KEY_INVALID|API key (not valid|expired)|(invalid|incorrect)[ _]api[ _]key|model_not_found"
    r"|invalid model|not a valid model|unknown model|model \S+ (does not exist|not found)"
    r""
    r"|unexpected model name|does not support tools|--enable-auto-tool-choice|requires --jinja",
    re.IGNORECASE,
)
_LACKS_TOOL = re.compile(
    r"tool '\w+' is not supported with|does not support tool types|computer use is not enabled", re.IGNORECASE
)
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


def failure_of(status: int, body: object, headers: Mapping[str, str]) -> Exception:
    """Return the exception for an error with this HTTP status and body."""
    text = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False, default=str)
    message = f"the model's server answered {status}: {cut(text, _MAX_MESSAGE)}"
    if status == 401 or (status < 500 and _NO_CREDIT.search(text)):
        return UnusableAgentError(message)
    if status != 429 and _CONTEXT_FULL.search(text):
        # A 5xx from a server whose requests share one context says nothing of this conversation's length.
        if status < 500 or "exceed_context_size" in text:
            return RunEnded("context_full", message)
    elif status in (400, 403) and _REFUSED.search(text):
        return RunEnded("refusal", message)
    if status == 400 and _LACKS_TOOL.search(text):
        return UnusableAgentError(f"{message}; with native_tools=false the model gets function tools instead")
    if status in (402, 403, 404, 405) or (status in (400, 422) and _BAD_SETUP.search(text)):
        return UnusableAgentError(message)
    if "image input is not supported" in text:  # llama.cpp says so with a 500.
        return InfrastructureError(message)
    hint = headers.get("x-should-retry")
    if hint == "true" or (hint != "false" and (status in (408, 409, 425, 429, 499) or status >= 500)):
        return TransientError(message, _delay(headers, text), is_overloaded=status in _OVERLOADED)
    return InfrastructureError(message)


def failure_within(error: object) -> Exception:
    """Return the exception for an error in the body of a 200, as gateways and streams send them."""
    code = error.get("code") if isinstance(error, dict) else None
    if isinstance(code, int) and 400 <= code < 600:
        return failure_of(code, error, {})
    failure = failure_of(400, error, {})
    if isinstance(failure, RunEnded | UnusableAgentError):
        return failure
    text = cut(str(error), _MAX_MESSAGE)
    is_overloaded = "overloaded" in text or "rate_limit" in text
    return TransientError(f"the model's server reported an error: {text}", is_overloaded=is_overloaded)


def prompt_alone_fits(message: str) -> bool:
    """Whether a context is full only of the room that the request keeps for the reply."""
    context, prompt = _CONTEXT_SIZE.search(message), _PROMPT_SIZE.search(message)
    return bool(context and prompt and _COUNTS_THE_REPLY.search(message) and int(prompt[0]) < int(context[1]))


def broken_connection(error: BaseException) -> TransientError:
    """Describe a failed connection by its innermost cause, since the SDKs say only "Connection error"."""
    causes = [error]
    while causes[-1].__cause__ and len(causes) < 8:
        causes.append(causes[-1].__cause__)
    cause = next((it for it in reversed(causes) if str(it)), error)
    return TransientError(f"the connection to the model's server failed: {type(cause).__name__}: {cause}")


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
