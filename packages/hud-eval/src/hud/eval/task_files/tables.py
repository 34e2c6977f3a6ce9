"""Named columns and their rows, from a sheet or a data set."""

from dataclasses import dataclass
from typing import Any

# The cell of a record that lacks the column's key.
ABSENT: Any = object()


@dataclass(frozen=True, slots=True)
class Record:
    """One row of cells, with the number of the line on which it starts, or in Parquet of the row."""

    line: int
    cells: list[Any]


@dataclass(frozen=True)
class Table:
    """A header and the rows below it. Only a sheet has a `separator`, and its cells are all text."""

    header: Record
    body: list[Record]
    separator: str | None = None

    def column(self, index: int) -> list[Any]:
        """Return a column's cells, but for those of rows that end before it."""
        return [record.cells[index] for record in self.body if index < len(record.cells)]
