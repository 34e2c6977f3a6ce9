"""What a suite's command line shows about its runner. The command is the author's, and is not run here."""

import shlex
from itertools import dropwhile, groupby

REPORT = "{report}"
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


def _is_assignment(word: str) -> bool:
    return "=" in word
