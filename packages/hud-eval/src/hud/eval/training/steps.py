"""A run's steps, with a model's turns and its tools' results recognised as such."""

from collections.abc import Container, Iterator

from hud.agents.run import Run
from hud.agents.steps import AgentStep, ToolStep
from hud.agents.trace import Step
from hud.eval.store.steps import ForeignStep

_KINDS: dict[str, type[Step]] = {"agent": AgentStep, "tool": ToolStep}


def steps_of(run: Run) -> Iterator[Step]:
    """Yield a run's steps. A stored step of an unimported subclass becomes an `AgentStep` or `ToolStep`."""
    for step in run.trace.steps:
        if isinstance(step, ForeignStep) and (kind := _KINDS.get(step.source)):
            try:
                yield kind.model_validate({name: value for name, value in step if name in kind.model_fields})
            except ValueError:  # Its fields share only their names with ours.
                yield step
        else:
            yield step


def conversations_of(run: Run, started_by: Container[str] = ("user", "system")) -> list[list[Step]]:
    """Split a run's steps into its conversations, without the prompts that a wrapper replaced.

    A `user` step starts one for a fresh turn, and a `system` step when a model agent is called anew.
    """
    parts: list[list[Step]] = [[]]
    for step in steps_of(run):
        if step.source in started_by and step.extra.get("starts_conversation"):
            parts.append([])
        steps = parts[-1]
        if step.source == "user" and step.extra.get("replaces_prompt"):
            prompts = [at for at, earlier in enumerate(steps) if earlier.source == "user"]
            if prompts:
                del steps[prompts[-1]]
        steps.append(step)
    return parts
