"""A row's `validation`, as an agent."""

from collections.abc import Mapping, Sequence
from typing import Any

from hud.agents.base import AgentFunction
from hud.agents.fake import FakeAgent, call
from hud.agents.steps import ToolCall


def agent_of(validation: Sequence[Mapping[str, Any]]) -> AgentFunction:
    """Make the agent that takes these steps in order, or raise `ValueError` for one that is no step."""
    script: list[ToolCall | str] = []
    for number, step in enumerate(validation, 1):
        match step:
            case {"name": str(name)} if isinstance(arguments := step.get("arguments") or {}, dict):
                script.append(call(name, **arguments))
            case {"answer": str(answer)} if number == len(validation):
                script.append(answer)
            case _:
                raise ValueError(
                    f'step {number} of its validation is not {{"name": TOOL, "arguments": {{…}}}}, '
                    'nor a last {"answer": TEXT}'
                )
    return FakeAgent(script)
