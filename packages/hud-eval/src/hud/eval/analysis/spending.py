"""The tokens and money that rollouts used."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from hud.agents.run import Run
from hud.agents.steps import Usage


@dataclass(frozen=True, slots=True)
class Spending:
    """A total of tokens, calls and cost.

    `cost_usd` is None when no call has a price, and is only a part of the cost if there are `unpriced_calls`.
    """

    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    llm_call_count: int = 0
    cost_usd: float | None = None
    unpriced_calls: int = 0

    @classmethod
    def of(cls, parts: Iterable["Usage | Spending | None"]) -> Self:
        known = [part for part in parts if part is not None]
        costs = [known_cost(part.cost_usd) for part in known]
        # A part with no count is one call at least, unless it is an empty sum.
        calls = [1 if part.llm_call_count is None else part.llm_call_count for part in known]
        return cls(
            prompt_tokens=sum(part.prompt_tokens or 0 for part in known),
            completion_tokens=sum(part.completion_tokens or 0 for part in known),
            cached_tokens=sum(part.cached_tokens or 0 for part in known),
            cache_write_tokens=sum(part.cache_write_tokens or 0 for part in known),
            llm_call_count=sum(calls),
            cost_usd=math.fsum(filter(None, costs)) if costs.count(None) < len(costs) else None,
            unpriced_calls=sum(
                count if cost is None else part.unpriced_calls or 0
                for part, count, cost in zip(known, calls, costs, strict=True)
            ),
        )

    @classmethod
    def of_runs(cls, runs: Iterable[Run]) -> Self:
        """Add up the runs and their failed attempts, which were paid for too."""
        return cls.of(attempt.usage for run in runs for attempt in (run, *run.failed_attempts))

    def __bool__(self) -> bool:
        return bool(self.llm_call_count or self.tokens or self.cost_usd)

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    @property
    def cost(self) -> str:
        """The cost in words, which say so if it is only a part."""
        if self.cost_usd is None:
            return "unknown"
        return f"at least {_dollars(self.cost_usd)}" if self.unpriced_calls else _dollars(self.cost_usd)

    def __str__(self) -> str:
        return f"{self.tokens:,} tokens" + (f", {self.cost}" if self.cost_usd is not None else "")


def known_cost(cost: object) -> float | None:
    """Return a finite cost, or else None. An agent's own NaN must not spoil the job's report or budget."""
    return cost if isinstance(cost, int | float) and math.isfinite(cost) else None


def _dollars(amount: float) -> str:
    if 0 < amount < 0.00005:
        return f"${amount:.9f}".rstrip("0")
    return f"${amount:.4f}" if 0 < amount < 1 else f"${amount:,.2f}"
