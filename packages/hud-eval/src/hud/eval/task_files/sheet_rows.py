"""Rows as a spreadsheet saves them: a column for each argument, and a line for each row."""

import logging
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from hud.eval.common.signatures import Signature
from hud.eval.task_files.cells import unseen_in
from hud.eval.task_files.delimited import Trimmed
from hud.eval.task_files.headings import Heading
from hud.eval.task_files.notations import number_readings
from hud.eval.task_files.rows import Rows
from hud.eval.task_files.table_rows import TableReader
from hud.eval.task_files.tables import Record, Table

logger = logging.getLogger("hud.eval")

_TRIMMED = "had spaces at its ends, which were dropped; quotes would keep them"
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum(me)?:?|gesamt:?", re.IGNORECASE)


class SheetReader(TableReader):
    """A reader of a sheet, whose cells are all text and whose lines may not all be rows."""

    def rows(self) -> Rows:
        rows = super().rows()
        self._mention_unseen_text(rows)
        return rows

    def _heading(self, cell: str) -> Heading | None:
        return super()._heading(cell) if cell.strip() else None

    def _filled(self, record: Record) -> Iterator[tuple[int, Heading, Any]]:
        return (entry for entry in self._cells(record) if entry[2])

    def _read_argument(self, template: Signature, index: int, name: str, cell: Any) -> Any:
        if name not in template.arguments and template.schema.get("additionalProperties") is False:
            return str(cell)  # Checking the row refuses it by name.
        return self._reader(template, index, name).read(cell)

    def _plain(self, cell: Any) -> Any:
        return str(cell)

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
        if record is self._table.body[-1] and _ends_in_total(self._table):
            raise ValueError("this line is a total of those above; remove it, or move it up if it is a task")


def _ends_in_total(table: Table) -> bool:
    """Whether the last line is a total: it is labelled as one, and holds a column's sum."""
    record = table.body[-1]
    filled = [cell.strip() for cell in record.cells if cell.strip()]
    if len(table.body) < 3 or not _TOTAL.fullmatch(filled[0]):
        return False
    for index, cell in enumerate(record.cells):
        for convention, total in number_readings(cell).items():
            terms = [number_readings(it).get(convention, 0) for it in table.column(index)[:-1]]
            if abs(sum(terms) - total) <= abs(total) * Decimal("1e-6"):
                return True
    return False
