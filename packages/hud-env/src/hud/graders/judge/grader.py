"""A score from a judge's verdict on each criterion."""

import asyncio
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import httpx2
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from hud._async.tasks import cancel_and_join
from hud.graders.base import Grader
from hud.graders.judge.providers import provider_for
from hud.graders.judge.service import Service
from hud.graders.judge.verdict import question_about
from hud.graders.text import text_of
from hud.protocol.address import is_on_this_machine
from hud.protocol.results import SubScore

_AT_ONCE = 8
# Loading the certificates blocks for tens of milliseconds.
_tls = cache(httpx2.create_ssl_context)


class LLMJudgeGrader(Grader):
    """A grader that asks a model whether an answer meets each of some criteria."""

    name = "LLMJudgeGrader"

    @classmethod
    async def compute_score(
        cls,
        answer: object,
        criteria: Iterable[str | tuple[str, float]],
        question: str = "",
        model: str = "claude-sonnet-5-5",
        base_url: str | None = None,
        api_key: str | None = None,
        max_retries: int = 4,
        timeout_seconds: float = 120,
    ) -> SubScore:
        """Score an answer by the weighted share of the criteria that the judge finds met.

        Args:
            answer: The agent's answer. An empty one scores 0, and the judge is not asked.
            criteria: Each is text, or (text, weight). A negative weight marks a fault, which costs that much
                when it is found.
            question: The task that was set, for the judge's information.
            model: The judge: a Claude, OpenAI or Gemini model, or any model behind `base_url`.
            base_url: The address of an OpenAI-compatible server.
            api_key: The key, by default from the provider's usual variable.
            max_retries: How often to ask again about a criterion, after a failure that may pass.
            timeout_seconds: The limit for each request.

        Returns:
            A subscore from 0 to 1, with a child for each criterion that holds the judge's reason.

        Raises:
            JudgeError: The judge gave no verdict, so the run has no reward.
            TypeError: `criteria` is not a list.
            ValueError: Another argument is wrong, or the key is missing.
        """
        weighted = _weighted(criteria)
        if not isinstance(max_retries, int) or max_retries < 0:
            raise ValueError(f"max_retries must be a whole number of at least 0, not {max_retries!r}")
        if not isinstance(timeout_seconds, int | float) or not timeout_seconds > 0:
            raise ValueError(f"timeout_seconds must be a positive number, not {timeout_seconds!r}")
        # Before the shortcut below, so that `hud check` finds a missing key.
        provider = provider_for(model, base_url, api_key)
        if not (text := _as_text(answer)).strip():
            return SubScore(name=cls.name, value=0, info={"model": model, "reason": "there is no answer"})

        turns = asyncio.Semaphore(_AT_ONCE)

        async def judge(criterion: str, weight: float) -> SubScore:
            async with turns:
                verdict = await service.ask(question_about(text, criterion, question))
            return SubScore(name=criterion, value=verdict.met, weight=weight, info={"reason": verdict.reason})

        may_use_proxy = not is_on_this_machine(provider.base_url)
        async with httpx2.AsyncClient(timeout=None, verify=_tls(), trust_env=may_use_proxy) as client:
            service = Service(client, provider, max_retries, timeout_seconds)
            tasks = [asyncio.create_task(judge(*criterion)) for criterion in weighted]
            try:
                parts = await asyncio.gather(*tasks)
            finally:
                await cancel_and_join(*tasks)
        return SubScore(name=cls.name, value=_share(parts), children=parts, info={"model": model})


def _share(parts: Sequence[SubScore]) -> float:
    """Return the weight met, less that of the faults found, as a share. With only faults, it starts at 1."""
    earned = math.fsum(part.weight * part.value for part in parts)
    if most := math.fsum(part.weight for part in parts if part.weight > 0):
        return max(0.0, earned / most)
    return 1 - earned / math.fsum(part.weight for part in parts)


def _weighted(criteria: object) -> list[tuple[str, float]]:
    if isinstance(criteria, Mapping):
        criteria = criteria.items()
    if isinstance(criteria, str) or not isinstance(criteria, Iterable):
        raise TypeError(f"criteria must be a list of text, or of (text, weight), not {criteria!r:.100}")
    weighted = []
    for criterion in criteria:
        match (criterion, 1.0) if isinstance(criterion, str) else criterion:
            case (str(text), int(weight) | float(weight)) if text.strip() and math.isfinite(weight):
                weighted.append((text, float(weight)))
            case _:
                raise ValueError(f"a criterion is text, or (text, weight), not {criterion!r:.100}")
    if not any(weight for _, weight in weighted):
        raise ValueError("criteria needs at least one criterion, with a weight other than 0")
    return weighted


def _as_text(answer: object) -> str:
    if isinstance(answer, dict | list | BaseModel) and not hasattr(answer, "raw"):
        return json.dumps(to_jsonable_python(answer, fallback=str), ensure_ascii=False)
    return text_of(answer) or ""
