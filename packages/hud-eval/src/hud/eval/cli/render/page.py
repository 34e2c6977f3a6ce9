"""Lines and tables: styled and fitted on a terminal, plain anywhere else. No text is read as markup."""

import os
from collections.abc import Sequence
from typing import TextIO

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from hud._command_errors import printable
from hud.eval.analysis.statistics import Interval
from hud.eval.analysis.summary import figure

_GAP = "  "
_WIDEST_LABEL = 48
_NARROWEST_LABEL = 12


class Page:
    """A writer of lines and tables to one file, in sections that blank lines set apart."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._console = terminal_console(file) if is_terminal(file) else None
        self._is_empty = True

    def section(self) -> None:
        if not self._is_empty:
            self.line("")

    def line(self, *parts: str | tuple[str, str], indent: int = 0) -> None:
        """Write a line of parts, each text or (text, style). A terminal wraps it and keeps the indent."""
        text = _text(parts)
        if self._console is None:
            self._write(Text(" " * indent) + text)
            return
        for line in text.wrap(self._console, max(self._console.width - indent, _NARROWEST_LABEL)):
            line.rstrip()
            self._write(Text(" " * indent) + line)

    def quote(self, lines: Sequence[str], indent: int) -> None:
        """Write lines that must not be rewrapped, such as a traceback's."""
        for line in lines:
            self._write(_text([(" " * indent + line.expandtabs(4), "dim")]))

    def tables(self, *tables: Sequence[Sequence[str]]) -> None:
        """Write tables whose columns line up. Each has a header, then rows of a label and figures.

        Labels give way to a narrow terminal, and figures never do. A row of one cell is a note.
        """
        rows = [row for table in tables for row in table if len(row) > 1]
        if not rows:
            return
        widths = [max(map(len, column)) for column in list(zip(*rows, strict=True))[1:]]
        room = min(_WIDEST_LABEL, max(cell_len(one_line(row[0])) for row in rows))
        if self._console:
            room = min(
                room, max(_NARROWEST_LABEL, self._console.width - sum(widths) - len(_GAP) * len(widths))
            )
        for table in tables:
            self.section()
            for index, (label, *cells) in enumerate(table):
                if not cells:
                    self.line((label, "dim"))
                    continue
                padded = (cell.rjust(width) for cell, width in zip(cells, widths, strict=True))
                line = _GAP.join([_fit(one_line(label), room), *padded])
                self._write(Text(line, "" if index else "bold"))

    def wide_table(self, rows: Sequence[Sequence[str]], labels: int) -> None:
        """Write a header and rows, whose first `labels` columns are text and whose others are figures.

        The columns that a terminal has no room for go on below, after the first column again.
        """
        columns = []
        for index, cells in enumerate(zip(*rows, strict=True)):
            texts = [one_line(text) for text in cells]
            width = max(map(cell_len, texts))
            if index >= labels:
                columns.append([text.rjust(width) for text in texts])
            else:
                width = min(width, _WIDEST_LABEL) if self._console else width
                columns.append([_fit(text, width) for text in texts])
        first, second, *others = columns
        blocks = [[first, second]]
        for column in others:
            header = _GAP.join(it[0] for it in (*blocks[-1], column))
            if self._console and cell_len(header) > self._console.width:
                blocks.append([first])
            blocks[-1].append(column)
        for block in blocks:
            self.section()
            for index, cells in enumerate(zip(*block, strict=True)):
                self._write(Text(_GAP.join(cells), "" if index else "bold"))

    def _write(self, text: Text) -> None:
        self._is_empty = False
        if self._console:
            self._console.print(text, soft_wrap=True)
        else:
            print(text.plain.rstrip(), file=self._file)


def is_terminal(file: TextIO) -> bool:
    return file.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")


def terminal_console(file: TextIO) -> Console:
    # Rich would measure the standard streams, which may be somewhere else.
    width = os.get_terminal_size(file.fileno()).columns or 80
    return Console(file=file, width=width, force_terminal=True, markup=False, emoji=False, highlight=False)


def one_line(text: str, most: int = 200) -> str:
    return printable(" ".join(text[:most].split())) + ("…" if len(text) > most else "")


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def cell(value: float | None) -> str:
    return "-" if value is None else figure(value)


def marked(reward: str, taken_over: int) -> str:
    """Put a star before a figure that a person had a hand in. In front, it keeps figures lined up."""
    return ("*" if taken_over else "") + reward


def with_after_agent(runs: int, after_agent: int) -> str:
    """A count of runs, and beside it how many failed after the agent, if any did."""
    return f"{runs} ({after_agent} after agent)" if after_agent else str(runs)


def span(interval: Interval | None) -> str:
    return " to ".join(map(figure, interval)) if interval else "-"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def _text(parts: Sequence[str | tuple[str, str]]) -> Text:
    styled = [(part, "") if isinstance(part, str) else part for part in parts]
    return Text.assemble(*((printable(text), style) for text, style in styled))


def _fit(label: str, width: int) -> str:
    """Pad or cut a label to a width. The cut is in the middle, since slugs and paths differ at their ends."""
    if cell_len(label) <= width:
        return set_cell_size(label, width)
    end = set_cell_size(label[::-1], min(8, width // 2))[::-1]
    return f"{set_cell_size(label, width - cell_len(end) - 1)}…{end}"
