"""Telling a skip that a Python test asks for from one that the agent's code has raised.

A report gives only a skip's reason, which any code can repeat. So the suite is run again, with
`skip_guard.py` at the top of each file that had a skip.
"""

import ast
import codecs
import inspect
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from hud.graders.suite import skip_guard


def with_guard(
    tests: Mapping[PurePosixPath, bytes], agents_files: Iterable[Path], folder: Path
) -> dict[PurePosixPath, Path]:
    """Write these test files to `folder`, so that they fail where the agent's files skip. It blocks."""
    digests = sorted({skip_guard.digest(it) for it in agents_files if it.is_file()})
    program = f"{inspect.getsource(skip_guard)}\nguard(set({digests}))"
    for path, source in tests.items():
        lines = source.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
        lines.insert(_end_of_future_imports(source), f"exec({program!a}, {{}})\n".encode())
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(b"".join(lines))
    return {path: folder / path for path in tests}


def _end_of_future_imports(source: bytes) -> int:
    try:
        imports = [it for it in ast.parse(source).body if isinstance(it, ast.ImportFrom)]
    except (SyntaxError, ValueError):  # The suite's Python may be newer than ours.
        return 0
    return max((it.end_lineno or 0 for it in imports if it.module == "__future__"), default=0)
