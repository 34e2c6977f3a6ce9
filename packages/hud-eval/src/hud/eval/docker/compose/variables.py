"""Interpolation, and files of variables."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hud.environment.loading.sources import SourceError
from hud.eval.common.text import read_text
from hud.eval.docker.options.values import ComposeError, under

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_DOLLAR = re.compile(rf"\$(?:(\$)|({_NAME})|\{{)")
_BRACED = re.compile(rf"({_NAME})(?:(:?)([-+?])(.*))?", re.DOTALL)
_GAP = re.compile(r"(?:\s|#.*)*")
_ASSIGNMENT = re.compile(
    r"""(?:export[ \t]+)?(?P<name>[\w.\[\]-]+)[ \t]*
    (?:[=:](?:[ \t]*'(?P<single>(?:\\.|[^'\\])*)' | [ \t]*"(?P<double>(?:\\.|[^"\\])*)"
    | (?![ \t]*['"])(?P<bare>[^\n]*?)(?=[ \t]\#|\n|\Z)))?
    [ \t]*(?:\#[^\n]*)?(?:\n|\Z)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", '"': '"', "$": "$$"}


def interpolated(value: object, variables: Mapping[str, str]) -> Any:
    """Return a copy in which every scalar but None is text, with its variables filled in."""
    if isinstance(value, dict):
        copy = {}
        for key, item in value.items():
            with under(str(key)):
                copy[str(key)] = interpolated(item, variables)
        return copy
    if isinstance(value, list | tuple):
        return [interpolated(item, variables) for item in value]
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else _fill(str(value), variables)


def lookup(name: str, variables: Mapping[str, str]) -> str:
    if name not in variables:
        raise ComposeError(
            f"the variable {name} is not set in the project's .env file, and the host's variables are not "
            f"read. Set it there, give a default as in ${{{name}:-VALUE}}, or write $$ for a dollar sign"
        )
    return variables[name]


def read_variables(path: Path, outer: Mapping[str, str]) -> dict[str, str]:
    source = read_file(path).replace("\r\n", "\n")
    found: dict[str, str] = {}
    at = 0
    while (gap := _GAP.match(source, at)) and (at := gap.end()) < len(source):
        try:
            if not (match := _ASSIGNMENT.match(source, at)):
                raise ComposeError("expected NAME=VALUE, with its quotes closed")
            found[match["name"]] = _assigned(match, {**found, **outer})
        except ComposeError as error:
            line = source.count("\n", 0, at) + 1
            raise ComposeError(f"{path}:{line}: {error}") from None
        at = match.end()
    return found


def read_file(path: Path) -> str:
    if not path.is_file():
        raise ComposeError(f"there is no file {path}")
    try:
        return read_text(path, str(path), None)
    except SourceError as error:
        raise ComposeError(str(error)) from None


def _assigned(match: re.Match[str], variables: Mapping[str, str]) -> str:
    if match["single"] is not None:
        return match["single"].replace("\\'", "'")
    if match["double"] is not None:
        return _fill(re.sub(r"\\(.)", lambda it: _ESCAPES.get(it[1], it[0]), match["double"]), variables)
    if match["bare"] is not None:
        return _fill(match["bare"].strip(), variables)
    return lookup(match["name"], variables)


def _fill(source: str, variables: Mapping[str, str]) -> str:
    parts, at = [], 0
    while match := _DOLLAR.search(source, at):
        parts.append(source[at : match.start()])
        at = match.end()
        if match[1] or match[2]:
            parts.append(match[1] or lookup(match[2], variables))
        else:
            end = _closing_brace(source, at)
            parts.append(_expand(source[at:end], variables))
            at = end + 1
    return "".join(parts) + source[at:]


def _closing_brace(source: str, start: int) -> int:
    depth = 1
    for at in range(start, len(source)):
        depth += {"{": 1, "}": -1}.get(source[at], 0)
        if not depth:
            return at
    raise ComposeError("a ${ is never closed; write $$ for a dollar sign")


def _expand(expression: str, variables: Mapping[str, str]) -> str:
    if not (match := _BRACED.fullmatch(expression)):
        raise ComposeError(f"${{{expression}}} is not a form that Compose has; write $$ for a dollar sign")
    name, colon, operator, operand = match.groups()
    is_set = bool(variables.get(name)) if colon else name in variables
    if operator == "+":
        return _fill(operand, variables) if is_set else ""
    if is_set or not operator:
        return lookup(name, variables)
    if operator == "?":
        raise ComposeError(f"the project's .env file must set {name}: {_fill(operand, variables)}")
    return _fill(operand, variables)
