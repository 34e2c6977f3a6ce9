"""The base of graders that are classes."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import ValidationError

from hud.protocol.grade import InvalidScoreError
from hud.protocol.results import SubScore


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
            **kwargs: The arguments of `compute_score`. They are not recorded with the result, since they may
                hold keys or the right answer.

        Raises:
            ValueError: The weight is not a finite number, or `compute_score` gave no score from 0 to 1.
        """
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
