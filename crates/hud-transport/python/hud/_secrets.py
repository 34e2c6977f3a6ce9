"""Knowing which values are secrets, and keeping them out of text.

Providers and task kinds declare theirs. As a backstop, any value whose name looks like a secret's is one too.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Self, TypeAlias
from urllib.parse import quote

from pydantic import BaseModel, SecretStr

Named: TypeAlias = Iterable[tuple[str, str]]

PLACEHOLDER = re.compile(r"\[redacted:([^\]]+)\]")

# Replacing shorter values wherever they occur would garble ordinary text.
_SHORTEST = 6
_DEEPEST = 5
_SECRET = re.compile(
    r"(^|_)(api_?key|(access|account|license|private|subscription)_key|token|secret|password|passwd|passphrase"
    r"|credentials?|auth|authorization|cookie)(_|$)|^key$"
)
# Variables also shorten words and run them together, as in VNC_PW, PGPASSWORD and SECRETKEY.
_SECRET_VARIABLE = re.compile(
    r"_(key|keys|pass|pat|pw|pwd)(_?\d+)?$|^(db|pg|ssh)?pass$"
    r"|(password|passwd|passphrase|secret|token|credentials?|(access|api|auth|private|secret)keys?)\d*(_|$)"
)
# Slugs depend on this pattern, so it can never change. It may be wide, since it only omits a value.
_LEFT_OUT_OF_SLUGS = re.compile(
    r"(keys?|token|secrets?|pass(wd|word|phrase)?|credentials?|auth(orization)?|cookie|_pat)(?![a-z])",
    re.IGNORECASE,
)
_NOT_SECRET = re.compile(
    r"_(dir|file|id|limit|method|mode|name|path|sock|type|url)$|^git_config_|(^|_)(bos|end|eos|pad|stop)_token$"
)
_SETTINGS = ("client", "config", "env_vars", "headers", "inner", "params", "provider")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
_QUERY = re.compile(r"[?&]([\w.-]+)=([^&#\s]+)")
_SCHEME = re.compile(r"^(Basic|Bearer|Token) +")

# By holder. A provider can't tell of those behind a routing function, or in a container that fails to start.
_declared: dict[object, dict[tuple[str, str], None]] = {}


class Secrets:
    """Values by name. Each is replaced by `[redacted:NAME]`, so that a resumed job can put it back."""

    def __init__(self, found: Named = (), base: Self | None = None) -> None:
        self._values: dict[str, str] = dict(base._values) if base else {}  # noqa: SLF001
        self._names: dict[str, str] = dict(base._names) if base else {}  # noqa: SLF001
        for name, value in found:
            if len(value) < _SHORTEST or value in self._names:
                continue
            while name in self._values:
                name += "'"
            self._values[name], self._names[value] = value, name
            if not (value.isascii() and value.isalnum()):
                for echo in _echoes(value):
                    self._names.setdefault(echo, f"{name}, escaped")

    @classmethod
    def of(cls, **holders: object) -> Self:
        """Find those of the host's environment, and those within each holder."""
        variables = [
            secret
            for name, value in sorted(os.environ.items())
            for secret in _in_text(
                name, value, is_secret_name(name, is_variable=True) and not _is_file(value)
            )
        ]
        return cls([*variables, *(it for name, holder in holders.items() for it in secrets_in(holder, name))])

    def items(self) -> Named:
        return self._values.items()

    def occur_in(self, text: str) -> bool:
        return any(map(text.__contains__, self._names))

    def redact(self, text: str) -> str:
        if not self.occur_in(text):
            return text
        # In one pass and the longest first, since one secret may contain another.
        pattern = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))
        return re.sub(pattern, lambda match: f"[redacted:{self._names[match[0]]}]", text)

    def restore(self, json_text: str) -> str:
        """Put the values back into JSON. A `KeyError` names one that is unknown here."""
        return PLACEHOLDER.sub(lambda match: json.dumps(self._values[match[1]])[1:-1], json_text)


def secrets_in(
    holder: object, name: str, is_secret: bool = False, depth: int = 0
) -> Iterator[tuple[str, str]]:
    """Find the secrets in a config or an object by their names. Each is named by its path from `name`."""
    if isinstance(holder, SecretStr):
        yield name, holder.get_secret_value()
    elif isinstance(holder, str):
        yield from _in_text(name, holder, is_secret)
    elif holder is not None and depth < _DEEPEST:
        for key, value in _members(holder):
            yield from secrets_in(value, f"{name}.{key}", is_secret or is_secret_name(key), depth + 1)


def secrets_in_variables(variables: Iterable[tuple[str, str | None]]) -> Iterator[tuple[str, str]]:
    """Find the secrets among a row's variables. One with no value takes the host's, and is always a secret.

    Each goes by the variable's own name, so that a resumed job can take it from the host's.
    """
    for name, value in variables:
        is_secret = value is None or is_secret_name(name, is_variable=True)
        yield from _in_text(name, os.environ.get(name, "") if value is None else value, is_secret)


def secrets_in_container(entries: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Find the secrets among a container's `NAME=value`. Paths and the SDK's own settings are none."""
    for name, _, text in (entry.partition("=") for entry in entries if not entry.startswith("HUD_")):
        yield from _in_text(name, text, is_secret_name(name, is_variable=True) and not text.startswith("/"))


def declare(holder: object, found: Named) -> None:
    """Have these kept out of every run's record, until `holder` withdraws them."""
    _declared.setdefault(holder, {}).update(dict.fromkeys(found))


def withdraw(holder: object) -> None:
    """Forget what `holder` has declared."""
    _declared.pop(holder, None)


def declared() -> Iterator[tuple[str, str]]:
    """All that is declared now. Any thread may ask."""
    for found in _declared.copy().values():
        yield from found.copy()


def without_secrets(value: object, name: str = "", is_secret: bool = False, depth: int = 0) -> Any:
    """A config as plain data. A secret goes however short it is, and a live object leaves only its type."""
    if isinstance(value, SecretStr) or (is_secret and value and isinstance(value, str)):
        return f"[redacted:{name}]"
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, str | int | float | None):
        return value
    if not isinstance(value, BaseModel | Mapping | list | tuple) or depth > 4 * _DEEPEST:
        return f"<{type(value).__name__}>"
    members = {
        key: without_secrets(member, f"{name}.{key}".lstrip("."), is_secret or is_secret_name(key), depth + 1)
        for key, member in _members(value)
    }
    return list(members.values()) if isinstance(value, list | tuple) else members


@lru_cache(maxsize=1024)
def _echoes(value: str) -> list[str]:
    """How a URL, a shell, JSON and `repr` spell a value, and how the last two spell those in turn.

    The store looks for them in JSON, so an error's `repr` within a traceback's takes three rounds.
    """
    echoes = {value, quote(value, safe="", errors="replace"), value.replace("'", "'\"'\"'")}
    for _ in range(3):
        for text in list(echoes):
            echoes |= {json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}
            # `repr` escapes a single quote only in a text that has a double one too.
            echoes |= {repr(text)[1:-1], repr(f'"{text}')[2:-1]}
    return sorted(echoes)


def _members(holder: object) -> Iterable[tuple[str, object]]:
    if isinstance(holder, Mapping):
        return [(str(key), value) for key, value in holder.items()]
    if isinstance(holder, list | tuple):
        return [(str(index), value) for index, value in enumerate(holder)]
    if isinstance(holder, BaseModel):
        return list(holder)
    # An agent or a model's client. Only its config is entered, since it may hold a whole dataset too.
    return [
        (key, value)
        for key, value in getattr(holder, "__dict__", {}).items()
        if isinstance(value, str | SecretStr) or is_secret_name(key) or key.endswith(_SETTINGS)
    ]


def _in_text(name: str, text: str, is_secret: bool) -> Iterator[tuple[str, str]]:
    if "://" in text:
        yield from ((f"{name}.{key}", value) for key, value in _QUERY.findall(text) if is_secret_name(key))
    if password := _URL_PASSWORD.search(text):
        yield name, password[1]
    elif is_secret:
        yield name, _SCHEME.sub("", text.strip())


@lru_cache(maxsize=1024)
def is_secret_name(name: str, is_variable: bool = False) -> bool:
    """Whether a value of this name is taken for a secret. An environment variable's is in more cases."""
    words = re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    is_named = _SECRET.search(words) or (is_variable and _SECRET_VARIABLE.search(words))
    return bool(is_named) and not _NOT_SECRET.search(words)


def is_left_out_of_slugs(variable: str) -> bool:
    """Whether a row's slug ignores this variable's value, so that a new key does not rename the row."""
    return bool(_LEFT_OUT_OF_SLUGS.search(variable))


def _is_file(value: str) -> bool:
    return value.startswith("/") and os.access(value, os.F_OK)
