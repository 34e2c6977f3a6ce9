"""A limit on what a job's model may spend."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from hud._advice import warn_once
from hud.agents.steps import Usage
from hud.eval.analysis.spending import known_cost
from hud.eval.common.checks import check_count


@dataclass
class Spent:
    """The dollars and tokens of every attempt, whether or not it gave a result."""

    usd: float = 0.0
    tokens: int = 0
    has_unpriced_tokens: bool = False
    has_uncounted_calls: bool = False

    def add(self, usage: Usage | None) -> None:
        if usage:
            tokens = (usage.prompt_tokens or 0) + (usage.completion_tokens or 0)
            cost = known_cost(usage.cost_usd)
            self.usd += cost or 0
            self.tokens += tokens
            self.has_uncounted_calls |= bool(usage.llm_call_count) and not (tokens or cost)
            self.has_unpriced_tokens |= tokens > 0 and (cost is None or bool(usage.unpriced_calls))


@dataclass(frozen=True)
class Budget:
    """A job's limits in dollars and tokens, with what it has spent."""

    usd: float | None = None
    tokens: int | None = None
    spent: Spent = field(default_factory=Spent)

    def __post_init__(self) -> None:
        is_number = isinstance(self.usd, int | float) and not isinstance(self.usd, bool)
        if self.usd is not None and not (is_number and 0 < self.usd < math.inf):
            raise ValueError(f"budget must be a positive number of US dollars, not {self.usd!r}")
        check_count("token_budget", 1 if self.tokens is None else self.tokens)

    def stop_reason(self, in_progress: Iterable[Usage | None]) -> str | None:
        """A reason to start no more rollouts."""
        if self.usd is None and self.tokens is None:
            return None
        spent = Spent(**vars(self.spent))
        for usage in in_progress:
            spent.add(usage)
        if spent.has_uncounted_calls:
            warn_once("the model's server reports no token counts, so the budget does not limit its calls")
        if self.tokens and spent.tokens >= self.tokens:
            return f"its budget of {self.tokens:,} tokens is spent"
        if self.usd and spent.usd >= self.usd:
            return f"its budget of ${self.usd:g} is spent"
        if self.usd and spent.has_unpriced_tokens and not self.tokens:
            return "its budget is in dollars, and the model's price is unknown; give it one in tokens"
        return None
