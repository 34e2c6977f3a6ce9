"""Rows as JSON: an array, `{"tasks": […]}`, or one object after another, whatever the file's suffix."""

import difflib
import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from pydantic import ValidationError

from hud.environment.arguments import first_problem
from hud.eval.common.errors import TaskFileError
from hud.eval.kinds.rows import kind_of
from hud.eval.task_files.rows import Rows
from hud.protocol.task import Task

# Files that were joined end to end keep their byte order marks.
_GAP = re.compile(r"[\s\ufeff]*")
_SEPARATOR = re.compile(r"[\s,:]*")
_TRAILING_COMMA = re.compile(r",\s*[\]}]")


def values_in(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """Yield each row or record of a file, with the line on which it starts."""
    line, counted = 1, 0
    for offset, value in _Scanner(text, name).rows():
        line += text.count("\n", counted, offset)
        counted = offset
        yield line, value


def rows_of(values: Iterable[tuple[int, Any]], name: str) -> Rows:
    rows = Rows()
    for line, value in values:
        rows.add(to_task(value, place := f"{name}:{line}"), place)
    return rows


def is_record(value: object) -> bool:
    """Whether a value is a data set's plain record, and not a row or a failed attempt at one."""
    if not isinstance(value, dict) or "gym" in value:
        return False
    if not value.keys() >= {"env", "id"}:
        return True
    others = value.keys() - Task.model_fields.keys()
    is_a_slip = (difflib.get_close_matches(key, Task.model_fields, cutoff=0.8) for key in others)
    return "args" not in value and not all(is_a_slip)


def to_task(value: object, place: str) -> Task:
    if not isinstance(value, dict):
        raise TaskFileError(
            f"{place}: a row is an object with 'env' and 'id', or 'prompt' and 'gym', not {value!r:.60}"
        )
    try:
        return Task.model_validate(value)
    except ValidationError as error:
        raise TaskFileError(f"{place}: {_problem_in(value, error)}") from None


def _problem_in(row: dict[str, Any], error: ValidationError) -> str:
    problem = first_problem(error)
    return problem if "args" in row else problem.removeprefix("args.").removeprefix("args: ")


def parse_json(text: str) -> Any:
    """One value, as strictly as a file's are read."""
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def write_rows(path: Path, tasks: Iterable[Task]) -> Path:
    rows = [_written(task, path.resolve().parent) for task in tasks]
    if path.suffix.lower() == ".json":
        text = json.dumps(rows, ensure_ascii=False, indent=2) + "\n"
    elif path.suffix.lower() == ".jsonl":
        text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    else:
        raise ValueError(f"{path}: rows are written as .json or .jsonl")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", errors="backslashreplace")
    return path


def _written(task: Task, folder: Path) -> dict[str, Any]:
    """The row as a person would write it, with its folders relative to the file."""

    def relative(path: str) -> str:
        return os.path.relpath(os.path.realpath(path), folder)

    row = task.model_dump(mode="json", exclude_none=True)
    if task.verifier:
        row["verifier"] = _written(task.verifier, folder)
    if project := row.get("runtime_config", {}).get("compose"):
        project |= {key: relative(path) for key, path in project.items() if isinstance(path, str)}
    kind = kind_of(task)
    if kind.paths(task):
        row["args"] = kind.with_paths(task, relative)
    return kind.as_written(row)


class _Scanner:
    """Finds each row's offset, which `json.loads` does not keep."""

    def __init__(self, text: str, name: str) -> None:
        self._text = text
        self._name = name

    def rows(self) -> Iterator[tuple[int, Any]]:
        at = first = self._skip(_GAP, 0)
        while at < len(self._text):
            value, end = self._decode(at)
            if isinstance(value, list):
                yield from self._members(at)
            elif _wraps_rows(value, is_alone=at == first and self._skip(_GAP, end) == len(self._text)):
                members = list(self._members(at))
                yield from self._members(members[2 * list(value).index("tasks") + 1][0])
            else:
                yield at, value
            at = self._skip(_GAP, end)

    def _members(self, opening: int) -> Iterator[tuple[int, Any]]:
        """The items of a valid array, or the keys and values of a valid object."""
        at = self._skip(_SEPARATOR, opening + 1)
        while self._text[at] not in "]}":
            value, end = self._decode(at)
            yield at, value
            at = self._skip(_SEPARATOR, end)

    def _skip(self, pattern: re.Pattern[str], at: int) -> int:
        match = pattern.match(self._text, at)
        return match.end() if match else at

    def _decode(self, at: int) -> tuple[Any, int]:
        try:
            return _DECODER.raw_decode(self._text, at)
        except json.JSONDecodeError as error:
            problem, position = error.msg.removesuffix(" at").removesuffix(" starting"), error.pos
            problem = _plainly(self._text, position) or problem
            # A row that is cut short is noticed only on the next line, which is not at fault.
            before = self._text[at:position]
            if before.startswith("{") and "\n" not in before.rstrip() and before.rstrip() != "{":
                position = at + len(before.rstrip())
        except (ValueError, RecursionError) as error:
            problem, position = str(error), at
            # The decoder's hooks know no position, so find the innermost value that they refuse.
            if isinstance(error, ValueError) and self._text[at] in "[{":
                with suppress(RecursionError):
                    list(self._members(at))
        line = self._text.count("\n", 0, position) + 1
        column = position - self._text.rfind("\n", 0, position)
        raise TaskFileError(f"{self._name}:{line}: bad JSON at column {column}: {problem}")


def _wraps_rows(value: Any, is_alone: bool) -> bool:
    """Whether an object is `{"tasks": […]}`, and not one of many records that have such a column."""
    if not isinstance(value, dict) or not isinstance(value.get("tasks"), list) or "env" in value:
        return False
    starts_with_row = any(isinstance(it, dict) and not is_record(it) for it in value["tasks"][:1])
    return is_alone or len(value) == 1 or starts_with_row


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r:.80} is given twice")
    return members


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is too large for a float")
    return number


def _plainly(text: str, position: int) -> str | None:
    """Name the habits of other languages, for which the decoder only says what it expected."""
    rest = text[position : position + 5]
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    # From Python 3.13, the position is that of the comma.
    is_at_bracket = rest.startswith(("]", "}")) and text[:position].rstrip().endswith(",")
    if is_at_bracket or _TRAILING_COMMA.match(text, position):
        return "JSON allows no comma after the last item"
    if rest.startswith(("'", "\u201c", "\u201d")):
        return 'JSON needs straight double quotes (")'
    if rest.startswith(("True", "False", "None")):
        return "JSON spells these true, false and null"
    return None


_DECODER = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_constant=_refuse_constant, parse_float=_finite
)
