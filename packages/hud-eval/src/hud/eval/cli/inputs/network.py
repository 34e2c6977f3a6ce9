"""`--network` and `--grading-network`, which are written into each row's `runtime_config`."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

import click

from hud._command_errors import BadInput
from hud.eval.kinds.rows import verifies_elsewhere
from hud.protocol.network import Rule
from hud.protocol.runtime_config import RuntimeConfig
from hud.protocol.task import Task

F = TypeVar("F", bound=Callable[..., Any])
NetworkFlag: TypeAlias = str | dict[str, list[str]] | None

# Each would pass for a host's name.
_MISTAKES = {
    "none",
    "public",
    "no-network",
    "allowlist",
    "off",
    "on",
    "false",
    "true",
    "host",
    "bridge",
    "all",
}


def network_options(function: F) -> F:
    """Add both flags to a command."""
    agents = click.option(
        "--network",
        metavar="RULE",
        callback=_parse,
        help="What sandboxes may reach: none, public, or HOST,HOST. Default: each task's own rule.",
    )
    gradings = click.option(
        "--grading-network",
        metavar="RULE",
        callback=_parse,
        help="What sandboxes may reach during grading. Default: --network, or else each task's own rule.",
    )
    return agents(gradings(function))


def set_network(tasks: Iterable[Task], network: NetworkFlag, grading: NetworkFlag) -> None:
    """Put the flags in place of the rows' own rules."""
    if not (network or grading):
        return
    for task in tasks:
        if task.verifier and verifies_elsewhere(task):
            task.verifier = task.verifier.model_copy()
            _update(task.verifier, {"network": grading or network, "grading_network": None})
        _update(task, {"grading_network": grading} | ({"network": network} if network else {}))


def _update(task: Task, fields: dict[str, NetworkFlag]) -> None:
    task.runtime_config = (task.runtime_config or RuntimeConfig()).model_copy(update=fields)


def _parse(ctx: click.Context, option: click.Parameter, given: str | None) -> NetworkFlag:
    if given is None or given.lower() in ("none", "public"):
        return given and given.lower()
    hosts = [host.strip() for host in given.split(",")]
    try:
        if _MISTAKES.intersection(map(str.lower, hosts)):
            raise ValueError(f"it takes none, public, or hosts with commas between them, not {given!r}")
        Rule.allowing(hosts)
    except ValueError as error:
        raise BadInput(f"{option.opts[0]}: {error}") from None
    return {"allow": hosts}
