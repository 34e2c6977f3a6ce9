"""A run's steps, with a model's turns and its tools' results recognised as such."""

from collections.abc import Iterator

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
