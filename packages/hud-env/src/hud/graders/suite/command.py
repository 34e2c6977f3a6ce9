"""What a suite's command line shows about its runner. The command is the author's, and is not run here."""

import shlex
from collections.abc import Collection, Iterable
from itertools import dropwhile, groupby
from pathlib import PurePosixPath

REPORT = "{report}"
_COLLECTED = (".py", ".txt", ".rst", ".md")
# Linux takes no argument of over 128 KiB.
_MOST_IGNORING_BYTES = 64 * 1024
_SEPARATORS = set("();|&\n")


def simple_commands(command: str) -> list[list[str]]:
    """Give the words of each part of a line of bash, as `;`, `&&` and the like divide it."""
    lexer = shlex.shlex(command.replace("\\\n", ""), posix=True, punctuation_chars="();|&\n")
    lexer.whitespace, lexer.whitespace_split = " \t", True
    try:
        words = list(lexer)
    except ValueError:  # A quote is left open, as it may be in a here-document.
        words = command.split()
    groups = groupby(words, lambda word: set(word) <= _SEPARATORS)
    return [list(group) for is_separator, group in groups if not is_separator]


def runner_words(command: str) -> list[list[str]]:
    """Give the program and the arguments of each part that names the report, less any `--name=`."""
    parts = (part for part in simple_commands(command) if any(REPORT in word for word in part))
    return [[word.rpartition("=")[2] for word in dropwhile(_is_assignment, part)] for part in parts]


def ignoring(added: Iterable[PurePosixPath], known: Collection[PurePosixPath], root: PurePosixPath) -> str:
    """Give the shell that keeps pytest from taking doctests out of files which are not among the `known`."""
    tops = (
        next(it for it in [*reversed(path.parents), path] if it not in known)
        for path in added
        if path.suffix in _COLLECTED
    )
    options, size = [], 0
    for top in dict.fromkeys(tops):
        option = shlex.quote(f" {shlex.quote(f'--ignore={root / top}')}")
        if (size := size + len(option.encode(errors="surrogateescape"))) < _MOST_IGNORING_BYTES:
            options.append(option)
    return f'export PYTEST_ADDOPTS="$PYTEST_ADDOPTS"{"".join(options)}; ' if options else ""


def _is_assignment(word: str) -> bool:
    return "=" in word
