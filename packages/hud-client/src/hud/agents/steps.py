"""The steps of a model's conversation: its turns, what they used, and the tools that they called."""

import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SerializerFunctionWrapHandler, field_serializer

from hud.agents.prompt import Content, TextContent
from hud.agents.shared_prompt import LEAST_TOKENS, PromptCopy, SharedPrompt
from hud.agents.trace import Record, Step, Trace

# Keys in a step's `extra`: the number of the harness's conversation that it is in, and in the first step of a
# fork, the id of the last step that this has in common with another.
THREAD, FORKS_FROM = "thread", "forks_from"


class Usage(Record):
    """The tokens and money that calls to a model used. None means unknown.

    Attributes:
        prompt_tokens: The tokens sent, with those that were read from or written to a cache.
        completion_tokens: The tokens that the model produced.
        cached_tokens: The prompt tokens that were read from a cache.
        cache_write_tokens: The prompt tokens that were written to a cache.
        cost_usd: The cost, in US dollars.
        llm_call_count: The number of calls.
        unpriced_calls: In a total that has a cost, how many calls that leaves out.
    """

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost_usd: float | None = None
    llm_call_count: int | None = None
    # In a total that has a cost, the calls which that leaves out.
    unpriced_calls: int | None = None

    @classmethod
    def total(cls, parts: Iterable["Usage | None"]) -> Self | None:
        """Add up usages, each field over the parts that know it. Return None if every part is None."""
        known = [vars(part) for part in parts if part is not None]
        if not known:
            return None
        columns = {name: [it[name] for it in known if it[name] is not None] for name in cls.model_fields}
        if columns["cost_usd"]:
            columns["unpriced_calls"] += [it["llm_call_count"] or 1 for it in known if it["cost_usd"] is None]
        return cls(**{name: sum(values) for name, values in columns.items() if values})


class Sample(Record):
    """One turn's tokens, exactly as the model's server gave them.

    Attributes:
        prompt_token_ids: The tokens that the model read. Turns of one trace share the memory of a common
            start, so each reading may give a new list.
        prompt_chunks: The prompt in parts, for a custom agent to fill in. The built-in agents leave it None.
        output_token_ids: The tokens that it produced.
        output_logprobs: The log-probability of each of those.
    """

    prompt_token_ids: list[int] = Field(default_factory=list)
    prompt_chunks: list[dict[str, Any]] | None = None
    output_token_ids: list[int] = Field(default_factory=list)
    output_logprobs: list[float] = Field(default_factory=list)

    if not TYPE_CHECKING:  # A type checker would take any name for a field.

        def __getattribute__(self, name: str) -> Any:
            value = object.__getattribute__(self, name)
            return PromptCopy(value, vars(self)) if type(value) is SharedPrompt else value

        def __iter__(self) -> Any:
            return ((name, getattr(self, name, value)) for name, value in super().__iter__())

    @field_serializer("prompt_token_ids", mode="wrap")
    def _whole(self, tokens: Any, dump: SerializerFunctionWrapHandler) -> list[int]:
        dumped: list[int] = dump(list(tokens) if isinstance(tokens, SharedPrompt) else tokens)
        return dumped


class _Exchange(BaseModel):
    """The base of a tool's call and its result."""

    # From attributes, so that the `mcp` package's own objects are accepted.
    model_config = ConfigDict(defer_build=True, from_attributes=True)


class ToolCall(_Exchange):
    """A model's call of a tool.

    Attributes:
        id: The id that pairs it with its result, by default a random one.
        name: The tool's name.
        arguments: The arguments, or the model's own text when that is not a JSON object.
    """

    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    name: str
    arguments: dict[str, Any] | str | None = None


class ToolResult(_Exchange):
    """What a tool gave back to the model.

    Attributes:
        content: The blocks of text and images.
        structuredContent: The result as data, if the tool gives that.
        isError: Whether the call failed.
        call_id: The id of the call that it answers.
    """

    content: list[Content] = Field(default_factory=list)
    structuredContent: Any = None
    isError: bool = False
    call_id: str | None = None

    @property
    def text(self) -> str:
        """The text blocks, one to a line."""
        return "\n".join(block.text for block in self.content if isinstance(block, TextContent))


class Citation(Record):
    """A source that a model's turn cites, and where in its content, for a custom agent to fill in."""

    type: str = "citation"
    text: str = ""
    source: str = ""
    title: str | None = None
    start_index: int | None = None
    end_index: int | None = None


class AgentStep(Step):
    """A step that records one turn of a model.

    Attributes:
        content: The text that it wrote.
        reasoning: Its reasoning, where the provider shows that.
        tool_calls: The tools that it called.
        done: Whether this turn ended the run.
        finish_reason: Why the turn ended, in its provider's words.
        stop_reason: Why it ended abnormally, in this SDK's words, such as `length` or `refusal`.
        refusal: The explanation of a refusal.
        raw: The provider's reply, for a custom agent to fill in.
        model: The model that answered.
        usage: Its tokens and cost.
        sample: Its token ids, for training.
        citations: The sources that it cites, for a custom agent to fill in.
    """

    source: Literal["agent"] = "agent"
    content: str | None = None
    reasoning: str | None = None
    tool_calls: list[ToolCall] = Field(default_factory=list)
    done: bool = False
    finish_reason: str | None = None
    stop_reason: str | None = None
    refusal: str | None = None
    raw: Any = None
    model: str | None = None
    usage: Usage | None = None
    sample: Sample | None = None
    # Left out of a dump while it is empty, so that earlier releases can read the step.
    citations: list[Citation] = Field(default_factory=list, exclude_if=lambda given: not given)

    def _follow(self, earlier: Sequence[Step]) -> None:
        fields = vars(self.sample) if isinstance(self.sample, Sample) else {}
        if isinstance(tokens := fields.get("prompt_token_ids"), list) and len(tokens) >= LEAST_TOKENS:
            latest = next(filter(None, map(shared_prompt_of, reversed(earlier))), None)
            with suppress(OverflowError, TypeError):
                fields["prompt_token_ids"] = SharedPrompt.after(latest, tokens)


def shared_prompt_of(step: Step) -> SharedPrompt | None:
    """Give a turn's prompt in the form that later turns share, if it has that."""
    if isinstance(step, AgentStep) and isinstance(step.sample, Sample):
        return prompt if isinstance(prompt := vars(step.sample)["prompt_token_ids"], SharedPrompt) else None
    return None


class SubagentStep(Step):
    """A step that records the work of another agent, whose own trace is `subagent`."""

    source: Literal["subagent"] = "subagent"
    subagent: Trace


class ToolStep(Step):
    """A step that records one `call` of a tool and its `result`, which is None if it was cut short.

    `extra["points"]` has where a pointer acted, as [x, y] in 0 to 1 of the screen.
    """

    source: Literal["tool"] = "tool"
    call: ToolCall | None = None
    result: ToolResult | None = None
