"""What each column of a sheet is for."""

import difflib
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from hud.eval.common.signatures import Signature
from hud.protocol.task import Task

# `template` serves when `id` is an argument's name.
_FIELDS = {name: name for name in Task.model_fields} | {"template": "id"}
_PREFIXED = re.compile(r"(args|columns)\.(.+)", re.IGNORECASE)
_LONGEST_HEADING = 200


@dataclass(frozen=True)
class Heading:
    """What a column fills: a row's `field`, `args` or `columns`. An `unknown` one is kept with the last."""

    role: Literal["field", "args", "columns", "unknown"]
    name: str


class Vocabulary:
    """The headings that mean something to these templates, in any case and with any spacing."""

    def __init__(self, signatures: Iterable[Signature]) -> None:
        self.arguments = list(dict.fromkeys(name for it in signatures for name in it.arguments))

    def knows(self, text: str) -> bool:
        return len(text) <= _LONGEST_HEADING and self.read(text).role != "unknown"

    def read(self, text: str) -> Heading:
        text = text.strip()
        if prefixed := _PREFIXED.fullmatch(text):
            if prefixed[1].lower() == "columns":
                return Heading("columns", _snake_case(prefixed[2]))
            return Heading("args", _match(prefixed[2], self.arguments) or prefixed[2])
        if argument := _match(text, self.arguments):
            return Heading("args", argument)
        if field := _match(text, _FIELDS):
            return Heading("field", _FIELDS[field])
        return Heading("unknown", _snake_case(text))

    def unfilled(self, headings: Collection[Heading | None]) -> list[str]:
        return [name for name in self.arguments if Heading("args", name) not in headings]

    def misspelling_of(self, name: str, headings: Collection[Heading | None]) -> str | None:
        """The argument or field that has no column, and that this unknown heading is close to."""
        key = _key(name)
        arguments = {_key(it): it for it in self.unfilled(headings)}
        fields = {_key(it): it for it, field in _FIELDS.items() if Heading("field", field) not in headings}
        near = (
            difflib.get_close_matches(key, arguments, n=1, cutoff=0.66)
            or [it for it in arguments if _abbreviates(it, key) or _abbreviates(key, it)]
            or difflib.get_close_matches(key, fields, n=1, cutoff=0.75)
        )
        return (fields | arguments)[near[0]] if near else None


def _match(text: str, names: Sequence[str] | dict[str, str]) -> str | None:
    if text in names:
        return text
    alike = [name for name in names if _key(name) == _key(text)]
    return alike[0] if len(alike) == 1 else None


def _abbreviates(short: str, long: str) -> bool:
    return len(short) >= 3 and long.startswith(short)


def _key(text: str) -> str:
    return re.sub(r"[\s_\-\ufeff]+", "", text).casefold()


def _snake_case(text: str) -> str:
    return "_".join(text.lower().split())
