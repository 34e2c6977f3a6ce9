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
from hud.protocol.results import SubScore

_AT_ONCE = 8
# Loading the certificates blocks for tens of milliseconds.
_tls = cache(httpx2.create_ssl_context)


class LLMJudgeGrader(Grader):
    """The weighted share of the criteria that a model finds met. If it gives no verdict, that raises."""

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

        async with httpx2.AsyncClient(timeout=None, verify=_tls()) as client:
            service = Service(client, provider, max_retries, timeout_seconds)
            tasks = [asyncio.create_task(judge(*criterion)) for criterion in weighted]
            try:
                parts = await asyncio.gather(*tasks)
            finally:
                await cancel_and_join(*tasks)
        return SubScore(name=cls.name, value=_share(parts), children=parts, info={"model": model})


def _share(parts: Sequence[SubScore]) -> float:
    """A fault takes its weight from what was earned. With only faults to look for, an answer starts at 1."""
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
