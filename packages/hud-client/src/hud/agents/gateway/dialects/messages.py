"""Anthropic's Messages API."""

import json
import uuid
from collections.abc import Iterator

from hud.agents.adapters.messages_reply import MessageStream
from hud.agents.gateway.dialects.base import (
    Data,
    Dialect,
    Gatherer,
    call_part,
    function_tool,
    image_part,
    parts_of,
    text_part,
)
from hud.agents.gateway.dialects.chat import THOUGHT_FIELDS
from hud.agents.steps import AgentStep, Usage

_FIELDS = """
    cache_control container context_management max_tokens mcp_servers messages output_config output_format
    stop_sequences stream system temperature thinking tool_choice tools top_k top_p
"""
_AS_IN_CHAT = {name: name for name in ("max_tokens", "temperature", "top_k", "top_p")} | {
    "stop_sequences": "stop"
}
_STOPS = {"length": "max_tokens", "context_full": "model_context_window_exceeded", "refusal": "refusal"}
# Claude Code's note to Anthropic. It changes from call to call, which would split a run's token samples.
_BILLING = "x-anthropic-billing-header:"


class Messages(Dialect):
    """The API of Claude Code."""

    name, path, limit_field = "messages", "/messages", "max_tokens"
    fields = frozenset(_FIELDS.split())

    def as_chat(self, body: Data) -> Data:
        system = [it for it in _parts(body.get("system")) if not it.get("text", "").startswith(_BILLING)]
        messages = [{"role": "system", "content": system}] if system else []
        for message in body["messages"]:
            messages += _converted(message["role"], parts_of(message["content"]))
        chat = {"messages": messages} | {ours: body[it] for it, ours in _AS_IN_CHAT.items() if it in body}
        functions = [it for it in body.get("tools") or () if "input_schema" in it]
        if functions:
            chat["tools"] = [
                function_tool(it["name"], it.get("description"), it["input_schema"]) for it in functions
            ]
            match choice := body.get("tool_choice") or {}:
                case {"type": "tool", "name": name}:
                    chat["tool_choice"] = {"type": "function", "function": {"name": name}}
                case {"type": "any" | "none" as kind}:
                    chat["tool_choice"] = "required" if kind == "any" else kind
            if choice.get("disable_parallel_tool_use"):
                chat["parallel_tool_calls"] = False
        if form := (body.get("output_config") or {}).get("format") or body.get("output_format"):
            chat["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "reply", "schema": form["schema"]},
            }
        return chat

    def translate(self, step: AgentStep, thoughts: str, body: Data) -> Data:
        blocks: list[Data] = []
        # A client that has not asked for thinking may take the first block for the text.
        if step.reasoning and (body.get("thinking") or {}).get("type", "disabled") != "disabled":
            blocks.append({"type": "thinking", "thinking": step.reasoning, "signature": thoughts})
        if (text := step.content or step.refusal) or not step.tool_calls:
            blocks.append(text_part(text or ""))
        for call in step.tool_calls:
            given = {"malformed": call.arguments} if isinstance(call.arguments, str) else call.arguments
            blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": given or {}})
        usage = step.usage or Usage()
        return {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": body.get("model") or step.model,
            "content": blocks,
            "stop_reason": _STOPS.get(step.stop_reason or "", "tool_use" if step.tool_calls else "end_turn"),
            "stop_sequence": None,
            "usage": {
                "input_tokens": max((usage.prompt_tokens or 0) - (usage.cached_tokens or 0), 0),
                "cache_read_input_tokens": usage.cached_tokens or 0,
                "output_tokens": usage.completion_tokens or 0,
            },
        }

    def events_of(self, reply: Data, body: Data) -> Iterator[Data]:
        yield {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}
        for index, block in enumerate(reply["content"]):
            kind, empty, deltas = block["type"], dict[str, object](), list[Data]()
            if kind == "tool_use":
                empty = {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
            elif kind in ("text", "thinking"):
                empty = dict.fromkeys([kind] if kind == "text" else [kind, "signature"], "")
                deltas = [{"type": f"{it}_delta", it: block.get(it, "")} for it in empty]
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            yield from ({"type": "content_block_delta", "index": index, "delta": it} for it in deltas)
            yield {"type": "content_block_stop", "index": index}
        ending = {name: reply.get(name) for name in ("stop_reason", "stop_sequence")}
        yield {"type": "message_delta", "delta": ending, "usage": reply["usage"]}
        yield {"type": "message_stop"}

    def gatherer(self) -> Gatherer:
        return MessageStream()

    def is_ending(self, event: Data) -> bool:
        return event.get("type") == "message_delta"

    def greeting(self) -> Data:
        return {
            "messages": [{"role": "user", "content": [text_part("Say hi.")]}],
            "max_tokens": 16,
            "stream": True,
        }

    def error(self, message: str, *, is_full: bool = False) -> Data:
        text = f"prompt is too long: {message}" if is_full else message
        return {"type": "error", "error": {"type": "invalid_request_error", "message": text}}


def _converted(role: str, blocks: list[Data]) -> Iterator[Data]:
    message: Data = {"role": role, "content": _parts(blocks)}
    for block in blocks:
        if block["type"] == "tool_result":
            result = {
                "role": "tool",
                "tool_call_id": block["tool_use_id"],
                "content": _parts(block.get("content")),
            }
            yield result | {"is_error": bool(block.get("is_error"))}
        elif block["type"] == "tool_use":
            message.setdefault("tool_calls", []).append(call_part(block["id"], block["name"], block["input"]))
        elif block["type"] == "thinking" and block["thinking"]:
            field = block["signature"] if block.get("signature") in THOUGHT_FIELDS else THOUGHT_FIELDS[0]
            message[field] = message.get(field, "") + block["thinking"]
    if message["content"] or role == "assistant":
        yield message


def _parts(content: object) -> list[Data]:
    parts = []
    for block in parts_of(content):
        match block:
            case {"type": "text", "text": str(text)} | {"source": {"type": "text", "data": str(text)}}:
                parts.append(text_part(text))
            case {"type": "image", "source": {"media_type": kind, "data": data}}:
                parts.append(image_part(f"data:{kind};base64,{data}"))
            case {"type": "image", "source": {"url": url}}:
                parts.append(image_part(url))
            case {"type": "document"}:
                parts.append(text_part("[a document]"))
            case {"type": "tool_reference", "tool_name": name}:
                parts.append(text_part(f"The tool {name} can be called."))
    return parts


MESSAGES = Messages()
