"""A row of a taskset: which template of which environment, and with what arguments."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, overload

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import to_jsonable_python

from hud._names import importing_for
from hud.protocol.gym import GYM_ENV, GYM_TEMPLATE, CustomGym, GymFormat, with_gym_labels_moved
from hud.protocol.harbor import HARBOR_ENV, HarborFormat
from hud.protocol.keys import check_keys
from hud.protocol.paths import anchored
from hud.protocol.row_format import RowFormat
from hud.protocol.runtime_config import RuntimeConfig

if TYPE_CHECKING:
    from hud import Job, Run

# By `env`. Any other is the name of an author's environment.
_FORMATS: dict[str, RowFormat] = {GYM_ENV: GymFormat(), HARBOR_ENV: HarborFormat()}
_TEMPLATE_FORMAT = RowFormat()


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


def _gym_field(name: str) -> Any:
    def read(task: Task) -> Any:
        if name not in format_of(task.env).fields:
            raise AttributeError(f"only a gym's row has {name}; this one has args")
        return format_of(task.env).field(task.args, name)

    def write(task: Task, value: object) -> None:
        read(task)
        task.args = task.args | {name: value}

    return property(read, write)


class Task(BaseModel):
    """One task, as a row of data. Calling a template gives one. `model_dump` gives it as plain data.

    `Task(prompt=, gym=, services=, setup=, evaluate=, artifacts=)` is a gym's row: those become its `args`.
    It also takes `id` as its slug, `system_prompt` for its `agent_config`, and `metadata` and `description`
    for its `columns`.

    Args:
        env: The name of the environment.
        id: The id of the template in that environment.
        args: The template's arguments, which must fit JSON.
        slug: A name that is unique in a taskset. By default, the id and a digest of the arguments.
        validation: The tool calls that solve it, which `hud check --agent validation` runs.
        agent_config: Settings of the agent for this row, such as `timeout_seconds`.
        columns: Labels to break a job's results down by.
        runtime_config: The image or Compose project to run in, and its resources and limits.
        verifier: A second task, with no agent, that turns this one's grade into the final one.

    Raises:
        pydantic.ValidationError: A field is unknown, missing or of the wrong type.
    """

    model_config = ConfigDict(
        extra="forbid", validate_assignment=True, defer_build=True, hide_input_in_errors=True
    )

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

    prompt = _gym_field("prompt")
    gym = _gym_field("gym")
    services = _gym_field("services")
    setup = _gym_field("setup")
    evaluate = _gym_field("evaluate")
    artifacts = _gym_field("artifacts")

    if TYPE_CHECKING:

        @overload
        def __init__(
            self, *, env: str, id: str, args: Mapping[str, Any] | None = None, **fields: Any
        ) -> None: ...
        @overload
        def __init__(
            self,
            *,
            prompt: str | list[Any],
            gym: CustomGym | str,
            services: Sequence[CustomGym] = (),
            setup: object = None,
            evaluate: object = None,
            artifacts: object = None,
            **fields: Any,
        ) -> None: ...
        def __init__(self, **fields: Any) -> None: ...

    @model_validator(mode="before")
    @classmethod
    def _gather_gym_fields(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.keys() <= cls.__pydantic_fields__.keys():
            return given
        if not given.keys().isdisjoint(GymFormat.fields):
            given = with_gym_labels_moved(given)
        if cls.model_config["extra"] == "forbid":
            check_keys(given, {*cls.__pydantic_fields__, *GymFormat.fields})
        if given.keys().isdisjoint(GymFormat.fields):
            return given
        args = {name: given[name] for name in GymFormat.fields if name in given}
        for name in given.keys() & {"env", "args"}:
            advice = "a row has one set or the other"
            raise ValueError(f"{name!r} (of a template's row) doesn't go with {next(iter(args))!r}; {advice}")
        rest = {name: value for name, value in given.items() if name not in args}
        return {"env": GYM_ENV, "id": GYM_TEMPLATE, "args": args, **rest}

    @field_validator("args", mode="before")
    @classmethod
    def _args_as_json(cls, args: object, info: ValidationInfo) -> object:
        args = format_of(info.data.get("env", "")).to_args(args)
        return {} if args is None else to_jsonable_python(args, fallback=_not_json)

    @field_validator("slug", mode="before")
    @classmethod
    def _slug_may_be_null(cls, slug: object) -> object:
        return "" if slug is None else slug

    @model_validator(mode="after")
    def _fill_slug(self) -> Self:
        row_format = format_of(self.env)
        row_format.check(self.id, self.args)
        # Assigning the attributes would run this validator again.
        if not self.slug:
            self.__dict__["slug"] = default_slug(self)
        # After the slug, since "." must not gain the name of the folder it is in.
        self.__dict__["args"] = row_format.with_paths(self.args, anchored)
        return self

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Copy the row. Unlike pydantic's own, this can update a gym's fields, which live in `args`."""
        fields = dict(update or {})
        of_gym = {name: fields.pop(name) for name in GymFormat.fields if name in fields}
        copy = super().model_copy(update=fields, deep=deep)
        if of_gym:
            if not format_of(copy.env).fields:
                raise ValueError(f"only a gym's row has {next(iter(of_gym))}; this one has args")
            copy.args = copy.args | of_gym
        return copy

    async def run(self, agent: Callable[[Run], Awaitable[object]], *positional: Any, **options: Any) -> Job:
        """Run this row alone. The options are those of `Taskset.run`."""
        with importing_for("Task.run"):
            from hud import Taskset

        return await Taskset(self.slug, [self]).run(agent, *positional, **options)


def format_of(env: str) -> RowFormat:
    """The format of the rows that have this `env`."""
    return _FORMATS.get(env, _TEMPLATE_FORMAT)


def default_slug(task: Task, digits: int = 8) -> str:
    """The template's id, and a digest of the arguments if there are any."""
    if not task.args:
        return task.id
    text = json.dumps(format_of(task.env).identity(task.args), sort_keys=True)
    return f"{task.id}-{hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()[:digits]}"


def _not_json(value: object) -> object:
    if hasattr(value, "tolist"):  # numpy's arrays and scalars
        return value.tolist()
    raise ValueError(f"arguments travel as JSON, which can't hold a {type(value).__name__}")
