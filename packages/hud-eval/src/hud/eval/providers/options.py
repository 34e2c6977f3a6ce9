"""The options that the providers of containers have in common."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from hud.eval.containers.images.context import Build
from hud.protocol.runtime_config import RuntimeConfig, with_network_of
from hud.protocol.task import Task

M = TypeVar("M", bound=BaseModel)


def check_port(port: int) -> int:
    if isinstance(port, bool) or not isinstance(port, int) or not 0 < port < 65_536:
        raise ValueError(f"port is the number that the image serves on, not {port!r}")
    return port


def config_over(defaults: RuntimeConfig | None, task: Task) -> RuntimeConfig:
    """Lay the row's `runtime_config` over a provider's, field by field."""
    own, row = defaults or RuntimeConfig(), task.runtime_config or RuntimeConfig()
    return (row if row.image or row.compose else own).model_copy(
        update={
            "resources": _overlaid(own.resources, row.resources),
            "limits": _overlaid(own.limits, row.limits),
            **with_network_of(row, own).model_dump(include={"network", "grading_network"}),
        }
    )


def _overlaid(under: M | None, over: M | None) -> M | None:
    if under is None or over is None:
        return over or under
    return under.model_copy(update={name: value for name, value in over if value is not None})


def build_of(provider: str, image: str | os.PathLike[str] | None, args: Mapping[str, str]) -> Build | None:
    """Give the build that an `image` stands for, if that is a path."""
    if image is None or (isinstance(image, str) and not image.startswith((".", "/", "~"))):
        if args:
            raise ValueError(f"build_args are for a build context, such as {provider}('./my-env')")
        return None
    path = Path(image).expanduser().resolve()
    if not path.exists():
        raise FileNotFoundError(f"there is no build context at {path}")
    if path.suffix == ".py":
        raise ValueError(f"{provider} builds a folder that has a Dockerfile, so give it {path.parent}")
    args = {name: str(value) for name, value in args.items()}
    build = Build(path, args=args) if path.is_dir() else Build(path.parent, path.name, args=args)
    build.dockerfile_path()
    return build


def as_dict(name: str, given: Mapping[str, str] | None) -> dict[str, str]:
    if given and not isinstance(given, Mapping):  # Not shown, since it may hold a secret.
        raise TypeError(f"{name} is a dict, as in {{'NAME': 'value'}}, not {type(given).__name__}")
    return dict(given or {})


def checked_variables(variables: Mapping[str, str]) -> dict[str, str]:
    for name, value in variables.items():
        if not name or "=" in name:
            raise ValueError("env_vars has a name that is empty or holds `=`")
        if not isinstance(value, str):
            raise TypeError(f"env_vars[{name!r}] is {type(value).__name__}, and must be text")
    return dict(variables)
