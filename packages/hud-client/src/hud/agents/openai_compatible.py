"""The agent for Chat Completions, as OpenAI, vLLM, llama.cpp, Ollama and others serve it."""

import json
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import openai
import openai.resources.chat  # The SDK would import it during a run, and hold up all the others.

from hud.agents.adapters.adapter import reading_a_reply
from hud.agents.adapters.chat_reply import ChatReplies
from hud.agents.adapters.openai_client import OpenAIAdapter, body_of, is_look_alike
from hud.agents.adapters.reply_text import sort_out_text
from hud.agents.adapters.token_ids import add_prompt_ids, check_has_ids
from hud.agents.adapters.truncation import check_prompt_was_read
from hud.agents.blocks import Block, encodable, url_of
from hud.agents.loop.conversation import Conversation, Message, Turn
from hud.agents.loop.failures import ContextFull, broken_connection
from hud.agents.loop.tool_agent import Request
from hud.agents.prompt import TextContent
from hud.agents.steps import AgentStep
from hud.agents.tools.toolbox import legal_name
from hud.agents.types import OpenAIChatConfig
from hud.protocol.errors import InfrastructureError

__all__ = ["OpenAIChatAgent", "OpenAIChatConfig"]

_REQUEST_OPTIONS = ("extra_headers", "extra_query", "timeout")
_REPLY_LIMITS = ("max_completion_tokens", "max_tokens")
# Each server gets its reasoning back in the field that it came in.
_REASONING = ("reasoning_content", "reasoning", "reasoning_details")


class OpenAIChatAgent(OpenAIAdapter[OpenAIChatConfig]):
    """An agent that drives a model on any server that speaks OpenAI's Chat Completions.

    Args:
        config: An `OpenAIChatConfig`.
        **fields: Fields of `OpenAIChatConfig`, such as `base_url`, which override those of `config`.

    Raises:
        UnusableAgentError: The server is OpenAI's, and there is no key in `api_key` or `OPENAI_API_KEY`.
        ValueError: A field is unknown or invalid.
    """

    config_cls = OpenAIChatConfig
    _CREATE = "chat.completions.create"

    @cached_property
    def _replies(self) -> ChatReplies:
        return ChatReplies()

    async def _fetch(self, client: openai.AsyncOpenAI, request: Request[OpenAIChatConfig]) -> Any:
        body = _settings(request.config)
        options = {key: body.pop(key) for key in _REQUEST_OPTIONS if key in body}
        if schemas := request.tools.schemas():
            body["tools"] = [{"type": "function", "function": schema} for schema in schemas]
        else:  # These are errors without tools.
            body = {
                key: value for key, value in body.items() if key not in ("tool_choice", "parallel_tool_calls")
            }
        # As `extra_body`, the history skips the SDK's slow walk through its types.
        body["messages"] = list(_messages(request.conversation))
        body["model"] = request.config.model
        try:
            if is_look_alike(client):
                ours = {key: body[key] for key in ("model", "messages", "tools") if key in body}
                return await body_of(
                    client.chat.completions.create(**request.config.completion_kwargs | ours)
                )
            create = client.chat.completions.with_raw_response.create
            reply = await body_of(create(model=body["model"], messages=[], extra_body=body, **options))
        except ContextFull as error:
            # vLLM refuses such a limit in the same words as a prompt that leaves no room.
            if any(isinstance(limit := body.get(key), int) and limit < 1 for key in _REPLY_LIMITS):
                raise InfrastructureError(str(error)) from None
            raise
        if body.get("return_token_ids"):
            with reading_a_reply():
                await add_prompt_ids(partial(_post, client), body, reply)
        return reply

    def _with_reply_limit(self, config: OpenAIChatConfig, tokens: int | None) -> OpenAIChatConfig:
        kwargs = dict(config.completion_kwargs)
        extra = dict(kwargs.pop("extra_body", None) or {})
        keys = [key for key in _REPLY_LIMITS if (kwargs.pop(key, None), extra.pop(key, None)) != (None, None)]
        if not (keys or tokens):
            return config
        if tokens:
            kwargs |= dict.fromkeys(keys or ["max_tokens"], tokens)
        if extra:
            kwargs["extra_body"] = extra
        return config.model_copy(update={"completion_kwargs": kwargs})

    def _read(self, reply: Any, request: Request[OpenAIChatConfig]) -> Turn:
        step = self._replies.step_of(reply, request.config.model)
        config, tools = request.config, request.tools.schemas()
        step.model = step.model or config.model
        if config.check_prompt_tokens:
            check_prompt_was_read(reply, step, request.conversation, tools)
        if _settings(config).get("return_token_ids"):
            check_has_ids(step)
        turn = Turn(step, _replay(reply["choices"][0]["message"], step))
        sort_out_text(step, tools, keep_think_tags=config.keep_think_tags)
        return turn


async def _post(client: openai.AsyncOpenAI, path: str, body: dict[str, Any]) -> Any:
    root = str(client.base_url).rstrip("/").removesuffix("/v1")
    try:
        return await client.post(root + path, body=body, cast_to=object)
    except openai.APIConnectionError as error:
        raise broken_connection(error) from error
    except openai.APIStatusError:
        return None


def _settings(config: OpenAIChatConfig) -> dict[str, Any]:
    body = dict(config.completion_kwargs)
    body |= body.pop("extra_body", None) or {}
    if body.get("return_token_ids"):
        body.setdefault("logprobs", True)
    return body


def _messages(conversation: Conversation) -> Iterator[dict[str, Any]]:
    if conversation.system:
        yield {"role": "system", "content": conversation.system}
    for entry in conversation.entries:
        if isinstance(entry, Message):
            yield {"role": entry.role, "content": _content(entry.blocks)}
            continue
        yield entry.wire or {"role": "assistant", "content": ""}  # Some templates want roles to alternate.
        images: list[Block] = []
        for outcome in entry.outcomes:
            text = ("Error: " if outcome.is_error else "") + (outcome.text or "The image follows.")
            yield {"role": "tool", "tool_call_id": outcome.call.id, "content": text}
            if outcome.images:
                images += [TextContent(text=f"From {outcome.call.name}:"), *outcome.images]
        if images:  # A tool's message can hold only text.
            yield {"role": "user", "content": _content(images)}


def _content(blocks: list[Block]) -> str | list[dict[str, Any]]:
    """Give blocks as plain text where that will do, since many chat templates take nothing else."""
    texts = [block.text for block in blocks if isinstance(block, TextContent)]
    if len(texts) == len(blocks):
        return "\n\n".join(texts)
    return [
        {"type": "text", "text": block.text}
        if isinstance(block, TextContent)
        else {"type": "image_url", "image_url": {"url": url_of(block)}}
        for block in blocks
    ]


def _replay(message: dict[str, Any], step: AgentStep) -> dict[str, Any]:
    replay: dict[str, Any] = {"role": "assistant", "content": step.content or ""}
    replay |= {key: message[key] for key in _REASONING if message.get(key)}
    for given, call in zip(message.get("tool_calls") or (), step.tool_calls, strict=True):
        arguments = given["function"].get("arguments")
        if isinstance(call.arguments, str):  # Servers parse earlier calls, and would refuse the request.
            arguments = json.dumps({"malformed": call.arguments})
        elif not (isinstance(arguments, str) and arguments.strip()):
            arguments = json.dumps(call.arguments)
        function = {"name": legal_name(call.name), "arguments": encodable(arguments)}
        # Gemini's signature of its reasoning is in `extra_content`.
        extra = {"extra_content": given["extra_content"]} if given.get("extra_content") else {}
        replay.setdefault("tool_calls", []).append(
            {"id": call.id, "type": "function", "function": function} | extra
        )
    return replay
