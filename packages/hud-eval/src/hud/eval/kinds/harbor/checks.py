"""Refusing, before anything runs, a task that is incomplete, asks too much, or needs what we lack."""

from hud.eval.kinds.harbor.config import MAIN, Step
from hud.eval.kinds.harbor.folder import COMPOSE, DOCKERFILE, Definition, TaskFolder
from hud.eval.kinds.harbor.rules import Rules
from hud.eval.kinds.harbor.trust import Trust
from hud.protocol.network import PUBLIC, Rule


def check_task(folder: TaskFolder, trust: Trust, rules: Rules) -> None:
    """Raise `ValueError` for the first such thing."""
    trust.check_links()
    services = _check_definition(folder.environment, trust, rules.of_environment())
    for server in folder.config.environment.mcp_servers:
        trust.variables(server.headers)
    for step in folder.steps:
        _check_step(folder, step, services)
        trust.variables(step.verifier.env)
        if step.verifier.is_separate:
            _check_definition(folder.verifiers(step), trust, rules.of_verifier(step))


def _check_definition(definition: Definition, trust: Trust, rules: list[Rule]) -> set[str]:
    """Give the names of its services."""
    settings = definition.settings
    if settings.os.lower() != "linux":
        raise ValueError(f"it needs the os {settings.os!r}, and only Linux containers are supported")
    if settings.tpu:
        raise ValueError("it needs a TPU, which Docker can't give")
    if not definition.has_image:
        raise ValueError(f"it has no docker_image, and {definition.folder} has no {DOCKERFILE} or {COMPOSE}")
    trust.variables(settings.env)
    if not definition.has_compose:
        return {MAIN}
    document = trust.document(definition)
    if document.gateway.name != MAIN or not document.gateway.networks:
        raise ValueError(f"its service {MAIN!r} has a network_mode, which is not supported")
    if any(rule != PUBLIC for rule in rules):
        from hud.eval.docker.compose.project import check_services

        check_services(document)
    return set(document.services)


def _check_step(folder: TaskFolder, step: Step, services: set[str]) -> None:
    if not (instruction := folder.own(step, "instruction.md")).is_file():
        raise ValueError(f"there is no {instruction}")
    if not folder.instruction(step):
        raise ValueError(f"{instruction} is empty")
    if not (folder.verifiers_own(step) or folder.has(step, "tests", "test.sh")):
        raise ValueError(f"there is no {folder.own(step, 'tests/test.sh')}")
    named = {*(it.service for it in step.artifacts), *(it.service for it in step.verifier.collect)}
    if unknown := sorted(named - services):
        raise ValueError(f"it takes artifacts from the service {unknown[0]!r}, which it doesn't have")
