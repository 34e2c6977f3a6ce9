"""A run's steps as the conversations that its agent had, which every export starts from."""

import json
from collections.abc import Container, Iterable, Iterator
from typing import Any

from pydantic_core import to_jsonable_python

from hud.agents.loop.conversation import INTERRUPTED, as_follow_up
from hud.agents.prompt import PromptMessage, TextContent
from hud.agents.run import Run
from hud.agents.steps import FORKS_FROM, THREAD, AgentStep, ToolCall, ToolResult, ToolStep
from hud.agents.trace import Step
from hud.eval.training.steps import steps_of


def conversations_of(run: Run, started_by: Container[str] = ("user", "system")) -> list[list[Step]]:
    """Split a run's steps into its conversations, without the prompts that a wrapper replaced.

    A `user` step starts one for a fresh turn, and a `system` step when a model agent is called anew. A
    harness's may take turns, and fork: a fork begins with the steps that it has in common with another.
    """
    parts: list[list[Step]] = [[]]
    numbered: dict[int, list[Step]] = {}
    for step in steps_of(run):
        if step.source in started_by and step.extra.get("starts_conversation"):
            parts.append([])
        steps = parts[-1]
        if "system" in started_by and isinstance(number := step.extra.get(THREAD), int):
            if number not in numbered and (fork := step.extra.get(FORKS_FROM)):
                parts.append(_up_to(fork, parts))
            steps = numbered.setdefault(number, parts[-1])
        if step.source == "user" and step.extra.get("replaces_prompt"):
            prompts = [at for at, earlier in enumerate(steps) if earlier.source == "user"]
            if prompts:
                del steps[prompts[-1]]
        steps.append(step)
    return parts


def _up_to(step_id: int, parts: list[list[Step]]) -> list[Step]:
    ends = ((steps, at) for steps in parts for at, it in enumerate(steps, 1) if it.step_id == step_id)
    return next((steps[:at] for steps, at in ends), [])


def spelled_out_conversations(run: Run) -> Iterator[list[Step]]:
    """Yield each conversation with a step for all that was said in it, whatever kind of agent spoke."""
    parts = conversations_of(run)
    for steps in parts:
        has_the_answer = steps is parts[-1] and (len(parts) == 1 or steps[0].source == "user")
        yield list(_spelled_out(steps, run.trace.content if has_the_answer else None))


def _spelled_out(steps: Iterable[Step], last_answer: Any) -> Iterator[Step]:
    """Yield a conversation's steps, with what the agent was sent or said but no step has.

    An answer stands in for the turns of an agent that recorded none. Before a later prompt, each call that
    was cut short gets a result, and a prompt that had no reply gets an empty one.
    """
    has_replied, is_between_turns = False, False
    open_calls: dict[str, ToolCall] = {}
    for step in steps:
        if step.task_call and step.task_call.phase == "turn" and not is_between_turns:
            is_between_turns = True
            if not has_replied and (answer := step.task_call.arguments["answer"]) not in (None, ""):
                has_replied = True
                yield AgentStep(content=as_text(answer))
        elif step.source == "user" and is_between_turns:
            interrupted = ToolResult(content=[TextContent(text=INTERRUPTED)], isError=True)
            yield from (ToolStep(call=call, result=interrupted) for call in open_calls.values())
            silence = [] if has_replied else [PromptMessage(role="assistant", content=TextContent(text=""))]
            step = step.model_copy(update={"messages": silence + as_follow_up(step.messages)})
            has_replied, is_between_turns, open_calls = False, False, {}
        elif isinstance(step, AgentStep) and said_something(step):
            has_replied, open_calls = True, {call.id: call for call in step.tool_calls}
        elif isinstance(step, ToolStep) and step.call and step.result:
            open_calls.pop(step.call.id, None)
        elif step.source == "agent" and step.messages:
            has_replied = True
        yield step
    if not has_replied and last_answer not in (None, ""):
        yield AgentStep(content=as_text(last_answer))


def said_something(step: AgentStep) -> bool:
    return bool(step.content or step.tool_calls or step.refusal) or step.stop_reason == "malformed_tool_call"


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(to_jsonable_python(value, fallback=repr, bytes_mode="base64"), ensure_ascii=False)
