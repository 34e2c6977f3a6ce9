"""Reading a reply of Chat Completions."""

from typing import Any

from hud._advice import warn_once
from hud.agents.adapters.token_ids import sample_in
from hud.agents.blocks import encodable
from hud.agents.loop.failures import TransientError, failure_within
from hud.agents.loop.tool_agent import parse_arguments
from hud.agents.steps import AgentStep, ToolCall, Usage

_STOP_REASONS = {
    "length": "length",
    **dict.fromkeys(["model_length", "model_context_window_exceeded"], "context_full"),
    **dict.fromkeys(["content_filter", "sensitive"], "refusal"),
}
# A finish reason with one of these in it, such as `network_error`, is the server's own failure.
_BROKEN_OFF = ("abort", "cancel", "error", "insufficient_system_resource", "timeout")


class ChatReplies:
    """The reader of one agent's replies, which learns whether its server says why each has ended."""

    def __init__(self) -> None:
        self._models_that_said_stop: set[str] = set()

    def step_of(self, reply: dict[str, Any], model: str) -> AgentStep:
        """Give the turn, or raise `TransientError` if the reply is empty or was cut short."""
        choice = reply["choices"][0]
        message, finish_reason = choice["message"], choice.get("finish_reason")
        if choice.get("error"):
            raise failure_within(choice["error"])
        text, calls = _text(message.get("content")), _calls(message)
        self._check_whole(model, finish_reason, text, calls)
        step = AgentStep(
            content=text or None,
            reasoning=_text(message.get("reasoning_content") or message.get("reasoning")) or None,
            tool_calls=calls,
            finish_reason=finish_reason,
            stop_reason="refusal" if message.get("refusal") else _STOP_REASONS.get(finish_reason),
            refusal=message.get("refusal") or None,
            model=reply.get("model"),
            usage=_usage(reply.get("usage") or {}),
            sample=sample_in(reply),
        )
        if finish_reason == "stop" and _is_empty(message, step):
            raise TransientError("the model's server sent an empty reply")
        return step

    def _check_whole(self, model: str, finish_reason: str | None, text: str, calls: list[ToolCall]) -> None:
        """Raise `TransientError` for a reply that the server cut short, which would otherwise be graded."""
        if any(word in (finish_reason or "") for word in _BROKEN_OFF):
            raise TransientError(f"the model's server broke off its reply ({finish_reason})")
        if finish_reason in ("tool_calls", "function_call") and not calls:
            raise TransientError("the model's server said that the model called a tool, but sent no call")
        if finish_reason == "stop":
            self._models_that_said_stop.add(model)
        if finish_reason or calls:
            return
        if not text.strip():
            raise TransientError("the model's server sent an empty reply")
        # Some servers never give a reason. From one that does, its absence means that the reply was cut.
        if model in self._models_that_said_stop:
            raise TransientError("the model's server broke off its reply (no finish_reason)")
        warn_once("the model's server gave no finish_reason, so an answer that it cut short would be graded")


def _is_empty(message: dict[str, Any], step: AgentStep) -> bool:
    """Whether the model produced nothing at all. One that chose to say nothing has a token that ends it."""
    if step.content or step.reasoning or step.tool_calls or step.refusal:
        return False
    tokens = step.usage and step.usage.completion_tokens
    return tokens == 0 or (tokens is None and message.get("content") is None)


def _text(content: Any) -> str:
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    return encodable(content or "")


def _calls(message: dict[str, Any]) -> list[ToolCall]:
    calls: list[ToolCall] = []
    for given in message.get("tool_calls") or ():
        function = given["function"]
        call = ToolCall(name=function.get("name") or "", arguments=parse_arguments(function.get("arguments")))
        # Some servers give no id, or the same one to every call.
        if given.get("id") and all(given["id"] != earlier.id for earlier in calls):
            call.id = str(given["id"])
        calls.append(call)
    return calls


def _usage(usage: dict[str, Any]) -> Usage:
    details = usage.get("prompt_tokens_details") or {}
    return Usage(
        prompt_tokens=usage.get("prompt_tokens"),
        completion_tokens=usage.get("completion_tokens"),
        cached_tokens=details.get("cached_tokens"),
        cache_write_tokens=details.get("cache_write_tokens"),
    )
