"""A run as a conversation in the chat format of OpenAI, which most fine-tuning tools read."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from hud.agents.prompt import Content, ImageContent, PromptMessage, TextContent
from hud.agents.record import failed_after_agent
from hud.agents.run import Run
from hud.agents.steps import AgentStep, ToolCall, ToolResult, ToolStep
from hud.agents.trace import Step
from hud.eval.analysis.statistics import ROUNDING
from hud.eval.training.conversations import as_text, said_something, spelled_out_conversations
from hud.eval.training.groups import listed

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
        for steps in spelled_out_conversations(run)
        if (conversation := _conversation(steps))
    ]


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
        if isinstance(step, AgentStep) and said_something(step):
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
        function = {"name": call.name, "arguments": as_text(arguments)}
        message.setdefault("tool_calls", []).append({"id": call.id, "type": "function", "function": function})
    return message


def _result(call: ToolCall, result: ToolResult) -> _Message:
    text = result.text
    if not text and result.structuredContent is not None:
        text = as_text(result.structuredContent)
    if not text and any(isinstance(block, ImageContent) for block in result.content):
        text = "The image follows."
    return {"role": "tool", "tool_call_id": call.id, "content": ("Error: " if result.isError else "") + text}
