"""Asking a judge until it gives a verdict."""

import asyncio
import random
import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime

import httpx2

from hud.environment.grading_time import has_most_of_the_grade_left, within_the_grade
from hud.graders.judge.providers import Provider
from hud.graders.judge.verdict import Question, Verdict, read_verdict
from hud.protocol.errors import GraderUnavailableError

_FIRST_BACKOFF_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 60
_QUOTED = 500
# Shorter ones are stand-ins such as `x` or `none`, and hiding those would garble ordinary words.
_SHORTEST_SECRET = 6
# Servers disagree on the status of these refusals, so their words decide.
_OF_THE_ANSWER = re.compile(r"moderation|flagged|too large|context.(size|length|window)", re.IGNORECASE)
_OF_THE_SETUP = re.compile(r"api.key|credit|model.not.found|(invalid|valid|unknown) model", re.IGNORECASE)
# Within a reply's own text, the quotes would be escaped.
_BROKEN_OFF = re.compile(
    r'"finish_reason":\s*"\w*(error|abort|cancel|timeout|insufficient)|"choices":\s*\[\s*\]'
)
# Jitter must not draw from the generator that an author has seeded.
_jitter = random.SystemRandom()


class JudgeError(GraderUnavailableError):
    """The judge gave no verdict, so the run has no reward. `is_outage` is false if the answer may be why."""


@dataclass(frozen=True)
class _Failure:
    """Why one request to the judge gave no verdict."""

    what: str
    status: int | None = None
    retry_after: float = 0
    is_outage: bool = True

    @property
    def may_pass(self) -> bool:
        return self.status is None or self.status in (408, 409, 429) or self.status >= 500


class Service:
    """A client for one judge, which retries and keeps its key out of every message."""

    def __init__(self, client: httpx2.AsyncClient, provider: Provider, retries: int, seconds: float) -> None:
        self._client, self._provider, self._retries, self._seconds = client, provider, retries, seconds
        base = httpx2.URL(provider.base_url)
        self._url = base.copy_with(path=f"{base.path.rstrip('/')}/{provider.path()}")
        self._secrets = [provider.key, base.password, *base.params.values()]
        # An agent whose code has used up the grade's time must not pass for an outage.
        self._began_early = has_most_of_the_grade_left()

    async def ask(self, question: Question) -> Verdict:
        """Return the judge's verdict, or raise `JudgeError`."""
        failures: list[_Failure] = []
        try:
            async with asyncio.timeout(within_the_grade(None)):
                if verdict := await self._keep_trying(question, failures):
                    return verdict
        except TimeoutError:
            last = failures[-1] if failures else _Failure("no reply", is_outage=self._began_early)
            failure = replace(last, what=f"{last.what}, and the grade's time ran out (grade_timeout)")
        else:
            failure = failures[-1]
        tries = f", at the last of {len(failures)} tries" if len(failures) > 1 else ""
        error = JudgeError(f"the judge {self._provider.model} at {self._url.host}{tries}: {failure.what}")
        error.is_outage = failure.is_outage
        raise error

    async def _keep_trying(self, question: Question, failures: list[_Failure]) -> Verdict | None:
        """Add each failure to `failures`, and give None once another try would be of no use."""
        with_schema = True
        while isinstance(outcome := await self._try(question, with_schema), _Failure):
            if with_schema and outcome.status in (400, 422):  # Not every model can be held to a schema.
                with_schema = False
                continue
            failures.append(outcome)
            if len(failures) > self._retries or not outcome.may_pass:
                return None
            backoff = _FIRST_BACKOFF_SECONDS * 2 ** min(len(failures) - 1, 10) * _jitter.uniform(0.5, 1)
            await asyncio.sleep(min(max(backoff, outcome.retry_after), _LONGEST_WAIT_SECONDS))
        return outcome

    async def _try(self, question: Question, with_schema: bool) -> Verdict | _Failure:
        """Make one request. A failure is returned, so that no exception which holds the key is chained."""
        body = self._provider.body(question, with_schema=with_schema)
        try:
            async with asyncio.timeout(self._seconds):
                response = await self._client.post(self._url, json=body, headers=self._provider.headers())
        except TimeoutError:
            return _Failure(f"no reply within {self._seconds:g} s (timeout_seconds)")
        except httpx2.HTTPError as error:
            return _Failure(self._quote(f"{type(error).__name__}: {error}"))
        if not response.is_success:
            what = f"HTTP {response.status_code}: {self._quote(response.text)}"
            return _Failure(what, response.status_code, _retry_after(response.headers), _is_outage(response))
        if _BROKEN_OFF.search(response.text):
            return _Failure(f"its server broke off the reply: {self._quote(response.text)}")
        try:
            text = self._provider.text(response.json())
        except (AttributeError, LookupError, TypeError, ValueError):
            text = ""
        is_broken = not text and _is_outage(response)
        if (verdict := read_verdict(text, question)) is None:
            problem = "its reply is not a verdict" + (
                ", and seems not to be the model's" if is_broken else ""
            )
            return _Failure(f"{problem}: {self._quote(text or response.text)!r}", is_outage=is_broken)
        return verdict._replace(reason=self._hide(verdict.reason))

    def _quote(self, text: str) -> str:
        return self._hide(text)[:_QUOTED]

    def _hide(self, text: str) -> str:
        for secret in self._secrets:
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[redacted]")
        return text


def _is_outage(response: httpx2.Response) -> bool:
    """Whether a response with no reply in it would have come whatever the answer was."""
    if _OF_THE_ANSWER.search(response.text):
        return False
    if response.is_success:  # A gateway sends its errors so, or a page. A blocked reply is neither.
        return not response.text.lstrip().startswith("{") or bool(
            re.search(r'"error":\s*[{"]', response.text)
        )
    return response.status_code not in (400, 413, 422) or bool(_OF_THE_SETUP.search(response.text))


def _retry_after(headers: httpx2.Headers) -> float:
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0, float(value))
    with suppress(ValueError):
        return parsedate_to_datetime(value).timestamp() - time.time()
    return 0
