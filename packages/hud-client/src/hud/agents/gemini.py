"""The agent for Google's Gemini API."""

import base64
import mimetypes
import os
from collections.abc import Iterator
from typing import Any

import httpx2
from google import genai
from google.genai import errors, types

from hud.agents.adapters.adapter import Adapter, reading_a_reply
from hud.agents.adapters.connections import tls_context
from hud.agents.api_keys import KEY_VARIABLES
from hud.agents.blocks import Block, LinkedImage, encodable
from hud.agents.loop.conversation import Conversation, Message, Outcome, Turn
from hud.agents.loop.failures import TransientError, broken_connection, failure_of
from hud.agents.loop.tool_agent import Request
from hud.agents.prompt import TextContent
from hud.agents.steps import AgentStep, ToolCall, Usage
from hud.agents.tools.gemini_native import native_tools, version_of
from hud.agents.tools.toolbox import NativeTools
from hud.agents.types import GeminiConfig
from hud.protocol.errors import InfrastructureError, UnusableAgentError

__all__ = ["GeminiAgent", "GeminiConfig"]

_REFUSALS = "SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII ESCALATION MODEL_ARMOR"
_IMAGE_REFUSALS = "IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION"
# Any other reason is the server's failure.
_STOP_REASONS = {
    "STOP": None,
    "MAX_TOKENS": "length",
    "CONTINUATION": "length",
    "MALFORMED_FUNCTION_CALL": "malformed_tool_call",
    "UNEXPECTED_TOOL_CALL": "malformed_tool_call",
    **dict.fromkeys(f"{_REFUSALS} {_IMAGE_REFUSALS}".split(), "refusal"),
}


class GeminiAgent(Adapter[GeminiConfig, genai.Client]):
    """An agent that drives Gemini, with its own computer use where the model has that.

    Args:
        config: A `GeminiConfig`.
        **fields: Fields of `GeminiConfig`, which override those of `config`.

    Raises:
        UnusableAgentError: There is no key in `api_key`, `GOOGLE_API_KEY` or `GEMINI_API_KEY`.
        ValueError: A field is unknown or invalid.
    """

    config_cls = GeminiConfig
    _KEY_VARIABLES = KEY_VARIABLES["gemini"]
    _URL_VARIABLE = "GOOGLE_GEMINI_BASE_URL"

    def _native_tools(self, config: GeminiConfig, conversation: Conversation) -> NativeTools:
        return native_tools(config)

    def _connect(self, http: httpx2.AsyncClient) -> genai.Client:
        # The SDK's own default, v1, lacks some models' names.
        version = None if os.environ.get("GOOGLE_GENAI_API_VERSION") else "v1beta"
        options = types.HttpOptions(
            base_url=self._base_url,
            api_version=version,
            httpx_async_client=http,
            # It also makes clients that we don't use, and would load the certificates for each.
            client_args={"verify": tls_context()},
            async_client_args={"ssl": tls_context()},
        )
        return genai.Client(api_key=self._key(), vertexai=False, http_options=options)

    def _borrow(self, client: Any) -> genai.Client:
        if not isinstance(client, genai.Client):
            raise UnusableAgentError(f"model_client is a google.genai.Client, not a {type(client).__name__}")
        return client

    def _address(self, client: genai.Client) -> str:
        # The SDK has no public way to read a client's address.
        return str(client._api_client.get_read_only_http_options()["base_url"])  # noqa: SLF001

    async def _fetch(self, client: genai.Client, request: Request[GeminiConfig]) -> Any:
        contents, settings = list(_contents(request)), _settings(request)
        try:
            with reading_a_reply():
                return await client.aio.models.generate_content(
                    model=request.config.model, contents=contents, config=settings
                )
        except errors.APIError as error:
            raise failure_of(error.code, error.details, getattr(error.response, "headers", {})) from error
        except (httpx2.RequestError, OSError) as error:
            raise broken_connection(error) from error

    def _read(self, reply: types.GenerateContentResponse, request: Request[GeminiConfig]) -> Turn:
        step = AgentStep(model=reply.model_version, usage=_usage(reply.usage_metadata))
        if (feedback := reply.prompt_feedback) and feedback.block_reason:
            step.finish_reason, step.stop_reason = feedback.block_reason.value, "refusal"
            step.refusal = feedback.block_reason_message
            return Turn(step)
        if not reply.candidates:
            raise TransientError("the model's server sent an empty reply")
        candidate = reply.candidates[0]
        reason = step.finish_reason = candidate.finish_reason.value if candidate.finish_reason else None
        if reason == "PUP_LIMITED_DISABLED":
            raise UnusableAgentError(f"the account is limited or disabled ({reason})")
        if reason == "MISSING_THOUGHT_SIGNATURE":
            raise InfrastructureError(f"the model's server refused the conversation ({reason})")
        if reason is None or reason not in _STOP_REASONS:
            raise TransientError(f"the model's server did not finish its reply ({reason})")
        parts = (candidate.content and candidate.content.parts) or []
        has_tokens = reply.usage_metadata and reply.usage_metadata.candidates_token_count
        if reason == "STOP" and not (parts or has_tokens):
            raise TransientError("the model's server sent an empty reply")
        step.stop_reason = _STOP_REASONS[reason]
        step.content = encodable("".join(it.text for it in parts if it.text and not it.thought)) or None
        step.reasoning = "\n\n".join(it.text for it in parts if it.text and it.thought) or None
        for call in (part.function_call for part in parts if part.function_call):
            step.tool_calls.append(ToolCall(name=call.name or "", arguments=call.args or {}))
            match call.args:
                # It wants a person's consent, which nobody is here to give.
                case {"safety_decision": {"decision": "require_confirmation"} as decision}:
                    step.stop_reason, step.refusal = "refusal", decision.get("explanation")
        return Turn(step, parts)


def _settings(request: Request[GeminiConfig]) -> types.GenerateContentConfig:
    config = request.config
    tools = [types.Tool.model_validate(native) for native in request.tools.natives]
    if functions := request.tools.functions:
        declarations = [
            types.FunctionDeclaration(
                name=it["name"], description=it["description"], parameters_json_schema=it["parameters"]
            )
            for it in functions
        ]
        tools.append(types.Tool(function_declarations=declarations))
    thinking = types.ThinkingConfig(
        include_thoughts=config.include_thoughts or None,
        thinking_level=types.ThinkingLevel(config.thinking_level.upper()) if config.thinking_level else None,
    )
    can_think = version_of(config.model) >= (2, 5) or config.model.endswith("-latest")
    return types.GenerateContentConfig(
        system_instruction=request.conversation.system or None,
        tools=[*tools] or None,
        temperature=config.temperature,
        top_p=config.top_p,
        top_k=config.top_k,
        max_output_tokens=config.max_output_tokens,
        thinking_config=thinking
        if config.thinking_level or (can_think and config.include_thoughts)
        else None,
        automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
        http_options=types.HttpOptions(retry_options=types.HttpRetryOptions(attempts=1)),
    )


def _contents(request: Request[GeminiConfig]) -> Iterator[types.Content]:
    # Before Gemini 3, a function's response can't hold an image.
    nests_images = version_of(request.config.model) >= (3, 0)
    for entry in request.conversation.entries:
        if isinstance(entry, Message):
            role = "model" if entry.role == "assistant" else "user"
            yield types.Content(role=role, parts=[_part(block) for block in entry.blocks])
            continue
        if entry.wire:  # With each part's thought signature.
            yield types.Content(role="model", parts=entry.wire)
        if entry.outcomes:
            calls = [part.function_call for part in entry.wire if part.function_call]
            parts = [_response(*pair, nests_images) for pair in zip(calls, entry.outcomes, strict=True)]
            images = [] if nests_images else [_part(image) for it in entry.outcomes for image in it.images]
            yield types.Content(role="user", parts=parts + images)


def _response(call: types.FunctionCall, outcome: Outcome, nests_images: bool) -> types.Part:
    fields = {"error" if outcome.is_error else "output": outcome.text or "See the image."}
    match outcome.data:
        case {"tabs": tabs}:
            fields |= {"url": next((tab["url"] for tab in tabs if tab["active"]), "")}
    images = [
        types.FunctionResponsePart.from_bytes(data=base64.b64decode(image.data), mime_type=image.mimeType)
        for image in (outcome.images if nests_images else ())
    ]
    response = types.FunctionResponse(id=call.id, name=call.name, response=fields, parts=images or None)
    return types.Part(function_response=response)


def _part(block: Block) -> types.Part:
    if isinstance(block, TextContent):
        return types.Part(text=block.text)
    if isinstance(block, LinkedImage):
        return types.Part.from_uri(
            file_uri=block.url, mime_type=mimetypes.guess_type(block.url)[0] or "image/jpeg"
        )
    return types.Part.from_bytes(data=base64.b64decode(block.data), mime_type=block.mimeType)


def _usage(usage: types.GenerateContentResponseUsageMetadata | None) -> Usage:
    if usage is None or usage.prompt_token_count is None:
        return Usage()
    return Usage(
        prompt_tokens=usage.prompt_token_count + (usage.tool_use_prompt_token_count or 0),
        completion_tokens=(usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0),
        cached_tokens=usage.cached_content_token_count,
    )
