"""From a cell's text to the JSON value that its argument takes. What could mean two things is refused."""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, time
from decimal import Decimal
from functools import cached_property
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python

from hud._advice import warn_once
from hud.eval.common.signatures import Schema
from hud.eval.task_files.delimited import Quoted
from hud.eval.task_files.json_rows import parse_json
from hud.eval.task_files.notations import COMMA, POINT, moment_readings, number_readings
from hud.eval.task_files.tables import ABSENT
from hud.protocol.errors import suggest

T = TypeVar("T")

# A spreadsheet saves its booleans in its own language.
_BOOLEANS = {
    **dict.fromkeys(["true", "yes", "1", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"], True),
    **dict.fromkeys(["false", "no", "0", "falsch", "faux", "falso", "onwaar"], False),
}
_FORMULA_ERROR = re.compile(r"#(N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE|SPILL|CALC|ERROR)!)")
_HIDDEN = re.compile("[\xa0\u200b\u202f\ufeff]")
_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
# From here up, a spreadsheet saves only a number's first digits, as in 1.23457E+11.
_ROUNDED_FROM = 10**11
_EXACT_IN_A_FLOAT = 2**53
_DATES = {"date", "date-time"}


class CellReader:
    """A reader of one argument's cells. `column` has them all, since one may show how others are meant.

    A data set has no `separator`.
    """

    def __init__(self, alternatives: Sequence[Schema], column: Sequence[str], separator: str | None) -> None:
        self._alternatives = [it for it in alternatives if it.get("type") != "null"]
        if separator is None:  # Its values have types, so a default need not stand in for an annotation.
            self._alternatives = [{**it, "default": None} for it in self._alternatives]
        self._column = column
        self._separator = separator
        self._types = {_type_of(it) for it in self._alternatives}
        self._choices = [
            choice
            for it in self._alternatives
            for choice in ([it["const"]] if "const" in it else it.get("enum", ()))
        ]

    def read(self, cell: str) -> Any:
        if _FORMULA_ERROR.fullmatch(cell) and not isinstance(cell, Quoted):
            raise ValueError("that is a formula's error; fix the formula, or quote the cell if it is meant")
        return self._convert(str(cell))

    def take(self, value: Any) -> Any:
        """Fit a record's value, which has a type of its own. Empty text that can't be meant is `ABSENT`."""
        kind = _TYPE_NAMES.get(type(value))
        is_whole = kind == "number" and value.is_integer() and abs(value) < _EXACT_IN_A_FLOAT
        # pandas turns a column of integers into floats if it has a gap.
        if is_whole and self._takes_only_whole_numbers:
            value, kind = int(value), "integer"
        if self._has_only_choices:
            text = value if isinstance(value, str) else json.dumps(value)
            return self._choice(text) if text or "" in self._choices else ABSENT
        if not self._types or None in self._types:
            return value
        if isinstance(value, str):
            return value if self._takes_text else self._convert(value) if value else ABSENT
        if kind in self._types or (kind == "integer" and "number" in self._types):
            return value
        if kind == "integer" and (self._takes_text or self._types == {"boolean"}):
            return self._convert(str(value))
        if self._types == {"string"} and isinstance(value, list | dict):
            raise ValueError(f"it takes text; annotate the argument as a {type(value).__name__}")
        if self._types == {"string"}:
            raise ValueError(
                "it takes text, and that could be spelt in several ways; change the argument's type"
                if self._takes_text
                else "it takes a date, written as in 2024-01-31"
            )
        raise ValueError(f"it takes a JSON {' or '.join(sorted(map(str, self._types)))}")

    @cached_property
    def _has_only_choices(self) -> bool:
        return bool(self._choices) and all("enum" in it or "const" in it for it in self._alternatives)

    @cached_property
    def _takes_only_whole_numbers(self) -> bool:
        types = self._types | {_TYPE_NAMES.get(type(choice)) for choice in self._choices}
        return "integer" in types and "number" not in types

    @cached_property
    def _takes_text(self) -> bool:
        return any(_type_of(it) == "string" and it.get("format") not in _DATES for it in self._alternatives)

    @cached_property
    def _convert(self) -> Callable[[str], Any]:
        types, formats = self._types, {it.get("format") for it in self._alternatives}
        if self._has_only_choices:
            return self._choice
        if not types or None in types:
            return _untyped
        if formats <= _DATES:
            return self._date if formats == {"date"} else self._datetime
        if types == {"string"}:
            return str
        if types == {"boolean"}:
            return _boolean
        if types <= {"integer", "number"}:
            return self._float if "number" in types else self._integer
        return self._json

    def _choice(self, text: str) -> Any:
        by_text = {it if isinstance(it, str) else json.dumps(it): it for it in self._choices}
        alike = [spelling for spelling in by_text if spelling.casefold() == text.strip().casefold()]
        if text not in by_text and len(alike) != 1:
            raise ValueError(f"that is not one of its choices; {suggest(text, by_text)}")
        return by_text[text if text in by_text else alike[0]]

    def _json(self, text: str) -> Any:
        """In a union with text, a cell is text unless it is exactly the JSON of another member."""
        may_be_text = "string" in self._types
        try:
            value = parse_json(text)
        except ValueError as error:
            if may_be_text:
                return text
            raise ValueError(f'write it as JSON, such as ["a", "b"] or {{"a": 1}} ({error})') from None
        kind = _TYPE_NAMES.get(type(value))
        fits = kind in self._types or (kind == "integer" and "number" in self._types)
        if may_be_text:
            is_exact = isinstance(value, list | dict) or json.dumps(value) == text
            if not (fits and is_exact) or kind == "string":
                return text
            return self._float(text) if kind == "number" else value
        if not fits and value is not None:
            raise ValueError(f"it takes a JSON {' or '.join(sorted(map(str, self._types)))}")
        return value

    def _integer(self, text: str) -> int:
        number = self._number(text)
        if number != number.to_integral_value():
            raise ValueError("it takes a whole number")
        if abs(number) >= _ROUNDED_FROM and len(number.as_tuple().digits) <= number.adjusted():
            raise ValueError("the spreadsheet may have dropped its last digits; format the column as text")
        return int(number)

    def _float(self, text: str) -> int | float:
        """Read a number. 2 stays 2 and 2.0 stays 2.0, as in JSON and Python, so that the slug is the same."""
        number = self._number(text)
        is_whole = number == number.to_integral_value() and "e" not in text.lower()
        if is_whole and (number.as_tuple().exponent == 0 or Decimal(repr(float(number))) != number):
            return int(number)
        if not math.isfinite(float(number)):
            raise ValueError("that is too large for a float")
        return float(number)

    def _number(self, text: str) -> Decimal:
        readings = number_readings(text.strip())
        if not readings:
            raise ValueError("it takes a number, written plainly as in -1234.5")
        shown = self._number_conventions
        # Where the decimal mark is a comma, spreadsheets separate cells with something else.
        is_point_usual = self._separator in (",", None)
        if not shown and is_point_usual and ("," not in text or "number" not in self._types):
            shown = {POINT}
        elif shown == {COMMA} and is_point_usual and len(set(readings.values())) > 1 and "." in text:
            # One cell such as 1,2, which may be a list, would multiply the others by 1000.
            if self._separator is None:
                shown = {POINT, COMMA}
            else:
                warn_once("a column has a decimal comma, as in 1,5, so its cells such as 1.234 are thousands")
        if not shown and "number" not in self._types:
            shown = self._whole_number_conventions
        if (number := _decide(readings, shown)) is None:
            whole, fraction = max(readings.values(), key=abs), min(readings.values(), key=abs)
            fix = f"{whole} or {fraction}0" if "number" in self._types else "it with no separator"
            raise ValueError(f"that could be {whole} or {fraction}; write {fix}")
        return number

    def _date(self, text: str) -> str:
        moment = self._moment(text)
        if moment.time() != time():
            raise ValueError("it takes a date with no time of day")
        return moment.date().isoformat()

    def _datetime(self, text: str) -> Any:
        return to_jsonable_python(self._moment(text))

    def _moment(self, text: str) -> datetime:
        readings = moment_readings(text)
        if not readings:
            raise ValueError("it takes a date, written as in 2024-01-31")
        if (moment := _decide(readings, self._date_conventions)) is None:
            choices = " or ".join(moment.date().isoformat() for moment in readings.values())
            raise ValueError(f"the day or the month could come first; write {choices}")
        return moment

    @cached_property
    def _number_conventions(self) -> set[str]:
        return _shown_by(number_readings(cell.strip()) for cell in self._column)

    @cached_property
    def _whole_number_conventions(self) -> set[str]:
        """The conventions shown by cells such as 1,200, which is whole in only one reading."""
        return _shown_by(
            {convention: it for convention, it in readings.items() if it == it.to_integral_value()}
            for readings in (number_readings(cell.strip()) for cell in self._column)
        )

    @cached_property
    def _date_conventions(self) -> set[str]:
        return _shown_by(map(moment_readings, self._column))


def unseen_in(cell: str) -> str | None:
    """What a spreadsheet doesn't show about a text, though a grader that compares it would notice."""
    if cell != cell.strip(" "):
        return (
            f"has spaces at its ends, which {'its quotes keep' if isinstance(cell, Quoted) else 'are kept'}"
        )
    if cell.isascii():
        return None
    if hidden := _HIDDEN.search(cell):
        return f"has a {unicodedata.name(hidden[0]).lower()}, which is kept"
    return None if unicodedata.is_normalized("NFC", cell) else "has decomposed accents, which are kept"


def _shown_by(column: Iterable[Mapping[str, object]]) -> set[str]:
    """The conventions of the cells that can be read in only one way."""
    return {convention for readings in column if len(readings) == 1 for convention in readings}


def _decide(readings: Mapping[str, T], shown: set[str]) -> T | None:
    if len(set(readings.values())) == 1:
        return next(iter(readings.values()))
    return readings[next(iter(shown))] if len(shown) == 1 else None


def _type_of(schema: Schema) -> str | None:
    """Return an argument's JSON type, which is that of its default if it has no annotation."""
    kind = _TYPE_NAMES.get(type(schema.get("default")))
    return schema.get("type") or ("number" if kind == "integer" else kind)


def _boolean(text: str) -> bool:
    if (value := _BOOLEANS.get(text.strip().casefold())) is None:
        raise ValueError("it takes true or false")
    return value


def _untyped(text: str) -> str:
    """Accept only what is surely text, since a grader that compares 4 with "4" silently gives 0."""
    try:
        is_only_text = isinstance(parse_json(text), str)
    except ValueError:
        is_only_text = not number_readings(text) and text.casefold() not in ("true", "false")
    if not is_only_text:
        raise ValueError("that may or may not be text; give the argument a type, such as str or int")
    return text
