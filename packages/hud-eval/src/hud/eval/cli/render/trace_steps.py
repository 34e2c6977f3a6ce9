"""A stored step as text. It is plain data, which any agent or release may have written."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Any

from hud.agents.steps import Usage
from hud.eval.analysis.spending import Spending
from hud.eval.cli.render.page import count, duration
from hud.eval.cli.render.trace_values import Part, Value, as_text
from hud.protocol.kept_files import KEPT_FILES, SAVED_FILES
from hud.protocol.network import REFUSED

_BOOKKEEPING = ("step_id", "source", "started_at", "ended_at")
_MOST_FILES = 20
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError)


def describe_steps(steps: Sequence[object], *, full: bool) -> Iterator[tuple[str, Sequence[Part]]]:
    plain = [step if isinstance(step, dict) else {"value": step} for step in steps]
    made = {str(call.get("id")) for step in plain if isinstance(call := step.get("call"), dict)}
    return (_describe(number, step, made, full) for number, step in enumerate(plain, 1))


def _describe(number: int, step: dict[str, Any], made: set[str], full: bool) -> tuple[str, list[Part]]:
    """Return a step's title, and the parts below it. Fields with no form of their own are shown by name."""
    source, rest = step.get("source", "step"), {k: v for k, v in step.items() if k not in _BOOKKEEPING}
    title, parts = f"{number}. {source}", list[Part]()
    with suppress(*_MALFORMED):
        others = dict(rest)
        if source == "agent" and "tool_calls" in step:
            subject, parts = _turn(others, made, full)
        elif source == "tool" and "call" in step:
            subject, parts = _tool(others)
        elif source == "system" and not full:
            subject, parts = "", [*_system_notes(others)]
        else:
            subject, parts = _task_call(others)
        title, rest = title + (f": {subject}" if subject else ""), others
    for message in rest.pop("messages", None) or ():
        try:
            parts.append(f"{message['role']}: {_block(message['content'])}")
        except _MALFORMED:
            parts.append(as_text(message))
    parts += [Value(value, f"{key}:") for key, value in rest.items() if value not in (None, "", [], {})]
    return title + _time_taken(step), parts


def spending_in(usage: Any) -> Spending:
    return Spending.of([Usage.model_construct(**usage) if usage else None])


# Each of these takes from `step` the fields that it shows.


def _task_call(step: dict[str, Any]) -> tuple[str, list[Part]]:
    if not (call := step.pop("task_call", None)):
        return "", []
    # The prompt is the next step, and the last answer has a section of its own.
    shown = call.get("result" if call["phase"] == "evaluate" else "arguments")
    return f"{call['phase']} {call['name']}", [Value(shown)]


def _system_notes(step: dict[str, Any]) -> list[str]:
    step["extra"] = extra = dict(step.get("extra") or {})
    tools, refused = extra.pop("tools", None), extra.pop(REFUSED, ())
    notes = [f"tools: {', '.join(tool['name'] for tool in tools)}"] if tools else []
    files = extra.pop(KEPT_FILES, {})
    for name, file in islice(files.items(), _MOST_FILES):
        text = "" if "artifacts" in name.split("/")[:2] else file.get("text") or file.get("end", "")
        notes.append(f"{name} ({file['size']:,} bytes)\n{text}".rstrip())
    notes += [f"and {len(files) - _MOST_FILES:,} more files"] * (len(files) > _MOST_FILES)
    if saved := extra.pop(SAVED_FILES, None):
        kept = f"kept for a regrade: its answer, and {count(saved.get('files', 0), 'file')}"
        notes.append(f"it can't be graded again: {saved['refusal']}" if "refusal" in saved else kept)
    return notes + [f"refused {it['host']}:{it['port']} in {it['phase']}: {it['reason']}" for it in refused]


def _turn(step: dict[str, Any], made: set[str], full: bool) -> tuple[str, list[Part]]:
    facts = [step.pop("model", None)]
    if spent := spending_in(step.pop("usage", None)):
        cached = f" ({spent.cached_tokens:,} cached)" if spent.cached_tokens else ""
        if spent.tokens:
            facts.append(f"{spent.prompt_tokens:,} tokens in{cached}, {spent.completion_tokens:,} out")
        if spent.cost_usd is not None:
            facts.append(spent.cost)
    reasoning = step.pop("reasoning", None)
    parts: list[Part] = [f"reasoning: {as_text(reasoning)}"] if reasoning else []
    parts += [as_text(content)] if (content := step.pop("content", None)) else []
    for call in step.pop("tool_calls"):  # One that was made has its arguments in its own step.
        arguments = f" {as_text(call['arguments'] or {})}"
        parts.append(f"calls {call['name']}" + ("" if call["id"] in made else arguments))
    if not full:
        if sample := step.pop("sample", None):
            prompt, output = len(sample["prompt_token_ids"]), len(sample["output_token_ids"])
            facts.append(f"{prompt + output:,} token ids kept")
        has_stopped = step.get("stop_reason") not in (None, "done")
        for name in ("done", "raw", *(() if has_stopped else ("finish_reason", "stop_reason"))):
            step.pop(name, None)
    return ", ".join(filter(None, facts)), parts


def _tool(step: dict[str, Any]) -> tuple[str, list[Part]]:
    call, result = step.pop("call") or {}, step.pop("result", None) or {}
    parts = [*_arguments(call.get("arguments")), *(f"→ {_block(it)}" for it in result.get("content", ()))]
    if result.get("structuredContent") is not None and not result["content"]:
        parts.append(Value(result["structuredContent"], "→"))
    return str(call.get("name", "")) + (" failed" if result.get("isError") else ""), parts


def _arguments(arguments: object) -> Iterator[Part]:
    """Yield one argument to a line, so that a script or a file's text keeps its own lines."""
    if isinstance(arguments, dict):
        for name, value in arguments.items():
            yield f"{name}: {as_text(value)}" if isinstance(value, str) else Value(value, f"{name}:")
    elif arguments:
        yield as_text(arguments)


def _block(block: dict[str, Any]) -> str:
    return as_text(block["data"] if block.get("type") == "image" else block.get("text", block)).rstrip()


def _time_taken(step: dict[str, Any]) -> str:
    try:
        taken = datetime.fromisoformat(step["ended_at"]) - datetime.fromisoformat(step["started_at"])
    except _MALFORMED:
        return ""
    seconds = taken.total_seconds()
    return f" ({seconds:.1f} s)" if 1 <= seconds < 60 else f" ({duration(seconds)})"
