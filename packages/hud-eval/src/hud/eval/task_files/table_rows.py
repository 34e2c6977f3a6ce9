"""From a table's columns to rows: which template each row is for, and what each column fills."""

import difflib
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hud.eval.common.errors import TaskFileError
from hud.eval.common.signatures import Signature, find_signatures
from hud.eval.task_files.cells import CellReader, unseen_in
from hud.eval.task_files.delimited import Trimmed
from hud.eval.task_files.headings import Heading, Renames, Vocabulary
from hud.eval.task_files.json_rows import parse_json, to_task
from hud.eval.task_files.rows import Rows, summarise
from hud.eval.task_files.tables import ABSENT, Record, Table
from hud.protocol.errors import suggest

logger = logging.getLogger("hud.eval")

_TEXT_FIELDS = ("env", "id", "slug")
_TRIMMED = "had spaces at its ends, which were dropped; quotes would keep them"
_ENV, _ID, _ARGS = (Heading("field", name) for name in ("env", "id", "args"))


class TableReader(ABC):
    """A reader of one table's rows. Each pass reports the problems of all its lines together.

    A subclass says what its format's cells mean.
    """

    def __init__(self, table: Table, name: str, signatures: Sequence[Signature], rename: Renames) -> None:
        self._table = table
        self._name = name
        self._signatures = signatures
        self._rename = rename
        self._vocabulary = Vocabulary(signatures, rename)
        self._headings = self._with_own_ids(list(map(self._heading, table.header.cells)))
        self._readers: dict[tuple[Signature, int], CellReader] = {}
        self._problems: list[str] = []

    def rows(self) -> Rows:
        table, rows, templates = self._table, Rows(), []
        for column in self._vocabulary.unused_renames(table.header.cells):
            hint = suggest(column, table.header.cells)
            if column.partition(".")[0] in table.header.cells:
                hint = "a nested column is taken whole, by an argument that is a dict"
            raise TaskFileError(f"{self._name}: there is no column {column!r} to rename; {hint}")
        if all(heading is None or heading.role == "unknown" for heading in self._headings):
            self._check_header()
            arguments = ", ".join(self._vocabulary.arguments)
            if table.separator:
                problem = "no line names the columns; add a header with the template's arguments"
                problem += f" ({arguments}) or id"
            else:
                columns = ", ".join(table.header.cells)
                problem = (
                    f"none of the columns ({columns:.200}) is one of the template's arguments ({arguments})"
                )
            raise TaskFileError(
                f"{self._name}:{table.header.line}: {problem}. "
                "To say which column fills each, use --rename COLUMN=ARGUMENT (rename= in Python)"
            )
        for record in table.body:
            with self._at(record):
                self._check_shape(record)
                if record is table.body[-1] and table.ends_in_total():
                    raise ValueError(
                        "this line is a total of those above; remove it, or move it up if it is a task"
                    )
                templates.append(self._template_of(record))
        self._stop_at_problems()
        # An argument of a template that the sheet never uses is an ordinary word here.
        used = list(dict.fromkeys(templates))
        self._vocabulary = Vocabulary(used or self._signatures, self._rename)
        self._headings = self._with_own_ids(
            [
                self._heading(cell) if old and old.role == "args" else old
                for cell, old in zip(table.header.cells, self._headings, strict=True)
            ]
        )
        self._check_header()
        self._check_required(used)
        for record, template in zip(table.body, templates, strict=True):
            with self._at(record) as place:
                task = to_task(self._row(record, template), place)
                template.check(task.args)
                rows.add(task, place)
        self._stop_at_problems()
        self._mention_unknown_columns()
        self._mention_unseen_text(rows)
        return rows

    @abstractmethod
    def _filled(self, record: Record) -> Iterator[tuple[int, Heading, Any]]:
        """Yield those of `_cells` that hold something."""

    @abstractmethod
    def _read_argument(self, template: Signature, index: int, name: str, cell: Any) -> Any:
        """Return the JSON value that a cell gives its argument, or `ABSENT` to leave the default."""

    @abstractmethod
    def _plain(self, cell: Any) -> Any:
        """Return a cell as a JSON value, with no template to give it a type."""

    def _check_shape(self, record: Record) -> None:  # noqa: B027
        """Raise `ValueError` for a line that is no row."""

    def _heading(self, cell: str) -> Heading | None:
        return self._vocabulary.read(cell)

    def _with_own_ids(self, headings: list[Heading | None]) -> list[Heading | None]:
        """Make a column called `id` metadata if it holds a data set's own ids, and not templates' names."""
        for index, cell in enumerate(self._table.header.cells):
            if headings[index] == _ID and cell.strip().lower() == "id" and not self._is_renamed(cell):
                is_needed = _ENV in headings and headings.count(_ID) == 1
                if not is_needed and not self._names_templates(index):
                    headings[index] = Heading("unknown", "id")
        return headings

    def _is_renamed(self, cell: str) -> bool:
        return self._vocabulary.renamed(cell) != cell.strip()

    def _names_templates(self, index: int) -> bool:
        """Whether a column has a template's name, or one value that is likely a mistaken name."""
        cells = [it.strip() for it in self._table.column(index) if isinstance(it, str) and it.strip()]
        names = {it.id for it in self._signatures}
        if len(set(cells)) == 1:
            return len(cells) > 1 or bool(difflib.get_close_matches(cells[0], names))
        return not names.isdisjoint(cells)

    def _check_header(self) -> None:
        header, present = self._table.header, set(self._headings)
        firsts: dict[Heading, int] = {}
        for index, (cell, heading) in enumerate(zip(header.cells, self._headings, strict=True)):
            if heading is None or heading.role == "left out":
                continue
            with self._at(header):
                if (first := firsts.setdefault(heading, index)) != index:
                    spare = header.cells[first] if self._is_renamed(cell) else cell
                    raise ValueError(
                        f"the column {cell!r} repeats {header.cells[first]!r}; remove or rename one, "
                        f"or leave it out with --rename {spare}="
                    )
                name = self._vocabulary.renamed(cell)
                # A column that is renamed may be meant to take the place of another.
                others = () if self._is_renamed(cell) else present
                if heading.role == "unknown" and (meant := self._vocabulary.misspelling_of(name, others)):
                    raise ValueError(
                        f"unknown column {name!r}; did you mean {meant!r}? To keep it as metadata, "
                        f"call it 'columns.{name}', in the file or with --rename"
                    )
        self._stop_at_problems()

    def _check_required(self, templates: Sequence[Signature]) -> None:
        """Say once, and not for each row, that a required argument's column may have another name."""
        unknown = [heading.name for heading in self._headings if heading and heading.role == "unknown"]
        if not unknown or _ARGS in self._headings:
            return
        unfilled = self._vocabulary.unfilled(self._headings)
        self._problems += [
            f"{self._name}: {template.id}(): missing argument {name!r}; if one of the columns "
            f"{', '.join(unknown):.200} fills it, say so with --rename COLUMN={name} (rename= in Python)"
            for template in templates
            for name in template.required
            if name in unfilled
        ]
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
                if heading.role == "args" and isinstance(cell, str) and task.args.get(heading.name) == cell:
                    is_trimmed = isinstance(cell, Trimmed) and not is_padded
                    if note := _TRIMMED if is_trimmed else unseen_in(cell):
                        lines.setdefault(f"{heading.name} {note}", []).append(record.line)
        for note, (first, *others) in lines.items():
            logger.warning(
                "%s:%d: %s%s", self._name, first, note, f" (and {len(others)} more)" if others else ""
            )

    def _template_of(self, record: Record) -> Signature:
        cells = {heading: cell for _, heading, cell in self._filled(record) if heading.role == "field"}
        env, id = (str(cells[it]).strip() if it in cells else None for it in (_ENV, _ID))
        try:
            found = find_signatures(self._signatures, env, id)
        except ValueError as error:
            if id and not str(error).endswith("?") and all(it.id != id for it in self._signatures):
                raise ValueError(f"{error} (a column that names each row is called slug)") from None
            raise
        if len(found) > 1 and _ID not in self._headings:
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
                    row[heading.name] = _read_field(heading.name, self._plain(cell))
                elif heading.role != "args":
                    parts["columns"][heading.name] = self._plain(cell)
                elif (value := self._read_argument(template, index, heading.name, cell)) is not ABSENT:
                    parts["args"][heading.name] = value
            except ValueError as error:
                shown = repr(cell[:60]) if isinstance(cell, str) else f"{cell!r:.60}"
                raise ValueError(f"{heading.name} is {shown}: {error}") from None
        for field, members in parts.items():
            whole = row.get(field) or {}
            if members and isinstance(whole, dict):
                for name in members.keys() & whole.keys():
                    raise ValueError(f"{name!r} is given in its own column and in {field}; remove one")
                row[field] = whole | members
        return row | {"env": template.env, "id": template.id}

    def _reader(self, template: Signature, index: int, name: str) -> CellReader:
        if (template, index) not in self._readers:
            texts = [cell for cell in self._table.column(index) if isinstance(cell, str)]
            separator = self._table.separator
            self._readers[template, index] = CellReader(template.alternatives(name), texts, separator)
        return self._readers[template, index]

    def _cells(self, record: Record) -> Iterator[tuple[int, Heading, Any]]:
        for index, (heading, cell) in enumerate(zip(self._headings, record.cells, strict=False)):
            if heading and heading.role != "left out":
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


def _read_field(name: str, value: Any) -> Any:
    if name in _TEXT_FIELDS:
        return str(value).strip() if isinstance(value, str | int) else value
    try:
        return parse_json(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ValueError(f"it takes JSON ({error})") from None
