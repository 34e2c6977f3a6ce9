"""The base of graders that are classes."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import ValidationError

from hud.protocol.grade import InvalidScoreError
from hud.protocol.results import SubScore


class Grader:
    """Override `compute_score`, to give a number from 0 to 1, that with a dict of info, or a `SubScore`."""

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
        """The arguments are not recorded with the result, since they may hold keys or the right answer."""
        # Made first, so that a bad weight is refused before the work is done.
        blank = SubScore(name=name or cls.name or cls.__name__, weight=weight, value=0)
        match result := await cls.compute_score(**kwargs):
            case SubScore():
                found = {"value": result.value, "children": result.children, "info": result.info}
            case (value, info):
                found = {"value": value, "info": info}
            case _:
                found = {"value": result}
        try:
            return SubScore.model_validate(dict(blank) | found)
        except ValidationError as error:
            raise InvalidScoreError(
                f"{cls.__name__}.compute_score gave {result!r:.200}; it must give a number from 0 to 1, "
                "that with a dict of info, or a SubScore"
            ) from error
