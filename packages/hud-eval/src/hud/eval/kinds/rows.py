"""Which kind a row is, and the questions about a row that hold for every kind."""

from collections.abc import Iterator

from hud._secrets import secrets_in
from hud.eval.kinds.base import TaskKind
from hud.eval.kinds.gyms import GymKind, WebGymKind
from hud.eval.kinds.harbor.kind import HarborKind
from hud.protocol.gym import BROWSER, GYM_ENV
from hud.protocol.harbor import HARBOR_ENV
from hud.protocol.runtime_config import RuntimeConfig, with_network_of
from hud.protocol.task import Task

KINDS = {kind.name: kind for kind in (TaskKind(), GymKind(), WebGymKind(), HarborKind())}


def kind_of(task: Task) -> TaskKind:
    """The kind of the row."""
    if task.env == HARBOR_ENV:
        return KINDS[HarborKind.name]
    if task.env != GYM_ENV:
        return KINDS[TaskKind.name]
    return KINDS[WebGymKind.name if task.args["gym"] == BROWSER else GymKind.name]


def names_containers(task: Task) -> bool:
    """Whether the row's `runtime_config` names an image or a Compose project."""
    return bool(task.runtime_config and (task.runtime_config.image or task.runtime_config.compose))


def names_its_environment(task: Task) -> bool:
    """Whether the row says all that is needed to start its environment."""
    return kind_of(task).is_self_contained or names_containers(task)


def verifies_elsewhere(task: Task) -> bool:
    """Whether the row has a verifier that needs an environment of its own."""
    verifier = task.verifier
    return verifier is not None and (verifier.env != task.env or verifier.runtime_config is not None)


def verifier_of(task: Task) -> Task:
    """The row's verifier. With no network rule of its own, one that runs elsewhere gets that of grading."""
    verifier, config = task.verifier, task.runtime_config
    assert verifier is not None
    if not (config and (rule := config.grading_network or config.network) and verifies_elsewhere(task)):
        return verifier
    own = with_network_of(verifier.runtime_config or RuntimeConfig(), RuntimeConfig(network=rule))
    return verifier.model_copy(update={"runtime_config": own})


def rows_to_start(task: Task) -> list[Task]:
    """The row, and its verifier unless that runs in the row's own environment."""
    return [task, verifier_of(task)] if verifies_elsewhere(task) else [task]


def check_environments(task: Task) -> None:
    """Raise `ValueError` for a mistake in an environment that the row or its verifier names."""
    for row in rows_to_start(task):
        kind_of(row).check(row)
        if row.runtime_config and row.runtime_config.compose:
            from hud.eval.docker.compose.document import check_project

            check_project(row.runtime_config.compose)


def secrets_in_row(task: Task) -> Iterator[tuple[str, str]]:
    """The secrets of the row and of its verifier, each with the name to redact it by."""
    if task.agent_config:
        yield from secrets_in(task.agent_config, "agent_config")
    for row in rows_to_start(task):
        yield from kind_of(row).secrets(row)
