"""What a service's `volumes`, `configs` and `secrets` put in its container."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from hud._advice import warn_once
from hud.eval.docker.compose.variables import lookup
from hud.eval.docker.options import values
from hud.eval.docker.options.values import ComposeError, under

# Hints for SELinux and for macOS, which change nothing about a copy.
_HINTS = ("z", "Z", "cached", "delegated", "consistent")


@dataclass(frozen=True)
class Mount:
    """One of a service's `volumes`.

    A `copy` is of the project's own file or folder. A `bind` is of a path on the engine's machine.
    """

    kind: Literal["volume", "copy", "bind", "tmpfs"]
    source: str
    target: str
    is_read_only: bool = False
    starts_empty: bool = False
    size: int = 0
    may_be_created: bool = False


@dataclass(frozen=True)
class File:
    """A file to write into a container before it starts. Without an owner, it keeps that of its source."""

    source: Path | bytes
    target: str
    mode: int = 0o444
    owner: tuple[int, int] | None = None


def read_mount(entry: object, folder: Path | None, volumes: Collection[str]) -> Mount:
    given = values.mapping(
        _long_form(entry) if isinstance(entry, str) else entry,
        ["type", "source", "target", "read_only", "volume", "bind", "tmpfs", "consistency"],
    )
    kind = values.one_of(given.get("type", "volume"), "volume", "bind", "tmpfs")
    source, target = values.text(given.get("source", "")), _absolute(values.required(given, "target"))
    is_read_only = values.flag(given.get("read_only", "false"))
    with under(kind):
        known = {"volume": ["nocopy"], "bind": ["create_host_path", "selinux"], "tmpfs": ["size"]}[kind]
        options = values.mapping(given.get(kind), known)
    if kind == "tmpfs":
        return Mount("tmpfs", "", target, is_read_only, size=values.size(options.get("size", "0")))
    if kind == "volume":
        if source and source not in volumes:
            raise ComposeError(f"the volume {source!r} is not declared under the document's `volumes`")
        return Mount("volume", source, target, is_read_only, values.flag(options.get("nocopy", "false")))
    may_be_created = values.flag(options.get("create_host_path", "false"))
    if source.startswith(("/", "~")):
        return Mount(
            "bind", str(Path(source).expanduser()), target, is_read_only, may_be_created=may_be_created
        )
    path = project_path(values.required(given, "source"), folder)
    if not path.exists() and not may_be_created:
        raise ComposeError(f"{path} doesn't exist")
    if not path.exists() and is_read_only:
        warn_once(f"{path} doesn't exist, so a Compose service gets an empty folder at {target}")
    return Mount("copy", str(path), target, is_read_only)


def read_content(entry: object, folder: Path | None, variables: Mapping[str, str]) -> Path | bytes:
    """Read one of the document's `configs` or `secrets`, as its file's path or its content."""
    given = values.mapping(entry, ["file", "content", "environment", "name"])
    if "content" in given:
        return values.text(given["content"]).encode()
    if "environment" in given:
        return lookup(values.text(given["environment"]), variables).encode()
    if not (path := project_path(values.required(given, "file"), folder)).is_file():
        raise ComposeError(f"there is no file {path}")
    return path


def read_grant(entry: object, declared: Mapping[str, Path | bytes], default_folder: str) -> File:
    """Read one of a service's `configs` or `secrets`."""
    given = values.mapping(
        {"source": entry} if isinstance(entry, str) else entry, ["source", "target", "uid", "gid", "mode"]
    )
    source = values.one_of(values.required(given, "source"), *declared)
    target = PurePosixPath(default_folder, values.text(given.get("target", source)))
    digits = values.text(given.get("mode", "0444"))
    try:
        mode = int(digits, 8 if digits.startswith("0") else 10)
    except ValueError:
        raise ComposeError(f"expected a mode such as 0440, not {digits!r}") from None
    owner = values.integer(given.get("uid", "0")), values.integer(given.get("gid", "0"))
    return File(declared[source], str(target), mode, owner)


def project_path(path: str, folder: Path | None) -> Path:
    if folder is None and not path.startswith(("/", "~")):
        raise ComposeError(f"{path!r} is relative, so a document that is not a file needs `root`")
    return Path(folder or "", Path(path).expanduser()).resolve()


def _long_form(entry: str) -> dict[str, Any]:
    if ":" not in entry:
        return {"target": entry}
    source, target, *rest = entry.split(":", 2)
    options = [values.one_of(it, "ro", "rw", "nocopy", *_HINTS) for part in rest for it in part.split(",")]
    return {
        "type": "bind" if source.startswith((".", "/", "~")) else "volume",
        "source": source,
        "target": target,
        "read_only": str("ro" in options),
        "volume": {"nocopy": str("nocopy" in options)},
        "bind": {"create_host_path": "true"},
    }


def _absolute(target: str) -> str:
    if not target.startswith("/"):
        raise ComposeError(f"a path in the container must be absolute, unlike {target!r}")
    return str(PurePosixPath(target))
