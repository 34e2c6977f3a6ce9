"""The record of what happened in a run."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, SerializeAsAny

from hud.agents.prompt import PromptMessage

T = TypeVar("T")


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


@dataclass
class Author:
    """One call of an agent, with the tasks and threads that it starts.

    Once it is dismissed it can't set its trace's answer, which by then may be that of a later turn.
    """

    trace_id: str | None
    is_dismissed: bool = False


current_author: ContextVar[Author | None] = ContextVar("hud_author", default=None)


class Record(BaseModel):
    """The base of a trace's parts, which refuses unknown fields."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


class TaskCall(Record):
    """The record of a task's start (`setup`), an answer that got another `turn`, or grading (`evaluate`)."""

    phase: Literal["setup", "turn", "evaluate"]
    name: str
    arguments: Any = None
    result: Any = None


class Step(Record):
    """One thing that happened in a run.

    Attributes:
        step_id: Its position in the trace, from 1. Recording the step sets it.
        source: Who or what acted.
        messages: What was said, such as the prompt.
        task_call: The task's start or grading, if the step is one.
        error: What went wrong, if anything.
        started_at: When it began, in ISO 8601.
        ended_at: When it ended, by default when it was recorded.
        extra: Any other data.
    """

    step_id: int | None = None
    source: Literal["user", "agent", "tool", "task", "subagent", "system"]
    messages: list[PromptMessage] = Field(default_factory=list)
    task_call: TaskCall | None = None
    error: str | None = None
    started_at: str | None = None
    ended_at: str | None = None
    extra: dict[str, Any] = Field(default_factory=dict)

    def _follow(self, earlier: Sequence["Step"]) -> None:
        """Share what it can with the steps before it."""


class Trace(Record):
    """The record of one run: its steps, and the agent's answer.

    Attributes:
        steps: What happened, in order.
        content: The agent's answer, which is what gets graded.
        status: How the run ended, or None while it goes on.
        stop_reason: Why the agent stopped, such as `done`, `max_steps` or `timeout`.
        extra: Any other data.
        trace_id: The run's id.
    """

    steps: list[SerializeAsAny[Step]] = Field(default_factory=list)
    content: Any = None
    status: Literal["completed", "error", "cancelled"] | None = None
    stop_reason: str | None = None
    extra: dict[str, Any] = Field(default_factory=dict)
    trace_id: str | None = None

    if not TYPE_CHECKING:  # A type checker would take any name for a field.

        def __setattr__(self, name: str, value: Any) -> None:
            author = current_author.get() if name in ("content", "stop_reason") else None
            if not (author and author.is_dismissed and author.trace_id == self.trace_id):
                super().__setattr__(name, value)

    @property
    def is_error(self) -> bool:
        return self.status == "error"

    @property
    def is_truncated(self) -> bool:
        """Whether a limit stopped the agent."""
        return self.stop_reason not in (None, "done")

    @property
    def error(self) -> str | None:
        """The last error among the steps if the status is `error`, and otherwise None."""
        return self.final(lambda step: step.error) if self.is_error else None

    def record(self, step: Step) -> None:
        """Append a step, number it, and set its `ended_at` if it has none."""
        step.step_id = len(self.steps) + 1
        step.ended_at = step.ended_at or timestamp()
        append_step(self.steps, step)

    def collect(self, get: Callable[[Step], T | None]) -> list[T]:
        """Return what `get` gives for each step, without the Nones."""
        return [value for step in self.steps if (value := get(step)) is not None]

    def final(self, get: Callable[[Step], T | None]) -> T | None:
        """Return the last value of `collect(get)`, or None if there is none."""
        return next((value for step in reversed(self.steps) if (value := get(step)) is not None), None)


def append_step(steps: list[Step], step: Step) -> None:
    """Add a step as it is."""
    if isinstance(step, Step):
        step._follow(steps)  # noqa: SLF001
    steps.append(step)
