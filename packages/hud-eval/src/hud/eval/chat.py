"""A conversation with an agent, in which each turn is a graded rollout."""

import asyncio
import json
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from hud.agents.base import AgentFunction
from hud.agents.trace import Trace
from hud.eval.job import Job
from hud.eval.providers.base import as_provider
from hud.eval.rollouts.checks import check_agent, check_row
from hud.protocol.runtime import Provider
from hud.protocol.task import Task

_Block: TypeAlias = str | Mapping[str, Any] | BaseModel


class Chat:
    """A conversation with an agent. Each turn runs `task` with the conversation as its `messages`.

    Args:
        task: A row whose template takes `messages`.
        agent: An async callable of one run.
        runtime: The provider that starts the environment. By default, the row's own.

    Attributes:
        messages: The conversation so far, which may be read and edited.
        job: A job with a run for each turn.
    """

    def __init__(self, task: Task, agent: AgentFunction, runtime: Provider | None = None) -> None:
        check_row(task)
        check_agent(agent)
        if runtime is not None:
            as_provider(runtime)
        self.messages: list[dict[str, Any]] = []
        self.job = Job(uuid.uuid4().hex, task.slug)
        self._task, self._agent, self._runtime = task, agent, runtime
        self._turn = asyncio.Lock()

    async def send(self, message: _Block | Sequence[_Block]) -> Trace:
        """Add a user's message to the conversation, and run one turn.

        A turn that got no reply leaves `messages` as it was, so it can be sent again.

        Args:
            message: Text, a content block, or a list of those.

        Returns:
            The turn's trace, whose `content` is the reply. A failure is its `error`, and is not raised.
        """
        blocks = message if isinstance(message, list | tuple) else [message]
        if not blocks:
            raise ValueError("a message needs text or a content block, and this list is empty")
        asked = [{"role": "user", "content": _block(block)} for block in blocks]
        async with self._turn:
            task = self._task.model_copy()
            task.args = {**task.args, "messages": [*self.messages, *asked]}
            run = (await task.run(self._agent, self._runtime, group=1, job=self.job)).runs[-1]
            # A grader's failure doesn't unsay what the agent said.
            has_replied = run.error is None or run.error.phase in ("grade", "verify")
            if has_replied and (reply := _text(run.trace.content)):
                self.messages += [*asked, {"role": "assistant", "content": _block(reply)}]
            return run.trace


def _block(block: object) -> dict[str, Any]:
    if isinstance(block, str):
        return {"type": "text", "text": block}
    if isinstance(block, BaseModel):
        block = block.model_dump(mode="json", by_alias=True, exclude_none=True)
    if not isinstance(block, Mapping) or not isinstance(block.get("type"), str):
        raise TypeError(f"a message is text, or content blocks that each have a type, not {block!r:.100}")
    return dict(block)


def _text(answer: object) -> str | None:
    if answer is None or isinstance(answer, str):
        return answer
    return json.dumps(to_jsonable_python(answer, fallback=repr), ensure_ascii=False)
