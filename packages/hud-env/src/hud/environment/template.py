"""A registered async generator, from which rows are made."""

from __future__ import annotations

import inspect
from collections.abc import AsyncGenerator, Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, ParamSpec

from pydantic import TypeAdapter

from hud.environment.answer import parse_answer
from hud.environment.arguments import Parameters, adapter_for, json_schema
from hud.protocol.task import Origin, Task

if TYPE_CHECKING:
    from hud.environment.env import Environment

P = ParamSpec("P")


class Template(Generic[P]):
    """A function that `@env.template()` has registered.

    Calling it binds arguments and gives a `Task`. Nothing runs until a server starts that task.
    """

    def __init__(
        self,
        env: Environment,
        func: Callable[P, AsyncGenerator[Any, Any]],
        *,
        id: str | None,
        description: str,
        input: Any,
        returns: Any,
    ) -> None:
        name = getattr(func, "__name__", repr(func))
        if not inspect.isasyncgenfunction(inspect.unwrap(func)) and not inspect.isasyncgenfunction(func):
            raise TypeError(
                f"the template {name} must be an `async def` that yields a prompt and then a score"
            )
        self.env = env
        self.func = func
        self.id = id or name
        self.description = description
        self.input_type = input
        self.return_type = returns
        self.parameters = Parameters(self.id, func)
        self.__doc__ = func.__doc__

    def __repr__(self) -> str:
        return f"<template {self.id!r} of {self.env.name!r}>"

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Task:
        task = Task(env=self.env.name, id=self.id, args=self.parameters.by_name(args, kwargs))
        task._origin = Origin(self)  # noqa: SLF001
        return task

    def read_answer(self, answer: Any) -> Any:
        """Return the answer as the template receives it: parsed, if the template has `returns=`."""
        return answer if self.return_type is None else parse_answer(answer, self._answer_adapter)

    @cached_property
    def _answer_adapter(self) -> TypeAdapter[Any]:
        return adapter_for(self.return_type)

    @cached_property
    def listing(self) -> dict[str, Any]:
        """This template's entry in the result of `tasks.list`."""
        entry = {"id": self.id, "description": self.description, "args": self.parameters.schema()}
        for key, kind in (("input", self.input_type), ("returns", self.return_type)):
            if kind is not None:
                entry[key] = json_schema(kind)
        return entry


def template_of(task: Task) -> Template[...] | None:
    """Return the template that made this row, unless the row has since been given another environment."""
    # Past pydantic's slow lookup of private names, since this runs for every row of every load.
    template = (task.__pydantic_private__ or {})["_origin"].template
    return template if isinstance(template, Template) and template.env.name == task.env else None
