"""Where rows run when the caller names no provider."""

from collections.abc import Iterable

from hud.environment.loading import declaring_file
from hud.environment.template import Template, template_of
from hud.eval.runtime.local import LocalRuntime
from hud.eval.runtime.subprocess import SubprocessRuntime
from hud.protocol.runtime import Provider
from hud.protocol.task import Task


def default_provider(tasks: Iterable[Task]) -> Provider:
    """Each row runs where its template came from: fresh from that file if possible, else live."""
    providers: dict[Template[...] | None, Provider] = {}
    for task in tasks:
        template = template_of(task)
        if template is None:
            raise ValueError(
                f"{task.slug} was not made by a template, so say where its environment {task.env!r} runs: "
                "runtime=SubprocessRuntime('env.py') for a process per rollout, "
                "LocalRuntime('env.py') for this process, or Runtime('tcp://HOST:PORT') for a running server"
            )
        if template not in providers:
            file = declaring_file(template)
            providers[template] = SubprocessRuntime(file) if file else LocalRuntime(template.env)
    return lambda task: providers[template_of(task)](task)
