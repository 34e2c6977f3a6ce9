"""Splitting CSV and TSV into cells.

The `csv` module doesn't say which cells were quoted, and its limit on a cell's size is global.
"""

import re
from collections.abc import Callable, Iterator
from itertools import islice

from hud.eval.common.errors import TaskFileError
from hud.eval.task_files.tables import Record, Table

_DECLARED = re.compile(r'"?sep=(.)"?[,;\t ]*(?=\n)', re.IGNORECASE)
_MOST_ROWS_ABOVE_HEADER = 50


class Quoted(str):
    """A cell that was in quotes, which keep the spaces at its ends."""


class Trimmed(str):
    """A cell that had spaces at its ends, and no quotes to keep them."""


def read_table(text: str, name: str, is_known: Callable[[str], bool]) -> Table | None:
    """Split a sheet into its header and rows, or return None if it is empty.

    The header is the first row with the most known names, under the separator that gives it those.
    """
    separators = "\t,;|" if name.lower().endswith((".tsv", ".tsv.gz")) else ",;\t|"
    if declared := _DECLARED.match(text):
        separators, text = declared[1], text[declared.end() :]
    best, separator, header = (-1, 0), separators[0], None
    for candidate in separators:
        for record in islice(_records(text, candidate), _MOST_ROWS_ABOVE_HEADER + 1):
            known = sum(map(is_known, set(record.cells)))
            if (score := (known, 0 if known else sum(map(bool, record.cells)))) > best:
                best, separator, header = score, candidate, record
    if header is None:
        return None
    body = [record for record in _records(text, separator) if record.line > header.line]
    # Many programs write TSV with no quoting at all, so there a quote may be plain text.
    if separator != "\t":
        _check_quotes([header, *body], name)
    elif _quotes_join_rows(text, header, body):
        body = [it for it in _records(text, separator, has_quoting=False) if it.line > header.line]
    return Table(header, body, separator)


def _quotes_join_rows(text: str, header: Record, body: list[Record]) -> bool:
    """Whether each line of a TSV is a whole row, so that quotes around several are only text."""
    tabs = len(header.cells) - 1
    if not (tabs and any("\n" in cell for record in body for cell in record.cells)):
        return False
    return all(line.count("\t") == tabs for line in text.split("\n")[header.line :] if line.strip())


def _check_quotes(records: list[Record], name: str) -> None:
    for record in records:
        for cell in record.cells:
            if cell.startswith('"') and not isinstance(cell, Quoted):
                raise TaskFileError(
                    f"{name}:{record.line}: the quote that opens {cell[:40]!r} is not closed at the "
                    'end of its cell; write a quote inside a quoted cell as ""'
                )


def _records(text: str, separator: str, has_quoting: bool = True) -> Iterator[Record]:
    """Yield the rows that are not blank."""
    mark = re.escape(separator)
    quoted = re.compile(rf'[^\S\n{mark}]*+"((?:[^"]++|"")*+)"[^\S\n{mark}]*+(?={mark}|\n|\Z)')
    plain = re.compile(rf"[^{mark}\n]*")
    at, line, record = 0, 1, Record(1, [])
    while at <= len(text):
        if has_quoting and (match := quoted.match(text, at)):
            record.cells.append(Quoted(match[1].replace('""', '"')))
            line += match[1].count("\n")
        else:
            match = plain.match(text, at)
            assert match is not None
            record.cells.append(cell if (cell := match[0].strip()) == match[0] else Trimmed(cell))
        at = match.end() + 1
        if not text.startswith(separator, match.end()):
            if any(cell.strip() for cell in record.cells):
                yield record
            record = Record(line := line + 1, [])
