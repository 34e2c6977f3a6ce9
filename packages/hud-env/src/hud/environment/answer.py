"""The agent's answer, as a template with `returns=` receives it."""

import json
import re
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from hud.environment.arguments import first_problem

T = TypeVar("T")

_FENCE_LANGUAGE = re.compile(r"\A(?:[A-Za-z][\w+-]*[ \t]*\r?\n(?=\s*\S)|json\b)", re.IGNORECASE)
_MAX_FENCES = 16


class Answer(BaseModel, Generic[T]):
    """`content` is a `T`. When parsing failed it is the raw text, and `error` says why."""

    model_config = ConfigDict(arbitrary_types_allowed=True, defer_build=True)

    content: T | str
    raw: str = ""
    error: str | None = None


def parse_answer(answer: Any, adapter: TypeAdapter[Any]) -> Answer[Any]:
    """Never raises: a bad answer is the agent's doing, and must be graded."""
    if answer is None:
        return Answer(content="", raw="", error="the agent gave no answer")
    raw = answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
    if adapter.core_schema["type"] == "str" and len(adapter.core_schema) == 1:
        return Answer(content=raw, raw=raw)
    # A model that reasons in several code blocks gives its answer in the last.
    fenced = [_FENCE_LANGUAGE.sub("", block) for block in raw.split("```")[1:-1:2][::-1][:_MAX_FENCES]]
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
