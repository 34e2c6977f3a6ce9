"""A rollout as it was at one point, from which others can go on."""

from typing import Any

from hud.agents.base import AgentFunction
from hud.eval.job import Job
from hud.eval.providers.base import as_provider
from hud.eval.rollouts.branching import Branch, Capture
from hud.eval.scheduling.scheduler import Replays
from hud.eval.taskset import Taskset
from hud.protocol.runtime import Provider


class Snapshot:
    """A running rollout's files and its trace so far, which `await run.snapshot()` gives.

    Its processes and memory are not kept. It outlasts its rollout, and its files are removed when nothing
    refers to it, or when this process ends.
    """

    def __init__(self, capture: object) -> None:
        if not isinstance(capture, Capture):
            raise TypeError("a snapshot is made by `await run.snapshot()`")
        self._capture = capture

    def __repr__(self) -> str:
        return f"<Snapshot of {self._capture.task.slug} after {self._capture.parent.steps} steps>"

    @property
    def id(self) -> str:
        """The `group_id` of its branches."""
        return self._capture.parent.snapshot_id

    @property
    def refusal(self) -> str | None:
        """Why no branch can go on from it, if that is known already."""
        return self._capture.refusal

    async def run(
        self, agent: AgentFunction, runtime: Provider | None = None, *positional: Any, **options: Any
    ) -> Job:
        """Run rollouts that go on from here, and are graded by the same task.

        A branch that can't be made faithfully is ungraded, and its error is a `ReplayError` with the reason.

        Args:
            agent: An async callable of one run. A model agent goes on with the conversation.
            runtime: The provider, by default that of the snapshot's own rollout.
            *positional: As for `Taskset.run`.
            **options: As for `Taskset.run`. `group` is the number of branches.

        Raises:
            ValueError: The snapshot is of a native sandbox, and `runtime` is of another kind.
        """
        capture = self._capture
        if runtime and capture.restart and "NativeRuntime" not in as_provider(runtime).describe().values():
            raise ValueError("this snapshot's files are a native sandbox's layers, so it needs NativeRuntime")
        taskset = Taskset(capture.task.slug, [capture.task])
        record = {"snapshot": self.id, "of": capture.parent.trace_id}
        taskset._replays = Replays(record, lambda _: Branch(capture), self.id)  # noqa: SLF001
        return await taskset.run(agent, runtime or capture.router, *positional, **options)
