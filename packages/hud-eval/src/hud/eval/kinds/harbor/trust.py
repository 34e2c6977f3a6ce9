"""What a downloaded task may have of the host: only the variables and the powers that the user names."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hud.eval.docker.compose.document import Document, read_document
from hud.eval.docker.compose.service import Service
from hud.eval.docker.options.values import ComposeError
from hud.eval.kinds.harbor.folder import COMPOSE, DOCKERFILE, Definition
from hud.protocol.harbor import HarborRow, Permission
from hud.protocol.runtime_config import ComposeProject

_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-(.*))?\}", re.DOTALL)
# By their fields in the engine's HostConfig.
_POWERS: dict[str, Permission] = {
    **dict.fromkeys(["Privileged", "SecurityOpt", "Runtime"], "privileged"),
    "CapAdd": "capabilities",
    "Devices": "devices",
}
_HARMLESS_OPTION = re.compile(r"no-new-privileges([:=]true)?")


class Trust:
    """The user's grants to one task. Each method raises `ValueError` for what they don't cover."""

    def __init__(self, row: HarborRow) -> None:
        self._row, self._top = row, row.path.resolve()
        self._granted = {name: os.environ[name] for name in row.task_env if name in os.environ}

    def variables(self, given: Mapping[str, str]) -> dict[str, str]:
        """Fill in each value that is wholly `${NAME}` or `${NAME:-default}`."""
        return {name: self._filled(value) for name, value in given.items()}

    def check_links(self) -> None:
        """Refuse a link that leads out of the task's folder, or round in a circle."""
        for parent, folders, files in os.walk(self._top):
            for link in filter(os.path.islink, (f"{parent}/{name}" for name in (*folders, *files))):
                target = Path(os.path.realpath(link))
                if Path(parent).is_relative_to(target):
                    raise ValueError(f"the link {link} leads to a folder that it is in")
                if target.exists():
                    self._check_path(target, f"the link {link}")

    def document(self, definition: Definition) -> Document:
        """Read a Compose file, whose `main` by default has the task's own image."""
        image = definition.settings.docker_image

        def with_main(entry: dict[str, Any]) -> dict[str, Any]:
            if entry.keys() & {"image", "build"}:
                return entry
            return entry | ({"image": image} if image else {"build": {"dockerfile": DOCKERFILE}})

        variables = {"CONTEXT_DIR": str(definition.folder), "MAIN_IMAGE_NAME": "hud-task-main"}
        variables |= self._granted | ({"PREBUILT_IMAGE_NAME": image} if image else {})
        try:
            document = read_document(
                ComposeProject(document=definition.folder / COMPOSE), variables, with_main
            )
        except ComposeError as error:
            is_unset = ".env file" in str(error)
            raise ValueError(
                f"{error}{'. To give it that of the host, pass --task-env NAME' if is_unset else ''}"
            ) from None
        for service in document.services.values():
            self._check_service(service)
        return document

    def _filled(self, value: str) -> str:
        if not (found := _REFERENCE.fullmatch(value)):
            return value
        name, default = found.groups()
        if self._granted.get(name) or (default is None and name in self._granted):
            return self._granted[name]
        if default is not None:
            return str(default)
        if name in self._row.task_env:
            raise ValueError(f"it needs the variable {name}, which is not set on this machine")
        raise ValueError(f"it asks for the host's variable {name}; to give it that, pass --task-env {name}")

    def _check_service(self, service: Service) -> None:
        who = f"the service {service.name!r}"
        for field, permission in _POWERS.items():
            value = service.host.get(field)
            if value and not (field == "SecurityOpt" and all(map(_HARMLESS_OPTION.fullmatch, value))):
                self._need(permission, f"{who} asks for {field}={value!r:.100}")
        if service.build and service.build.network not in (None, "none", "default"):
            self._need("privileged", f"{who} is built on the network {service.build.network!r}")
        for mount in service.mounts:
            if mount.kind == "bind" and not Path(mount.source).resolve().is_relative_to(self._top):
                self._need("host-mounts", f"{who} mounts the host's {mount.source}")
            if mount.kind == "bind" and re.match(r"/(tests|logs|solution)(/|$)", mount.target):
                raise ValueError(
                    f"{who} mounts the host's {mount.source} at {mount.target}, which a trial empties"
                )
        for path in _paths_of(service):
            self._check_path(path.resolve(), f"a path of {who}")

    def _check_path(self, path: Path, what: str) -> None:
        if not path.is_relative_to(self._top):
            self._need("outside-paths", f"{what} leads out of the task's folder, to {path}")

    def _need(self, permission: Permission, problem: str) -> None:
        if permission not in self._row.task_allow:
            raise ValueError(f"{problem}; if you trust it, pass --task-allow {permission}")


def _paths_of(service: Service) -> Iterator[Path]:
    if service.build and service.build.context:
        yield service.build.context
        if service.build.text is None:
            yield service.build.dockerfile_path()
    yield from service.env_files
    yield from (Path(mount.source) for mount in service.mounts if mount.kind == "copy")
    yield from (file.source for file in service.files if isinstance(file.source, Path))
