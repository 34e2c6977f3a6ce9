"""What a model has been told and has said, in no provider's format."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

from hud.agents.blocks import Block, prompt_block
from hud.agents.prompt import ImageContent, PromptMessage, TextContent
from hud.agents.steps import AgentStep, ToolCall, ToolResult
from hud.protocol.errors import InfrastructureError

DROPPED_IMAGE = "[An earlier image was removed to save space.]"
INTERRUPTED = "Your time ran out before this call ended."

# Of base64. The smallest of the providers' limits on a request is 20 MB.
_MAX_IMAGE_BYTES = 14_000_000
_SYSTEM_ROLES = ("system", "developer")
_MODEL_ROLES = ("assistant", "model")


@dataclass
class Message:
    """A turn of the prompt, or a notice from the loop. `role` is `user` or `assistant`."""

    role: str
    blocks: list[Block]


@dataclass
class Outcome:
    """The result of a call, as the model sees it now."""

    call: ToolCall
    blocks: list[Block]
    is_error: bool
    data: Any = None

    @property
    def text(self) -> str:
        return "\n".join(block.text for block in self.blocks if isinstance(block, TextContent))

    @property
    def images(self) -> list[ImageContent]:
        return [block for block in self.blocks if isinstance(block, ImageContent)]


@dataclass
class Turn:
    """One reply of the model, with the outcomes of its calls.

    `wire` is the reply in its provider's format, so that reasoning goes back exactly as it came. It is None
    if the server kept the reply to itself.
    """

    step: AgentStep
    wire: Any = None
    outcomes: list[Outcome] = field(default_factory=list)
    # The provider wants to be asked again, though no tool was called.
    is_unfinished: bool = False


Entry: TypeAlias = Message | Turn


def as_follow_up(prompt: list[PromptMessage]) -> list[PromptMessage]:
    """Give a later prompt's system messages to the user, since a conversation's start must not change."""
    return [
        it.model_copy(update={"role": "user"}) if it.role.lower() in _SYSTEM_ROLES else it for it in prompt
    ]


class Conversation:
    """One run's system prompt, messages and turns.

    `edited_at` is how many entries it had when one of them was last changed, or 0 if none ever was.
    """

    def __init__(self, system_prompt: str | None, prompt: list[PromptMessage]) -> None:
        """Begin with the prompt. System turns are joined, since most providers take only one."""
        system = [system_prompt] if system_prompt else []
        messages: list[Message] = []
        for message in prompt:
            block, role = prompt_block(message.content), message.role.lower()
            if isinstance(block, TextContent) and not block.text.strip():
                continue
            if isinstance(block, TextContent) and role in _SYSTEM_ROLES:
                system.append(block.text)
                continue
            # Only a user's turn may hold an image.
            role = "assistant" if isinstance(block, TextContent) and role in _MODEL_ROLES else "user"
            if messages and messages[-1].role == role:
                messages[-1].blocks.append(block)
            else:
                messages.append(Message(role, [block]))
        if not messages and not system:
            raise InfrastructureError("the task's prompt is empty, so there is nothing to ask the model")
        if not messages:
            messages.append(Message("user", [TextContent(text=system.pop())]))
        self.system = "\n\n".join(system)
        self.entries: list[Entry] = [*messages]
        self.edited_at = 0

    @staticmethod
    def follow_up(prompt: list[PromptMessage]) -> list[Entry]:
        """Convert a later prompt for `go_on`."""
        return Conversation(None, as_follow_up(prompt)).entries

    def go_on(self, follow_up: list[Entry]) -> None:
        """Add a later prompt. Providers want each earlier message and call to have its reply."""
        self.close_open_calls()
        if isinstance(last := self.entries[-1], Message) and last.role == "user":
            self.entries.append(Turn(AgentStep()))
        self.entries += follow_up

    def close_open_calls(self) -> None:
        """Give each call of the last reply that has no outcome one that says so."""
        if isinstance(last := self.entries[-1], Turn):
            for call in last.step.tool_calls[len(last.outcomes) :]:
                last.outcomes.append(Outcome(call, [TextContent(text=INTERRUPTED)], is_error=True))

    @property
    def has_been_answered(self) -> bool:
        """Whether the model has had the last word, and wants nothing more."""
        last = self.entries[-1]
        return isinstance(last, Turn) and not (last.step.tool_calls or last.is_unfinished)

    @property
    def prompt_has_images(self) -> bool:
        messages = (entry for entry in self.entries if isinstance(entry, Message))
        return any(not isinstance(block, TextContent) for message in messages for block in message.blocks)

    def answer(self, turn: Turn, call: ToolCall, result: ToolResult) -> None:
        blocks: list[Block] = [it for it in result.content if isinstance(it, TextContent | ImageContent)]
        turn.outcomes.append(Outcome(call, blocks, result.isError, result.structuredContent))

    def drop_old_images(self, limit: int | None) -> None:
        """Past the limit, drop the older half of the images. Each edit spoils the provider's cache."""
        turns = (entry for entry in self.entries if isinstance(entry, Turn))
        images = [
            (outcome.blocks, position, len(block.data))
            for turn in turns
            for outcome in turn.outcomes
            for position, block in enumerate(outcome.blocks)
            if isinstance(block, ImageContent)
        ]
        count, size = len(images), sum(size for _, _, size in images)
        if count <= (limit := limit or count) and size <= _MAX_IMAGE_BYTES:
            return
        for blocks, position, freed in images[:-1]:
            if count <= (limit + 1) // 2 and size <= _MAX_IMAGE_BYTES // 2:
                break
            blocks[position] = TextContent(text=DROPPED_IMAGE)
            self.edited_at = len(self.entries)
            count, size = count - 1, size - freed
