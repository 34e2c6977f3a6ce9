"""What the gateway must know of an API. Chat Completions is the one that the others are translated into."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Protocol, TypeAlias

from hud.agents.steps import AgentStep

Data: TypeAlias = dict[str, Any]


class Gatherer(Protocol):
    """Makes a whole reply of a stream's events."""

    def add(self, event: Data) -> None: ...

    def reply(self) -> Data:
        """Give it, or raise `TransientError` if the stream was cut short."""
        ...


class Dialect(ABC):
    """One API.

    Attributes:
        name: What `api=` calls it.
        path: Its route, below `/v1`.
        fields: Those of a request that are passed on. Others could choose another model, or another server.
        limit_field: The one that limits a reply's tokens.
    """

    name: ClassVar[str]
    path: ClassVar[str]
    fields: ClassVar[frozenset[str]]
    limit_field: ClassVar[str]

    @abstractmethod
    def as_chat(self, body: Data) -> Data:
        """Give a request as one of Chat Completions, whose tool messages may have images and `is_error`.

        Raises:
            ValueError: It can't be served. One that is malformed may raise `LookupError` or the like.
        """

    @abstractmethod
    def translate(self, step: AgentStep, thoughts: str, body: Data) -> Data:
        """Give a turn as the reply to a request. `thoughts` names the field that its reasoning came in."""

    @abstractmethod
    def events_of(self, reply: Data, body: Data) -> Iterator[Data]:
        """Give a whole reply as the events of a stream."""

    @abstractmethod
    def gatherer(self) -> Gatherer: ...

    @abstractmethod
    def is_ending(self, event: Data) -> bool:
        """Whether a client may take this event for the end of a reply."""

    @abstractmethod
    def greeting(self) -> Data:
        """Give a small request that any server takes."""

    def error(self, message: str, *, is_full: bool = False) -> Data:
        """Give the body of a refusal. With `is_full`, a harness knows it as that of a full context."""
        code = "context_length_exceeded" if is_full else None
        text = f"This model's maximum context length was exceeded: {message}" if is_full else message
        return {"error": {"message": text, "type": "invalid_request_error", "param": None, "code": code}}

    def stream_of(self, reply: Data, body: Data) -> bytes:
        """Give a whole reply as a stream."""
        events = self.events_of(reply, body)
        return "".join(f"event: {it['type']}\ndata: {json.dumps(it)}\n\n" for it in events).encode()


def text_part(text: str) -> Data:
    return {"type": "text", "text": text}


def image_part(url: str) -> Data:
    return {"type": "image_url", "image_url": {"url": url}}


def call_part(id: str, name: str, arguments: object) -> Data:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {"id": id, "type": "function", "function": {"name": name, "arguments": text}}


def function_tool(name: str, description: str | None, parameters: Data | None) -> Data:
    schema = {"type": "object", "properties": {}} | (parameters or {})
    return {
        "type": "function",
        "function": {"name": name, "description": description or "", "parameters": schema},
    }


def parts_of(content: Any) -> list[Data]:
    """Give a message's content as a list."""
    return [text_part(content)] if isinstance(content, str) else list(content or ())


def text_of(content: Any) -> str:
    """Give all the text of a message's content."""
    return "\n\n".join(it["text"] for it in parts_of(content) if it["type"] == "text")
