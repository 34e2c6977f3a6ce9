"""Chat Completions."""

import json
from collections.abc import Iterator
from typing import Any

from hud.agents.gateway.dialects.base import Data, Dialect, Gatherer, parts_of, text_of
from hud.agents.loop.failures import TransientError
from hud.agents.loop.tool_agent import parse_arguments
from hud.agents.steps import AgentStep

THOUGHT_FIELDS = ("reasoning_content", "reasoning")
SYSTEM = ("system", "developer")

_FIELDS = """
    frequency_penalty logit_bias logprobs max_completion_tokens max_tokens messages parallel_tool_calls
    presence_penalty prompt_cache_key reasoning_effort response_format seed stop stream stream_options
    temperature tool_choice tools top_logprobs top_p verbosity web_search_options functions function_call
    chat_template_kwargs min_p reasoning repetition_penalty return_token_ids structured_outputs thinking top_k
"""


class Chat(Dialect):
    """The API that open models' servers have."""

    name, path, limit_field = "chat", "/chat/completions", "max_tokens"
    fields = frozenset(_FIELDS.split())

    def as_chat(self, body: Data) -> Data:
        if body.get("n") not in (None, 1):
            raise ValueError("a call has one completion, so n must be 1")
        return body

    def translate(self, step: AgentStep, thoughts: str, body: Data) -> Data:
        raise AssertionError("every other API is translated into this one")

    def events_of(self, reply: Data, body: Data) -> Iterator[Data]:
        (choice,), usage = reply["choices"], reply.get("usage")
        delta = {"role": "assistant", **choice["message"]}
        if calls := delta.pop("tool_calls", None):
            delta["tool_calls"] = [{"index": index, **it} for index, it in enumerate(calls)]
        head = {name: reply.get(name) for name in ("id", "created", "model")} | {
            "object": "chat.completion.chunk"
        }
        first = {"index": 0, "delta": delta, "logprobs": choice.get("logprobs"), "finish_reason": None}
        yield head | {"choices": [first]}
        yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice.get("finish_reason")}]}
        if usage and wants_usage(body):
            yield head | {"choices": [], "usage": usage}

    def stream_of(self, reply: Data, body: Data) -> bytes:
        return "".join(
            f"data: {it}\n\n" for it in (*map(json.dumps, self.events_of(reply, body)), "[DONE]")
        ).encode()

    def gatherer(self) -> Gatherer:
        return _Chunks()

    def is_ending(self, event: Data) -> bool:
        return any(it.get("finish_reason") for it in event.get("choices") or ())

    def greeting(self) -> Data:
        return {"messages": [{"role": "user", "content": "Say hi."}]}


def wants_usage(body: Data) -> bool:
    """Whether a client expects the last chunk of a stream, which has no choices."""
    return bool((body.get("stream_options") or {}).get("include_usage"))


def for_any_template(messages: list[Data]) -> list[Data]:
    """Lay translated messages out so that the strictest chat template takes them.

    The system's come first, a tool's holds only text, and no two of the user's are next to each other.
    """
    laid_out: list[Data] = []
    pictures: list[Data] = []

    def add(role: str, parts: list[Data]) -> None:
        if laid_out and laid_out[-1]["role"] == role:
            laid_out[-1]["content"] += parts
        elif parts:
            laid_out.append({"role": role, "content": list(parts)})

    for message in messages:
        role, parts = message["role"], parts_of(message.get("content"))
        if role == "tool":
            pictures += (it for it in parts if it["type"] != "text")
            text = ("Error: " if message.get("is_error") else "") + text_of(parts)
            laid_out.append({"role": role, "tool_call_id": message["tool_call_id"], "content": text})
            continue
        add("user", pictures)
        pictures.clear()
        if role == "assistant":
            laid_out.append(message | {"content": text_of(parts)} | _readable_calls(message))
        else:
            is_opening = role in SYSTEM and all(it["role"] == "system" for it in laid_out)
            add("system" if is_opening else "user", parts)
    add("user", pictures)
    for message in laid_out:
        if isinstance(parts := message["content"], list) and all(it["type"] == "text" for it in parts):
            message["content"] = text_of(parts)
    return laid_out


def _readable_calls(message: Data) -> Data:
    """Servers parse earlier calls, and would refuse a request in which the model had made a malformed one."""
    calls = []
    for call in message.get("tool_calls") or ():
        text = call["function"]["arguments"] or "{}"
        text = json.dumps({"malformed": text}) if isinstance(parse_arguments(text), str) else text
        calls.append(call | {"function": call["function"] | {"arguments": text}})
    return {"tool_calls": calls} if calls else {}


class _Chunks:
    def __init__(self) -> None:
        self._reply: Data = {}
        self._choice: Data = {}
        self._texts: dict[str, list[str]] = {}
        self._calls: dict[Any, Data] = {}

    def add(self, event: Data) -> None:
        self._reply |= {name: value for name, value in event.items() if value}
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            for name in ("content", "refusal", *THOUGHT_FIELDS):
                if text := delta.get(name):
                    self._texts.setdefault(name, []).append(text if isinstance(text, str) else text_of(text))
            for piece in delta.get("tool_calls") or ():
                call = self._calls.setdefault(
                    piece.get("index", piece.get("id")),
                    {"type": "function", "function": {"name": "", "arguments": ""}},
                )
                call["id"], given = call.get("id") or piece.get("id"), piece.get("function") or {}
                call["function"]["name"] = call["function"]["name"] or given.get("name") or ""
                call["function"]["arguments"] += given.get("arguments") or ""
            for name in ("token_ids", "response_token_ids"):
                self._choice.setdefault(name, []).extend(choice.get(name) or ())
            tokens = (choice.get("logprobs") or {}).get("content") or ()
            self._choice.setdefault("logprobs", {"content": []})["content"] += tokens
            self._choice |= {it: choice[it] for it in ("finish_reason", "prompt_token_ids") if choice.get(it)}

    def reply(self) -> Data:
        if not self._choice.get("finish_reason"):
            raise TransientError("the model's server sent an empty or unfinished reply")
        message: Data = {"role": "assistant", "content": ""}
        message |= {name: "".join(pieces) for name, pieces in self._texts.items()}
        message |= {"tool_calls": list(self._calls.values())} if self._calls else {}
        choice = {"index": 0, "message": message, **self._choice}
        return self._reply | {"object": "chat.completion", "choices": [choice]}


CHAT = Chat()
