"""Rows of text: a table on a terminal, and otherwise one line each, with tabs between the cells."""

from collections.abc import Iterable, Sequence
from typing import TextIO

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from hud._command_errors import printable

_SHORT = 11
_NARROWEST = 6


def print_listing(headings: Sequence[str], rows: Iterable[Sequence[str]], file: TextIO) -> None:
    lines: Iterable[list[str]] = (
        [printable(cell).replace("\n", "\\n").replace("\t", "\\t") for cell in row] for row in rows
    )
    if not file.isatty():
        file.writelines("\t".join(cells) + "\n" for cells in lines)
        return
    lines, console = list(lines), Console(file=file)
    columns = _columns(headings, lines, is_crowded=False)
    if _least_width(columns) > console.width:
        columns = _columns(headings, lines, is_crowded=True)
        # Rich would cut figures to make them fit. A terminal wraps a longer line, and loses nothing.
        console.width = max(console.width, _least_width(columns))
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0))
    for cells in lines:
        table.add_row(*map(Text, cells))
    console.print(table)


def _columns(headings: Sequence[str], lines: Sequence[Sequence[str]], is_crowded: bool) -> list[Column]:
    """Keep short columns in one piece, or in a crowd only figures. The first is what people copy."""
    columns = []
    for index, heading in enumerate(headings):
        cells = [row[index] for row in lines]
        gives_way = any(len(it) > _SHORT or (is_crowded and it[:1].isalpha()) for it in cells)
        width = max(map(cell_len, [*cells, *(heading.split() if is_crowded else [heading])]))
        columns.append(Column(heading, overflow="fold", width=None if index and gives_way else width))
    return columns


def _least_width(columns: Sequence[Column]) -> int:
    return sum(it.width or _NARROWEST for it in columns) + len(columns) - 1
