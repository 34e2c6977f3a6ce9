"""What the agents that drive a model have in common."""

import asyncio
import json
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

from hud._async.tasks import uninterrupted
from hud.agents.base import Agent
from hud.agents.loop.conversation import Conversation, Turn
from hud.agents.loop.dialogue import Dialogue, SavedDialogue, earlier_dialogue
from hud.agents.loop.tool_loop import Loop, record_follow_up, record_opening
from hud.agents.prompt import PromptMessage, TextContent, messages_of
from hud.agents.run import Run, live_state
from hud.agents.tools.toolbox import NativeTools, Toolbox
from hud.agents.trace import Step
from hud.agents.types import ToolAgentConfig, config_for_row, config_of
from hud.clients.errors import ConnectionLostError, TunnelError
from hud.protocol.errors import Failure, InfrastructureError, UnusableAgentError

Config = TypeVar("Config", bound=ToolAgentConfig)
T = TypeVar("T")

# A task file must not be able to send the host's key somewhere else.
_NOT_FOR_ROWS = ("api_key", "base_url", "model_client")
_OPENING_SECONDS = 300
_NO_MESSAGE = "(no message)"


@dataclass(frozen=True)
class Request(Generic[Config]):
    """All that a run's next turn depends on.

    `config` includes the row's own settings. `replies_before` counts the model's replies so far, with those
    in the conversations that a fresh turn has ended.
    """

    run: Run
    config: Config
    conversation: Conversation
    tools: Toolbox
    replies_before: int


Ask: TypeAlias = Callable[[Request[Config]], Awaitable[Turn]]


class ToolAgent(Agent, Generic[Config]):
    """The base of agents that give a model the environment's capabilities as tools, until it answers."""

    config_cls: ClassVar[type[ToolAgentConfig]] = ToolAgentConfig
    config: Config

    def __init__(self, config: Config | None = None, **fields: Any) -> None:
        """Take a config, its fields as keywords, or both."""
        super().__init__(config_of(self, self.config_cls, config, fields))

    async def __call__(self, run: Run) -> None:
        try:
            await self._play(run)
        except (InfrastructureError, ConnectionLostError, TunnelError):
            raise
        except Exception as error:
            # Whatever the model gets wrong goes back to it as a result. So this is not its doing.
            raise InfrastructureError(f"the tool loop failed: {Failure.of(error)}") from error

    @abstractmethod
    def _model(self) -> AbstractAsyncContextManager[Ask[Config]]:
        """Open the model for one run, and yield the function that asks it for a turn."""

    def _native_tools(self, config: Config, conversation: Conversation) -> NativeTools:
        return {}

    def _check_overrides(self, overrides: Mapping[str, Any]) -> None:
        self._config_for(overrides)

    def _config_for(self, overrides: Mapping[str, Any] | None) -> Config:
        """Return the config with a row's `agent_config` on top. One that doesn't fit raises `ValueError`."""
        return config_for_row(self.config, overrides, _NOT_FOR_ROWS)

    async def _play(self, run: Run) -> None:
        config, live = self._config_for(run.agent_config), live_state(run)
        live.no_answer = ""  # A grader that expects text must give a silent model 0, and not raise.
        if run.trace.content is None:
            run.trace.content = live.no_answer
        async with self._model() as ask:
            try:
                dialogue = live.dialogue = await self._hear_prompt(run, config)
            except InfrastructureError as error:
                error.after_agent |= live.turn > 1  # Its earlier turns shaped the prompt and the environment.
                raise
            request = partial(Request, run, config, dialogue.conversation, dialogue.tools)
            try:
                loop = Loop(run, config, dialogue)
                run.trace.stop_reason = await loop.play(lambda: ask(request(dialogue.replies)))
            finally:
                with live.off_the_clock():
                    await uninterrupted(dialogue.tools.close())

    async def _hear_prompt(self, run: Run, config: Config) -> Dialogue:
        """Add the prompt to this agent's dialogue of an earlier turn, or else begin one with it."""
        live, earlier, prompt = live_state(run), earlier_dialogue(run), _prompt_of(run)
        speaker = (type(self), config.model, config.system_prompt)
        inherited, live.inherited = live.inherited, None
        if isinstance(inherited, SavedDialogue) and inherited.turn >= live.fresh_turn:
            return await self._take_over(run, config, inherited)
        if earlier and earlier.speaker == speaker and earlier.turn >= live.fresh_turn:
            earlier.conversation.go_on(await _converted(run, partial(Conversation.follow_up, prompt)))
            earlier.turn, earlier.prompt = live.turn, prompt
            record_follow_up(run, prompt)
            return earlier
        conversation = await _converted(run, partial(Conversation, config.system_prompt, prompt))
        native = self._native_tools(config, conversation) if config.native_tools else {}
        dialogue = Dialogue(speaker, conversation, await _open_tools(run, config, native), live.turn, prompt)
        if earlier:
            dialogue.tokens, dialogue.earlier_replies = earlier.tokens, earlier.replies
        record_opening(run, config, dialogue.tools, prompt)
        return dialogue

    async def _take_over(self, run: Run, config: Config, saved: SavedDialogue) -> Dialogue:
        """Go on with the dialogue of a branch's parent. A prompt that it has not heard is added."""
        live, prompt, conversation = live_state(run), _prompt_of(run), deepcopy(saved.conversation)
        if not (isinstance(self, saved.speaker[0]) or issubclass(saved.speaker[0], type(self))):
            theirs = saved.speaker[0].__name__
            raise UnusableAgentError(f"{type(self).__name__} can't go on with a conversation of {theirs}")
        tools = await _open_tools(
            run, config, self._native_tools(config, conversation) if config.native_tools else {}
        )
        tools.recall(saved.memories)
        speaker = (type(self), config.model, config.system_prompt)
        dialogue = Dialogue(
            speaker, conversation, tools, live.turn, prompt, 0, saved.earlier_replies, saved.ending
        )
        conversation.close_open_calls()
        if saved.turn < live.turn or (prompt != saved.prompt and run.prompt != live.given_prompt):
            conversation.go_on(await _converted(run, partial(Conversation.follow_up, prompt)))
            if saved.turn < live.turn:
                record_follow_up(run, prompt)
            else:
                run.record(Step(source="user", messages=prompt))
        return dialogue


def _prompt_of(run: Run) -> list[PromptMessage]:
    """A later prompt may be empty through the model's own doing, so unlike the first it is no error."""
    prompt = messages_of(run.prompt)
    is_empty = all(isinstance(it.content, TextContent) and not it.content.text.strip() for it in prompt)
    return messages_of(_NO_MESSAGE) if is_empty and live_state(run).turn > 1 else prompt


async def _converted(run: Run, convert: Callable[[], T]) -> T:
    """Convert the run's prompt, in a thread if it may have images to decode."""
    return convert() if isinstance(run.prompt, str) else await asyncio.to_thread(convert)


async def _open_tools(run: Run, config: ToolAgentConfig, native: NativeTools) -> Toolbox:
    """Open the run's tools, with the agent's clock stopped, since the model has had no turn yet."""
    try:
        with live_state(run).off_the_clock():
            async with asyncio.timeout(_OPENING_SECONDS):
                return await Toolbox.open(run.client, config, native)
    except TimeoutError as error:
        raise InfrastructureError("the environment's capabilities did not answer in time") from error


def parse_arguments(text: object) -> dict[str, Any] | str:
    """Parse a call's arguments, or return the model's own text if that is not a JSON object."""
    if isinstance(text, dict):
        return text
    if text is None or not str(text).strip():
        return {}
    try:
        arguments = json.loads(str(text), parse_constant=int)  # int() refuses NaN and Infinity.
    except (ValueError, RecursionError):
        return str(text)
    return arguments if isinstance(arguments, dict) else str(text)
