"""Named columns and their rows, from a sheet or a data set."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from hud.eval.task_files.notations import number_readings

# The cell of a record that lacks the column's key.
ABSENT: Any = object()

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum(me)?:?|gesamt:?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Record:
    """One row of cells, with the number of the line on which it starts, or in Parquet of the row."""

    line: int
    cells: list[Any]

    def filled(self) -> list[Any]:
        """Return the cells that hold more than spaces."""
        cells = (cell.strip() if isinstance(cell, str) else cell for cell in self.cells)
        return [cell for cell in cells if cell not in (ABSENT, None, "")]


@dataclass(frozen=True)
class Table:
    """A header and the rows below it. Only a sheet has a `separator`, and its cells are all text."""

    header: Record
    body: list[Record]
    separator: str | None = None

    def column(self, index: int) -> list[Any]:
        """Return a column's cells, but for those of rows that end before it."""
        return [record.cells[index] for record in self.body if index < len(record.cells)]

    def ends_in_total(self) -> bool:
        """Whether the last row is a total: it is labelled as one, and holds a column's sum."""
        if len(self.body) < 3 or not _TOTAL.fullmatch(str(self.body[-1].filled()[0])):
            return False
        for index, cell in enumerate(self.body[-1].cells):
            for convention, total in number_readings(str(cell)).items():
                terms = [number_readings(str(it)).get(convention, 0) for it in self.column(index)[:-1]]
                if abs(sum(terms) - total) <= abs(total) * Decimal("1e-6"):
                    return True
        return False
