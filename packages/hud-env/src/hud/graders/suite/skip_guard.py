"""Turns a skip into a failure if the agent's code raises it.

This runs in the suite's own Python, which may be an old one, so it needs only the standard library.
"""

import functools
import hashlib
import inspect
import linecache
import re
import sys
import unittest
from pathlib import Path

_OUTCOMES = "_pytest.outcomes"
_ASKS_TO_SKIP = re.compile(r"\bSkipTest\b|\b(?:skip|xfail|importorskip)(?:\.Exception)?\(")


def guard(agents_digests: "set[str]") -> None:
    """From now on, let no skip be made while a file with one of these digests is running."""

    # By content, since the command may have installed a copy of the agent's files.
    @functools.lru_cache(maxsize=None)  # noqa: UP033
    def is_agents(name: str) -> bool:
        return Path(name).is_file() and digest(Path(name)) in agents_digests

    def new(cls: "type[BaseException]", *args: object, **_: object) -> BaseException:
        frames, frame = [], inspect.currentframe()
        while frame and frame.f_back:
            frame = frame.f_back
            if frame.f_globals.get("__name__") != _OUTCOMES:
                frames.append((frame.f_code.co_filename, frame.f_lineno))
        # With `parse = pytest.skip`, a test raises the skip while none of the agent's lines is running.
        is_asked_for = _ASKS_TO_SKIP.search(linecache.getline(*frames[0]))
        if not is_asked_for or any(is_agents(name) for name, _line in frames):
            raise AssertionError("the agent's code skipped this test")
        return BaseException.__new__(cls, *args)

    pytests = [getattr(sys.modules.get(_OUTCOMES), name, None) for name in ("Skipped", "XFailed")]
    for kind in filter(None, [unittest.SkipTest, *pytests]):
        kind.__new__ = staticmethod(new)  # type: ignore[method-assign]


def digest(file: Path) -> str:
    """Give a short hash of a file's content."""
    hashed = hashlib.sha256()
    with file.open("rb") as opened:
        for block in iter(lambda: opened.read(2**20), b""):
            hashed.update(block)
    return hashed.hexdigest()[:16]
