"""The kind of a row that names a Harbor task's folder."""

from collections.abc import AsyncIterator, Hashable, Iterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from hud._secrets import secrets_in_variables
from hud.eval.common.errors import UnsupportedConfigError
from hud.eval.containers.errors import authors_fault
from hud.eval.kinds.base import TaskKind
from hud.protocol.harbor import HarborRow, variables_in
from hud.protocol.runtime import Runtime
from hud.protocol.runtime_config import RuntimeResources
from hud.protocol.task import Task

if TYPE_CHECKING:
    from hud.eval.containers.backend import Backends


class HarborKind(TaskKind):
    """The kind of a row whose `args` are a `HarborRow`."""

    name = "harbor"
    title = "the task"
    is_self_contained = True
    is_prepared_ahead = True
    grading_advice = (
        'Give [verifier] environment_mode = "separate", and list what the tests need in artifacts. Have them '
        "check each result's content, and run the agent's code as a user that can't write the reward."
    )

    def check(self, task: Task) -> None:
        from hud.eval.kinds.harbor.checks import check_task
        from hud.eval.kinds.harbor.folder import TaskFolder
        from hud.eval.kinds.harbor.rules import Rules
        from hud.eval.kinds.harbor.trust import Trust

        row, config = HarborRow.model_validate(task.args), task.runtime_config
        if config and (config.image or config.compose):
            raise UnsupportedConfigError(
                f"{task.slug} runs its own image, so its runtime_config can't name one"
            )
        folder = TaskFolder(row.path)
        try:
            check_task(folder, Trust(row), Rules(folder, config))
        except ValueError as error:
            raise ValueError(f"{task.slug} can't run: {error}") from None

    def needs_docker(self, task: Task) -> str | None:
        from hud.eval.kinds.harbor.folder import TaskFolder

        definitions = TaskFolder(Path(task.args["path"])).definitions()
        return "a Compose project" if any(it.has_compose for it in definitions) else None

    async def prepare(self, task: Task, backends: "Backends") -> None:
        from hud.eval.kinds.harbor.trial import get_images

        self.check(task)
        await get_images(task, backends)

    @asynccontextmanager
    async def open(self, task: Task, backends: "Backends") -> AsyncIterator[Runtime]:
        from hud.eval.kinds.harbor.trial import serving_trial

        with authors_fault():
            self.check(task)
        async with serving_trial(task, backends) as runtime:
            yield runtime

    def grading_files(self, path: Path) -> list[Path]:
        files = [path / "task.toml", path / "instruction.md"]
        files += [path / "environment" / name for name in ("Dockerfile", "docker-compose.yaml")]
        files += [it for name in ("tests", "steps") for it in sorted((path / name).rglob("*"))]
        return [it for it in files if "__pycache__" not in it.parts]

    def secrets(self, task: Task) -> Iterator[tuple[str, str]]:
        return secrets_in_variables(variables_in(task.args))

    def resources(self, task: Task) -> RuntimeResources | None:
        from hud.eval.kinds.harbor.folder import TaskFolder

        return TaskFolder(Path(task.args["path"])).config.environment.resources

    def has_solution(self, task: Task) -> bool:
        from hud.eval.kinds.harbor.folder import TaskFolder

        folder = TaskFolder(Path(task.args["path"]))
        return all(folder.has(step, "solution", "solve.sh") for step in folder.steps)

    def environment_key(self, task: Task) -> Hashable:
        return super().environment_key(task), task.args["path"]
