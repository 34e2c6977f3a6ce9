"""The row that stands for a Harbor task's folder."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias

from pydantic import Field

from hud.protocol.keys import WithKnownKeys
from hud.protocol.row_format import RowFormat

# The environment and the template of every such row.
HARBOR_ENV = "hud-harbor"
HARBOR_TEMPLATE = "harbor"
# The family of the protocol by which the oracle has a task's solution run. Models get no tool for it.
SOLUTION_FAMILY = "hud-solution"

Permission: TypeAlias = Literal["privileged", "capabilities", "devices", "host-mounts", "outside-paths"]


class HarborRow(WithKnownKeys):
    """The `args` of a Harbor row.

    Attributes:
        path: The task's folder.
        task_env: The host's variables that the task may read.
        task_allow: What else the user trusts it with.
    """

    path: Path
    task_env: list[str] = Field(default_factory=list)
    task_allow: list[Permission] = Field(default_factory=list)


class HarborFormat(RowFormat):
    """The format of a Harbor row, whose `args` are a `HarborRow`."""

    def to_args(self, given: object) -> object:
        return HarborRow.model_validate(given).model_dump(mode="json", exclude_defaults=True)

    def check(self, id: str, args: Mapping[str, Any]) -> None:
        if id != HARBOR_TEMPLATE or "path" not in args:
            raise ValueError(
                f"{HARBOR_ENV!r} is the environment of Harbor's rows: use Taskset.from_file(FOLDER)"
            )

    def identity(self, args: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"path": Path(args["path"]).name}

    def with_paths(self, args: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
        return args | {"path": change(args["path"])}


def variables_in(args: Mapping[str, Any]) -> list[tuple[str, None]]:
    """List the variables that a row grants its task. None stands for the host's value."""
    return [(name, None) for name in args.get("task_env", ())]
