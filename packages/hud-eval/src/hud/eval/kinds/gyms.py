"""The two kinds of gym's row: one that names its own image, and one that runs in the built-in browser."""

import json
from collections.abc import AsyncIterator, Hashable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hud._secrets import secrets_in_variables
from hud.eval.common.errors import UnsupportedConfigError
from hud.eval.containers.errors import authors_fault
from hud.eval.kinds.base import TaskKind
from hud.eval.kinds.gym.package import package_files
from hud.protocol.errors import EnvironmentFailedError, Failure
from hud.protocol.gym import BROWSER, STOP_PROCESSES, SUITE, GymRow, variables_in
from hud.protocol.runtime import Runtime
from hud.protocol.runtime_config import RuntimeResources, network_rules
from hud.protocol.task import Task

if TYPE_CHECKING:
    from hud.eval.containers.backend import Backends
    from hud.eval.kinds.gym.gym import Gym
    from hud.eval.kinds.gym.images import Site


class GymKind(TaskKind):
    """The kind of a row whose `gym` is a `CustomGym`."""

    name = "gym"
    title = "the gym"
    is_self_contained = True
    example = 'evaluate=("check", 3), which calls check(3) in its hud_controller'

    def check(self, task: Task) -> None:
        from hud.eval.kinds.gym.images import check_gym

        row, config = GymRow.model_validate(task.args), task.runtime_config
        if config and (config.image or config.compose):
            raise UnsupportedConfigError(
                f"{task.slug} runs its gym's image, so its runtime_config can't name one"
            )
        if task.verifier and task.verifier.env == task.env:
            raise ValueError(
                f"the verifier of {task.slug} is a gym's row too; add its evaluate to the row's own"
            )
        for gym in row.images:
            check_gym(gym)
        self._check_calls(row)
        if row.artifacts and not task.verifier:
            raise ValueError(f"{task.slug} names artifacts, but no verifier to give them to")
        if not (task.verifier or any(call.function != STOP_PROCESSES for call in row.evaluate)):
            raise ValueError(
                f"{task.slug} has no evaluate, so nothing could grade it; add one, such as {self.example}"
            )

    def needs_docker(self, task: Task) -> str | None:
        is_remote = any(gym.location != "local" for gym in GymRow.model_validate(task.args).images)
        return 'location="remote"' if is_remote else None

    @asynccontextmanager
    async def open(self, task: Task, backends: "Backends") -> AsyncIterator[Runtime]:
        from hud.eval.containers.network import Network
        from hud.eval.kinds.gym.images import Site
        from hud.eval.kinds.gym.template import environment_of
        from hud.eval.kinds.serving import serving

        with authors_fault():
            self.check(task)
        row, rules = GymRow.model_validate(task.args), network_rules(task.runtime_config)
        network = Network([rules["agent"], rules["grading"]])
        async with AsyncExitStack() as stack:
            try:
                gym = await stack.enter_async_context(self._start(row, Site(task, network, backends)))
            except EnvironmentFailedError as error:
                _explain_browser_steps(error, row)
                raise
            env = environment_of(gym, row, partial(network.change, rules["grading"], "grading"))
            yield await stack.enter_async_context(serving(env, gym.containers, network))

    def grading_files(self, path: Path) -> list[Path]:
        if not (path / "Dockerfile").exists():  # It is a suite's hidden tests.
            return sorted(it for it in path.rglob("*") if "__pycache__" not in it.parts)
        # The rest of a build context often holds the tasks, and agents.
        return [*sorted(path.glob("Dockerfile*")), *package_files(path).values()]

    def secrets(self, task: Task) -> Iterator[tuple[str, str]]:
        return secrets_in_variables(variables_in(task.args))

    def resources(self, task: Task) -> RuntimeResources | None:
        return next((gym.resources for gym in GymRow.model_validate(task.args).images), None)

    def environment_key(self, task: Task) -> Hashable:
        return super().environment_key(task), json.dumps(task.args, sort_keys=True)

    def as_written(self, row: dict[str, Any]) -> dict[str, Any]:
        fields = dict(row["args"])
        for name in ("setup", "evaluate"):
            if len(fields.get(name, ())) == 1:
                fields[name] = fields[name][0]
        return (
            {"slug": row["slug"]}
            | fields
            | {key: row[key] for key in row if key not in ("env", "id", "args")}
        )

    def _check_calls(self, row: GymRow) -> None:
        """A controller's functions are known only once it runs."""
        for call in row.setup:
            if call.function in (SUITE, STOP_PROCESSES):
                raise ValueError(f"{call.function} belongs in evaluate, and not in setup")
        for call in row.evaluate:
            if call.function == SUITE:
                from hud.eval.kinds.gym.suite import GymSuite

                GymSuite(call, row.images[0])
            elif call.function == STOP_PROCESSES and call.args:
                raise ValueError(f"{STOP_PROCESSES} takes no arguments")

    def _start(self, row: GymRow, site: "Site") -> "AbstractAsyncContextManager[Gym]":
        from hud.eval.kinds.gym.custom import open_gym

        return open_gym(row, site)


class WebGymKind(GymKind):
    """The kind of a row whose `gym` is `"hud-browser"`."""

    name = "web-gym"
    example = 'evaluate=("page_contains", "Done")'

    def _check_calls(self, row: GymRow) -> None:
        from hud.eval.kinds.web_gym import check_row

        if row.artifacts:
            raise ValueError(
                f"only a CustomGym can name artifacts, since the agent of {BROWSER} has no files"
            )
        check_row(row)

    def _start(self, row: GymRow, site: "Site") -> "AbstractAsyncContextManager[Gym]":
        from hud.eval.kinds.web_gym import open_gym

        return open_gym(row, site)


def _explain_browser_steps(error: EnvironmentFailedError, row: GymRow) -> None:
    """Raise an error that shows a web gym's form, if a custom gym lacks one of the browser's steps."""
    from hud.eval.kinds.gym.controller import NoControllerError
    from hud.eval.kinds.web_gym.steps import EVALUATIONS, SETUPS

    if row.gym == BROWSER:
        return
    for name in (call.function for call in (*row.setup, *row.evaluate)):
        is_missing = isinstance(error, NoControllerError) or f"no function {name!r}" in error.failure.message
        if is_missing and name in {*SETUPS, *EVALUATIONS}:
            message = (
                f"{error.failure.message}\n{name!r} is a step of the built-in browser; to test a web app "
                f'with it, write gym="{BROWSER}", services=[CustomGym(…)]'
            )
            raise type(error)(Failure(error.failure.type, message), error.output) from None
