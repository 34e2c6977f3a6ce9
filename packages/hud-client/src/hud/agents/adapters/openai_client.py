"""The `openai` SDK, as both of its adapters use it."""

import json
from collections.abc import Awaitable
from contextlib import suppress
from operator import attrgetter
from typing import Any, ClassVar, cast

import httpx2
import openai
from pydantic_core import to_jsonable_python

from hud.agents.adapters.adapter import Adapter, reading_a_reply
from hud.agents.api_keys import KEY_VARIABLES
from hud.agents.loop.failures import broken_connection, failure_of, failure_within
from hud.agents.loop.tool_agent import Config
from hud.protocol.errors import UnusableAgentError


class OpenAIAdapter(Adapter[Config, openai.AsyncOpenAI]):
    """The base of the two agents that call the `openai` SDK."""

    _KEY_VARIABLES = KEY_VARIABLES["openai"]
    _URL_VARIABLE = "OPENAI_BASE_URL"
    _CREATE: ClassVar[str]  # The method that it calls, as a path from the client.

    def _key_by_default(self) -> str | None:
        """Give a stand-in key for the user's own server, which often wants none. The SDK insists on one."""
        return "not needed" if self._base_url and "//api.openai.com" not in self._base_url else None

    def _connect(self, http: httpx2.AsyncClient) -> openai.AsyncOpenAI:
        return openai.AsyncOpenAI(
            api_key=self._key(),
            base_url=self._base_url,
            http_client=http,
            timeout=http.timeout,
            max_retries=0,
        )

    def _borrow(self, client: Any) -> openai.AsyncOpenAI:
        if isinstance(client, openai.AsyncOpenAI):
            return client.with_options(max_retries=0)
        with suppress(AttributeError):
            if callable(attrgetter(self._CREATE)(client)) and not isinstance(client, openai.OpenAI):
                return cast(openai.AsyncOpenAI, client)
        raise UnusableAgentError(
            f"model_client is an openai.AsyncOpenAI or has its {self._CREATE}, not a {type(client).__name__}"
        )

    def _address(self, client: openai.AsyncOpenAI) -> str:
        return str(getattr(client, "base_url", ""))


def is_look_alike(client: object) -> bool:
    """Whether a user's `model_client` only has the SDK's `create`, as a wrapper or a test's double does."""
    return not isinstance(client, openai.AsyncOpenAI)


async def body_of(raw_response: Awaitable[Any]) -> dict[str, Any]:
    """Return a reply as plain JSON, which keeps what other servers add and is cheaper than SDK models."""
    try:
        response = await raw_response
    except openai.APIStatusError as error:
        raise failure_of(error.status_code, error.body or error.message, error.response.headers) from error
    except openai.APIConnectionError as error:
        raise broken_connection(error) from error
    with reading_a_reply():
        is_raw = isinstance(getattr(response, "content", None), bytes)
        body: dict[str, Any] = (
            json.loads(response.content) if is_raw else to_jsonable_python(response, fallback=vars)
        )
        if body.get("error"):
            raise failure_within(body["error"])
    return body
