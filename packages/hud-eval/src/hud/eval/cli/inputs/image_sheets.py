"""The types of a sheet's columns, when images serve its rows."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hud._command_errors import BadInput
from hud.eval.common.signatures import Signature
from hud.eval.common.text import read_text
from hud.eval.task_files.delimited import read_table
from hud.eval.task_files.headings import Heading, Vocabulary
from hud.eval.task_files.json_rows import parse_json


def images_of_sheet(sheet: Path, encoding: str | None) -> set[str | None]:
    """Return the images that a sheet's rows name, with None if some row names none."""
    if b'"image"' not in sheet.read_bytes().replace(b"\0", b""):
        return {None}
    vocabulary, text = Vocabulary([]), read_text(sheet, str(sheet), encoding, may_be_western=True)
    table = read_table(text, str(sheet), vocabulary.knows)
    headings = [vocabulary.read(cell) for cell in table.header.cells] if table else []
    if table is None or (wanted := Heading("field", "runtime_config")) not in headings:
        return {None}
    column = headings.index(wanted)
    return {_image_of_cell("".join(record.cells[column : column + 1])) for record in table.body} or {None}


def merged(by_source: Mapping[str, list[Signature]], sheet: Path) -> list[Signature]:
    """Merge several sources' signatures. Versions of one template must agree on its arguments."""
    firsts: dict[tuple[str, str], tuple[str, Signature]] = {}
    for source, signatures in by_source.items():
        for signature in signatures:
            first_source, first = firsts.setdefault((signature.env, signature.id), (source, signature))
            if first.arguments != signature.arguments:
                raise BadInput(
                    f"{sheet}: {signature.id} takes other arguments in {source} than in {first_source}; "
                    "give each a sheet of its own, or use JSON"
                )
    return [signature for _, signature in firsts.values()]


def _image_of_cell(cell: str) -> str | None:
    # Reading the sheet reports a bad cell, with its line.
    with suppress(ValueError):
        if isinstance(config := parse_json(cell), dict) and isinstance(image := config.get("image"), str):
            return image
    return None
