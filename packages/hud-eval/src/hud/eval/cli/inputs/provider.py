"""From `--runtime` to a provider, with every row checked against it before any runs."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from hud._command_errors import BadInput
from hud.environment.arguments import ArgumentError
from hud.environment.env import Environment, find_template
from hud.environment.loading.environments import choose_environment, declaring_file, environments_in
from hud.environment.loading.errors import loading
from hud.environment.loading.sources import existing_path, import_source
from hud.environment.template import template_of
from hud.eval.cli.inputs.image_names import runtime_for
from hud.eval.cli.inputs.running_server import NoAnswer, is_server, server_at, signatures_at
from hud.eval.cli.inputs.runtime_flag import scheme_of
from hud.eval.common.signatures import find_signatures
from hud.eval.kinds.rows import kind_of, names_containers, names_its_environment, verifies_elsewhere
from hud.eval.providers.base import BaseProvider
from hud.eval.providers.local import LocalRuntime
from hud.eval.providers.plugins import ProviderRequest, load_factory, registered_names
from hud.eval.providers.router import Router
from hud.eval.providers.subprocess import SubprocessRuntime
from hud.eval.rollouts.checks import check_row
from hud.eval.task_files import Rows
from hud.eval.task_files.rows import summarise
from hud.protocol.errors import Failure
from hud.protocol.runtime import Provider, Runtime
from hud.protocol.task import Task

logger = logging.getLogger("hud.eval")

# The providers that serve a file on this machine.
SERVING_A_FILE: dict[str, Callable[[str], BaseProvider]] = {
    "local": SubprocessRuntime,
    "inline": LocalRuntime,
}
_BUILT_IN = (*SERVING_A_FILE, "docker", "native", "tcp", "tls", "ray")


def choose_provider(runtime: str, source: str, env_file: str | None, rows: Rows) -> Router:
    """Make the provider that `runtime` names, and check every row against what will run it."""
    runtime = runtime_for(source, runtime)
    is_built_in = runtime in SERVING_A_FILE or scheme_of(runtime) in ("docker", "native")
    is_built_in |= is_server(runtime)
    if not is_built_in and scheme_of(runtime) not in (installed := installed_names()):
        known = ", ".join(
            [
                "local",
                "inline",
                "docker://IMAGE",
                "native[://IMAGE]",
                "tcp://HOST:PORT",
                "tls://HOST:PORT",
                *installed,
            ]
        )
        raise BadInput(f"--runtime is {known} or ray, not {runtime!r}")
    _check_each(rows, check_row)
    if not is_built_in:
        return _registered(runtime, source, env_file, rows)
    if scheme_of(runtime) == "native":
        return _natively(runtime, env_file, rows)
    steps = [step for task in rows.tasks for step in _steps(task)]
    if steps and not any(map(_needs_serving, steps)) and (env_file or runtime != "local"):
        raise _nothing_to_serve("--env" if env_file else "--runtime")
    if runtime in SERVING_A_FILE:
        if any(map(names_containers, steps)):
            _in_docker("docker", rows, names_containers)
        if steps and all(map(names_its_environment, steps)):
            return Router()
        served, environments = find_environments(source, env_file, rows)
        return Router(_on_this_machine(runtime, served, environments, rows), is_fallback=True)
    if env_file:
        other = "a server that is already running" if is_server(runtime) else "an image, which holds its own"
        raise BadInput(f"--env names a file to serve, but --runtime names {other}")
    return Router(
        _on_server(server_at(runtime), rows)
        if is_server(runtime)
        else _in_docker(runtime, rows, _needs_serving)
    )


def check_listed(runtime: str, source: str, env_file: str | None, rows: Rows) -> None:
    """Check rows against the server or the file that would serve them, if any. No image is fetched."""
    if is_server(runtime):
        _on_server(server_at(runtime), rows)
    elif runtime in SERVING_A_FILE and _environment_file(source, env_file, rows):
        steps = (step for task in rows.tasks for step in _steps(task))
        if all(map(names_its_environment, steps)):
            return
        try:
            found = find_environments(source, env_file, rows)
        except BadInput as error:  # It may need what only its image has.
            logger.warning("%s\nThe rows were not checked.", error.message)
        else:
            _on_this_machine(runtime, *found, rows)


def find_environments(source: str, env_file: str | None, rows: Rows) -> tuple[str, list[Environment]]:
    """Find the file to serve, and the environments in it."""
    if (file := _environment_file(source, env_file, rows)) is None:
        raise BadInput(f"there is no env.py beside {source}; name the environment's file with --env")
    if rows.environments and env_file in (None, rows.declared_in):
        return file, rows.environments
    with loading(file):
        return file, environments_in(import_source(file))


def _environment_file(source: str, env_file: str | None, rows: Rows) -> str | None:
    """`--env`, else the file that gave the source its environments, else the env.py beside it."""
    if env_file is not None:
        return env_file
    if rows.environments:
        return rows.declared_in or source
    first = next((task for task in rows.tasks if not names_its_environment(task)), None)
    if first and (template := template_of(first)) and (file := declaring_file(template)):
        return str(file)
    beside = Path(source).parent / "env.py"
    return str(beside) if source and beside.is_file() else None


def _on_this_machine(runtime: str, served: str, environments: list[Environment], rows: Rows) -> Provider:
    provider = SERVING_A_FILE[runtime](served)

    def check(task: Task) -> None:
        provider.check_row(task)
        env = choose_environment(environments, task.env, served)
        find_template(env, task.id).parameters.check(task.args)

    _check_each(rows, check, lambda step: not names_its_environment(step))
    return provider


def _in_docker(runtime: str, rows: Rows, is_its: Callable[[Task], bool]) -> Provider:
    from hud.eval.cli.inputs import images

    steps = [step for task in rows.tasks for step in _steps(task) if is_its(step)]
    provider = images.provider_for(runtime, steps)
    _check_each(rows, lambda step: images.check_against_image(step, provider), is_its)
    return provider


def _natively(runtime: str, env_file: str | None, rows: Rows) -> Router:
    from hud.eval.cli.inputs.native import native_provider

    if env_file:
        raise BadInput("--env names a file to serve, but --runtime native runs only images")
    provider = native_provider(runtime)
    _check_each(rows, provider.check_row)
    return Router(provider)


def _on_server(server: Runtime, rows: Rows) -> Provider:
    try:
        signatures = signatures_at(server)
    except NoAnswer as error:
        # It may be starting or busy, and a rollout waits far longer for it than this check does.
        logger.warning("%s\nRows will be checked only as they start.", error.message)
    else:
        _check_each(
            rows, lambda it: find_signatures(signatures, it.env, it.id)[0].check(it.args), _needs_serving
        )
    return server


def installed_names() -> list[str]:
    """The names of other distributions' providers. Finding them takes a scan of every distribution."""
    return [name for name in registered_names() if name not in _BUILT_IN]


def _registered(runtime: str, source: str, env_file: str | None, rows: Rows) -> Router:
    name, has_argument, argument = runtime.partition("://")
    file = _environment_file(source, env_file, rows)
    with loading(file or source):
        request = ProviderRequest(argument if has_argument else None, existing_path(file) if file else None)
    try:
        router = Router.given(load_factory(name)(request))
    except Exception as error:
        reason = error if isinstance(error, ValueError) else Failure.of(error)
        raise BadInput(f"--runtime {name} can't be used: {reason}") from None
    _check_each(rows, router.check_row)
    is_used = any(router.route(step) is router.provider for it in rows.tasks for step in _steps(it))
    # A row that runs its own image does so on Docker, so naming that is no mistake.
    if rows.tasks and not is_used and runtime != "docker":
        raise _nothing_to_serve("--runtime")
    return router


def _needs_serving(step: Task) -> bool:
    return not kind_of(step).is_self_contained


def _nothing_to_serve(flag: str) -> BadInput:
    return BadInput(f"{flag} has no row to serve: a gym or a Harbor task runs its own image")


def _steps(task: Task) -> Iterator[Task]:
    """The row and its verifier, each with the `runtime_config` that it will run under."""
    yield task
    if verifier := task.verifier:
        stays = not verifies_elsewhere(task)
        yield verifier.model_copy(update={"runtime_config": task.runtime_config}) if stays else verifier


def _check_each(
    rows: Rows, check: Callable[[Task], object], only: Callable[[Task], bool] | None = None
) -> None:
    problems = []
    for task in rows.tasks:
        try:
            for step in filter(only, _steps(task)):
                check(step)
        except Exception as error:  # An author's annotation or validator may raise anything.
            is_ours = isinstance(error, ArgumentError | LookupError | ValueError)
            problems.append(f"{rows.places.get(task.slug, task.slug)}: {error if is_ours else repr(error)}")
    if problems:
        raise BadInput(summarise(problems))
