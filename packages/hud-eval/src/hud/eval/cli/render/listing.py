"""Rows of text: a table on a terminal, and otherwise one line each, with tabs between the cells."""

from collections.abc import Iterable, Sequence
from typing import TextIO

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from hud._command_errors import printable

_SHORT = 11


def print_listing(headings: Sequence[str], rows: Iterable[Sequence[str]], file: TextIO) -> None:
    lines: Iterable[list[str]] = (
        [printable(cell).replace("\n", "\\n").replace("\t", "\\t") for cell in row] for row in rows
    )
    if not file.isatty():
        file.writelines("\t".join(cells) + "\n" for cells in lines)
        return
    # The first column is what people copy into their next command, so it stays in one piece,
    # and so do short ones.
    lines = list(lines)
    columns = [
        Column(heading, overflow="fold", no_wrap=not index or all(len(row[index]) <= _SHORT for row in lines))
        for index, heading in enumerate(headings)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0))
    for cells in lines:
        table.add_row(*map(Text, cells))
    Console(file=file).print(table)
