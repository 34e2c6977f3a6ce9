"""The agent's answer, as a template with `returns=` receives it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from hud.environment.arguments import first_problem

T = TypeVar("T")

# A word after the backticks is the language, unless it is all that the fence holds.
_OPENING = re.compile(r"`{3,}(?:[A-Za-z][\w+-]*+(?!\s*`))?\s*")
_CLOSING = re.compile(r"\s*`{3,}")
_MAX_FENCES = 256


class Answer(BaseModel, Generic[T]):
    """The agent's answer, as a template with `returns=T` receives it.

    Attributes:
        content: The parsed `T`, or the raw text if parsing failed.
        raw: The text that the agent gave.
        error: Why parsing failed, or None.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True, defer_build=True)

    content: T | str
    raw: str = ""
    error: str | None = None


def parse_answer(answer: Any, adapter: TypeAdapter[Any]) -> Answer[Any]:
    """Parse an answer, or a code block in it. This never raises, since a bad answer must be graded too."""
    if answer is None:
        return Answer(content="", raw="", error="the agent gave no answer")
    raw = answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
    if adapter.core_schema["type"] == "str" and len(adapter.core_schema) == 1:
        return Answer(content=raw, raw=raw)
    # A model that reasons in several code blocks gives its answer in the last.
    fenced = list(_fenced_json(raw))[::-1]
    attempts = [(adapter.validate_json, text) for text in (raw, *fenced)]
    problems = []
    for validate, text in (*attempts, (adapter.validate_python, raw.strip())):
        try:
            return Answer(content=validate(text), raw=raw)
        except ValidationError as error:
            problems.append(first_problem(error))
        except Exception as error:  # An author's validator met a value that it didn't expect.
            problems.append(f"{type(error).__name__}: {error}")
    return Answer(content=raw, raw=raw, error=problems[1 if fenced else 0])


def _fenced_json(text: str) -> Iterator[str]:
    """The parser finds where each value ends, since its strings may hold backticks of their own."""
    at = 0
    for _ in range(_MAX_FENCES):
        if not (opening := _OPENING.search(text, at)):
            return
        at = opening.start() + 3
        with suppress(ValueError, RecursionError):
            end = json.JSONDecoder().raw_decode(text, opening.end())[1]
            if closing := _CLOSING.match(text, end):
                at = closing.end()
                yield text[opening.end() : end]
