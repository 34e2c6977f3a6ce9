"""The agent for Anthropic's Messages API."""

import os
from collections.abc import Iterator
from typing import Any

import anthropic
import httpx2

from hud.agents.adapters.adapter import Adapter, reading_a_reply
from hud.agents.adapters.messages_reply import MessageStream, step_of
from hud.agents.adapters.reply_text import sort_out_text
from hud.agents.api_keys import KEY_VARIABLES
from hud.agents.blocks import Block, LinkedImage
from hud.agents.loop.conversation import DROPPED_IMAGE, Conversation, Message, Outcome, Turn
from hud.agents.loop.failures import broken_connection, failure_of, failure_within
from hud.agents.loop.tool_agent import Request
from hud.agents.prompt import TextContent
from hud.agents.tools.claude_native import BETAS, native_tools, version_of
from hud.agents.tools.toolbox import NativeTools
from hud.agents.types import ClaudeConfig
from hud.protocol.errors import UnusableAgentError

__all__ = ["ClaudeAgent", "ClaudeConfig"]

_CACHED = {"cache_control": {"type": "ephemeral"}}
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
# The API takes nothing but the browser's state as the result of these.
_TAB_MEMBERS = ("list_tabs", "new_tab", "switch_tab", "close_tab")
_MAX_FIELD = 1000


class ClaudeAgent(Adapter[ClaudeConfig, anthropic.AsyncAnthropic]):
    """An agent that drives Claude, with the shell, editor, computer and browser tools that it knows.

    Args:
        config: A `ClaudeConfig`.
        **fields: Fields of `ClaudeConfig`, which override those of `config`.

    Raises:
        UnusableAgentError: There is no key in `api_key`, `ANTHROPIC_API_KEY` or `ANTHROPIC_AUTH_TOKEN`.
        ValueError: A field is unknown or invalid.
    """

    config_cls = ClaudeConfig
    _KEY_VARIABLES = KEY_VARIABLES["claude"]
    _URL_VARIABLE = "ANTHROPIC_BASE_URL"

    def _native_tools(self, config: ClaudeConfig, conversation: Conversation) -> NativeTools:
        is_on_foundry = isinstance(config.model_client, anthropic.AsyncAnthropicFoundry) or (
            ".services.ai.azure.com" in (self._base_url or "")
        )
        return native_tools(config, is_on_foundry=is_on_foundry)

    def _with_reply_limit(self, config: ClaudeConfig, tokens: int | None) -> ClaudeConfig:
        return config.model_copy(update={"max_tokens": tokens}) if tokens else config

    def _connect(self, http: httpx2.AsyncClient) -> anthropic.AsyncAnthropic:
        key, is_token = self._key(), not (self.config.api_key or os.environ.get("ANTHROPIC_API_KEY"))
        return anthropic.AsyncAnthropic(
            api_key=None if is_token else key,
            auth_token=key if is_token else None,
            base_url=self._base_url,
            http_client=http,
            timeout=http.timeout,
            max_retries=0,
        )

    def _borrow(self, client: Any) -> anthropic.AsyncAnthropic:
        # Bedrock's and Vertex's clients have no public base in common with it.
        if not isinstance(getattr(client, "_client", None), httpx2.AsyncClient) or not hasattr(
            client, "messages"
        ):
            raise UnusableAgentError(
                f"model_client is an async client of anthropic's, not a {type(client).__name__}"
            )
        borrowed: anthropic.AsyncAnthropic = client.with_options(max_retries=0)
        return borrowed

    def _address(self, client: anthropic.AsyncAnthropic) -> str:
        return str(client.base_url)

    async def _fetch(self, client: anthropic.AsyncAnthropic, request: Request[ClaudeConfig]) -> Any:
        """Fetch the reply as a stream, since a silent connection would not outlast a long one."""
        body, betas = _body(request)
        try:
            stream = await client.messages.create(
                model=request.config.model,
                max_tokens=request.config.max_tokens,
                messages=[],
                stream=True,
                extra_body=body,
                extra_headers={"anthropic-beta": ",".join(betas)} if betas else None,
            )
            async with stream:
                with reading_a_reply():
                    message = MessageStream()
                    async for event in stream:
                        message.add(event.to_dict(warnings=False))
                    return message.reply()
        except anthropic.APIStatusError as error:
            if error.status_code == 200:
                raise failure_within(error.body) from error
            raise failure_of(
                error.status_code, error.body or error.message, error.response.headers
            ) from error
        except (anthropic.APIConnectionError, httpx2.RequestError) as error:
            raise broken_connection(error) from error

    def _read(self, reply: Any, request: Request[ClaudeConfig]) -> Turn:
        step = step_of(reply)
        # The API refuses its own blank text.
        blocks = [it for it in reply["content"] if it["type"] != "text" or it["text"].strip()]
        if self._base_url and "claude" not in request.config.model.lower():  # It may be an open model.
            sort_out_text(step, request.tools.functions, keep_think_tags=request.config.keep_think_tags)
        return Turn(step, blocks, is_unfinished=step.finish_reason == "pause_turn" and bool(blocks))


def _body(request: Request[ClaudeConfig]) -> tuple[dict[str, Any], list[str]]:
    config, conversation, natives = request.config, request.conversation, request.tools.natives
    # These models refuse a thinking block if anything before it has changed. Some kinds of thinking let the
    # API drop such blocks, and with the others we must.
    is_bound = bool(conversation.edited_at) and version_of(config.model) >= (5, 1)
    thinking = config.thinking or {"type": "adaptive"}
    api_may_drop = thinking.get("type") in ("adaptive", "enabled")
    body: dict[str, Any] = {"messages": list(_messages(conversation, is_bound and not api_may_drop))}
    betas = [BETAS[it["type"]] for it in natives if it["type"] in BETAS]
    functions = [
        {"name": it["name"], "description": it["description"], "input_schema": it["parameters"]}
        for it in request.tools.functions
    ]
    if natives or functions:
        body["tools"] = [*natives, *functions]
        # The last mark writes the cache, and the one before it reads what the last request wrote.
        for message in [it for it in body["messages"] if it["role"] == "user"][-2:]:
            message["content"][-1] |= _CACHED
    if conversation.system:
        body["system"] = [
            {"type": "text", "text": conversation.system} | (_CACHED if "tools" in body else {})
        ]
    if config.thinking:
        body["thinking"] = config.thinking
    if config.effort:
        body["output_config"] = {"effort": config.effort}
    if is_bound and api_may_drop:
        body["thinking"] = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}, **thinking}
    if "block_binding" in body.get("thinking", ()):
        betas.append(_BINDING_BETA)
    return body, betas


def _messages(conversation: Conversation, drops_stale_thinking: bool) -> Iterator[dict[str, Any]]:
    follows_an_edit = False
    for position, entry in enumerate(conversation.entries):
        if isinstance(entry, Message):
            yield {"role": entry.role, "content": [_block(block) for block in entry.blocks]}
            continue
        is_stale = drops_stale_thinking and follows_an_edit and position < conversation.edited_at
        if blocks := [it for it in entry.wire or () if not (is_stale and it["type"].endswith("thinking"))]:
            yield {"role": "assistant", "content": blocks}
        follows_an_edit = follows_an_edit or any(DROPPED_IMAGE in it.text for it in entry.outcomes)
        if entry.outcomes:
            calls = {block["id"]: block for block in entry.wire if block["type"] == "tool_use"}
            results = [_result(calls[outcome.call.id], outcome) for outcome in entry.outcomes]
            # A failure's own result can hold only text.
            images = [_block(image) for it in entry.outcomes if it.is_error for image in it.images]
            yield {"role": "user", "content": results + images}


def _result(call: dict[str, Any], outcome: Outcome) -> dict[str, Any]:
    result = {"type": "tool_result", "tool_use_id": call["id"]}
    if toolset := call.get("toolset_name"):
        result["toolset_name"] = toolset
    if outcome.is_error:
        return result | {"is_error": True, "content": outcome.text or "The image follows."}
    content = [_block(block) for block in outcome.blocks]
    if toolset == "browser":
        tabs = [tab | {key: _one_line(tab[key]) for key in ("title", "url")} for tab in outcome.data["tabs"]]
        state: dict[str, Any] = {"type": "browser_state", "tabs": tabs}
        # For `new_tab` the API wants just that tab, and it refuses an empty list.
        active = [tab["tab_id"] for tab in tabs if tab["active"]]
        if opened := active if call["name"] == "new_tab" else outcome.data["opened"]:
            state["state_changes"] = [{"type": "tab_opened", "tab_id": tab_id} for tab_id in opened]
        content = [*(() if call["name"] in _TAB_MEMBERS else content), state]
    return result | {"content": content}


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text[:_MAX_FIELD])


def _block(block: Block) -> dict[str, Any]:
    if isinstance(block, TextContent):
        return {"type": "text", "text": block.text}
    if isinstance(block, LinkedImage):
        return {"type": "image", "source": {"type": "url", "url": block.url}}
    return {"type": "image", "source": {"type": "base64", "media_type": block.mimeType, "data": block.data}}
