"""What a template may yield in place of a bare number."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from hud.protocol.grade import to_score

_Score = Annotated[float, BeforeValidator(to_score)]


def _to_share(value: object) -> float:
    """Read a score, and move it into [0, 1] if only rounding put it outside, as with `0.1 * 3 / 0.3`."""
    share = to_score(value)
    nearest = min(max(share, 0.0), 1.0)
    return nearest if abs(share - nearest) < 1e-9 else share


def _by_name(model: type[BaseModel], leading: tuple[Any, ...]) -> dict[str, Any]:
    """Name the fields that were given by position, as in `SubScore("tests", 1.0)`."""
    if len(leading) > len(model.model_fields):
        raise TypeError(f"{model.__name__} takes at most {len(model.model_fields)} positional arguments")
    return dict(zip(model.model_fields, leading, strict=False))


class SubScore(BaseModel):
    """One named part of a grade. The fields may be given by position, in this order.

    Attributes:
        name: The name under which reports show it.
        value: The score, from 0 to 1. `score` reads it too.
        weight: Its weight in `combine`. A negative weight makes it a penalty.
        children: The subscores that it was made from.
        info: Any other data from the grader. `metadata` is another name for it.

    Raises:
        ValueError: `value` is outside [0, 1], a number is not finite, or a field is unknown.
    """

    model_config = ConfigDict(extra="forbid", validate_assignment=True, defer_build=True)

    name: str
    value: Annotated[float, Field(ge=0, le=1), BeforeValidator(_to_share)]
    weight: _Score = 1.0
    children: "list[SubScore] | None" = None
    info: dict[str, Any] | None = None

    def __init__(self, *leading: Any, **fields: Any) -> None:
        super().__init__(**_by_name(type(self), leading), **fields)

    @property
    def score(self) -> float:
        return self.value

    @property
    def metadata(self) -> dict[str, Any] | None:
        return self.info

    def to_summary(self) -> dict[str, Any]:
        """Return it and its children as plain data, without their `info`."""
        children = None if self.children is None else [child.to_summary() for child in self.children]
        return {"name": self.name, "weight": self.weight, "value": self.value, "children": children}

    @model_validator(mode="before")
    @classmethod
    def _metadata_is_info(cls, given: Any) -> Any:
        if not isinstance(given, Mapping) or "metadata" not in given:
            return given
        fields = dict(given)
        if fields.get("info") is not None:
            raise ValueError("metadata is another name for info; give one")
        fields["info"] = fields.pop("metadata")
        return fields


class EvaluationResult(BaseModel):
    """A reward with its reasons, which a template may yield as its score. Extra fields are kept.

    Attributes:
        reward: Any finite number. `score` is another name for it.
        done: Whether the task is over.
        subscores: The parts of the reward. They don't set it; `combine` does that.
        info: Any other data to keep with the grade.
        content: An explanation for people to read.
        isError: Whether grading failed, in which case the run has no reward.

    Raises:
        ValueError: The reward is not finite, `reward` and `score` disagree, or `reward` seems misspelt.
    """

    model_config = ConfigDict(extra="allow", validate_assignment=True, defer_build=True)

    reward: _Score = 0.0
    done: bool = True
    subscores: list[SubScore] | None = None
    info: dict[str, Any] = Field(default_factory=dict)
    content: str | None = None
    isError: bool = False

    def __init__(self, *leading: Any, **fields: Any) -> None:
        super().__init__(**_by_name(type(self), leading), **fields)

    @classmethod
    def from_float(cls, value: float) -> Self:
        """Return a result with this reward and nothing else."""
        return cls(reward=value)

    @property
    def score(self) -> float:
        return self.reward

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__("reward" if name == "score" else name, value)

    @model_validator(mode="before")
    @classmethod
    def _find_the_reward(cls, given: Any) -> Any:
        """Accept the fields' other names, and refuse a misspelt `reward`, which would be a silent 0."""
        if not isinstance(given, Mapping):
            return given
        fields = dict(given)
        if "score" in fields:
            score = fields.pop("score")
            if to_score(fields.setdefault("reward", score)) != to_score(score):
                raise ValueError(f"reward={fields['reward']!r} and score={score!r} disagree; give one")
        if "is_error" in fields:
            fields.setdefault("isError", fields.pop("is_error"))
        if "reward" not in fields:
            for key in fields.keys() - cls.model_fields.keys():
                if difflib.get_close_matches(key.lower(), ["reward", "score", "value"], cutoff=0.8):
                    raise ValueError(
                        f"{key!r} is not a field, and the reward would be 0; did you mean 'reward'?"
                    )
        return fields
