"""Reading a reply of the Responses API."""

from typing import Any

from hud.agents.blocks import encodable
from hud.agents.loop.failures import TransientError
from hud.agents.loop.tool_agent import parse_arguments
from hud.agents.steps import AgentStep, ToolCall, Usage

_STOP_REASONS = {"max_output_tokens": "length", "max_messages": "length", "content_filter": "refusal"}


def step_of(reply: dict[str, Any]) -> AgentStep:
    """Give the turn, or raise `TransientError` if the reply is empty or was cut short."""
    items, status = reply["output"], reply.get("status")
    reason = (reply.get("incomplete_details") or {}).get("reason")
    if status not in (None, "completed") and reason not in _STOP_REASONS:
        raise TransientError(f"the model's server did not finish its reply ({reason or status})")
    if not (items or reason or (reply.get("usage") or {}).get("output_tokens")):
        raise TransientError("the model's server sent an empty reply")
    messages = [item for item in items if item["type"] == "message"]
    # A model's running commentary is not part of its answer.
    final = [item for item in messages if item.get("phase") == "final_answer"] or messages
    thoughts = (
        it
        for item in items
        if item["type"] == "reasoning"
        for it in item.get("summary") or item.get("content") or ()
    )
    refusals = [part["refusal"] for item in messages for part in item["content"] if part["type"] == "refusal"]
    # These want a person's consent, which nobody is here to give.
    refusals += [
        it.get("message") or it["id"] for item in items for it in item.get("pending_safety_checks") or ()
    ]
    text = "\n\n".join("".join(part.get("text", "") for part in item["content"]) for item in final)
    return AgentStep(
        content=encodable(text) or None,
        reasoning="\n\n".join(thought["text"] for thought in thoughts) or None,
        tool_calls=[call for item in items if (call := call_of(item))],
        finish_reason=reason or status,
        stop_reason="refusal" if refusals else _STOP_REASONS.get(reason or ""),
        refusal="\n".join(refusals) or None,
        model=reply.get("model"),
        usage=_usage(reply.get("usage") or {}),
    )


def call_of(item: dict[str, Any]) -> ToolCall | None:
    """Give the call that an item is, if it is one that the client is to make."""
    arguments: dict[str, Any] | str
    match item["type"]:
        case "function_call":
            name, arguments = item["name"], parse_arguments(item["arguments"])
        case "custom_tool_call":
            name, arguments = item["name"], {"input": item["input"]}
        case "shell_call" | "local_shell_call":
            name, arguments = "shell", item["action"]
        case "apply_patch_call":
            name, arguments = "apply_patch", item["operation"]
        case "computer_call":
            name, arguments = "computer", {"actions": item.get("actions") or [item["action"]]}
        case _:
            return None
    return ToolCall(id=item["call_id"], name=name, arguments=arguments)


def _usage(usage: dict[str, Any]) -> Usage:
    details = usage.get("input_tokens_details") or {}
    return Usage(
        prompt_tokens=usage.get("input_tokens"),
        completion_tokens=usage.get("output_tokens"),
        cached_tokens=details.get("cached_tokens"),
        cache_write_tokens=details.get("cache_write_tokens"),
    )
