"""Choosing the provider of each row. The API, the command line and Ray's workers all choose here."""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from hud._async.tasks import ManagedContext
from hud._secrets import secrets_in
from hud.agents.base import AgentFunction
from hud.environment.loading.environments import declaring_file
from hud.environment.template import Template, template_of
from hud.eval.common.batch import batch
from hud.eval.common.circumstances import arranged
from hud.eval.common.errors import UnsupportedConfigError
from hud.eval.kinds.rows import KINDS, kind_of, names_its_environment, rows_to_start
from hud.eval.providers.base import BaseProvider, ContainerProvider, as_provider
from hud.eval.providers.local import LocalRuntime
from hud.eval.providers.subprocess import SubprocessRuntime
from hud.protocol.errors import KnownFaultError
from hud.protocol.runtime import Provider, Runtime
from hud.protocol.runtime_config import RuntimeResources
from hud.protocol.task import Task

if TYPE_CHECKING:
    from hud.eval.containers.backend import Backend


class RowProvider(ContainerProvider):
    """The provider of the rows that name their own environment: a gym, an image or a Compose project."""

    task_kinds = tuple(KINDS)

    def __call__(self, task: Task) -> AbstractAsyncContextManager[Runtime]:
        if (kind := kind_of(task)).is_self_contained:
            return kind.open(task, self._backend)
        if not names_its_environment(task):
            raise _no_provider_for(task)
        # Imported here, so that other jobs don't wait for the `docker` package to load.
        from hud.eval.providers.docker import DockerRuntime

        return DockerRuntime()(task)

    def _backend(self, host: str | None) -> "AbstractAsyncContextManager[Backend]":
        from hud.eval.docker.backend import docker_backend

        return docker_backend(host)


class Router(BaseProvider):
    """A provider that sends each row to the first of these that applies.

    1. `provider`, if it lists the row's kind. With `is_fallback`, only if the next does not apply.
    2. `RowProvider`, if the row names its own environment.
    3. A process of the file that declares the row's template, or else the live environment.

    To a stored job, it looks like `provider`.
    """

    task_kinds = tuple(KINDS)

    def __init__(self, provider: Provider | None = None, *, is_fallback: bool = False) -> None:
        self.provider = None if provider is None else as_provider(provider)
        self._given = provider
        self._is_fallback = is_fallback
        self._of_rows = RowProvider()
        self._of_templates: dict[Template[...], BaseProvider] = {}

    @classmethod
    def given(cls, provider: Provider) -> Self:
        """Make the router for a provider that is required, so that None is refused."""
        as_provider(provider)
        return cls.of(provider)

    @classmethod
    def of(cls, provider: Provider | None, tasks: Iterable[Task] = ()) -> Self:
        """Make the router for `runtime=provider`. With none, refuse now any of `tasks` that needs one."""
        if isinstance(provider, cls):
            return provider
        router = cls(provider)
        if provider is None:
            router._remember(row for task in tasks for row in rows_to_start(task))
        return router

    def route(self, task: Task) -> BaseProvider:
        """Choose the row's provider, or raise `ValueError` if it has none."""
        is_named = names_its_environment(task)
        if self.provider and not (is_named and self._is_fallback):
            if kind_of(task).name in self.provider.task_kinds:
                return self.provider
            if not is_named:
                raise UnsupportedConfigError(
                    f"{self.provider.describe().get('name')} does not list 'template' in its task_kinds, "
                    f"so it can't run {task.slug}"
                )
        if is_named:
            return self._of_rows
        if (template := template_of(task)) is None:
            raise _no_provider_for(task)
        return self._of_templates.get(template) or _provider_of(template)

    def __call__(self, task: Task) -> AbstractAsyncContextManager[Runtime]:
        provider = self.route(task)
        try:
            provider.check_row(task)
        except ValueError as error:
            if isinstance(error, KnownFaultError):
                raise
            raise UnsupportedConfigError(str(error)) from error
        return provider(task)

    def check_row(self, task: Task) -> None:
        self.route(task).check_row(task)

    def open_batch(self, agent: AgentFunction | None) -> AbstractAsyncContextManager[object]:
        return self.provider.open_batch(agent) if self.provider else nullcontext()

    def describe(self) -> dict[str, Any]:
        if self.provider is None and self._of_templates:
            return super().describe()
        return (self.provider or self._of_rows).describe()

    def source_files(self) -> list[Path]:
        return self.provider.source_files() if self.provider else []

    def secret_values(self) -> Mapping[str, str]:
        return self.provider.secret_values() if self.provider else {}

    def secrets(self) -> Iterator[tuple[str, str]]:
        """The secrets that the names of the provider's attributes give away, and those that it declares."""
        yield from secrets_in(self._given, "runtime")
        yield from self.secret_values().items()

    def default_resources(self) -> RuntimeResources | None:
        return self.provider.default_resources() if self.provider else None

    def _remember(self, rows: Iterable[Task]) -> None:
        for row in rows:
            provider = self.route(row)
            if provider is not self._of_rows and (template := template_of(row)):
                self._of_templates[template] = provider


@asynccontextmanager
async def serve_row(task: Task, *, docker_host: str | None = None) -> AsyncIterator[Runtime]:
    """Start the environment that a row names, as the SDK would. A provider calls this to run a gym.

    Args:
        task: A gym's row, or one whose `runtime_config` names an image or a Compose project.
        docker_host: The engine to run its containers on, in the form of `DOCKER_HOST`. Nothing uses that
            engine after this block. By default, the one that the `docker` command would use.

    Yields:
        The environment's address, for the provider to yield.

    Raises:
        ValueError: The row names no environment.
    """

    @asynccontextmanager
    async def on_that_engine() -> AsyncIterator[Runtime]:
        with arranged(docker_host=docker_host):
            async with batch(), RowProvider()(task) as runtime:
                yield runtime

    if docker_host is None:
        async with RowProvider()(task) as runtime:
            yield runtime
        return
    # In a task of its own, or the rest of the rollout would be in that batch too.
    held = ManagedContext(on_that_engine())
    try:
        yield await held.value()
    except BaseException:
        await held.abort()
        raise
    await held.close()


def _provider_of(template: Template[...]) -> BaseProvider:
    file = declaring_file(template)
    return SubprocessRuntime(file) if file else LocalRuntime(template.env)


def _no_provider_for(task: Task) -> ValueError:
    return ValueError(
        f"{task.slug} was not made by a template, so say where its environment {task.env!r} runs: "
        "runtime=SubprocessRuntime('env.py') for a process per rollout, "
        "LocalRuntime('env.py') for this process, DockerRuntime('IMAGE') for a container per rollout, "
        "or Runtime('tcp://HOST:PORT') for a running server"
    )
