"""Rows as a spreadsheet saves them: a column for each argument, and a line for each row."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from hud.eval.common.errors import TaskFileError
from hud.eval.common.signatures import Signature, find_signatures
from hud.eval.task_files.cells import CellReader, unseen_in
from hud.eval.task_files.delimited import Record, Table, Trimmed, read_table
from hud.eval.task_files.headings import Heading, Vocabulary
from hud.eval.task_files.json_rows import parse_json, to_task
from hud.eval.task_files.notations import number_readings
from hud.eval.task_files.rows import Rows, summarise

logger = logging.getLogger("hud.eval")

_TEXT_FIELDS = ("env", "id", "slug")
_TRIMMED = "had spaces at its ends, which were dropped; quotes would keep them"
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum(me)?:?|gesamt:?", re.IGNORECASE)


def read_sheet(text: str, name: str, signatures: Sequence[Signature]) -> Rows:
    if not signatures:
        raise TaskFileError(f"{name}: the environment has no template for these rows")
    table = read_table(text, name, Vocabulary(signatures).knows)
    return _Sheet(table, name, signatures).rows() if table else Rows()


class _Sheet:
    """A reader of one sheet's rows. Each pass reports the problems of all its lines together."""

    def __init__(self, table: Table, name: str, signatures: Sequence[Signature]) -> None:
        self._table = table
        self._name = name
        self._signatures = signatures
        self._vocabulary = Vocabulary(signatures)
        self._headings = self._read_header()
        self._readers: dict[tuple[Signature, int], CellReader] = {}
        self._problems: list[str] = []

    def rows(self) -> Rows:
        table, rows, templates = self._table, Rows(), []
        if not any(map(self._vocabulary.knows, table.header.cells)):
            self._check_header()
            raise TaskFileError(
                f"{self._name}:{table.header.line}: no line names the columns; add a header with the "
                f"template's arguments ({', '.join(self._vocabulary.arguments)}) or id"
            )
        for record in table.body:
            with self._at(record):
                self._check_shape(record)
                templates.append(self._template_of(record))
        self._stop_at_problems()
        # An argument of a template that the sheet never uses is an ordinary word here.
        self._vocabulary = Vocabulary(dict.fromkeys(templates or self._signatures))
        self._headings = [
            self._vocabulary.read(cell) if old and old.role == "args" else old
            for cell, old in zip(table.header.cells, self._headings, strict=True)
        ]
        self._check_header()
        for record, template in zip(table.body, templates, strict=True):
            with self._at(record) as place:
                task = to_task(self._row(record, template), place)
                template.check(task.args)
                rows.add(task, place)
        self._stop_at_problems()
        self._mention_unknown_columns()
        self._mention_unseen_text(rows)
        return rows

    def _read_header(self) -> list[Heading | None]:
        return [self._vocabulary.read(cell) if cell.strip() else None for cell in self._table.header.cells]

    def _check_header(self) -> None:
        header = self._table.header
        for index, (cell, heading) in enumerate(zip(header.cells, self._headings, strict=True)):
            with self._at(header):
                if heading and (first := self._headings.index(heading)) != index:
                    raise ValueError(f"the column {cell!r} repeats {header.cells[first]!r}; remove one")
                is_unknown = heading and heading.role == "unknown"
                if is_unknown and (meant := self._vocabulary.misspelling_of(cell, self._headings)):
                    raise ValueError(
                        f"unknown column {cell!r}; did you mean {meant!r}? "
                        f"To keep it as metadata, call it 'columns.{cell}'"
                    )
        self._stop_at_problems()

    def _mention_unknown_columns(self) -> None:
        if unknown := [heading.name for heading in self._headings if heading and heading.role == "unknown"]:
            unfilled = ", ".join(self._vocabulary.unfilled(self._headings))
            logger.warning(
                "%s: kept as metadata, since no argument has the name: %s%s",
                self._name,
                ", ".join(unknown),
                f" (no column fills {unfilled})" if unfilled else "",
            )

    def _mention_unseen_text(self, rows: Rows) -> None:
        # Spaces in the header too are the file's layout, and no part of its values.
        is_padded = any(isinstance(cell, Trimmed) for cell in self._table.header.cells)
        lines: dict[str, list[int]] = {}
        for record, task in zip(self._table.body, rows.tasks, strict=True):
            for _, heading, cell in self._filled(record):
                if heading.role == "args" and task.args[heading.name] == cell:
                    is_trimmed = isinstance(cell, Trimmed) and not is_padded
                    if note := _TRIMMED if is_trimmed else unseen_in(cell):
                        lines.setdefault(f"{heading.name} {note}", []).append(record.line)
        for note, (first, *others) in lines.items():
            logger.warning(
                "%s:%d: %s%s", self._name, first, note, f" (and {len(others)} more)" if others else ""
            )

    def _check_shape(self, record: Record) -> None:
        for index, cell in enumerate(record.cells):
            is_named = index < len(self._headings) and self._headings[index]
            # pandas and R number the rows in a first column with no name.
            if cell.strip() and not is_named and not (index == 0 and cell.isdecimal()):
                raise ValueError(
                    f"{cell[:40]!r} is in column {index + 1}, which has no heading; name the column, "
                    f"or put quotes around a cell that holds {self._table.separator!r}"
                )
        if [cell.lstrip("\ufeff") for cell in record.cells] == self._table.header.cells:
            raise ValueError("this line repeats the header; remove it")
        if record is self._table.body[-1] and _is_total(record, self._table.body[:-1]):
            raise ValueError("this line is a total of those above; remove it, or move it up if it is a task")

    def _template_of(self, record: Record) -> Signature:
        cells = {heading: cell.strip() for _, heading, cell in self._filled(record)}
        id = cells.get(Heading("field", "id"))
        try:
            found = find_signatures(self._signatures, cells.get(Heading("field", "env")), id)
        except ValueError as error:
            if id and not str(error).endswith("?") and all(it.id != id for it in self._signatures):
                raise ValueError(f"{error} (a column that names each row is called slug)") from None
            raise
        if len(found) > 1 and Heading("field", "id") not in self._headings:
            named = {heading.name for heading in self._headings if heading and heading.role == "args"}
            found = [it for it in found if set(it.required) <= named <= it.arguments.keys()] or found
        if len(found) > 1:
            column, names = ("env", [it.env for it in found]) if id else ("template", [it.id for it in found])
            raise ValueError(f"say which this row is for, in a column named {column}: {', '.join(names)}")
        return found[0]

    def _row(self, record: Record, template: Signature) -> dict[str, Any]:
        row: dict[str, Any] = {}
        parts: dict[str, dict[str, Any]] = {"args": {}, "columns": {}}
        for index, heading, cell in self._filled(record):
            try:
                if heading.role == "field":
                    row[heading.name] = cell.strip() if heading.name in _TEXT_FIELDS else parse_json(cell)
                elif heading.role == "args":
                    parts["args"][heading.name] = self._read_argument(template, index, heading.name, cell)
                else:
                    parts["columns"][heading.name] = str(cell)
            except ValueError as error:
                why = f"it takes JSON ({error})" if heading.role == "field" else error
                raise ValueError(f"{heading.name} is {cell[:60]!r}: {why}") from None
        for field, members in parts.items():
            whole = row.get(field) or {}
            if members and isinstance(whole, dict):
                for name in members.keys() & whole.keys():
                    raise ValueError(f"{name!r} is given in its own column and in {field}; remove one")
                row[field] = whole | members
        return row | {"env": template.env, "id": template.id}

    def _read_argument(self, template: Signature, index: int, name: str, cell: str) -> Any:
        if name not in template.arguments and template.schema.get("additionalProperties") is False:
            return str(cell)  # Checking the row refuses it by name.
        if (template, index) not in self._readers:
            column = _column(self._table.body, index)
            self._readers[template, index] = CellReader(
                template.alternatives(name), column, self._table.separator
            )
        return self._readers[template, index].read(cell)

    def _filled(self, record: Record) -> Iterator[tuple[int, Heading, str]]:
        for index, (heading, cell) in enumerate(zip(self._headings, record.cells, strict=False)):
            if heading and cell:
                yield index, heading, cell

    @contextmanager
    def _at(self, record: Record) -> Iterator[str]:
        place = f"{self._name}:{record.line}"
        try:
            yield place
        except TaskFileError as error:
            self._problems.append(str(error))
        except ValueError as error:
            self._problems.append(f"{place}: {error}")

    def _stop_at_problems(self) -> None:
        if self._problems:
            raise TaskFileError(summarise(self._problems))


def _column(records: Sequence[Record], index: int) -> list[str]:
    return [record.cells[index] for record in records if index < len(record.cells)]


def _is_total(record: Record, above: Sequence[Record]) -> bool:
    """Whether a line is a total: it is labelled as one, and holds a column's sum."""
    filled = [cell.strip() for cell in record.cells if cell.strip()]
    if len(above) < 2 or not _TOTAL.fullmatch(filled[0]):
        return False
    for index, cell in enumerate(record.cells):
        for convention, total in number_readings(cell).items():
            terms = [number_readings(it).get(convention, 0) for it in _column(above, index)]
            if abs(sum(terms) - total) <= abs(total) * Decimal("1e-6"):
                return True
    return False
