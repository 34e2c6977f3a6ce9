"""Reading a data file: as whole rows, or as a table whose columns its templates explain."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from hud.environment.env import Environment
from hud.environment.loading.environments import environments_in
from hud.environment.loading.sources import import_source
from hud.eval.common.collector import collector_paused
from hud.eval.common.errors import TaskFileError
from hud.eval.common.signatures import Signature, signatures_of
from hud.eval.common.text import text_of
from hud.eval.task_files.contents import read_bytes
from hud.eval.task_files.delimited import read_table
from hud.eval.task_files.gym_sheets import GYM_SIGNATURE, holds_gym_rows
from hud.eval.task_files.headings import Heading, Renames, Vocabulary
from hud.eval.task_files.json_rows import is_record, parse_json, rows_of, values_in
from hud.eval.task_files.parquet import read_parquet
from hud.eval.task_files.record_rows import RecordReader, table_of
from hud.eval.task_files.rows import Rows
from hud.eval.task_files.sheet_rows import SheetReader
from hud.eval.task_files.tables import Table
from hud.protocol.paths import folders_relative_to

logger = logging.getLogger("hud.eval")

Format = Literal["json", "sheet", "parquet"]
Templates = str | os.PathLike[str] | Environment | Sequence[Signature]
# Takes a table's file and the images that its rows name, with None for a row that names none.
# Gives the templates of the server or the images that will serve the rows, or None if a file will.
ServedTemplates = Callable[[Path, set[str | None]], Sequence[Signature] | None]

_TEXT_FORMATS: dict[str, Format] = {
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".csv": "sheet",
    ".tsv": "sheet",
}


def format_of(name: str) -> Format | None:
    """Return a data file's format, by its suffix."""
    if name.lower().endswith(".parquet"):
        return "parquet"
    return _TEXT_FORMATS.get(Path(name.lower().removesuffix(".gz")).suffix)


@dataclass(frozen=True)
class DataFile:
    """A data file, with the options of `read_rows`. `name` is its path as the user gave it."""

    path: Path
    name: str
    format: Format
    env: Templates | None
    encoding: str | None
    rename: Renames
    served: ServedTemplates | None

    def rows(self) -> Rows:
        with folders_relative_to(self.path.parent), collector_paused():
            if self.format == "sheet":
                return self._read_sheet()
            if self.format == "parquet":
                read = Vocabulary([], self.rename).read
                table = read_parquet(self.path, self.name, lambda it: read(it).role == "left out")
                return self._read_records(table)
            values = values_in(self._text(), self.name)
            if (first := next(values, None)) is None:
                return Rows()
            if self.rename or is_record(first[1]):
                return self._read_records(table_of(chain([first], values), self.name))
            return rows_of(chain([first], values), self.name)

    def _text(self) -> str:
        data = read_bytes(self.path, self.name)
        return text_of(data, self.name, self.encoding, may_be_western=self.format == "sheet")

    def _read_sheet(self) -> Rows:
        text = self._text()

        def split(signatures: Sequence[Signature]) -> Table | None:
            # Which line is the header, and which mark the separator, depends on the names to look for.
            return read_table(text, self.name, Vocabulary(signatures, self.rename).knows)

        def read(signatures: Sequence[Signature]) -> Rows:
            table = split(signatures)
            return SheetReader(table, self.name, signatures, self.rename).rows() if table else Rows()

        # Splitting a large sheet is slow, so it is done for gyms or images only if it mentions them.
        table = split([GYM_SIGNATURE]) if self.rename or "gym" in text.lower() else None
        if table and holds_gym_rows(table.header.cells, self.rename):
            return read([GYM_SIGNATURE])
        table = split([]) if self.served and '"image"' in text else None
        is_for_gyms = "hud-browser" in text or "image_or_build_context" in text
        hint = ". A sheet of gyms needs none, but must have the columns prompt, gym and evaluate"
        return self._with_templates(read, table, hint if is_for_gyms else "")

    def _read_records(self, table: Table) -> Rows:
        def read(signatures: Sequence[Signature]) -> Rows:
            return RecordReader(table, self.name, signatures, self.rename).rows()

        if empty := [record.line for record in table.body if not record.filled()]:
            others = f" (and {len(empty) - 1} more)" if len(empty) > 1 else ""
            logger.warning("%s:%d: this record is empty, and was skipped%s", self.name, empty[0], others)
            table.body[:] = [record for record in table.body if record.filled()]
        if not table.body:
            return Rows()
        if holds_gym_rows(table.header.cells, self.rename):
            return read([GYM_SIGNATURE])
        hint = ". A whole row needs none, but must have the keys env and id, or prompt and gym"
        return self._with_templates(read, table, hint if self.format == "json" else "")

    def _with_templates(
        self, read: Callable[[Sequence[Signature]], Rows], table: Table | None, hint: str
    ) -> Rows:
        """Call `read` with the templates that will run the rows. `table` shows the images that those name."""
        file = Path(self.name).expanduser()
        env: Templates | None = self.served(file, self._images_in(table)) if self.served else None
        env = self.env if env is None else env
        if env is None and not (env := file.parent / "env.py").is_file():
            raise TaskFileError(
                f"there is no env.py beside {self.name} to give its columns their types; "
                f"name the environment's file with --env (env= in Python){hint}"
            )
        environments, declared_in = [], None
        if isinstance(env, str | os.PathLike):
            environments, declared_in = environments_in(import_source(env)), os.fspath(env)
            if not environments:
                raise TaskFileError(f"{env} declares no Environment")
            env = signatures_of(environments)
        if not (signatures := signatures_of([env]) if isinstance(env, Environment) else env):
            raise TaskFileError(f"{self.name}: the environment has no template for these rows")
        rows = read(signatures)
        rows.environments, rows.declared_in = environments, declared_in
        return rows

    def _images_in(self, table: Table | None) -> set[str | None]:
        headings = list(map(Vocabulary([], self.rename).read, table.header.cells)) if table else []
        if table is None or (wanted := Heading("field", "runtime_config")) not in headings:
            return {None}
        cells = table.column(headings.index(wanted))
        images = set(map(_image_of, cells))
        return images if cells and len(cells) == len(table.body) else images | {None}


def _image_of(config: Any) -> str | None:
    # Reading the rows reports a bad cell, with its line.
    with suppress(ValueError):
        config = parse_json(config) if isinstance(config, str) else config
    return image if isinstance(config, dict) and isinstance(image := config.get("image"), str) else None
