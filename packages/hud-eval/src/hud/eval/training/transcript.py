"""A run as a conversation in the chat format of OpenAI, which most fine-tuning tools read."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from pydantic_core import to_jsonable_python

from hud.agents.loop.conversation import INTERRUPTED, as_follow_up
from hud.agents.prompt import Content, ImageContent, PromptMessage, TextContent
from hud.agents.record import failed_after_agent
from hud.agents.run import Run
from hud.agents.steps import AgentStep, ToolCall, ToolResult, ToolStep
from hud.agents.trace import Step
from hud.eval.analysis.statistics import ROUNDING
from hud.eval.training.groups import listed
from hud.eval.training.steps import conversations_of

_Message = dict[str, Any]
_SYSTEM = ("system", "developer")


def transcripts(
    runs: Iterable[Run], *, min_reward: float | None = None, include_taken_over: bool = False
) -> list[dict[str, Any]]:
    """Return each graded run in which the agent said something, as a conversation in OpenAI's format.

    Args:
        runs: The runs, such as `job.runs`.
        min_reward: Leave out the runs that earned less.
        include_taken_over: Whether to keep the runs that a person took over.

    Returns:
        A dict for each run, with its `messages`, any `tools`, its `reward` and its ids. A run that had
        a fresh turn, or called a model agent several times, has one for each of those conversations.

    Raises:
        TypeError: `runs` is not a list of runs.
        ValueError: `min_reward` is NaN.
    """
    if min_reward is not None and math.isnan(min_reward):
        raise ValueError("min_reward must be a number, not nan")
    least = -math.inf if min_reward is None else min_reward - ROUNDING
    return [
        {
            "job_id": run.job_id,
            "trace_id": run.trace_id,
            "group_id": run.group_id,
            "slug": run.slug,
            "reward": reward,
            "stop_reason": run.trace.stop_reason,
            "taken_over": run.taken_over,
            **conversation,
        }
        for run in listed(runs)
        if (reward := run.reward) is not None and reward >= least
        if not failed_after_agent(run) and (include_taken_over or not run.taken_over)
        for conversation in _conversations(run)
    ]


def _conversations(run: Run) -> Iterator[dict[str, Any]]:
    """Yield the conversations of a run in which the agent said something."""
    parts = conversations_of(run)
    for steps in parts:
        has_the_answer = steps is parts[-1] and (len(parts) == 1 or steps[0].source == "user")
        if conversation := _conversation(_spelled_out(steps, run.trace.content if has_the_answer else None)):
            yield conversation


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
                yield AgentStep(content=_text(answer))
        elif step.source == "user" and is_between_turns:
            interrupted = ToolResult(content=[TextContent(text=INTERRUPTED)], isError=True)
            yield from (ToolStep(call=call, result=interrupted) for call in open_calls.values())
            silence = [] if has_replied else [PromptMessage(role="assistant", content=TextContent(text=""))]
            step = Step(source="user", messages=silence + as_follow_up(step.messages))
            has_replied, is_between_turns, open_calls = False, False, {}
        elif isinstance(step, AgentStep) and _said_something(step):
            has_replied, open_calls = True, {call.id: call for call in step.tool_calls}
        elif isinstance(step, ToolStep) and step.call and step.result:
            open_calls.pop(step.call.id, None)
        elif step.source == "agent" and step.messages:
            has_replied = True
        yield step
    if not has_replied and last_answer not in (None, ""):
        yield AgentStep(content=_text(last_answer))


def _conversation(steps: Iterable[Step]) -> dict[str, Any] | None:
    """Lay steps out as `OpenAIChatAgent` sends them, so that a tuned model meets what it was trained on."""
    own_rules: list[Content] = []
    tasks_rules: list[Content] = []
    messages: list[_Message] = []
    tools: list[Any] = []
    pictures: list[Content] = []
    end = 0  # What follows the agent's last turn teaches nothing, and some trainers refuse it.
    for step in steps:
        if isinstance(step, ToolStep):
            if step.call and step.result and end:
                messages.append(_result(step.call, step.result))
                if images := [it for it in step.result.content if isinstance(it, ImageContent)]:
                    pictures += [TextContent(text=f"From {step.call.name}:"), *images]
            continue
        # A tool's message can't hold an image, and nothing may come between the results of one turn.
        if pictures and (step.messages or isinstance(step, AgentStep)):
            messages.append({"role": "user", "content": _content(pictures)})
            pictures = []
        if isinstance(step, AgentStep) and _said_something(step):
            messages.append(_turn(step))
            end = len(messages)
        elif step.source == "agent" and step.messages:
            messages += _merged(step.messages)
            end = len(messages)
        elif step.source == "system" and not end:
            own_rules += (message.content for message in step.messages)
            tools = step.extra.get("tools") or tools
        elif step.source != "subagent":
            tasks_rules += (message.content for message in step.messages if message.role in _SYSTEM)
            messages += _given([message for message in step.messages if message.role not in _SYSTEM])
    if not end:
        return None
    if tasks_rules and messages[0]["role"] == "assistant":  # A prompt of system turns alone.
        messages.insert(0, {"role": "user", "content": _content([tasks_rules.pop()])})
        end += 1
    system = [{"role": "system", "content": _content(rules)}] if (rules := own_rules + tasks_rules) else []
    offered = {"tools": [{"type": "function", "function": tool} for tool in tools]} if tools else {}
    return {"messages": system + messages[:end], **offered}


def _given(messages: Sequence[PromptMessage]) -> list[_Message]:
    """Convert a prompt's messages. Its assistant turns aren't the agent's work, so they get weight 0."""
    return [it | {"weight": 0} if it["role"] == "assistant" else it for it in _merged(messages)]


def _merged(messages: Sequence[PromptMessage]) -> list[_Message]:
    return [
        {"role": role, "content": _content([message.content for message in same])}
        for role, same in groupby(messages, lambda message: message.role)
    ]


def _content(blocks: Sequence[Content]) -> str | list[dict[str, Any]]:
    texts = [block.text for block in blocks if isinstance(block, TextContent)]
    if len(texts) == len(blocks):
        return "\n\n".join(texts)
    return [_part(block) for block in blocks]


def _part(block: Content) -> dict[str, Any]:
    if isinstance(block, ImageContent):
        return {"type": "image_url", "image_url": {"url": f"data:{block.mimeType};base64,{block.data}"}}
    return {"type": "text", "text": block.text} if isinstance(block, TextContent) else block.model_dump()


def _said_something(step: AgentStep) -> bool:
    return bool(step.content or step.tool_calls or step.refusal) or step.stop_reason == "malformed_tool_call"


def _turn(step: AgentStep) -> _Message:
    message: _Message = {"role": "assistant", "content": step.content or step.refusal or ""}
    if step.reasoning:
        message["reasoning_content"] = step.reasoning
    if step.stop_reason == "malformed_tool_call":
        message["weight"] = 0
    for call in step.tool_calls:
        arguments = call.arguments or {}
        if isinstance(call.arguments, str):  # Chat templates parse these, and it is nothing to imitate.
            arguments, message["weight"] = {"malformed": call.arguments}, 0
        function = {"name": call.name, "arguments": _text(arguments)}
        message.setdefault("tool_calls", []).append({"id": call.id, "type": "function", "function": function})
    return message


def _result(call: ToolCall, result: ToolResult) -> _Message:
    text = result.text
    if not text and result.structuredContent is not None:
        text = _text(result.structuredContent)
    if not text and any(isinstance(block, ImageContent) for block in result.content):
        text = "The image follows."
    return {"role": "tool", "tool_call_id": call.id, "content": ("Error: " if result.isError else "") + text}


def _text(value: object) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(to_jsonable_python(value, fallback=repr, bytes_mode="base64"), ensure_ascii=False)
