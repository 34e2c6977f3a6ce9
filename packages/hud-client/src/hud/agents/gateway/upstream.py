"""The model's own server: where it is, which APIs it has, and one request to it."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import httpx2

from hud.agents.adapters import messages_reply, responses_reply
from hud.agents.adapters.adapter import reading_a_reply
from hud.agents.adapters.backoff import Backoff
from hud.agents.adapters.chat_reply import ChatReplies
from hud.agents.adapters.connections import Connections
from hud.agents.adapters.token_ids import add_prompt_ids, check_has_ids
from hud.agents.api_keys import KEY_VARIABLES, find_key
from hud.agents.gateway.dialects.base import Data, Dialect
from hud.agents.gateway.dialects.chat import CHAT
from hud.agents.gateway.dialects.messages import MESSAGES
from hud.agents.gateway.dialects.responses import RESPONSES
from hud.agents.loop.failures import TransientError, broken_connection, failure_of, failure_within
from hud.agents.model_names import provider_of
from hud.agents.steps import AgentStep
from hud.agents.types import GatewayConfig
from hud.protocol.errors import UnusableAgentError

# Takes each event of a stream, which is None if it holds no JSON, and its bytes.
OnEvent = Callable[[Data | None, bytes], None]

_PASSED_ON = ("anthropic-beta", "anthropic-version", "x-openai-internal-codex-responses-lite")
_SHORTEST_SECRET = 8
_GREETING_SECONDS = 60


@dataclass(frozen=True)
class _Provider:
    url: str
    url_variable: str
    key_variables: tuple[str, ...]
    own: Dialect


_OPENAI = _Provider("https://api.openai.com/v1", "OPENAI_BASE_URL", KEY_VARIABLES["openai"], RESPONSES)
_PROVIDERS = {
    "openai": _OPENAI,
    "claude": _Provider(
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        KEY_VARIABLES["claude"],
        MESSAGES,
    ),
    "gemini": _Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "",
        KEY_VARIABLES["gemini"],
        CHAT,
    ),
}


class RefusedError(Exception):
    """The server's refusal, which `failure` gives the meaning of. The real key is not in its `text`."""

    def __init__(self, status: int, text: str, failure: Exception) -> None:
        super().__init__(str(failure))
        self.status, self.text, self.failure = status, text, failure

    @property
    def words(self) -> str:
        """Its message, if it has the usual form, and otherwise all of it."""
        with suppress(ValueError, LookupError, TypeError):
            return str(json.loads(self.text)["error"]["message"])
        return self.text


class TooSlowError(TransientError):
    """A reply was not whole by `request_timeout_seconds`."""


@dataclass(frozen=True)
class Reply:
    """A whole reply. `raw` has its bytes, unless it came as a stream."""

    data: Data
    step: AgentStep
    raw: bytes | None


@dataclass
class Server:
    """What one agent knows of its model's server, for all its rollouts. It holds no key.

    Attributes:
        urls: The providers' variables as they were, so that a copy on another machine calls the same server.
        answered: For the server's address and a harness's API, the one that the server has answered by.
    """

    agent: str
    urls: dict[str, str] = field(
        default_factory=lambda: {
            it.url_variable: os.environ.get(it.url_variable, "") for it in _PROVIDERS.values()
        }
    )
    answered: dict[tuple[str, str], str] = field(default_factory=dict)
    replies: ChatReplies = field(default_factory=ChatReplies)
    connections: Connections[httpx2.AsyncClient] = field(default_factory=Connections)
    backoff: Backoff | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"backoff": None}

    def find(self, config: GatewayConfig) -> tuple[str, str]:
        """Give the address and the key, which may be empty, or raise `UnusableAgentError`."""
        provider = _PROVIDERS.get(name := provider_of(config.model) or "", _OPENAI)
        if not ((own := config.base_url or self.urls[provider.url_variable]) or name):
            raise UnusableAgentError(
                f"{config.model!r} is not a model of Anthropic's, OpenAI's or Google's; "
                "for one on a server of your own, give base_url or set OPENAI_BASE_URL"
            )
        url = (own or provider.url).rstrip("/")
        key = find_key(
            self.agent, config.api_key, provider.key_variables, None if url == provider.url else ""
        )
        return f"{url.removesuffix('/v1')}/v1" if provider.own is MESSAGES else url, key

    def apis_for(self, asked: Dialect, config: GatewayConfig) -> list[Dialect]:
        """Give the APIs to try in turn for a harness that asks by this one."""
        choice = config.api or self.answered.get((self.find(config)[0], asked.name))
        if asked is CHAT or choice == CHAT.name or config.completion_kwargs.get("return_token_ids"):
            return [CHAT]
        if choice == asked.name:
            return [asked]
        provider = _PROVIDERS.get(provider_of(config.model) or "")
        return [asked, CHAT] if provider and provider.own is asked else [CHAT, asked]

    @asynccontextmanager
    async def connect(self, config: GatewayConfig) -> AsyncIterator["Upstream"]:
        """Give the way to the server for one rollout."""
        url, key = self.find(config)
        # Held here too, so that a pause outlasts the run that met the limit. A client's address ends so.
        self.backoff = Backoff.of(f"{url}/", config.model)
        async with self.connections.client(lambda http: http, url) as http:
            yield Upstream(self, config, http, url, key, self.backoff)


@dataclass(frozen=True)
class Upstream:
    """The model's server, for one rollout."""

    server: Server
    config: GatewayConfig
    http: httpx2.AsyncClient
    url: str
    key: str = field(repr=False)
    backoff: Backoff

    async def ask(self, api: Dialect, body: Data, headers: Mapping[str, str], on_event: OnEvent) -> Reply:
        """Make one request, with those of a harness's headers that are passed on.

        Raises:
            RefusedError: The server sent an error.
            TransientError: It could not be reached, or its reply was empty, malformed or cut short.
        """
        seconds = self.config.request_timeout_seconds
        try:
            async with asyncio.timeout(seconds):
                return await self._ask(api, body | {"model": self.config.model}, headers, on_event)
        except httpx2.HTTPError as error:
            raise broken_connection(error) from error
        except TimeoutError:
            raise TooSlowError(
                f"the model did not answer in {seconds:g} s (request_timeout_seconds)"
            ) from None

    async def is_up(self, api: Dialect) -> bool:
        """Say whether the server answers a short request that no model has had a say in."""
        body = api.greeting() | {api.limit_field: 16}
        if api is CHAT and self.url.startswith(_OPENAI.url):
            body["max_completion_tokens"] = body.pop(api.limit_field)
        try:
            async with asyncio.timeout(_GREETING_SECONDS):
                await self.ask(api, body, {}, lambda *_: None)
        except (RefusedError, TransientError, TimeoutError):
            return False
        return True

    async def _ask(self, api: Dialect, body: Data, given: Mapping[str, str], on_event: OnEvent) -> Reply:
        headers = self._headers(api) | {it: given[it] for it in _PASSED_ON if it in given and api is not CHAT}
        url = f"{self.url.removesuffix('/v1')}/v1" if api is MESSAGES else self.url
        request = httpx2.Request(
            "POST",
            url + api.path,
            headers=headers,
            content=json.dumps(body).encode(),
            extensions={"timeout": self.http.timeout.as_dict()},
        )
        response = await self.http.send(request, stream=True)
        try:
            if response.status_code != 200:
                text = self._redacted((await response.aread()).decode(errors="replace"))
                raise RefusedError(
                    response.status_code, text, failure_of(response.status_code, text, response.headers)
                )
            is_stream = response.headers.get("content-type", "").startswith("text/event-stream")
            with reading_a_reply():
                raw = None if is_stream else await response.aread()
                data = (
                    await self._gather(api, response, on_event)
                    if raw is None
                    else self._checked(json.loads(raw))
                )
        finally:
            await response.aclose()
        with reading_a_reply():
            return Reply(data, await self._step_of(api, body, data), raw)

    async def _gather(self, api: Dialect, response: httpx2.Response, on_event: OnEvent) -> Data:
        gatherer, unread = api.gatherer(), b""
        async for chunk in response.aiter_bytes():
            *events, unread = (unread + chunk).replace(b"\r\n", b"\n").split(b"\n\n")
            for event in events:
                data = b"\n".join(it[5:] for it in event.split(b"\n") if it.startswith(b"data:")).strip()
                if parsed := self._checked(json.loads(data)) if data.startswith(b"{") else None:
                    gatherer.add(parsed)
                on_event(parsed, event + b"\n\n")
        return gatherer.reply()

    async def _step_of(self, api: Dialect, body: Data, data: Data) -> AgentStep:
        if api is not CHAT:
            return messages_reply.step_of(data) if api is MESSAGES else responses_reply.step_of(data)
        if body.get("return_token_ids"):
            await add_prompt_ids(partial(self._post, self.url.removesuffix("/v1")), body, data)
        step = self.server.replies.step_of(data, self.config.model)
        if body.get("return_token_ids"):
            check_has_ids(step)
        return step

    async def _post(self, root: str, path: str, body: Data) -> Any:
        response = await self.http.post(root + path, content=json.dumps(body), headers=self._headers(CHAT))
        return response.json() if response.is_success else None

    def _headers(self, api: Dialect) -> dict[str, str]:
        headers = {"content-type": "application/json"}
        # Other servers that have Anthropic's API look for a key in either place.
        is_anthropics = api is MESSAGES and self.url.startswith(_PROVIDERS["claude"].url)
        is_token = is_anthropics and not (self.config.api_key or os.environ.get("ANTHROPIC_API_KEY"))
        if api is MESSAGES:
            headers["anthropic-version"] = "2023-06-01"
        if self.key and api is MESSAGES and not is_token:
            headers["x-api-key"] = self.key
        if self.key and (is_token or not is_anthropics):
            headers["authorization"] = f"Bearer {self.key}"
        return headers

    def _checked(self, data: Data) -> Data:
        """Raise the error that a 200 may hold, in its body or as an event."""
        if (
            error := data.get("error")
            or (data.get("response") or {}).get("error")
            or (data.get("type") == "error" and data)
        ):
            text = self._redacted(json.dumps(error))
            raise RefusedError(500, text, failure_within(json.loads(text)))
        return data

    def _redacted(self, text: str) -> str:
        return text.replace(self.key, "[redacted]") if len(self.key) >= _SHORTEST_SECRET else text
