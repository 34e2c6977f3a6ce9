"""Where rows run when the caller names no provider, and where a gym's row runs whatever is named."""

from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager

from hud.environment.loading.environments import declaring_file
from hud.environment.template import Template, template_of
from hud.eval.providers.local import LocalRuntime
from hud.eval.providers.subprocess import SubprocessRuntime
from hud.protocol.runtime import Provider, Runtime
from hud.protocol.task import Task, is_gym_row


def default_provider(tasks: Iterable[Task]) -> Provider:
    """A row that names its containers runs in those.

    Any other runs where its template came from: fresh from that file if possible, else live.
    """
    providers: dict[Template[...] | None, Provider] = {}
    for task in (step for row in tasks for step in placed_steps(row) if not names_its_place(step)):
        template = template_of(task)
        if template is None:
            raise _homeless(task)
        if template not in providers:
            file = declaring_file(template)
            providers[template] = SubprocessRuntime(file) if file else LocalRuntime(template.env)
    if not providers:
        return named_place
    return NamedPlaceOr(lambda task: providers[template_of(task)](task))


class NamedPlaceOr:
    """`named_place` for the rows that have one, and `inner` for the rest."""

    def __init__(self, inner: Provider) -> None:
        self.inner = inner
        self.source = getattr(inner, "source", None)

    def __call__(self, task: Task) -> AbstractAsyncContextManager[Runtime]:
        return named_place(task) if names_its_place(task) else self.inner(task)


def named_place(task: Task) -> AbstractAsyncContextManager[Runtime]:
    """The provider of the rows that name a gym, an image or a Compose project."""
    if not names_its_place(task):
        raise _homeless(task)
    # Imported here, so that other jobs don't wait for the `docker` package to load.
    from hud.eval.kinds.gym_provider import place_gym
    from hud.eval.providers.docker import DockerRuntime

    return place_gym(task) if is_gym_row(task) else DockerRuntime()(task)


def provider_for(task: Task, chosen: Provider) -> Provider:
    """Only a provider that sends the whole rollout elsewhere, and says so, is given a gym's row."""
    return named_place if is_gym_row(task) and not getattr(chosen, "_takes_gyms", False) else chosen


def check_named_places(task: Task) -> None:
    for step in filter(is_gym_row, placed_steps(task)):
        from hud.eval.kinds.gym_provider import check_row

        check_row(step)
    for config in (step.runtime_config for step in placed_steps(task)):
        if config and config.compose:
            from hud.eval.docker.compose.document import check_project

            check_project(config.compose)


def verifies_elsewhere(task: Task) -> bool:
    """Whether the row has a verifier that needs a place of its own."""
    verifier = task.verifier
    return verifier is not None and (verifier.env != task.env or verifier.runtime_config is not None)


def placed_steps(task: Task) -> list[Task]:
    """The row, and its verifier unless that runs in the row's own environment."""
    return [task, task.verifier] if task.verifier and verifies_elsewhere(task) else [task]


def names_its_place(task: Task) -> bool:
    return is_gym_row(task) or names_containers(task)


def names_containers(task: Task) -> bool:
    return bool(task.runtime_config and (task.runtime_config.image or task.runtime_config.compose))


def _homeless(task: Task) -> ValueError:
    return ValueError(
        f"{task.slug} was not made by a template, so say where its environment {task.env!r} runs: "
        "runtime=SubprocessRuntime('env.py') for a process per rollout, "
        "LocalRuntime('env.py') for this process, DockerRuntime('IMAGE') for a container per rollout, "
        "or Runtime('tcp://HOST:PORT') for a running server"
    )
