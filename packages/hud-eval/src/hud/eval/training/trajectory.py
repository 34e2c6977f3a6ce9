"""A run as a trajectory in ATIF, Harbor's format, which allows our own fields only under `extra`."""

import base64
import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from itertools import groupby
from typing import Any

from hud.agents.prompt import Content, ImageContent, TextContent
from hud.agents.record import inherited_steps
from hud.agents.run import Run
from hud.agents.steps import AgentStep, Sample, ToolCall, ToolStep, Usage
from hud.agents.trace import Step
from hud.eval.training.conversations import as_text, spelled_out_conversations

Data = dict[str, Any]

VERSION = "ATIF-v1.8"
_SUFFIXES = {"image/png": "png", "image/jpeg": "jpg", "image/gif": "gif", "image/webp": "webp"}
_SOURCES = {"system": "system", "developer": "system", "assistant": "agent", "model": "agent"}


class Trajectory:
    """One run in ATIF.

    Args:
        run: The run, graded or not.
        agent: Its agent's `name`, `version` and any `model_name`.

    Attributes:
        data: The trajectory, as plain data.
        images: The files that it refers to, by their paths relative to it.
    """

    def __init__(self, run: Run, agent: Data) -> None:
        self.images: dict[str, bytes] = {}
        self._tools: list[Data] = []
        self._given = set(range(1, inherited_steps(run) + 1))
        steps: list[Data] = []
        conversations = _held_conversations(run)
        for number, conversation in enumerate(conversations, 1):
            for step in self._steps(conversation):
                if len(conversations) > 1:
                    step.setdefault("extra", {})["conversation"] = number
                steps.append({"step_id": len(steps) + 1, **step})
        model = next((step["model_name"] for step in steps if "model_name" in step), agent.get("model_name"))
        totals = {f"total_{name}": value for name, value in _usage(run.usage).items()}
        self.data: Data = {
            "schema_version": VERSION,
            "session_id": run.trace_id,
            "agent": agent | {"model_name": model, "tool_definitions": self._tools or None},
            "steps": steps,
            "final_metrics": totals | {"total_steps": len(steps)},
            "extra": _outcome(run),
        }

    def _steps(self, conversation: list[Step]) -> list[Data]:
        """Convert one conversation. A tool's result belongs to the step that called it."""
        steps: list[Data] = []
        callers: dict[str, Data] = {}
        for step in conversation:
            known = len(steps)
            if step.source == "system" and "tools" in step.extra:
                steps[:0] = self._messages(step)  # The agent's own rules are recorded after the prompt.
            else:
                steps += self._messages(step)
            if isinstance(step, AgentStep) and (not step.messages or step.content or step.tool_calls):
                steps.append(_model_turn(step))
                callers |= dict.fromkeys((call.id for call in step.tool_calls), steps[-1])
            elif isinstance(step, ToolStep) and step.call:
                if step.call.id not in callers:  # A script made the call, with no model.
                    steps.append(_model_turn(AgentStep(tool_calls=[step.call], ended_at=step.started_at)))
                    callers[step.call.id] = steps[-1]
                if result := self._result(step):
                    caller = callers.pop(step.call.id)
                    caller.setdefault("observation", {"results": []})["results"].append(result)
            elif step.source == "system":
                self._note_tools(step.extra.get("tools"))
            if step.error:
                steps.append(_step(step, "system", step.error, extra={"is_error": True}))
            # A branch's parent has paid for these and is trained on them, or another conversation has.
            if step.source == "agent" and step.step_id in self._given:
                for copied in steps[known:]:
                    copied.pop("metrics", None)
                    copied["is_copied_context"] = True
            self._given.add(step.step_id or 0)
        return steps

    def _messages(self, step: Step) -> Iterator[Data]:
        for role, messages in groupby(step.messages, lambda message: message.role.lower()):
            source = _SOURCES.get(role, "user")
            content = self._content([message.content for message in messages])
            if source != "agent" or step.source == "agent":
                yield _step(step, source, content)
            elif content:  # The prompt put these words in the agent's mouth.
                yield _step(step, source, content, is_copied_context=True)

    def _result(self, step: ToolStep) -> Data | None:
        call, result = step.call, step.result
        if call is None or result is None:
            return None
        content = self._content(result.content)
        if not content and result.structuredContent is not None:
            content = as_text(result.structuredContent)
        return _known(
            source_call_id=call.id, content=content, extra={"is_error": True} if result.isError else None
        )

    def _note_tools(self, schemas: object) -> None:
        for schema in schemas if isinstance(schemas, list) else ():
            if (tool := {"type": "function", "function": schema}) not in self._tools:
                self._tools.append(tool)

    def _content(self, blocks: Sequence[Content]) -> str | list[Data]:
        parts = [self._part(block) for block in blocks]
        if all(part["type"] == "text" for part in parts):
            return "\n\n".join(part["text"] for part in parts)
        return parts

    def _part(self, block: Content) -> Data:
        if isinstance(block, TextContent):
            return {"type": "text", "text": block.text}
        if not isinstance(block, ImageContent):
            return {"type": "text", "text": as_text(block)}
        with suppress(KeyError, ValueError):
            file = base64.b64decode("".join(block.data.split()), validate=True)
            path = f"images/{hashlib.sha256(file).hexdigest()}.{_SUFFIXES[block.mimeType]}"
            self.images[path] = file
            return {"type": "image", "source": {"media_type": block.mimeType, "path": path}}
        return {"type": "text", "text": f"[an image of type {block.mimeType} that could not be exported]"}


def _held_conversations(run: Run) -> list[list[Step]]:
    """Leave out a prompt that only a wrapper saw, before it gave its model another."""
    parts = list(spelled_out_conversations(run))
    return [
        steps
        for steps, following in zip(parts, [*parts[1:], None], strict=True)
        if not (following and following[0].source == "system")
        or any(step.source not in ("task", "user") for step in steps)
    ]


def _outcome(run: Run) -> Data:
    return {
        **{name: getattr(run, name) for name in ("job_id", "group_id", "slug", "task_id", "args", "columns")},
        "reward": run.reward,
        "evaluation": run.evaluation,
        "answer": run.trace.content,
        "stop_reason": run.trace.stop_reason,
        "error": run.error and asdict(run.error),
        "taken_over": run.taken_over,
        **({"parent": asdict(run.parent)} if run.parent else {}),
    }


def _step(step: Step, source: str, message: str | list[Data], **fields: Any) -> Data:
    try:
        timestamp = datetime.fromisoformat(step.ended_at or "").isoformat()
    except ValueError:  # An agent may record any text.
        timestamp = None
    return _known(timestamp=timestamp, source=source, message=message, **fields)


def _model_turn(step: AgentStep) -> Data:
    return _step(
        step,
        "agent",
        step.content or step.refusal or "",
        model_name=step.model,
        reasoning_content=step.reasoning,
        tool_calls=[_call(call) for call in step.tool_calls] or None,
        metrics=_usage(step.usage) | _tokens(step.sample) or None,
        extra=_known(stop_reason=step.stop_reason) or None,
    )


def _call(call: ToolCall) -> Data:
    arguments = {"malformed": call.arguments} if isinstance(call.arguments, str) else call.arguments or {}
    return {"tool_call_id": call.id, "function_name": call.name, "arguments": arguments}


def _usage(usage: Usage | None) -> Data:
    names = {"prompt_tokens", "completion_tokens", "cached_tokens", "cost_usd"}
    known = usage.model_dump(include=names, exclude_none=True) if usage else {}
    return {name: value for name, value in known.items() if math.isfinite(value)}


def _tokens(sample: Sample | None) -> Data:
    if sample is None:
        return {}
    logprobs = sample.output_logprobs
    return _known(
        prompt_token_ids=sample.prompt_token_ids or None,
        completion_token_ids=sample.output_token_ids or None,
        logprobs=logprobs if logprobs and all(map(math.isfinite, logprobs)) else None,
    )


def _known(**fields: Any) -> Data:
    return {name: value for name, value in fields.items() if value is not None}
