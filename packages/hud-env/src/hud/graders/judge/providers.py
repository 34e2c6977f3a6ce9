"""Each provider's wire format, as far as one question and its reply need it."""

import os
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar
from urllib.parse import quote

from hud.graders.judge.verdict import SCHEMA, Question
from hud.protocol.errors import GraderUnavailableError

# Claude requires a limit. This one leaves room for thinking.
_MOST_TOKENS = 8192


class JudgeKeyError(GraderUnavailableError, ValueError):
    """The judge's key is missing or malformed, which no agent can have caused."""


@dataclass(frozen=True)
class Provider(ABC):
    """One model provider's API: the request that asks a question, and the text of the reply."""

    model: str
    base_url: str = field(repr=False)
    key: str = field(repr=False)

    key_variables: ClassVar[tuple[str, ...]]
    url_variable: ClassVar[str]
    usual_url: ClassVar[str]

    @abstractmethod
    def path(self) -> str: ...

    @abstractmethod
    def headers(self) -> dict[str, str]: ...

    @abstractmethod
    def body(self, question: Question, *, with_schema: bool) -> dict[str, Any]: ...

    @abstractmethod
    def text(self, reply: Any) -> str: ...


class _OpenAI(Provider):
    """OpenAI's Chat Completions API, which compatible servers speak too."""

    key_variables = ("OPENAI_API_KEY",)
    url_variable, usual_url = "OPENAI_BASE_URL", "https://api.openai.com/v1"

    def path(self) -> str:
        return "chat/completions"

    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.key}"} if self.key else {}

    def body(self, question: Question, *, with_schema: bool) -> dict[str, Any]:
        turns = [{"role": "system", "content": question.system}, {"role": "user", "content": question.user}]
        form = {"type": "json_schema", "json_schema": {"name": "verdict", "strict": True, "schema": SCHEMA}}
        return {"model": self.model, "messages": turns} | ({"response_format": form} if with_schema else {})

    def text(self, reply: Any) -> str:
        return "".join(reply["choices"][0]["message"]["content"])


class _Claude(Provider):
    """Anthropic's Messages API."""

    key_variables = ("ANTHROPIC_API_KEY",)
    url_variable, usual_url = "ANTHROPIC_BASE_URL", "https://api.anthropic.com"

    def path(self) -> str:
        return "v1/messages"

    def headers(self) -> dict[str, str]:
        return {"x-api-key": self.key, "anthropic-version": "2023-06-01"}

    def body(self, question: Question, *, with_schema: bool) -> dict[str, Any]:
        return {
            "model": self.model,
            "max_tokens": _MOST_TOKENS,
            "system": question.system,
            "messages": [{"role": "user", "content": question.user}],
        } | ({"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}} if with_schema else {})

    def text(self, reply: Any) -> str:
        return "".join(block["text"] for block in reply["content"] if block["type"] == "text")


class _Gemini(Provider):
    """Google's generateContent API."""

    key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    url_variable, usual_url = "GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com"

    def path(self) -> str:
        return f"v1beta/models/{quote(self.model.removeprefix('models/'), safe='')}:generateContent"

    def headers(self) -> dict[str, str]:
        return {"x-goog-api-key": self.key}

    def body(self, question: Question, *, with_schema: bool) -> dict[str, Any]:
        form = {"responseMimeType": "application/json", "responseJsonSchema": SCHEMA}
        return {
            "systemInstruction": {"parts": [{"text": question.system}]},
            "contents": [{"role": "user", "parts": [{"text": question.user}]}],
        } | ({"generationConfig": form} if with_schema else {})

    def text(self, reply: Any) -> str:
        parts = reply["candidates"][0]["content"]["parts"]
        return "".join(part.get("text", "") for part in parts if not part.get("thought"))


_BY_NAME: dict[str, type[Provider]] = {
    "claude": _Claude,
    "(models/)?(gemini|gemma)": _Gemini,
    r"(ft:)?(gpt|chatgpt|o\d)": _OpenAI,
}


def provider_for(model: str, base_url: str | None, api_key: str | None) -> Provider:
    """Choose the API by the model's name.

    A `base_url` is an OpenAI-compatible server, and may need no key.
    """
    kind = _OpenAI if base_url else next((it for name, it in _BY_NAME.items() if re.match(name, model)), None)
    if kind is None:
        raise ValueError(
            f"the judge {model!r} is not a Claude, OpenAI or Gemini model; give its server as base_url="
        )
    key = (api_key or next(filter(None, map(os.environ.get, kind.key_variables)), "")).strip()
    if not (key or base_url):
        raise JudgeKeyError(
            f"the judge {model!r} needs {' or '.join(kind.key_variables)}, set where the environment runs"
        )
    if not (key.isascii() and key.isprintable()):  # The HTTP library would refuse it, and quote it.
        raise JudgeKeyError("the judge's key has a line break, or another character that no key has")
    url = base_url or os.environ.get(kind.url_variable) or kind.usual_url
    if not re.match(r"https?://[^/]", url, re.IGNORECASE):
        raise ValueError(
            f"{'base_url' if base_url else kind.url_variable} must begin with http:// or https://"
        )
    return kind(model, url, key)
