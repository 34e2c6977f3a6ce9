"""What an open model's server leaves in a reply's text when it has no parser for it: thoughts and calls."""

import re
from collections.abc import Sequence
from typing import Any

from hud._advice import warn_once
from hud.agents.steps import AgentStep

_OPEN, _CLOSE = "<think>", "</think>"
# The marks around a thought: most models', Mistral's, gpt-oss's in two forms, Seed's and Kimi's.
_THOUGHT = re.compile(
    r"\s*(?:<think>(.*?)(?:</think>|\Z)|\[THINK\](.*?)(?:\[/THINK\]|\Z)"
    r"|<\|channel\|>analysis<\|message\|>(.*?)(?:(?:<\|end\|><\|start\|>assistant)?"
    r"<\|channel\|>final<\|message\|>|\Z)"
    r"|analysis(?=\S)(.*?)assistantfinal|<seed:think>(.*?)(?:</seed:think>|\Z)"
    r"|◁think▷(.*?)(?:◁/think▷|\Z))",
    re.DOTALL,
)
# A server that leaves the marks of thoughts in may leave the token that ends the turn too.
_END_OF_TURN = re.compile(r"<\|(?:return|end|im_end|eot_id|endoftext)\|>\s*\Z")
# How the common chat templates begin a call. Text that only mentions a tag doesn't match.
_CALL = re.compile(
    r"<tool_call>\s*(\{|<function=|[\w.-]+\s*(<arg_key>|</tool_call>))"
    r"|<function=[\w.-]+>\s*(\{|<parameter=|</function>)|<\Wtool.calls?.(section.)?begin\W>\s*(<|\w)"
    r"|\[TOOL_CALLS\]\s*(\[\s*\{|[\w.-]+(\[ARGS\]|\{))|<\|python_tag\|>\s*\{|\bto=functions\.[\w.-]+\s*(json)?<\|"
)
# Llama and Qwen's coders write a call with no tag at all, as JSON or as Python.
_BARE_CALL = re.compile(
    r'(?:^|<tools>|```(?:json)?)[\s\[]{0,20}\{\s*(?:"type":\s*"function",\s*)?"name":\s*"([\w.-]+)",\s*'
    r'"(?:arguments|parameters)":|^\[(\w+)\((?:\)|\w+=)',
    re.MULTILINE,
)
_ENDS_OF_CALLS = ("}", "]", "```", "</tools>")
_UNOPENED = (
    "the model's thoughts have no <think> in front, so one that is cut off would be graded as an answer; "
    "start its server with a reasoning parser"
)
_UNPARSED = (
    "the model's server left a tool call in a reply's text, so the model was told that it was malformed; "
    "if that is common, check the server's tool call parser"
)


def sort_out_text(step: AgentStep, tools: Sequence[dict[str, Any]], *, keep_think_tags: bool) -> None:
    """Do what the server's parsers have not: take a turn's thoughts out of its text, and notice a call."""
    if not keep_think_tags:
        separate_thoughts(step)
    _flag_unparsed_call(step, tools)


def separate_thoughts(step: AgentStep) -> None:
    """Move the thoughts that begin a turn's content to its reasoning, unless the server has given that."""
    if step.reasoning or not step.content:
        return
    text, thoughts = step.content, list[str]()
    before, closed, after = text.partition(_CLOSE)
    if closed and _OPEN not in before:  # The chat template wrote the opening tag.
        warn_once(_UNOPENED)
        text, thoughts = after, [before]
    while thought := _THOUGHT.match(text):
        text = text[thought.end() :]
        thoughts.append(thought[thought.lastindex or 0])
    if thoughts:
        step.reasoning = "\n\n".join(filter(None, map(str.strip, thoughts))) or None
        step.content = _END_OF_TURN.sub("", text).lstrip() or None


def _flag_unparsed_call(step: AgentStep, tools: Sequence[dict[str, Any]]) -> None:
    """Mark a turn as a malformed call if it would end the run, but its last words call one of `tools`."""
    if step.tool_calls or step.stop_reason or not tools:
        return
    last_words = (step.content or "").strip() or step.reasoning or ""
    bare = _BARE_CALL.search(last_words) if last_words.endswith(_ENDS_OF_CALLS) else None
    if _CALL.search(last_words) or (bare and any(tool["name"] in bare.groups() for tool in tools)):
        warn_once(_UNPARSED)
        step.stop_reason = "malformed_tool_call"
