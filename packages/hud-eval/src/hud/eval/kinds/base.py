"""What the rest of hud-eval asks of a row, whatever its kind."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from hud.protocol.runtime import Runtime
from hud.protocol.runtime_config import RuntimeResources
from hud.protocol.task import Task, format_of

if TYPE_CHECKING:
    from hud.eval.containers.backend import Backends


class TaskKind:
    """The kind of a template's row, whose environment some provider serves. Other kinds override this.

    Every job loads every kind, so a kind imports what is slow, such as Docker, only when it is used.
    """

    # What a provider lists in its `task_kinds`.
    name: ClassVar[str] = "template"
    # What a message calls the row's environment.
    title: ClassVar[str] = "the environment"
    # Whether the row itself describes its environment, so that `open` can start it with no provider.
    is_self_contained: ClassVar[bool] = False
    # Whether each row has images of its own, which `prepare` gets while other rows run.
    is_prepared_ahead: ClassVar[bool] = False
    # How to close a hole in how work is graded, where an environment's graders and workspaces are no help.
    grading_advice: ClassVar[str | None] = None

    def check(self, task: Task) -> None:
        """Raise `ValueError` for what every rollout of the row would fail on."""

    def needs_docker(self, task: Task) -> str | None:
        """Name what the row has that only Docker can run, if it has any such thing."""
        return "a Compose project" if task.runtime_config and task.runtime_config.compose else None

    async def prepare(self, task: Task, backends: "Backends") -> None:
        """Get what `open` would have to wait for."""

    def open(self, task: Task, backends: "Backends") -> AbstractAsyncContextManager[Runtime]:
        """Start the environment of a row that is self-contained, and serve it."""
        raise NotImplementedError

    def with_paths(self, task: Task, change: Callable[[str], Any]) -> dict[str, Any]:
        """The row's `args`, with each of the host's paths in them changed."""
        return format_of(task.env).with_paths(task.args, change)

    def paths(self, task: Task) -> list[str]:
        """The host's paths in the row's `args`."""
        found: list[str] = []
        self.with_paths(task, found.append)
        return found

    def grading_files(self, path: Path) -> list[Path]:
        """The files at one of `paths` that decide a reward. A stored job notices when they change."""
        return []

    def secrets(self, task: Task) -> Iterator[tuple[str, str]]:
        """The secrets that the row's `args` hold or name, each with the name to redact it by."""
        yield from ()

    def resources(self, task: Task) -> RuntimeResources | None:
        """What the row asks for, other than in its `runtime_config`."""
        return None

    def has_solution(self, task: Task) -> bool:
        """Whether the agent `oracle` can run the row."""
        return False

    def environment_key(self, task: Task) -> Hashable:
        """A value that is equal for rows that can run in one another's environment."""
        return task.env, task.runtime_config and task.runtime_config.model_dump_json()

    def as_written(self, row: dict[str, Any]) -> dict[str, Any]:
        """A dumped row, in the form in which a person would write it in a task file."""
        return row
