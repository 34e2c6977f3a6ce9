"""Rows as a spreadsheet saves them: a column for each argument, and a line for each row."""

from collections.abc import Iterator
from typing import Any

from hud.eval.common.signatures import Signature
from hud.eval.task_files.headings import Heading
from hud.eval.task_files.table_rows import TableReader
from hud.eval.task_files.tables import Record


class SheetReader(TableReader):
    """A reader of a sheet, whose cells are all text and whose lines may not all be rows."""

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
