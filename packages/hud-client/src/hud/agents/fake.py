"""A model that follows a script, for testing an environment with no key."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, TypeAlias

from hud.agents.loop.conversation import Turn
from hud.agents.loop.tool_agent import Ask, Request, ToolAgent
from hud.agents.run import Run
from hud.agents.steps import AgentStep, ToolCall, Usage
from hud.agents.trace import timestamp
from hud.agents.types import ToolAgentConfig

__all__ = ["FakeAgent", "call"]

Reply: TypeAlias = str | ToolCall | Sequence[str | ToolCall] | AgentStep
Improviser: TypeAlias = Callable[[Run], Reply | Awaitable[Reply]]


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """Make a turn for a `FakeAgent`'s script, which calls the tool named `tool` with these arguments."""
    return ToolCall(name=tool, arguments=arguments)


class FakeAgent(ToolAgent[ToolAgentConfig]):
    """An agent with the real tool loop and tools, and a script in place of the model.

    Args:
        script: A list of turns, or a function of the run that gives each next turn. A turn is text, which is
            the answer, a `call(...)`, a list of those, a whole `AgentStep`, or again such a function.
        **fields: Fields of `ToolAgentConfig`.

    Raises:
        TypeError: The script, or one of its turns, is none of those.
    """

    def __init__(self, script: Sequence[Reply | Improviser] | Improviser, **fields: Any) -> None:
        if isinstance(script, str) or not (callable(script) or isinstance(script, Sequence)):
            raise TypeError(f"a script is a list of turns or a function of the run, not {script!r}")
        self._script = script if callable(script) else list(script)
        for turn in () if callable(script) else script:
            if not callable(turn):
                _step(turn)
        steps = 100 if callable(script) else len(script) + 1
        super().__init__(**{"model": "fake", "model_name": "Fake", "max_steps": steps, **fields})

    def _model(self) -> AbstractAsyncContextManager[Ask[ToolAgentConfig]]:
        return nullcontext(self._ask)

    async def _ask(self, request: Request[ToolAgentConfig]) -> Turn:
        started_at, script = timestamp(), self._script
        number = request.replies_before
        turn: Any = script if callable(script) else script[number] if number < len(script) else ""
        if callable(turn) and inspect.isawaitable(turn := turn(request.run)):
            turn = await turn
        step = _step(turn)
        step.started_at, step.model = started_at, step.model or request.config.model
        step.usage = step.usage or Usage(llm_call_count=1)
        return Turn(step)


def _step(turn: object) -> AgentStep:
    """Make a new step from a turn, with new call ids, since every rollout follows the same script."""
    if isinstance(turn, AgentStep):
        return turn.model_copy(deep=True)
    parts = turn if isinstance(turn, list | tuple) else [turn]
    for part in parts:
        if not isinstance(part, str | ToolCall):
            raise TypeError(
                f"a script's turn is text, a call(...), a list of those or an AgentStep, not {part!r}"
            )
    return AgentStep(
        content="\n".join(part for part in parts if isinstance(part, str)) or None,
        tool_calls=[ToolCall(**it.model_dump(exclude={"id"})) for it in parts if isinstance(it, ToolCall)],
    )
