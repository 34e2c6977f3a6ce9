"""Runs inside an image, with either SDK or none of ours, and writes down the rows that it holds."""

import base64
import importlib
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_DATA_FILES = {f"tasks.{suffix}" for suffix in ("json", "jsonl", "ndjson", "csv", "tsv")}
_PACKED_FILES = {"tasks.parquet", *(f"{name}.gz" for name in _DATA_FILES)}


def _rows_of(file: Path) -> list[Any]:
    listed = vars(importlib.import_module(file.stem)).get("tasks", ()) if file.is_file() else ()
    listed = [listed] if hasattr(listed, "model_dump") else listed
    members = listed.values() if isinstance(listed, Mapping) else listed
    return [row.model_dump(mode="json", exclude_none=True) for row in members]


def main(served: Path, output: Path) -> None:
    served = served / "env.py" if served.is_dir() else served
    folder = served.resolve().parent
    sys.path.insert(0, str(folder))
    rows = _rows_of(folder / "tasks.py") or _rows_of(served)
    files: list[Path] = []
    for names in () if rows else (_DATA_FILES, _PACKED_FILES):
        files = files or [path for path in folder.iterdir() if path.name.lower() in names]
    data = {path.name: base64.b64encode(path.read_bytes()).decode() for path in files}
    output.write_text(json.dumps({"rows": rows, "files": data}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
