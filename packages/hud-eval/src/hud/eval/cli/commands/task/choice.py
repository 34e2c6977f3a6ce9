"""The row that `hud task start` or `hud task grade` names."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hud._command_errors import BadInput
from hud.environment.loading.errors import loading
from hud.eval.cli.commands.task.started_tasks import is_same
from hud.eval.cli.inputs.image_names import image_in, runtime_for
from hud.eval.cli.inputs.provider import choose_provider, find_environments
from hud.eval.cli.inputs.rows import read_source
from hud.eval.cli.inputs.running_server import server_at, signatures_at
from hud.eval.common.signatures import signatures_of
from hud.eval.kinds.rows import names_containers
from hud.eval.providers.router import Router
from hud.eval.task_files import Rows
from hud.eval.task_files.headings import Renames
from hud.protocol.errors import suggest
from hud.protocol.runtime import Runtime
from hud.protocol.runtime_config import RuntimeConfig
from hud.protocol.task import Task

_MOST_SLUGS = 5


@dataclass(frozen=True)
class Choice:
    """A command's TASK argument, with the options that say where to look for it.

    `name` is a slug, a position or a template. With a `url` or a `runtime` alone, no file is read.
    """

    name: str
    args: dict[str, Any] | None
    source: str | None
    url: str | None
    runtime: str
    env_file: str | None
    encoding: str | None
    rename: Renames

    @cached_property
    def server(self) -> Runtime | None:
        if self.url and self.env_file:
            raise BadInput("--env names a file to serve, but --url names a server that is already running")
        if self.url and (self.runtime != "local" or image_in(self.source)):
            raise BadInput("--url names a server that is already running, so no image can be named too")
        return server_at(self.url) if self.url else None

    def resolve(self) -> tuple[Task, Router]:
        """Return the row, checked against its template, and the provider that serves it."""
        task, rows = self.task, self._rows
        alone = Rows([task], rows.places, rows.environments, rows.declared_in)
        return task, choose_provider(self._runtime, self._source, self.env_file, alone)

    @property
    def skips_verifier(self) -> bool:
        """Whether the row has a verifier that won't run, as it doesn't with `--url` or `--args`."""
        return bool(self.server or self.args is not None) and any(task.verifier for task in self._listed)

    def means(self, started: Task) -> bool:
        """Whether this names a started task. Its template's name is enough, since it has its arguments."""
        if self.args is not None:
            return (started.id, started.args) == (self.task.id, self.task.args)
        if len(self._listed) == 1:
            return is_same(started, self.task)
        return self.name in (started.slug, started.id)

    @cached_property
    def task(self) -> Task:
        listed = self._listed
        if self.args is None and len(listed) > 1:
            slugs = ", ".join(task.slug for task in listed[:_MOST_SLUGS])
            if len(listed) > _MOST_SLUGS:
                slugs += ", …"
            raise BadInput(f"{len(listed)} tasks use {self.name!r}; give --args, or name one: {slugs}")
        if self.args is None and listed:
            return listed[0]
        env, id = (listed[0].env, listed[0].id) if listed else (self._environment_of_template(), self.name)
        return Task(env=env, id=id, args=self.args or {}, runtime_config=_common_config(listed))

    @cached_property
    def _listed(self) -> list[Task]:
        tasks, name = self._rows.tasks, self.name
        return (
            [task for task in tasks if task.slug == name]
            or [task for task in tasks if task.id == name]
            or (tasks[int(name) : int(name) + 1] if name.isdecimal() else [])
        )

    @cached_property
    def _rows(self) -> Rows:
        if self.server and not self.source:
            return Rows()
        return read_source(
            self._source,
            runtime=self._runtime,
            env_file=self.env_file,
            encoding=self.encoding,
            rename=self.rename,
        )

    @property
    def _runtime(self) -> str:
        return self.server.url if self.server else runtime_for(self._source, self.runtime)

    @property
    def _source(self) -> str:
        return self.source or (self.runtime if image_in(self.runtime) else ".")

    def _environment_of_template(self) -> str:
        if self.server:
            signatures = signatures_at(self.server)
        elif image := image_in(self._runtime):
            from hud.eval.cli.inputs import images

            signatures = images.described(
                image, runtime_for(self._source, "local") == self._runtime
            ).signatures
        else:
            served, environments = find_environments(self._source, self.env_file, self._rows)
            with loading(served):
                signatures = signatures_of(environments)
        owners = [it.env for it in signatures if it.id == self.name]
        if len(owners) > 1:
            raise BadInput(f"{' and '.join(owners)} each have a template {self.name!r}; name a row's slug")
        if not owners:
            hint = suggest(self.name, {*self._rows.places, *(it.id for it in signatures)})
            advice = (
                " (a slug needs --source)" if self.server and not self.source and "-" in self.name else ""
            )
            raise BadInput(f"no task {self.name!r}; {hint}{advice}")
        return owners[0]


def _common_config(tasks: list[Task]) -> RuntimeConfig | None:
    """Return the containers' config that a template's rows share, for a row with new arguments."""
    if not any(map(names_containers, tasks)):
        return None
    if any(task.runtime_config != tasks[0].runtime_config for task in tasks):
        raise BadInput(f"the tasks that use {tasks[0].id!r} differ in their runtime_config; name one's slug")
    return tasks[0].runtime_config
