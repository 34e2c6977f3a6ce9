"""The agent for OpenAI's Responses API. Nothing is stored there: each request has the whole conversation."""

import re
from collections.abc import Iterator
from typing import Any

import openai
import openai.resources.responses  # The SDK would import it during a run, and hold up all the others.
from pydantic_core import to_jsonable_python

from hud.agents.adapters.openai_client import OpenAIAdapter, body_of, is_look_alike
from hud.agents.adapters.reply_text import sort_out_text
from hud.agents.adapters.responses_reply import step_of
from hud.agents.blocks import Block, url_of
from hud.agents.loop.conversation import Conversation, Message, Outcome, Turn
from hud.agents.loop.tool_agent import Request
from hud.agents.prompt import TextContent
from hud.agents.tools.openai_native import native_tools
from hud.agents.tools.toolbox import NativeTools, legal_name
from hud.agents.types import OpenAIConfig

__all__ = ["OpenAIAgent", "OpenAIConfig"]

_SETTINGS = ("max_output_tokens", "temperature", "reasoning", "text", "truncation", "prompt_cache_key")
_TOOL_SETTINGS = ("tool_choice", "parallel_tool_calls")
_CANNOT_REASON = re.compile(r"(ft:)?(gpt-3|gpt-4|chatgpt)|.*-chat")
# One grey pixel. The result of a computer's call must have an image, even once its screenshot is dropped.
_BLANK = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="
)


class OpenAIAgent(OpenAIAdapter[OpenAIConfig]):
    """An agent that drives an OpenAI model, with the shell, patch and computer tools that it knows.

    Args:
        config: An `OpenAIConfig`.
        **fields: Fields of `OpenAIConfig`, which override those of `config`.

    Raises:
        UnusableAgentError: The server is OpenAI's, and there is no key in `api_key` or `OPENAI_API_KEY`.
        ValueError: A field is unknown or invalid.
    """

    config_cls = OpenAIConfig
    _CREATE = "responses.create"

    def _native_tools(self, config: OpenAIConfig, conversation: Conversation) -> NativeTools:
        return native_tools(config.model, prompt_has_images=conversation.prompt_has_images)

    async def _fetch(self, client: openai.AsyncOpenAI, request: Request[OpenAIConfig]) -> Any:
        config, conversation = request.config, request.conversation
        # Strict schemas, which are the default here, can't express an optional argument.
        functions = [{"type": "function", **it, "strict": False} for it in request.tools.functions]
        tools = [*request.tools.natives, *functions]
        names = _SETTINGS + _TOOL_SETTINGS if tools else _SETTINGS
        settings = {name: getattr(config, name) for name in names}
        body = {
            **to_jsonable_python(settings, exclude_none=True),
            "instructions": conversation.system or None,
            "tools": tools or None,
            "include": None if _CANNOT_REASON.match(config.model) else ["reasoning.encrypted_content"],
            "input": list(_items(conversation)),
        }
        body = {key: value for key, value in body.items() if value is not None}
        if is_look_alike(client):
            return await body_of(client.responses.create(model=config.model, store=False, **body))
        create = client.responses.with_raw_response.create
        return await body_of(create(model=config.model, store=False, extra_body=body))

    def _with_reply_limit(self, config: OpenAIConfig, tokens: int | None) -> OpenAIConfig:
        return config.model_copy(update={"max_output_tokens": tokens})

    def _read(self, reply: Any, request: Request[OpenAIConfig]) -> Turn:
        step = step_of(reply)
        if self._base_url:  # It may be the server of an open model.
            sort_out_text(step, request.tools.functions, keep_think_tags=request.config.keep_think_tags)
        return Turn(step, _replay(reply["output"]))


def _replay(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Prepare a reply's items to be sent back, without any empty reasoning.

    Reasoning that came without its content would be looked up by its id, as would the items after it.
    """
    kept = [
        it for it in items if it["type"] != "reasoning" or it.get("encrypted_content") or it.get("content")
    ]
    omitted = ("created_by",) if len(kept) == len(items) else ("created_by", "id")
    return [
        {key: value for key, value in item.items() if key not in omitted and value is not None}
        | ({"name": legal_name(item["name"])} if item["type"] == "function_call" else {})
        for item in kept
    ]


def _items(conversation: Conversation) -> Iterator[dict[str, Any]]:
    for entry in conversation.entries:
        if isinstance(entry, Message) and entry.role == "assistant":
            texts = (block.text for block in entry.blocks if isinstance(block, TextContent))
            yield {"role": "assistant", "content": "\n\n".join(texts)}
        elif isinstance(entry, Message):
            yield {"role": "user", "content": _parts(entry.blocks)}
        elif entry.wire:
            yield from entry.wire
            calls = {item["call_id"]: item for item in entry.wire if "call_id" in item}
            yield from (_result(calls[outcome.call.id], outcome) for outcome in entry.outcomes)
            for outcome in entry.outcomes:
                if outcome.is_error and calls[outcome.call.id]["type"] == "computer_call":
                    yield {"role": "user", "content": f"The computer action failed: {outcome.text}"}


def _result(call: dict[str, Any], outcome: Outcome) -> dict[str, Any]:
    result = {"type": f"{call['type']}_output", "call_id": call["call_id"]}
    match call["type"]:
        case "shell_call":
            refused = [{"stdout": "", "stderr": outcome.text, "outcome": {"type": "exit", "exit_code": 1}}]
            limit = call["action"].get("max_output_length")
            return (
                result | {"output": outcome.data or refused} | ({"max_output_length": limit} if limit else {})
            )
        case "apply_patch_call":
            return result | {"status": "failed" if outcome.is_error else "completed", "output": outcome.text}
        case "computer_call":
            url = url_of(outcome.images[-1]) if outcome.images else _BLANK
            return result | {"output": {"type": "computer_screenshot", "image_url": url}}
    text = f"Error: {outcome.text}" if outcome.is_error else outcome.text
    blocks: list[Block] = [*([TextContent(text=text)] if text else []), *outcome.images]
    return result | {"output": _parts(blocks) if outcome.images else text}


def _parts(blocks: list[Block]) -> list[dict[str, Any]]:
    return [
        {"type": "input_text", "text": block.text}
        if isinstance(block, TextContent)
        else {"type": "input_image", "image_url": url_of(block), "detail": "auto"}
        for block in blocks
    ]
