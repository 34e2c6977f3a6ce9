"""Noticing a server that drops the start of a long conversation without a word, as Ollama does."""

import json
from collections.abc import Iterable
from typing import Any

from hud._advice import warn_once
from hud.agents.blocks import Block
from hud.agents.loop.conversation import Conversation, Entry, Message, Turn
from hud.agents.loop.failures import ContextFull
from hud.agents.prompt import TextContent
from hud.agents.steps import AgentStep
from hud.protocol.errors import InfrastructureError

# A gateway may pass each turn to another server, whose chat template is a little shorter.
_TOLERANCE = 0.9
_TOOLS_PREAMBLE_TOKENS = 100
_OLLAMA = (
    "Ollama drops the start of a conversation that outgrows its context, which ends the run as context_full; "
    "start it with a larger OLLAMA_CONTEXT_LENGTH"
)


def check_prompt_was_read(
    reply: dict[str, Any], step: AgentStep, conversation: Conversation, tools: list[dict[str, Any]]
) -> None:
    """Raise if the server counted fewer tokens in the prompt than the whole conversation must have.

    Raises:
        ContextFull: The server is Ollama, which is known to do this when its context is full.
        InfrastructureError: It is another server, so the cause is unknown.
    """
    if not (step.usage and (read := step.usage.prompt_tokens)) or "provider" in reply:
        return  # OpenRouter names a provider, and each of those counts in its own way.
    before = _read_before(step, conversation, tools)
    if reply.get("system_fingerprint") == "fp_ollama":
        entries = conversation.entries
        last_turn = max((position for position, it in enumerate(entries) if isinstance(it, Turn)), default=0)
        least = max(_words(entries) + len(conversation.system.split()), before + _words(entries[last_turn:]))
        if read < least:
            warn_once(_OLLAMA)
            raise ContextFull(f"Ollama read {read} tokens of a conversation that has at least {least}")
    elif read + (step.usage.cached_tokens or 0) < before * _TOLERANCE:
        raise InfrastructureError(
            f"the model's server read {read} tokens of a conversation that has at least {before}, so it seems"
            " to have dropped a part. Give it a larger context, or if it only counts wrongly, set"
            " check_prompt_tokens=false"
        )


def _read_before(step: AgentStep, conversation: Conversation, tools: list[dict[str, Any]]) -> int:
    """Return the least that the previous turn's prompt can count for in this one. 0 means unknown."""
    entries = conversation.entries
    turns = [(position, entry) for position, entry in enumerate(entries) if isinstance(entry, Turn)]
    if not turns or conversation.edited_at == len(entries):
        return 0
    position, last = turns[-1]
    if not (last.step.usage and (least := last.step.usage.prompt_tokens)) or last.step.model != step.model:
        return 0
    # Llama's template shows the tools only while the user has the last word.
    if _ends_with_the_user(entries[position - 1]):
        least -= len(json.dumps(tools)) // 2 + _TOOLS_PREAMBLE_TOKENS
    # Qwen's and others' leave out the thoughts that came before the user's last message.
    if _ends_with_the_user(entries[-1]):
        least -= sum(len((turn.step.reasoning or "").encode()) for _, turn in turns[:-1])
    return max(0, least)


def _ends_with_the_user(entry: Entry) -> bool:
    """Images that tools gave are sent as a message from the user."""
    return isinstance(entry, Message) or any(outcome.images for outcome in entry.outcomes)


def _words(entries: Iterable[Entry]) -> int:
    """Count the words that the model was given. Each is at least one token."""
    blocks: list[Block] = []
    for entry in entries:
        for part in [entry] if isinstance(entry, Message) else entry.outcomes:
            blocks += part.blocks
    return sum(len(block.text.split()) for block in blocks if isinstance(block, TextContent))
