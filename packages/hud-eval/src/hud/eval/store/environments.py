"""Whether two stored jobs ran in the same environment."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from hud.eval.store import row_files
from hud.eval.store.results import parse
from hud.eval.store.settings import Settings


def environment_changes(a: sqlite3.Connection, b: sqlite3.Connection) -> list[str]:
    """Name the files that differ between two jobs' environments, and `the image` if that does.

    A file that was only moved is no change, nor is an environment that only one job has besides the others.
    """
    in_a, in_b = _digests(a), _digests(b)
    edited = {name for name in in_a.keys() & in_b.keys() if in_a[name] != in_b[name]}
    only_a, only_b = _unmatched(in_a, in_b), _unmatched(in_b, in_a)
    return sorted(edited | only_a | only_b if only_a and only_b else edited)


def _unmatched(own: dict[str, set[str]], other: dict[str, set[str]]) -> set[str]:
    known = {digest for digests in other.values() for digest in digests}
    return {name for name, digests in own.items() if digests - known}


def _digests(db: sqlite3.Connection) -> dict[str, set[str]]:
    """Each file's digests. It has several if the job was resumed after an edit."""
    found = defaultdict(set)
    for (text,) in db.execute("SELECT settings FROM executions"):
        for name, digest in _recorded(parse(text)):
            found[name].add(digest)
    return found


def _recorded(settings: Settings) -> Iterator[tuple[str, str]]:
    for source in settings["sources"]:
        yield from source["files"].items()
    of_rows = settings.get(row_files.KEY) or {}
    folders = [(Path(it["path"]), it["files"]) for it in of_rows.get("contexts", ())]
    folders += [(Path(it["path"]).parent, it["files"]) for it in of_rows.get("projects", ())]
    for folder, files in folders:
        yield from ((f"{folder.name}/{name}", digest) for name, digest in files.items())
    if image := settings["placement"].get("image_id"):
        yield "the image", image
