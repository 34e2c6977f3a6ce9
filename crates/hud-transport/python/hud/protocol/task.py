"""A row of a taskset: which template of which environment, and with what arguments."""

from __future__ import annotations

import hashlib
import json
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, field_validator, model_validator
from pydantic_core import to_jsonable_python

from hud._names import import_name
from hud.protocol.runtime_config import RuntimeConfig

if TYPE_CHECKING:
    from hud.agents.base import AgentFunction
    from hud.eval.job import Job


class Origin:
    """The template that made a row. It follows copies, but is no part of the row's value."""

    __slots__ = ("template",)

    def __init__(self, template: object = None) -> None:
        self.template = template

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Origin)

    def __hash__(self) -> int:
        return 0

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[Origin], tuple[()]]:
        return Origin, ()


class Task(BaseModel):
    """One row. `model_dump` and `model_validate` are its codec."""

    model_config = ConfigDict(extra="forbid", validate_assignment=True, defer_build=True)

    env: str = Field(min_length=1)
    id: str = Field(min_length=1)
    args: dict[str, Any] = Field(default_factory=dict)
    slug: str = ""
    validation: list[dict[str, Any]] | None = None
    agent_config: dict[str, Any] | None = None
    columns: dict[str, Any] | None = None
    runtime_config: RuntimeConfig | None = None
    verifier: Task | None = None

    _origin: Origin = PrivateAttr(default=Origin())

    @field_validator("args", mode="before")
    @classmethod
    def _args_as_json(cls, args: object) -> object:
        return {} if args is None else to_jsonable_python(args, fallback=_not_json)

    @field_validator("slug", mode="before")
    @classmethod
    def _slug_may_be_null(cls, slug: object) -> object:
        return "" if slug is None else slug

    @model_validator(mode="after")
    def _fill_slug(self) -> Self:
        if not self.slug:
            digest = hashlib.sha1(json.dumps(self.args, sort_keys=True).encode(), usedforsecurity=False)
            # Assigning the attribute would run this validator again.
            self.__dict__["slug"] = f"{self.id}-{digest.hexdigest()[:8]}" if self.args else self.id
        return self

    async def run(self, agent: AgentFunction, *positional: Any, **options: Any) -> Job:
        """Run this row alone. The options are those of `Taskset.run`."""
        taskset = import_name("hud.eval.taskset", "Taskset", needed_by="Task.run")
        job: Job = await taskset(self.slug, [self]).run(agent, *positional, **options)
        return job


def _not_json(value: object) -> object:
    if hasattr(value, "tolist"):  # numpy's arrays and scalars
        return value.tolist()
    raise ValueError(f"arguments travel as JSON, which can't hold a {type(value).__name__}")
