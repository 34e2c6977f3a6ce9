"""OpenAI's Responses API."""

import json
import time
import uuid
from collections.abc import Iterator
from typing import Any

from hud.agents.adapters.responses_reply import call_of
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
from hud.agents.loop.failures import TransientError
from hud.agents.steps import AgentStep, ToolCall, Usage

_FIELDS = """
    context_management include input instructions max_output_tokens max_tool_calls parallel_tool_calls
    prompt_cache_key reasoning store stream stream_options temperature text tool_choice tools top_logprobs
    top_p truncation
"""
_AS_IN_CHAT = {"temperature": "temperature", "top_p": "top_p", "max_output_tokens": "max_tokens"}
_STORED = ("previous_response_id", "conversation", "prompt")
_ENDINGS = ("response.completed", "response.incomplete")
_REASONS = {"length": "max_output_tokens", "context_full": "max_output_tokens", "refusal": "content_filter"}
_UNWRITTEN: dict[str, Data] = {"message": {"content": []}, "function_call": {"arguments": ""}}
# A tool that takes free text becomes a function of one argument.
_FREE_TEXT = {"properties": {"input": {"type": "string"}}, "required": ["input"]}


class Responses(Dialect):
    """The API of Codex."""

    name, path, limit_field = "responses", "/responses", "max_output_tokens"
    fields = frozenset(_FIELDS.split())

    def as_chat(self, body: Data) -> Data:
        items = _items(body)
        if any(map(body.get, _STORED)) or any(it.get("type") == "item_reference" for it in items):
            raise ValueError(
                "each request must hold its whole conversation, and refer to nothing that is stored"
            )
        messages = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
        for item in items:
            _add(item, messages)
        chat = {"messages": messages} | {
            ours: body[it] for it, ours in _AS_IN_CHAT.items() if body.get(it) is not None
        }
        if tools := _tools(body):
            chat["tools"] = [
                function_tool(
                    name,
                    it.get("description"),
                    _FREE_TEXT if it["type"] == "custom" else it.get("parameters"),
                )
                for name, it in tools.items()
            ]
            match body.get("tool_choice"):
                case {"name": name}:
                    chat["tool_choice"] = {"type": "function", "function": {"name": name}}
                case "none" | "required" as choice:
                    chat["tool_choice"] = choice
            if body.get("parallel_tool_calls") is False:
                chat["parallel_tool_calls"] = False
        match (body.get("text") or {}).get("format"):
            case {"type": "json_schema", **schema}:
                chat["response_format"] = {"type": "json_schema", "json_schema": schema}
            case {"type": "json_object"} as form:
                chat["response_format"] = form
        return chat

    def translate(self, step: AgentStep, thoughts: str, body: Data) -> Data:
        items: list[Data] = []
        if step.reasoning:
            summary = [{"type": "summary_text", "text": step.reasoning}]
            items.append(
                {"type": "reasoning", "id": _id("rs"), "summary": summary, "encrypted_content": thoughts}
            )
        if (text := step.content or step.refusal) or not step.tool_calls:
            content = [{"type": "output_text", "text": text or "", "annotations": []}]
            items.append(
                {
                    "type": "message",
                    "id": _id("msg"),
                    "role": "assistant",
                    "status": "completed",
                    "content": content,
                }
            )
        tools, usage = _tools(body), step.usage or Usage()
        items += (_call_item(call, tools.get(call.name, {})) for call in step.tool_calls)
        read, written = usage.prompt_tokens or 0, usage.completion_tokens or 0
        reason = _REASONS.get(step.stop_reason or "")
        return {
            "id": _id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "model": step.model,
            "status": "incomplete" if reason else "completed",
            "error": None,
            "incomplete_details": reason and {"reason": reason},
            "output": items,
            "usage": {
                "input_tokens": read,
                "input_tokens_details": {"cached_tokens": usage.cached_tokens or 0},
                "output_tokens": written,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": read + written,
            },
        }

    def events_of(self, reply: Data, body: Data) -> Iterator[Data]:
        return ({**event, "sequence_number": number} for number, event in enumerate(_events(reply)))

    def gatherer(self) -> Gatherer:
        return _Events()

    def is_ending(self, event: Data) -> bool:
        return event.get("type") in _ENDINGS

    def greeting(self) -> Data:
        return {"input": [{"role": "user", "content": "Say hi."}], "max_output_tokens": 16, "store": False}


def _items(body: Data) -> list[Data]:
    given = body["input"]
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def _tools(body: Data) -> dict[str, Data]:
    """Give the tools that a function can stand for, by their names in Chat Completions."""
    found: dict[str, Data] = {}
    added = (it for item in _items(body) for it in item.get("tools") or ())
    for tool in (*(body.get("tools") or ()), *added):
        members = (
            [it | {"namespace": tool["name"]} for it in tool["tools"]]
            if tool["type"] == "namespace"
            else [tool]
        )
        found |= {_name(it): it for it in members if it["type"] in ("function", "custom")}
    return found


def _name(named: Data) -> str:
    space = named.get("namespace") or "functions"
    return str(named["name"] if space == "functions" else f"{space.removesuffix('__')}__{named['name']}")


def _add(item: Data, messages: list[Data]) -> None:
    def turn() -> Data:
        """One turn of the model's is several items."""
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": []})
        return messages[-1]

    kind = item.get("type") or "message"
    if kind == "message" and item["role"] == "assistant":
        turn()["content"] += _parts(item["content"])
    elif kind == "message":
        messages.append({"role": item["role"], "content": _parts(item["content"])})
    elif kind == "reasoning":
        field = (
            item["encrypted_content"]
            if item.get("encrypted_content") in THOUGHT_FIELDS
            else THOUGHT_FIELDS[0]
        )
        if text := "\n\n".join(it["text"] for it in item.get("summary") or item.get("content") or ()):
            turn()[field] = text
    elif kind.endswith("_call_output"):
        messages.append(
            {
                "role": "tool",
                "tool_call_id": item.get("call_id") or item["id"],
                "content": _parts(item.get("output")),
            }
        )
    elif call := call_of(item):
        name = _name(item) if "name" in item else call.name
        turn().setdefault("tool_calls", []).append(
            call_part(call.id, name, item.get("arguments", call.arguments))
        )


def _parts(content: Any) -> list[Data]:
    parts = []
    for part in [content] if isinstance(content, dict) else parts_of(content):
        match part:
            case {"text": str(text)} | {"refusal": str(text)}:
                parts.append(text_part(text))
            case {"image_url": str(url)}:
                parts.append(image_part(url))
            case {"type": "input_file"}:
                parts.append(text_part("[a document]"))
            case _:
                parts.append(text_part(json.dumps(part, ensure_ascii=False)))
    return parts


def _call_item(call: ToolCall, tool: Data) -> Data:
    item = {"id": _id("fc"), "call_id": call.id, "status": "completed", "name": tool.get("name", call.name)}
    item |= {"namespace": tool["namespace"]} if "namespace" in tool else {}
    text = call_part("", "", call.arguments)["function"]["arguments"]
    if tool.get("type") != "custom":
        return item | {"type": "function_call", "arguments": text}
    given = call.arguments.get("input") if isinstance(call.arguments, dict) else None
    return item | {"type": "custom_tool_call", "input": given if isinstance(given, str) else text}


def _events(reply: Data) -> Iterator[Data]:
    yield {
        "type": "response.created",
        "response": reply | {"status": "in_progress", "output": [], "usage": None},
    }
    for index, item in enumerate(reply["output"]):
        place = {"output_index": index, "item_id": item.get("id")}
        empty = _UNWRITTEN.get(item["type"], {})
        yield {"type": "response.output_item.added", "output_index": index, "item": {**item, **empty}}
        if item["type"] == "function_call":
            yield {"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]}
            yield {"type": "response.function_call_arguments.done", **place, "arguments": item["arguments"]}
        for number, part in enumerate(item["content"] if item["type"] == "message" else ()):
            at = place | {"content_index": number}
            yield {"type": "response.content_part.added", **at, "part": part | {"text": ""}}
            if "text" in part:
                yield {"type": "response.output_text.delta", **at, "delta": part["text"], "logprobs": []}
                yield {"type": "response.output_text.done", **at, "text": part["text"], "logprobs": []}
            yield {"type": "response.content_part.done", **at, "part": part}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": _ENDINGS[reply.get("status") == "incomplete"], "response": reply}


def _id(kind: str) -> str:
    return f"{kind}_{uuid.uuid4().hex}"


class _Events:
    def __init__(self) -> None:
        self._items: list[Data] = []
        self._reply: Data | None = None

    def add(self, event: Data) -> None:
        if event.get("type") == "response.output_item.done":
            self._items.append(event["item"])
        elif event.get("type") in _ENDINGS:
            self._reply = event["response"]

    def reply(self) -> Data:
        if self._reply is None:
            raise TransientError("the model's server sent an empty or unfinished reply")
        return self._reply | {"output": self._reply.get("output") or self._items}


RESPONSES = Responses()
