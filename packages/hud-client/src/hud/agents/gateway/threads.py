"""Recording a harness's calls as steps. Each holds a whole conversation, of which the new end is kept."""

import hashlib
import json
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import groupby

from hud.agents.gateway.dialects.base import Data, parts_of, text_of
from hud.agents.gateway.dialects.chat import SYSTEM
from hud.agents.loop.tool_agent import parse_arguments
from hud.agents.prompt import Content, ImageContent, PromptMessage, TextContent
from hud.agents.run import Run
from hud.agents.steps import FORKS_FROM, THREAD, AgentStep, ToolCall, ToolResult, ToolStep
from hud.agents.trace import Step, timestamp

_INLINE = re.compile(r"data:([\w/+.-]+);base64,")


@dataclass(eq=False)
class _Speaker:
    """Whoever holds a conversation and its forks.

    Attributes:
        rules: A digest of its system prompt.
        is_sub_agent: Whether it began, with other rules, while another was waiting for a tool.
    """

    rules: bytes
    is_sub_agent: bool
    has_used_tools: bool = False


@dataclass(frozen=True)
class _Point:
    """A recorded step, as a place that later calls may go on from."""

    thread: int
    step_id: int
    speaker: "_Speaker"
    ended_at: str | None = None


@dataclass(frozen=True)
class Asked:
    """What is new in a request.

    Attributes:
        key: It is the same for a request that is made again.
        after: The reply that it goes on from, if any.
        steps: The rest of it.
        mark: What the message before its reply looks like, in a later request.
    """

    key: Hashable
    after: _Point | None
    steps: list[Step]
    mark: Hashable
    speaker: _Speaker


class Threads:
    """The conversations of one harness, which may take turns and fork.

    Attributes:
        last_words: The text of the last reply that had any, and was neither a sub-agent's nor a summary.
    """

    def __init__(self, run: Run) -> None:
        self.last_words = ""
        # A reply that was a summary unless the harness goes on from it, and the last words before it.
        self._perhaps_summary: tuple[_Point, str] | None = None
        self._run = run
        self._replies: dict[Hashable, _Point] = {}
        self._requests: dict[Hashable, _Point] = {}
        self._ends: dict[int, int] = {}
        self._waiting: _Speaker | None = None
        self._count = max(
            (it for step in run.trace.steps if isinstance(it := step.extra.get(THREAD), int)), default=0
        )

    def read(self, chat: Data) -> Asked:
        """Place a request of Chat Completions. One that is malformed raises `LookupError` or the like."""
        messages, start, after = chat["messages"], 0, None
        for position in range(len(messages) - 1, 0, -1):
            if (message := messages[position])["role"] == "assistant":
                mark, ids = (
                    _mark(messages, position),
                    [it.get("id") for it in message.get("tool_calls") or ()],
                )
                said = _said(ids, text_of(message.get("content")))
                # A harness may have rewritten the reply, or what came before it.
                names = [(mark, said), *([said] if ids else []), mark]
                if after := next(filter(None, map(self._replies.get, names)), None):
                    start = position + 1
                    break
        steps = list(_steps_of(messages[max(start - 1, 0) :], after))
        if after is None:
            digest = _digest([text_of(it.get("content")) for it in messages[:1] if it["role"] in SYSTEM])
            speaker = _Speaker(digest, self._waiting is not None and self._waiting.rules != digest)
            tools = [it.get("function", it) for it in chat.get("tools") or ()]
            rules = steps.pop(0).messages if steps and steps[0].source == "system" else []
            steps.insert(
                0, Step(source="system", messages=rules, extra={"tools": tools, "starts_conversation": True})
            )
        elif (speaker := after.speaker) is self._waiting:
            self._waiting = None
        if self._perhaps_summary and not speaker.is_sub_agent:
            (point, earlier), self._perhaps_summary = self._perhaps_summary, None
            self.last_words = self.last_words if after is point else earlier
        key = after, _digest([(it["role"], text_of(it.get("content"))) for it in messages[start:]])
        return Asked(key, after, steps, _mark(messages, len(messages)), speaker)

    def record(self, asked: Asked, reply: AgentStep | None) -> None:
        """Record what is new in a request, unless an earlier try has, and any reply."""
        if (point := self._requests.get(asked.key)) is None:
            point = asked.after
            for step in asked.steps:
                point = self._add(step, point, asked.speaker)
            assert point is not None
            self._requests[asked.key] = point
        if reply:
            point, said = (
                self._add(reply, point, asked.speaker),
                _said([it.id for it in reply.tool_calls], reply.content or ""),
            )
            self._replies |= dict.fromkeys([(asked.mark, said), said, asked.mark], point)
            if not asked.speaker.is_sub_agent:
                self._note_words(asked, reply, point)

    def _note_words(self, asked: Asked, reply: AgentStep, point: _Point) -> None:
        if reply.tool_calls:
            self._waiting, asked.speaker.has_used_tools = asked.speaker, True
        elif asked.speaker.has_used_tools and asked.steps and asked.steps[-1].source == "user":
            self._perhaps_summary = point, self.last_words
        if reply.content and reply.content.strip():
            self.last_words = reply.content

    def _add(self, step: Step, after: _Point | None, speaker: _Speaker) -> _Point:
        if after and self._ends[after.thread] == after.step_id:
            thread = after.thread
        else:
            thread = self._count = self._count + 1
            step.extra |= {FORKS_FROM: after.step_id} if after else {}
        step.extra[THREAD] = thread
        self._run.record(step)
        self._ends[thread] = step.step_id or 0
        return _Point(thread, self._ends[thread], speaker, step.ended_at)


def _mark(messages: list[Data], position: int) -> Hashable:
    before = messages[position - 1]
    return position, _digest([before.get("tool_call_id"), text_of(before.get("content"))])


def _said(call_ids: list[object], text: str) -> Hashable:
    return _digest([call_ids, text.strip()])


def _digest(value: object) -> bytes:
    return hashlib.sha256(json.dumps(value).encode()).digest()


def _steps_of(messages: list[Data], after: _Point | None) -> Iterator[Step]:
    """With `after`, the first message is that reply, which has been recorded."""
    calls = {it.get("id"): it for message in messages for it in message.get("tool_calls") or ()}
    now, has_begun = timestamp(), after is not None
    for is_result, same in groupby(messages[1:] if after else messages, lambda it: it["role"] == "tool"):
        if is_result:
            yield from (_result(it, calls, after.ended_at if after else None, now) for it in same)
            continue
        said = [PromptMessage(role=it["role"], content=block) for it in same for block in _blocks(it)]
        rules = (
            0 if has_begun else next((at for at, it in enumerate(said) if it.role not in SYSTEM), len(said))
        )
        has_begun = True
        if rules:
            yield Step(source="system", messages=said[:rules], ended_at=now)
        if said[rules:]:
            yield Step(source="user", messages=said[rules:], ended_at=now)


def _result(message: Data, calls: dict[object, Data], began: str | None, now: str) -> ToolStep:
    id = message.get("tool_call_id")
    function = calls.get(id, {}).get("function", {})
    call = ToolCall(
        id=str(id), name=function.get("name") or "", arguments=parse_arguments(function.get("arguments"))
    )
    result = ToolResult(content=_blocks(message), isError=bool(message.get("is_error")), call_id=call.id)
    return ToolStep(call=call, result=result, started_at=began, ended_at=now)


def _blocks(message: Data) -> list[Content]:
    blocks: list[Content] = []
    for part in parts_of(message.get("content")):
        url = part["image_url"]["url"] if part["type"] == "image_url" else ""
        if inline := _INLINE.match(url):
            blocks.append(ImageContent(data=url[inline.end() :], mimeType=inline[1]))
        else:
            blocks.append(
                TextContent(text=part["text"] if part["type"] == "text" else f"[{url or part['type']}]")
            )
    # Those of a turn that the harness wrote itself.
    calls = (it.get("function", it) for it in message.get("tool_calls") or ())
    return blocks + [TextContent(text=json.dumps(it, ensure_ascii=False)) for it in calls]
