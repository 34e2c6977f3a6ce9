"""Parsers for the notations of a Compose document. Every scalar arrives as text, as after interpolation."""

import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from hud.protocol.errors import suggest

_NUMBER = r"\d+(?:\.\d+)?"
SIZE = rf"(?i)(-1|{_NUMBER}) ?(?:([kmgt])i?)?b?"
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
_SPAN = rf"({_NUMBER})({'|'.join(_NANOSECONDS)})"
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class ComposeError(ValueError):
    """A document is wrong, or asks for what a rollout can't be given. `path` leads to the key."""

    def __init__(self, problem: str, *path: str) -> None:
        super().__init__(problem, *path)
        self.problem = problem
        self.path = path

    def __str__(self) -> str:
        return f"{'.'.join(self.path)}: {self.problem}" if self.path else self.problem


@contextmanager
def under(*keys: str) -> Iterator[None]:
    """Add these keys to the path of any `ComposeError` from the block."""
    try:
        yield
    except ComposeError as error:
        raise ComposeError(error.problem, *keys, *error.path) from None


def mapping(value: object, known: Collection[str] | None = None) -> dict[str, Any]:
    """Read a mapping. With `known`, any other key is refused, and extensions and empty keys are dropped."""
    if not isinstance(value, dict | None):
        raise ComposeError(f"expected a mapping, not {_kind(value)}")
    if known is None:
        return dict(value or {})
    given = {key: item for key, item in (value or {}).items() if not key.startswith("x-")}
    for key in given:
        if key not in known:
            raise ComposeError(f"this key is not supported; {suggest(key, known)}", key)
    return {key: item for key, item in given.items() if item is not None}


def items(value: object) -> list[Any]:
    if not isinstance(value, list | str | None):
        raise ComposeError(f"expected a list, not {_kind(value)}")
    return [value] if isinstance(value, str) else list(value or [])


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ComposeError(f"expected text, not {_kind(value)}")
    return value


def texts(value: object) -> list[str]:
    return [text(item) for item in items(value)]


def words(value: object) -> list[str]:
    try:
        return shlex.split(value) if isinstance(value, str) else texts(value)
    except ValueError as error:
        raise ComposeError(str(error).lower()) from None


def pairs(value: object) -> dict[str, str | None]:
    """Read a mapping, or a list of NAME=VALUE. A name alone has None."""
    if isinstance(value, list):
        split = [text(item).partition("=") for item in value]
        return {name: item if equals else None for name, equals, item in split}
    return {name: None if item is None else text(item) for name, item in mapping(value).items()}


def flag(value: object) -> bool:
    if text(value).lower() not in _FLAGS:
        raise ComposeError(f"expected true or false, not {value!r}")
    return _FLAGS[text(value).lower()]


def integer(value: object) -> int:
    return int(_matching(r"-?\d+", value, "a whole number")[0])


def billionths(value: object) -> int:
    return round(float(_matching(r"\d*\.?\d+", value, "a number")[0]) * 10**9)


def size(value: object) -> int:
    match = _matching(SIZE, value, "a size such as 512m")
    scale: int = 1024 ** " kmgt".index((match[2] or " ").lower())
    return int(float(match[1]) * scale)


def nanoseconds(value: object) -> int:
    spans = re.findall(_SPAN, _matching(rf"0|(?:{_SPAN})+", value, "a duration such as 1m30s")[0])
    return sum(round(float(count) * _NANOSECONDS[unit]) for count, unit in spans)


def one_of(value: object, *choices: str) -> str:
    if value not in choices:
        raise ComposeError(f"{value!r} is not supported; {suggest(value, choices)}")
    return text(value)


def required(fields: dict[str, Any], key: str) -> str:
    if key not in fields:
        raise ComposeError(f"{key} is missing")
    with under(key):
        return text(fields[key])


def _matching(pattern: str, value: object, expected: str) -> re.Match[str]:
    if not (match := re.fullmatch(pattern, text(value))):
        raise ComposeError(f"expected {expected}, not {value!r}")
    return match


def _kind(value: object) -> str:
    """Name a value's kind for a message. The value itself may be a password."""
    return {"dict": "a mapping", "list": "a list", "str": "text"}.get(type(value).__name__, "nothing")
