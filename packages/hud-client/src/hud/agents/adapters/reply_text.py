"""What an open model's server leaves in a reply's text when it has no parser for it: thoughts and calls."""

import re

from hud._advice import warn_once
from hud.agents.steps import AgentStep

_OPEN, _CLOSE = "<think>", "</think>"
# How the common chat templates begin a call. Text that only mentions a tag doesn't match.
_CALL = re.compile(
    r"<tool_call>\s*(\{|<function=|[\w.-]+\s*<arg_key>)|<function=[\w.-]+>\s*(\{|<parameter=)"
    r"|\[TOOL_CALLS\]\s*(\[\s*\{|[\w.-]+(\[ARGS\]|\{))|<\|python_tag\|>\s*\{"
)
_UNOPENED = (
    "the model's thoughts have no <think> in front, so one that is cut off would be graded as an answer; "
    "start its server with a reasoning parser"
)
_UNPARSED = (
    "the model's server left a tool call in a reply's text, so the model was told that it was malformed; "
    "if that is common, check the server's tool call parser"
)


def separate_thoughts(step: AgentStep) -> None:
    """Move the thoughts that begin a turn's content to its reasoning, unless the server has given that."""
    if step.reasoning or not step.content:
        return
    text, thoughts = step.content, list[str]()
    before, closed, after = text.partition(_CLOSE)
    if closed and _OPEN not in before:  # The chat template wrote the opening tag.
        warn_once(_UNOPENED)
        text, thoughts = after, [before]
    while text.lstrip().startswith(_OPEN):
        thought, _, text = text.lstrip().removeprefix(_OPEN).partition(_CLOSE)
        thoughts.append(thought)
    if thoughts:
        step.reasoning = "\n\n".join(filter(None, map(str.strip, thoughts))) or None
        step.content = text.lstrip() or None


def flag_unparsed_call(step: AgentStep) -> None:
    """Mark a turn as a malformed call if it would end the run, but its last words are a call."""
    last_words = (step.content or "").strip() or step.reasoning or ""
    if not (step.tool_calls or step.stop_reason) and _CALL.search(last_words):
        warn_once(_UNPARSED)
        step.stop_reason = "malformed_tool_call"
