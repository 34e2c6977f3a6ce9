"""Reading a reply of the Messages API."""

from typing import Any

from hud.agents.blocks import encodable
from hud.agents.loop.failures import TransientError
from hud.agents.loop.tool_agent import parse_arguments
from hud.agents.steps import AgentStep, ToolCall, Usage

_STOP_REASONS = {
    "max_tokens": "length",
    "refusal": "refusal",
    "model_context_window_exceeded": "context_full",
}


class MessageStream:
    """A streamed reply. The SDK's helper would complete broken JSON, and accept a stream that was cut."""

    def __init__(self) -> None:
        self._message: dict[str, Any] = {}
        self._deltas: dict[tuple[int, str], list[str]] = {}
        self._is_whole = False

    def add(self, event: dict[str, Any]) -> None:
        message = self._message
        match event:
            case {"type": "message_start", "message": start}:
                message |= start
            case {"type": "content_block_start", "content_block": block}:
                message["content"].append({key: value for key, value in block.items() if value is not None})
            case {"type": "content_block_delta", "index": index, "delta": delta}:
                for field in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                    self._deltas.setdefault((index, field), []).append(delta[field])
            case {"type": "message_delta", "delta": delta}:
                message |= delta
                usage = event.get("usage") or {}
                message["usage"] |= {key: value for key, value in usage.items() if value is not None}
            case {"type": "message_stop"}:
                self._is_whole = True

    def reply(self) -> dict[str, Any]:
        """Give the message, in which a call's `input` may be text, or raise `TransientError`."""
        if not (self._is_whole and self._message.get("stop_reason")):
            raise TransientError("the model's server sent an empty or unfinished reply")
        for (index, field), pieces in self._deltas.items():
            block = self._message["content"][index]
            if field == "partial_json":
                block["input"] = "".join(pieces)
            else:
                block[field] = block.get(field, "") + "".join(pieces)
        return self._message


def step_of(reply: dict[str, Any]) -> AgentStep:
    """Give the turn, or raise `TransientError`. Each call's `input` in the reply becomes an object."""
    reason, blocks, calls = reply["stop_reason"], reply["content"], []
    if reason == "schema_enforcement_failed":
        raise TransientError("the model's server could not enforce a schema")
    for block in blocks:
        if block["type"] == "tool_use":
            calls.append(call := _call(block))
            block["input"] = {} if isinstance(call.arguments, str) else parse_arguments(block["input"])
    if reason == "tool_use" and not calls:
        raise TransientError("the model's server said that the model called a tool, but sent no call")
    texts = (it["text"] for it in blocks if it["type"] == "text" and it["text"].strip())
    return AgentStep(
        content=encodable("".join(texts)) or None,
        reasoning="\n\n".join(filter(None, (it.get("thinking") for it in blocks))) or None,
        tool_calls=calls,
        finish_reason=reason,
        stop_reason=_STOP_REASONS.get(reason),
        refusal=(reply.get("stop_details") or {}).get("explanation") if reason == "refusal" else None,
        model=reply.get("model"),
        usage=_usage(reply["usage"]),
    )


def _call(block: dict[str, Any]) -> ToolCall:
    name, arguments = block["name"], parse_arguments(block["input"])
    if toolset := block.get("toolset_name"):
        name, arguments = (
            toolset,
            _member_arguments(name, arguments) if isinstance(arguments, dict) else arguments,
        )
    return ToolCall(id=block["id"], name=name, arguments=arguments)


def _usage(usage: dict[str, Any]) -> Usage:
    read, written = usage.get("cache_read_input_tokens"), usage.get("cache_creation_input_tokens")
    return Usage(
        prompt_tokens=(usage.get("input_tokens") or 0) + (read or 0) + (written or 0),
        completion_tokens=usage.get("output_tokens"),
        cached_tokens=read,
        cache_write_tokens=written,
    )


def _member_arguments(member: str, given: dict[str, Any]) -> dict[str, Any]:
    """Turn a call of a toolset's member into the arguments of our one tool for that toolset."""
    arguments = {"action": member, **given}
    for theirs, ours in (("target", "coordinate"), ("from", "start_coordinate")):
        match arguments.pop(theirs, None):
            case {"ref": ref}:
                arguments["ref"] = ref
            case {"x": x, "y": y}:
                arguments[ours] = [x, y]
    if "modifiers" in arguments:
        arguments["text"] = arguments.pop("modifiers")
    return arguments
