"""One function as a tool: its listing, and a call to it."""

import asyncio
import concurrent.futures
import contextvars
import inspect
import re
import threading
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, TypeVar

from mcp import types

from hud._signature import signature_of
from hud.environment.arguments import ArgumentError, Parameters
from hud.environment.tools.content import error_result, has_media, result_of

T = TypeVar("T")

_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")


class FunctionTool:
    """A Python function as an MCP tool, with a schema made from its signature."""

    def __init__(self, function: Callable[..., Any], name: str | None, description: str | None) -> None:
        if not callable(function):
            raise TypeError(f"@env.tool takes a function, not {function!r}; give a name as name=…")
        self.name = getattr(function, "__name__", "") if name is None else name
        if not _NAME.fullmatch(self.name):
            raise ValueError(
                f"{self.name!r} can't name a tool; give name=… of up to 128 ASCII letters, digits, _, - and ."
            )
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"the tool {self.name} must return its result, not yield it")
        for parameter in signature_of(function).parameters.values():
            if parameter.kind is parameter.VAR_POSITIONAL:
                raise TypeError(f"the tool {self.name} can't take *{parameter.name}: arguments have names")
        documented = function.func if isinstance(function, partial) else function
        self._description = inspect.getdoc(documented) if description is None else description
        self._function = function
        # A model can't change a tool's annotations, so refusing its number would only cost it the task.
        self._parameters = Parameters(self.name, function, may_round=True)

    @cached_property
    def listing(self) -> types.Tool:
        schema = self._parameters.schema()
        return types.Tool(name=self.name, description=self._description or "", input_schema=schema)

    async def call(self, arguments: Mapping[str, Any]) -> types.CallToolResult:
        """Call the function. Arguments that don't fit give an error result, and what it raises is raised."""
        try:
            positional, named = self._parameters.check(arguments)
        except ArgumentError as error:
            return error_result(str(error))
        call = partial(self._function, *positional, **named)
        value = call() if inspect.iscoroutinefunction(self._function) else await self._in_thread(call)
        if inspect.isawaitable(value):
            value = await value
        return await self._in_thread(partial(result_of, value)) if has_media(value) else result_of(value)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        """Run `work` in a daemon thread. The event loop and the interpreter would wait for a pool's."""
        outcome: concurrent.futures.Future[T] = concurrent.futures.Future()

        def run() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(work())
                except StopIteration as error:  # No asyncio future can hold this, and its waiter would hang.
                    outcome.set_exception(RuntimeError(f"{self.name} raised {error!r}"))
                except BaseException as error:
                    outcome.set_exception(error)

        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=[run], name=f"tool {self.name}", daemon=True).start()
        return await asyncio.wrap_future(outcome)
