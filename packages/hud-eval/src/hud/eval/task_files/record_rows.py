"""Rows from a data set's plain records, whose values have types of their own."""

import json
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

from pydantic_core import to_jsonable_python

from hud.eval.common.errors import TaskFileError
from hud.eval.common.signatures import Signature
from hud.eval.task_files.headings import Heading
from hud.eval.task_files.table_rows import TableReader
from hud.eval.task_files.tables import ABSENT, Record, Table

_MOST_KEYS = 2000


def table_of(records: Iterable[tuple[int, Any]], name: str) -> Table:
    """Make a table of JSON objects, given with their lines. It has a column for each key."""
    positions: dict[str, int] = {}
    body = []
    for line, record in records:
        if not isinstance(record, dict):
            raise TaskFileError(f"{name}:{line}: a record is an object, not {record!r:.60}")
        for key in record:
            positions.setdefault(key, len(positions))
        if len(positions) > _MOST_KEYS:
            raise TaskFileError(
                f"{name}:{line}: the records have more than {_MOST_KEYS:,} different keys; "
                "each key is a column, so nest those that are data"
            )
        body.append(Record(line, [record.get(key, ABSENT) for key in positions]))
    return Table(Record(body[0].line if body else 1, list(positions)), body)


class RecordReader(TableReader):
    """A reader of records. Text is kept exactly, and null is an empty cell unless its argument takes None."""

    def _filled(self, record: Record) -> Iterator[tuple[int, Heading, Any]]:
        for index, heading, cell in self._cells(record):
            is_empty = cell is None or cell == ""
            if cell is not ABSENT and (heading.role == "args" or not is_empty):
                yield index, heading, cell

    def _read_argument(self, template: Signature, index: int, name: str, cell: Any) -> Any:
        if cell is None:
            if _takes_null(template, name):
                return None
            if name in template.required:
                raise ValueError(f"it is null, and {template.id}() needs a value for {name!r}")
            return ABSENT
        if cell == "" and not (name in template.arguments or _takes_any_name(template)):
            return ABSENT  # The column is another template's.
        value = self._plain(cell)
        if isinstance(value, float | list | dict):
            try:
                json.dumps(value, allow_nan=False)
            except ValueError:
                raise ValueError("an argument can't hold NaN or infinity") from None
        return self._reader(template, index, name).take(value)

    def _plain(self, cell: Any) -> Any:
        if isinstance(cell, str | int | float):
            return cell
        try:
            return format(cell, "f") if isinstance(cell, Decimal) else to_jsonable_python(cell)
        except ValueError:
            raise ValueError("JSON can't hold that; leave its column out with --rename COLUMN=") from None


def _takes_any_name(template: Signature) -> bool:
    return template.schema.get("additionalProperties") is not False


def _takes_null(template: Signature, name: str) -> bool:
    """Whether null must be passed on: the argument takes None, and doesn't get that by default."""
    if name not in template.required and template.arguments.get(name, {}).get("default") is None:
        return False
    alternatives = template.alternatives(name)
    is_untyped = not any(it.keys() & {"type", "enum", "const"} for it in alternatives)
    return any(it.get("type") == "null" for it in alternatives) or (is_untyped and name in template.required)
