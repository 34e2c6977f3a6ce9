"""A Docker image as an environment, and the tasks that are written for one as data."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import (
    ConfigDict,
    Field,
    SerializationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from hud._secrets import is_left_out_of_slugs
from hud.protocol.keys import WithKnownKeys
from hud.protocol.row_format import RowFormat
from hud.protocol.runtime_config import RuntimeResources

# The environment and the template of every gym row.
GYM_ENV = "hud-gym"
GYM_TEMPLATE = "gym"
BROWSER = "hud-browser"
# The evaluations that every `CustomGym` has, besides those of its controller.
SUITE, STOP_PROCESSES = "hud.suite", "hud.stop_processes"

_NO_IMAGE = re.compile(r"^[./~]|/$|[\s\\]")


class _Data(WithKnownKeys):
    # An error must not repeat a gym's `env`.
    model_config = ConfigDict(validate_assignment=True, hide_input_in_errors=True)


class CustomGym(_Data):
    """A Docker image of your own, as the environment of a task.

    Args:
        location: `"local"` for this machine's engine, or `"remote"` for the one that `HUD_DOCKER_HOST` names.
        image_or_build_context: An image's name, or the `Path` of a folder with a Dockerfile, which JSON
            spells `{"path": …}`.
        ports: The ports to wait for and publish to the agent. By default, those that the image exposes.
        env: Variables for the container. None takes the host's value, which keeps a secret out of the row.
        resources: Limits on the container. A row's own override them.
    """

    location: Literal["local", "remote"] = "local"
    image_or_build_context: str | Path
    ports: list[Annotated[int, Field(ge=1, le=65535)]] | None = None
    env: dict[str, str | None] = Field(default_factory=dict, repr=False)
    resources: RuntimeResources | None = None

    def __init__(self, *leading: Any, **fields: Any) -> None:
        if len(leading) > 2:
            raise TypeError("CustomGym takes location and image_or_build_context; give the rest by name")
        if len(leading) == 1 and leading[0] not in ("local", "remote"):
            raise TypeError('CustomGym takes the location first, as in CustomGym("local", "my-image")')
        super().__init__(**dict(zip(type(self).model_fields, leading, strict=False)), **fields)

    @field_validator("image_or_build_context", mode="plain")
    @classmethod
    def _image_or_folder(cls, given: object) -> str | Path:
        if isinstance(given, os.PathLike):
            return Path(given)
        if isinstance(given, Mapping) and given.keys() == {"path"} and isinstance(given["path"], str):
            return Path(given["path"])
        if isinstance(given, str) and given.startswith("docker://"):
            raise ValueError(f"a gym's image is named without docker://, unlike {given!r:.80}")
        if not isinstance(given, str) or not given or _NO_IMAGE.search(given):
            raise ValueError(
                f'{given!r:.80} is not the name of an image; a folder is a Path, or {{"path": …}} in JSON'
            )
        return given

    @field_serializer("image_or_build_context")
    def _folder_apart(self, source: str | Path, info: SerializationInfo) -> Any:
        return {"path": str(source)} if isinstance(source, Path) and info.mode_is_json() else source

    @field_validator("env")
    @classmethod
    def _fits_an_environment(cls, env: dict[str, str | None]) -> dict[str, str | None]:
        for name, value in env.items():
            if not name or "=" in name or "\0" in name + (value or ""):
                raise ValueError(f"{name.partition('=')[0]!r} can't be set: it is empty, or holds = or NUL")
        return env


class Call(_Data):
    """A function's dotted name, and its positional arguments."""

    function: str
    args: list[Any] = Field(default_factory=list)

    @field_validator("function")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        if not all(part.isidentifier() for part in name.split(".")):
            raise ValueError(f"{name!r:.80} is not a function's name; {_HOW_TO_CALL}")
        return name


_HOW_TO_CALL = (
    'a list means several calls, and a call with arguments is ("name", 1) or '
    '{"function": "name", "args": [1]}'
)


class ChangedFiles(_Data):
    """The artifact that holds what the agent has changed in a folder."""

    changes_in: str


Artifact: TypeAlias = str | ChangedFiles


class GymRow(_Data):
    """The `args` of a gym row."""

    prompt: str | list[Any]
    gym: CustomGym | Literal["hud-browser"]
    services: list[CustomGym] = Field(default_factory=list)
    setup: list[Call] = Field(default_factory=list)
    evaluate: list[Call] = Field(default_factory=list)
    artifacts: list[Artifact] | dict[str, Artifact] = Field(default_factory=list)

    @field_validator("prompt", mode="plain")
    @classmethod
    def _is_a_prompt(cls, given: object) -> object:
        if not isinstance(given, str | list):
            raise ValueError(f"it is text or a list of messages, not {given!r:.80}")
        return given

    @field_validator("gym", mode="plain")
    @classmethod
    def _is_a_gym(cls, given: object) -> object:
        if isinstance(given, CustomGym | Mapping):
            return CustomGym.model_validate(given)
        if given != BROWSER:
            raise ValueError(
                f'it is {BROWSER!r} or a CustomGym ({{"image_or_build_context": …}} in JSON), '
                f"not {given!r:.80}"
            )
        return given

    @field_serializer("gym")
    def _gym_as_it_is(self, gym: object) -> Any:
        return gym

    @field_validator("services", mode="before")
    @classmethod
    def _services_may_be_null(cls, given: object) -> object:
        if isinstance(given, CustomGym | Mapping):
            raise ValueError("it is a list, so put even a single service in [ ]")
        return [] if given is None else given

    @field_validator("setup", "evaluate", mode="before")
    @classmethod
    def _as_calls(cls, given: object) -> list[object]:
        return list(map(_as_call, [] if given is None else given if isinstance(given, list) else [given]))

    @field_validator("artifacts", mode="before")
    @classmethod
    def _are_paths(cls, given: object) -> object:
        if not isinstance(given := given or [], list | Mapping):
            raise ValueError(f"it is a list of paths, or a dict of them by name, not {given!r:.80}")
        if isinstance(given, Mapping) and given.keys() == {"changes_in"}:
            raise ValueError('put {"changes_in": …} in a list, or under a name')
        if isinstance(given, Mapping):
            return {name: _as_artifact(member) for name, member in given.items()}
        return list(map(_as_artifact, given))

    @model_validator(mode="after")
    def _services_need_a_browser(self) -> Self:
        if self.services and self.gym != BROWSER:
            raise ValueError(f"services are web apps, so they need gym={BROWSER!r}")
        return self

    @property
    def images(self) -> list[CustomGym]:
        """The gym, or else its services."""
        return [self.gym] if isinstance(self.gym, CustomGym) else self.services

    def to_args(self) -> dict[str, Any]:
        """Defaults are left out, so that a field added later changes no slug."""
        args = self.model_dump(mode="json", exclude_defaults=True, exclude={"prompt", "setup", "evaluate"})
        for gym, dumped in zip(self.images, _gyms_in(args), strict=True):
            dumped["location"] = gym.location
        steps = {"setup": self.setup, "evaluate": self.evaluate}
        calls = {name: [dict(call) for call in calls] for name, calls in steps.items() if calls}
        return {"prompt": self.prompt, **args, **calls}


class GymFormat(RowFormat):
    """The format of a gym's row, whose `args` are a `GymRow`."""

    fields = ("prompt", "gym", "services", "setup", "evaluate", "artifacts")

    def field(self, args: Mapping[str, Any], name: str) -> Any:
        return getattr(GymRow.model_validate(args), name)

    def to_args(self, given: object) -> object:
        return GymRow.model_validate(given).to_args()

    def check(self, id: str, args: Mapping[str, Any]) -> None:
        if id != GYM_TEMPLATE or "gym" not in args:
            raise ValueError(f"{GYM_ENV!r} is the environment of gyms' rows: write Task(prompt=…, gym=…)")

    def identity(self, args: Mapping[str, Any]) -> Mapping[str, Any]:
        """Leave out what differs on another disk or engine, or with a new key."""
        identity = self.with_paths(dict(args), lambda path: Path(path).name)
        for gym in _gyms_in(identity):
            del gym["location"]
            if env := gym.get("env"):
                gym["env"] = {name: None if is_left_out_of_slugs(name) else env[name] for name in env}
        return identity

    def with_paths(self, args: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
        changed = _copied(args)
        for gym in _gyms_in(changed):
            if isinstance(source := gym["image_or_build_context"], Mapping):
                gym["image_or_build_context"] = {"path": change(source["path"])}
        for call in changed.get("evaluate", ()):
            options = call["args"][0] if call["function"] == SUITE and call["args"] else None
            if isinstance(options, Mapping) and isinstance(options.get("tests"), str | Path):
                call["args"] = [{**options, "tests": change(options["tests"])}, *call["args"][1:]]
        return changed


def with_gym_labels_moved(given: Mapping[str, Any]) -> dict[str, Any]:
    """Put a gym row's `id`, `system_prompt`, `metadata` and `description` in the fields that every row has.

    Raises:
        ValueError: `metadata` is not a mapping, or one of them is also in its field, with another value.
    """
    row = dict(given)
    id, prompt, metadata, description = (
        row.pop(name, None) for name in ("id", "system_prompt", "metadata", "description")
    )
    if not isinstance(metadata, Mapping | None):
        raise ValueError(f"metadata must map names to values, not {metadata!r:.80}")
    moves = [("columns", key, value) for key, value in (metadata or {}).items()]
    if description is not None:
        moves.append(("columns", "description", description))
    if prompt is not None:
        moves.append(("agent_config", "system_prompt", prompt))
    if id is not None and not row.get("slug"):
        row["slug"] = str(id) if type(id) is int else id
    elif id is not None:
        moves.append(("columns", "id", id))
    for field, key, value in moves:
        if not isinstance(entries := row.get(field) or {}, Mapping):
            continue  # The field's own check refuses it.
        if key in entries and entries[key] != value:
            raise ValueError(f"{key!r} is given twice for the row's {field}, with different values")
        row[field] = {**entries, key: value}
    return row


def variables_in(args: Mapping[str, Any]) -> list[tuple[str, str | None]]:
    """The `env` of a gym's row, and of each of its services."""
    return [pair for gym in _gyms_in(args) for pair in gym.get("env", {}).items()]


def _copied(args: Mapping[str, Any]) -> dict[str, Any]:
    copy = dict(args)
    if isinstance(copy["gym"], Mapping):
        copy["gym"] = dict(copy["gym"])
    for name in copy.keys() & {"services", "evaluate"}:
        copy[name] = list(map(dict, copy[name]))
    return copy


def _gyms_in(args: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [args["gym"]] if isinstance(args["gym"], dict) else args.get("services", [])


def _as_artifact(given: object) -> Artifact:
    if isinstance(given, Mapping | ChangedFiles):
        return ChangedFiles(changes_in=_in_container(ChangedFiles.model_validate(given).changes_in))
    return _in_container(given)


def _in_container(given: object) -> str:
    path = PurePosixPath(os.path.normpath(given) if isinstance(given, str | PurePosixPath) else "")
    if path.is_absolute() and path.name and "\0" not in str(path):
        return str(path)
    raise ValueError(f"{given!r:.80} is not the absolute path of a file or a folder in the container")


def _as_call(given: object) -> object:
    if isinstance(given, str):
        return {"function": given}
    if isinstance(given, tuple) and given and isinstance(given[0], str):
        return {"function": given[0], "args": list(given[1:])}
    if not isinstance(given, Mapping | Call):
        raise ValueError(f"{given!r:.80} is not a call; {_HOW_TO_CALL}")
    return given
