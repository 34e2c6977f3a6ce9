"""What counts towards `max_total_tokens`, in the tool loop and behind a gateway."""

from hud._advice import warn_once
from hud.agents.steps import AgentStep


def tokens_of(step: AgentStep, limit: int | None) -> int:
    """Count the tokens of a reply and its request. Warn if there is a `limit`, and no count."""
    if step.usage and step.usage.prompt_tokens is not None:
        return step.usage.prompt_tokens + (step.usage.completion_tokens or 0)
    if limit:
        warn_once("the model's server reports no token counts, so max_total_tokens has no effect")
    return 0
