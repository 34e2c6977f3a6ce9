"""Refusing a misspelt key of the data that users write."""

from collections.abc import Collection, Mapping

from pydantic import BaseModel, ConfigDict, model_validator

from hud.protocol.errors import suggest


def check_keys(given: object, known: Collection[str]) -> None:
    """Raise `ValueError`, with a suggestion, if `given` is a mapping with a key that is not known."""
    for key in given if isinstance(given, Mapping) else ():
        if key not in known:
            raise ValueError(f"unknown key {key!r}; {suggest(key, known)}")


class WithKnownKeys(BaseModel):
    """A pydantic model that refuses an unknown key, and suggests the nearest field."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _has_known_keys(cls, given: object) -> object:
        check_keys(given, cls.model_fields)
        return given
