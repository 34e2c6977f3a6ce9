"""What each column of a sheet or a data set is for."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from hud.eval.common.signatures import Signature
from hud.protocol.task import Task

# The heading to read in place of a column's own. An empty one, or None, leaves the column out.
Renames = Mapping[str, str | None]

# `template` serves when `id` is an argument's name.
_FIELDS = {name: name for name in Task.model_fields} | {"template": "id"}
_PREFIXED = re.compile(r"(args|columns)\.(.+)", re.IGNORECASE)
_LONGEST_HEADING = 200


@dataclass(frozen=True)
class Heading:
    """What a column fills: a row's `field`, `args` or `columns`. An `unknown` one is kept with the last."""

    role: Literal["field", "args", "columns", "unknown", "left out"]
    name: str


class Vocabulary:
    """The headings that mean something to these templates, in any case and with any spacing."""

    def __init__(self, signatures: Iterable[Signature], rename: Renames) -> None:
        self._rename = rename
        self.arguments = list(dict.fromkeys(name for it in signatures for name in it.arguments))

    def knows(self, text: str) -> bool:
        return len(text) <= _LONGEST_HEADING and self.read(text).role != "unknown"

    def renamed(self, text: str) -> str:
        """Return the heading that a column is read by, which is empty if the column is left out."""
        column = _match(text, list(self._rename)) if self._rename else None
        return (text if column is None else self._rename[column] or "").strip()

    def unused_renames(self, header: Iterable[str]) -> list[str]:
        used = {_match(text, list(self._rename)) for text in header} if self._rename else set()
        return [column for column in self._rename if column not in used]

    def read(self, text: str) -> Heading:
        original, text = text.strip(), self.renamed(text)
        if original and not text:
            return Heading("left out", original)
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
        # Data sets have columns such as `idx` and `tags`, which are no slips for `id` and `args`.
        fields = {
            _key(it): it
            for it, field in _FIELDS.items()
            if Heading("field", field) not in headings and it != "id" and it[0] == key[:1]
        }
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
