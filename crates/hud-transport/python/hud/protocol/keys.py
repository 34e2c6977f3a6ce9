"""Refusing a misspelt key of the data that users write."""

from collections.abc import Collection, Mapping

from hud.protocol.errors import suggest


def check_keys(given: object, known: Collection[str]) -> None:
    for key in given if isinstance(given, Mapping) else ():
        if key not in known:
            raise ValueError(f"unknown key {key!r}; {suggest(key, known)}")
