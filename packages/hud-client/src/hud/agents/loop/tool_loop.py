"""The tool loop: ask the model, run the tools that it calls, and go on until it or a limit says stop."""

import itertools
from collections.abc import Awaitable, Callable

from hud._advice import warn_once
from hud.agents.loop.conversation import Message, Turn
from hud.agents.loop.dialogue import Dialogue
from hud.agents.loop.failures import ContextFull, RunEnded
from hud.agents.loop.token_limit import tokens_of
from hud.agents.prompt import PromptMessage, TextContent
from hud.agents.run import Run, live_state
from hud.agents.steps import ToolCall, ToolStep
from hud.agents.tools.tool import failed
from hud.agents.tools.toolbox import Toolbox
from hud.agents.trace import Step, timestamp
from hud.agents.types import ToolAgentConfig
from hud.protocol.errors import InfrastructureError

_CUT_OFF = "Not run: your reply reached its token limit in the middle of this call. Make a shorter one."
_UNREADABLE = "Your last tool call was malformed, so nothing ran. Try again."
_NO_ROOM = "the prompt fits the model's context, but not with so long a reply, so lower max_tokens"
_ONLY_THOUGHTS = (
    "a model ended with reasoning and no answer, which is graded; if that is common, check its server's "
    "reasoning parser"
)
_HALTED = "Not executed: an earlier {} action in this turn failed."


class Loop:
    """The tool loop for one prompt. Each step is recorded as it ends, so a cancellation loses nothing."""

    def __init__(self, run: Run, config: ToolAgentConfig, dialogue: Dialogue) -> None:
        self._run = run
        self._config = config
        self._dialogue = dialogue
        self._conversation = dialogue.conversation
        self._tools = dialogue.tools
        self._final_reasons = ("refusal", "context_full", *config.stop_on)

    async def play(self, ask: Callable[[], Awaitable[Turn]]) -> str:
        """Take turns until the model or a limit ends the run, and return the stop reason."""
        config, run, dialogue = self._config, self._run, self._dialogue
        if dialogue.ending:
            return dialogue.ending
        if self._conversation.has_been_answered:  # As in a branch of a model that had finished.
            return "done"
        for number in itertools.count(1) if config.max_steps < 0 else range(1, config.max_steps + 1):
            if self._is_out_of_tokens():
                break
            # Nothing in the first request is the model's doing.
            is_first = number == 1 and dialogue.turn == 1 and not dialogue.replies
            self._conversation.drop_old_images(config.max_tool_result_images)
            try:
                turn = await ask()
            except InfrastructureError as error:
                error.after_agent &= not is_first
                raise
            except RunEnded as end:
                if is_first and isinstance(end, ContextFull):
                    if end.shorter_reply_may_fit:
                        raise InfrastructureError(f"{_NO_ROOM}: {end}") from end
                    warn_once("a task's prompt and tools don't fit the model's context, so it took no turn")
                run.record(Step(source="system", extra={"stop_reason": end.stop_reason, "detail": str(end)}))
                dialogue.ending = end.stop_reason
                return end.stop_reason
            async with live_state(run).between_steps:
                if reason := await self._take(turn):
                    return reason
        return "token_limit" if self._is_out_of_tokens() else "max_steps"

    def _is_out_of_tokens(self) -> bool:
        limit = self._config.max_total_tokens
        return limit is not None and self._dialogue.tokens >= limit

    async def _take(self, turn: Turn) -> str | None:
        step = turn.step
        if step.stop_reason is None and any(isinstance(call.arguments, str) for call in step.tool_calls):
            step.stop_reason = "malformed_tool_call"
        reason = self._ending(turn)
        step.done = reason is not None
        self._run.record(step)
        self._dialogue.tokens += tokens_of(step, self._config.max_total_tokens)
        is_unreadable = step.stop_reason == "malformed_tool_call" and not step.tool_calls
        if step.content and step.content.strip() and not is_unreadable:
            self._run.trace.content = step.content
        if reason == "done" and step.reasoning and not self._run.trace.content:
            warn_once(_ONLY_THOUGHTS)
        self._conversation.entries.append(turn)
        if reason in self._final_reasons:
            self._dialogue.ending = reason
        if reason and not step.content:
            turn.wire = None  # Providers refuse an earlier reply that has nothing but reasoning.
        if reason:
            return reason
        await self._call_tools(turn)
        if is_unreadable:
            self._conversation.entries.append(Message("user", [TextContent(text=_UNREADABLE)]))
            self._run.record(Step(source="user", messages=[_message("user", _UNREADABLE)]))
        return None

    def _ending(self, turn: Turn) -> str | None:
        reason = turn.step.stop_reason
        if reason in self._final_reasons:
            return reason
        if turn.step.tool_calls or turn.is_unfinished or reason == "malformed_tool_call":
            return None
        return reason or "done"

    async def _call_tools(self, turn: Turn) -> None:
        """Run a turn's calls in order, since one may depend on another's effect."""
        calls, halted = turn.step.tool_calls, set[str]()
        for call in calls:
            sequence = self._tools.sequence_of(call)
            if turn.step.stop_reason == "length" and call is calls[-1]:
                await self._call(turn, call, _CUT_OFF)
            elif sequence in halted:
                await self._call(turn, call, _HALTED.format(sequence))
            else:
                await self._call(turn, call)
                if sequence and turn.outcomes[-1].is_error:
                    halted.add(sequence)

    async def _call(self, turn: Turn, call: ToolCall, refusal: str | None = None) -> None:
        step = ToolStep(call=call, started_at=timestamp())
        try:
            output = failed(refusal) if refusal else await self._tools.call(call)
            step.result = output.result(call)
            if output.points:
                step.extra["points"] = output.points
        finally:  # A call that was cut short is in the trace too, with no result.
            self._run.record(step)
        self._conversation.answer(turn, call, step.result)


def record_opening(run: Run, config: ToolAgentConfig, tools: Toolbox, prompt: list[PromptMessage]) -> None:
    """Record what the model is sent first, with the prompt unless that is all of the conversation so far."""
    system = [_message("system", config.system_prompt)] if config.system_prompt else []
    opening = Step(source="system", messages=system, extra={"tools": tools.schemas()})
    steps = [step for step in run.trace.steps if step.source != "task"]
    start = max((at for at, step in enumerate(steps) if step.extra.get("starts_conversation")), default=0)
    if [step.messages for step in steps[start:]] == [prompt]:
        run.record(opening)
    else:
        opening.extra["starts_conversation"] = True
        run.record(opening)
        run.record(Step(source="user", messages=prompt))


def record_follow_up(run: Run, prompt: list[PromptMessage]) -> None:
    """Record a later prompt, if the model is not sent the one that the template gave."""
    if run.trace.final(lambda step: step.messages if step.source == "user" else None) != prompt:
        run.record(Step(source="user", messages=prompt, extra={"replaces_prompt": True}))


def _message(role: str, text: str) -> PromptMessage:
    return PromptMessage(role=role, content=TextContent(text=text))
