"""The base of graders that are classes."""

import json
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import ValidationError

from hud._secrets import Secrets, without_secrets
from hud.protocol.grade import InvalidScoreError
from hud.protocol.results import SubScore

_MAX_RECORDED_CHARACTERS = 2000


class Grader:
    """The base class of graders. Override `compute_score`, and call `grade`.

    `compute_score` is an async classmethod that takes the grader's own keyword arguments. It returns a number
    from 0 to 1, a pair of that and a dict of info, or a `SubScore`.

    Attributes:
        name: The default name of its subscores. If it is empty, the class's name is used.
    """

    name: ClassVar[str] = ""

    if TYPE_CHECKING:
        # Each subclass has parameters of its own.
        compute_score: ClassVar[Callable[..., Awaitable[Any]]]
    else:

        @classmethod
        async def compute_score(cls, **kwargs: Any) -> Any:
            raise NotImplementedError(f"{cls.__name__} must define the async classmethod compute_score")

    @classmethod
    async def grade(cls, weight: float, name: str | None = None, **kwargs: Any) -> SubScore:
        """Run `compute_score`, and return its result as a named and weighted subscore.

        Args:
            weight: The subscore's weight in `combine`. A negative one makes it a penalty.
            name: The subscore's name, by default the grader's.
            **kwargs: The arguments of `compute_score`. They are recorded in `info["_parameters"]`, but
                for secrets, live objects and long values.

        Raises:
            ValueError: The weight is not a finite number, or `compute_score` gave no score from 0 to 1.
        """
        # Made first, so that a bad weight is refused before the work is done.
        blank = SubScore(name=name or cls.name or cls.__name__, weight=weight, value=0)
        parameters = _recorded(kwargs)
        match result := await cls.compute_score(**kwargs):
            case SubScore():
                found = {"value": result.value, "children": result.children, "info": result.info}
            case (value, info):
                found = {"value": value, "info": info}
            case _:
                found = {"value": result}
        try:
            score = SubScore.model_validate(dict(blank) | found)
        except ValidationError as error:
            raise InvalidScoreError(
                f"{cls.__name__}.compute_score gave {result!r:.200}; it must give a number from 0 to 1, "
                "that with a dict of info, or a SubScore"
            ) from error
        score.info = {**(score.info or {}), "_parameters": parameters}
        return score


def _recorded(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments as plain data. A long one is left out, since a cut could hide a secret from redaction."""
    short = {name: value for name, value in without_secrets(arguments).items() if _is_short(value)}
    secrets = Secrets.of(parameters={name: arguments[name] for name in short})
    return {
        name: _redacted(short[name], secrets) if name in short else f"<long {type(value).__name__}>"
        for name, value in arguments.items()
    }


def _is_short(value: object) -> bool:
    try:
        return len(json.dumps(value)) <= _MAX_RECORDED_CHARACTERS
    except ValueError:  # An integer with too many digits to print.
        return False


def _redacted(value: Any, secrets: Secrets) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(member, secrets) for key, member in value.items()}
    if isinstance(value, list):
        return [_redacted(member, secrets) for member in value]
    return secrets.redact(value) if isinstance(value, str) else value
