"""What a model agent carries from one of the environment's turns to the next."""

from copy import deepcopy
from dataclasses import dataclass

from hud.agents.loop.conversation import Conversation, Turn
from hud.agents.prompt import PromptMessage
from hud.agents.run import Run, live_state
from hud.agents.tools.toolbox import Toolbox


@dataclass(frozen=True)
class SavedDialogue:
    """A dialogue as a snapshot has it. The fields are those of `Dialogue`, with what its tools remembered."""

    speaker: tuple[type, str, str | None]
    conversation: Conversation
    memories: dict[str, str | None]
    turn: int
    prompt: list[PromptMessage]
    earlier_replies: int
    ending: str | None


@dataclass
class Dialogue:
    """A model's conversation and its tools. A run keeps its latest.

    Attributes:
        speaker: The agent's class, model and system prompt. A wrapper may make its agent anew for each turn.
        conversation: What has been said.
        tools: They are closed after each turn, and keep their state for the next.
        turn: The last of the environment's turns that it took.
        prompt: What it was last asked.
        tokens: The tokens used so far, with those of the conversations of earlier turns.
        earlier_replies: How often the model replied in those conversations.
        ending: Why the model can say no more in this one, if it can't.
    """

    speaker: tuple[type, str, str | None]
    conversation: Conversation
    tools: Toolbox
    turn: int
    prompt: list[PromptMessage]
    tokens: int = 0
    earlier_replies: int = 0
    ending: str | None = None

    def saved(self) -> SavedDialogue:
        conversation, memories = deepcopy(self.conversation), self.tools.memories()
        return SavedDialogue(
            self.speaker, conversation, memories, self.turn, self.prompt, self.earlier_replies, self.ending
        )

    @property
    def replies(self) -> int:
        return self.earlier_replies + sum(isinstance(entry, Turn) for entry in self.conversation.entries)


def earlier_dialogue(run: Run) -> Dialogue | None:
    """Return the run's latest dialogue, if that was left by an earlier turn."""
    live = live_state(run)
    return live.dialogue if isinstance(live.dialogue, Dialogue) and live.dialogue.turn < live.turn else None
