"""The token ids of a prompt that begins as an earlier step's does, of which only the rest is stored."""

from typing import Any

from hud.agents.shared_prompt import LEAST_TOKENS, SharedPrompt
from hud.agents.steps import AgentStep, shared_prompt_of
from hud.agents.trace import Step
from hud.eval.store.values import simplified

# In a stored sample: the number of that step, and how many of its prompt's tokens come first.
PREFIX = "prompt_prefix"
_IDS = "prompt_token_ids"


class Prompts:
    """The prompts of one trace, as its steps are written or read in order.

    Attributes:
        has_prefixes: Whether any step has been written in that form, which takes format 2.
    """

    def __init__(self) -> None:
        self.has_prefixes = False
        self._by_step: dict[int, SharedPrompt] = {}
        self._steps: dict[int, int] = {}

    def fields_of(self, step: Step, number: int) -> Any:
        """Give what to store for a step."""
        if not (isinstance(step, AgentStep) and step.sample and (prompt := shared_prompt_of(step))):
            return simplified(step)
        earlier = self._steps.get(id(prompt.base))
        self._by_step[number], self._steps[id(prompt)] = prompt, number
        if earlier is None:
            return simplified(step)
        sample = step.sample.model_copy(update={_IDS: prompt.own.tolist()})
        fields = simplified(step.model_copy(update={"sample": sample}))
        if not (isinstance(fields, dict) and isinstance(fields.get("sample"), dict)):  # A subclass's doing.
            return simplified(step)
        fields["sample"][PREFIX], self.has_prefixes = [earlier, prompt.kept], True
        return fields

    def take(self, fields: Any, number: int) -> SharedPrompt | None:
        """Give the prompt in a stored step's fields, and leave an empty list there. A short one stays."""
        sample = fields.get("sample") if isinstance(fields, dict) else None
        if not (isinstance(sample, dict) and isinstance(ids := sample.get(_IDS), list)):
            return None
        if PREFIX in sample:
            earlier, kept = sample.pop(PREFIX)
            prompt = SharedPrompt(self._by_step[earlier], kept, ids)
        elif len(ids) < LEAST_TOKENS:
            return None
        else:
            try:
                prompt = SharedPrompt(None, 0, ids)
            except (OverflowError, TypeError):
                return None
        sample[_IDS] = []
        self._by_step.setdefault(number, prompt)
        return prompt
