"""What a tool is, and what it gives back."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from hud.agents.prompt import ImageContent, TextContent
from hud.agents.steps import ToolCall, ToolResult


class ToolError(Exception):
    """The model asked for something that can't be done. It is told so, and goes on."""


class Arguments(BaseModel):
    """A subclass's docstring and fields are what the model reads about its tool."""

    model_config = ConfigDict(
        extra="forbid", defer_build=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


A = TypeVar("A", bound=Arguments)


@dataclass
class Output:
    """What a tool gives back.

    `data` is for an adapter's native result, and `points` are where a pointer acted, from 0 to 1.
    """

    text: str = ""
    images: list[ImageContent] = field(default_factory=list)
    is_error: bool = False
    data: Any = None
    points: list[list[float]] = field(default_factory=list)

    def result(self, call: ToolCall) -> ToolResult:
        # Providers refuse a result with nothing in it.
        text = self.text if self.text.strip() else "" if self.images else "(no output)"
        texts = [TextContent(text=text)] if text else []
        return ToolResult(
            content=[*texts, *self.images],
            structuredContent=self.data,
            isError=self.is_error,
            call_id=call.id,
        )


def failed(message: str) -> Output:
    return Output(message, is_error=True)


@dataclass(frozen=True)
class Tool:
    """A tool that a model can call.

    `native` declares it to a provider that knows it already, and several tools may share one declaration.
    Tools with the same `sequence` act on one screen, so once one fails the turn's later ones are not run.
    `close` ends what the tool keeps running between calls. `capability` names what it acts on, and `memory`
    is what it passes on to a branch.
    """

    name: str
    description: str
    parameters: dict[str, Any]
    run: Callable[[dict[str, Any]], Awaitable[Output]]
    native: dict[str, Any] | None = None
    sequence: str | None = None
    close: Callable[[], Awaitable[None]] | None = None
    capability: str = ""
    memory: "Memory | None" = None


class Memory(Protocol):
    """What a tool remembers between calls, as text that another of its kind can take."""

    remembered: str | None


def tool(name: str, kind: type[A], run: Callable[[A], Awaitable[Output]], **fields: Any) -> Tool:
    """Make a tool whose schema, checks and default description come from the `Arguments` class `kind`."""

    async def checked(arguments: dict[str, Any]) -> Output:
        return await run(parse(kind, arguments))

    description = fields.pop("description", None) or inspect.cleandoc(kind.__doc__ or "")
    return Tool(name, description, _schema_of(kind), checked, **fields)


def parse(kind: type[A], arguments: dict[str, Any]) -> A:
    """Validate a call's arguments, or raise `ToolError`.

    A null counts as left out, as models often mean it.
    """
    try:
        return kind.model_validate({key: value for key, value in arguments.items() if value is not None})
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in error.errors()[:5])
        raise ToolError("Invalid arguments. " + "; ".join(problems)) from None


def required(value: Any, name: str, action: str) -> Any:
    if value is None:
        raise ToolError(f"{action} needs `{name}`.")
    return value


@cache
def _schema_of(kind: type[Arguments]) -> dict[str, Any]:
    """Return a schema without titles, defaults and unions with null, which small models trip over."""
    schema = kind.model_json_schema()
    properties = {}
    for name, fields in schema["properties"].items():
        choices = [choice for choice in fields.pop("anyOf", [{}]) if choice != {"type": "null"}]
        fields |= choices[0] if len(choices) == 1 else {"anyOf": choices}
        properties[name] = {key: value for key, value in fields.items() if key not in ("title", "default")}
    definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
    return {"type": "object", "properties": properties, "required": schema.get("required", []), **definitions}
