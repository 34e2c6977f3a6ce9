"""A trace's steps as rows, and a trace that reads them only when asked."""

import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from hud.agents.steps import AgentStep
from hud.agents.trace import Step, Trace
from hud.eval.store.prompts import Prompts
from hud.eval.store.values import decode

_STEPS = "SELECT number, type, step FROM steps WHERE attempt = ? ORDER BY number"
_AT_HAND = frozenset({"content", "status", "stop_reason", "trace_id", "is_error", "is_truncated"})


class ForeignStep(Step):
    """A step whose class this process lacks, or no longer fits. Its own fields are plain data."""

    model_config = ConfigDict(extra="allow")


def type_name(kind: type) -> str | None:
    return None if kind is Step else f"{kind.__module__}:{kind.__qualname__}"


def build_step(name: str | None, fields: Any) -> Step:
    """Make a step from its stored fields.

    Only imported classes are used: a job never chooses code to load.
    """
    if not isinstance(fields, dict):
        return Step(source="system", extra={"value": fields})
    known = [Step] if name is None else [kind for kind in _subclasses(Step) if type_name(kind) == name]
    for kind in (*known[-1:], ForeignStep):
        try:
            return kind.model_validate(fields)
        except Exception:  # A user's validator may raise anything.
            continue
    return ForeignStep.model_construct(**fields)


def read_steps(db: sqlite3.Connection, folder: Path, attempt: int) -> list[Step]:
    rows = db.execute(_STEPS, (attempt,))
    prompts = Prompts()
    return [stored_step(name, decode(text, folder), number, prompts) for number, name, text in rows]


def stored_step(name: str | None, fields: Any, number: int, prompts: Prompts) -> Step:
    """Do as `build_step` does, for a step whose prompt may begin as an earlier one's."""
    prompt, step = prompts.take(fields, number), build_step(name, fields)
    if prompt is not None:
        if isinstance(step, AgentStep) and step.sample:
            vars(step.sample)["prompt_token_ids"] = prompt
        else:
            fields["sample"]["prompt_token_ids"] = list(prompt)
            return build_step(name, fields)
    return step


def plain_steps(db: sqlite3.Connection, folder: Path, attempt: int) -> Iterator[Any]:
    """Yield an attempt's steps as plain data, but with a `SharedPrompt` for each long prompt."""
    prompts = Prompts()
    for number, _, text in db.execute(_STEPS, (attempt,)):
        if (prompt := prompts.take(fields := decode(text, folder), number)) is not None:
            fields["sample"]["prompt_token_ids"] = prompt
        yield fields


def make_lazy(trace: Trace, load: Callable[[], dict[str, Any]]) -> None:
    """Drop the steps. `load` gives the fields to put back when anything but the outcome is used."""
    vars(trace)["steps"] = load
    object.__setattr__(trace, "__class__", _LazyTrace)


class _LazyTrace(Trace):
    """A trace whose steps are unread. It becomes a plain `Trace` on use, as in dumping or comparing."""

    def __getattribute__(self, name: str) -> Any:
        if name not in _AT_HAND:
            fields = object.__getattribute__(self, "__dict__")
            if callable(load := fields["steps"]):  # Another thread may have come first.
                fields.update(load())
            object.__setattr__(self, "__class__", Trace)
        return object.__getattribute__(self, name)


def _subclasses(kind: type[Step]) -> Iterator[type[Step]]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
