"""Which files of a build context an engine is sent.

Not by the `docker` package's matcher, which ignores case, and lets out what is in a folder that `**/NAME`
excludes when some exception begins with that name.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

_TOKENS = re.compile(r"\*\*/?|\\.|\[\^?(?:\\.|[^]\\])+]|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True)
class _Rule:
    """One line of a .dockerignore file."""

    is_exception: bool
    pattern: re.Pattern[str]
    # What every path that it matches begins with.
    stem: str


def files_to_send(context: Path, lines: Iterable[str]) -> Iterator[str]:
    """Yield paths relative to `context`, in order. The last line to match a path or its parent decides."""
    return _walk(context, "", [rule for line in lines if (rule := _rule_of(line))])


def _walk(folder: Path, prefix: str, rules: list[_Rule]) -> Iterator[str]:
    for path in sorted(folder.iterdir()):
        name = prefix + path.name
        is_sent = next((rule.is_exception for rule in reversed(rules) if rule.pattern.fullmatch(name)), True)
        if is_sent:
            yield name
        if (is_sent or _may_hold_exceptions(f"{name}/", rules)) and path.is_dir() and not path.is_symlink():
            yield from _walk(path, f"{name}/", rules)


def _may_hold_exceptions(folder: str, rules: list[_Rule]) -> bool:
    stems = (rule.stem for rule in rules if rule.is_exception)
    return any(stem.startswith(folder) or folder.startswith(stem) for stem in stems)


def _rule_of(line: str) -> _Rule | None:
    if line.startswith("#") or not (line := line.strip()):
        return None
    text = posixpath.normpath(line.removeprefix("!").strip()).lstrip("/")
    try:
        pattern = re.compile("".join(map(_translated, _TOKENS.findall(text))) + "(?:/.*)?", re.DOTALL)
    except re.error:
        raise ValueError(f"{line!r} in .dockerignore is not a pattern") from None
    return _Rule(line.startswith("!"), pattern, re.split(r"[*?[\\]", text, maxsplit=1)[0])


def _translated(token: str) -> str:
    if token.startswith("["):
        return token
    return _WILDCARDS.get(token) or re.escape(token[-1])
