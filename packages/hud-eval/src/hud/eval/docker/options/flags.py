"""Parsers for the values of `docker run`'s flags. Each raises `ValueError` for text that it can't honour."""

import csv
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from docker.utils.ports import split_port

from hud.eval.docker.options import values
from hud.protocol.errors import suggest

Fields = dict[str, Any]

_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


def at(path: str, value: Any) -> Any:
    """Nest a value under a path, which is written as in `Option.field`."""
    for key in reversed(path.split(".") if path else ()):
        value = {key or "HostConfig": value}
    return value


def merge(fields: Fields, more: Fields) -> None:
    """Add `more` to `fields`. Mappings and lists add up, but a later command replaces an earlier one."""
    for key, value in more.items():
        if isinstance(value, dict):
            merge(fields.setdefault(key, {}), value)
        elif isinstance(value, list) and key not in ("Entrypoint", "Test"):
            fields.setdefault(key, []).extend(value)
        else:
            fields[key] = value


def item(text: str) -> list[str]:
    return [text]


def pair(text: str) -> dict[str, str]:
    return dict([text.partition("=")[::2]])


def tmpfs(text: str) -> dict[str, str]:
    return dict([text.partition(":")[::2]])


def host(text: str) -> list[str]:
    return [text.replace("=", ":", 1)]


def truth(text: str) -> bool:
    if text.lower() not in _TRUTHS:
        raise ValueError(f"it is true or false, not {text!r}")
    return _TRUTHS[text.lower()]


def no_check(text: str) -> Fields:
    return {"Test": ["NONE"] if truth(text) else []}


def size(text: str) -> int:
    """Read a size as Compose does, except that -1, for no limit, takes no unit."""
    if not re.fullmatch(values.SIZE, text) or (text.startswith("-") and text != "-1"):
        raise ValueError(f"a size is like 512m or 2g, not {text!r}")
    return values.size(text)


def cpus(text: str) -> int:
    if not 0 <= float(text) < 1e6:
        raise ValueError(f"{text} is not a number of processors")
    return round(float(text) * 1e9)


def variable(text: str) -> Fields:
    """Read NAME=VALUE. A name alone takes this process's value, if it has one."""
    if text.startswith("="):
        raise ValueError("a variable needs a name")
    if "=" in text:
        return {"Env": [text]}
    return {"Env": [f"{text}={os.environ[text]}"]} if text in os.environ else {}


def variables_file(path: str) -> list[str]:
    """Read a file of variables. As in Docker, quotes are part of a value."""
    variables: list[str] = []
    for number, line in enumerate(Path(path).read_text(encoding="utf-8-sig").split("\n"), 1):
        if (line := line.lstrip()) and not line.startswith("#"):
            line = line if "=" in line else line.rstrip()
            if re.search(r"\s", line.partition("=")[0]):
                raise ValueError(f"line {number} of {path} has a space in its variable's name")
            variables += variable(line).get("Env", ())
    return variables


def volume(text: str) -> Fields:
    source, has_source, rest = text.partition(":")
    if not has_source:
        return {"Volumes": {source: {}}}
    return {"HostConfig": {"Binds": [f"{_host_path(source)}:{rest}"]}}


def mount(text: str) -> list[Fields]:
    fields: Fields = {"Type": "volume"}
    for key, value in _fields(text):
        if (key := key.lower()) not in _MOUNT_FIELDS:
            raise ValueError(f"{key} can't be honoured; {suggest(key, _MOUNT_FIELDS)}")
        path, parse = _MOUNT_FIELDS[key]
        merge(fields, at(path, parse(value)))
    if "Target" not in fields:
        raise ValueError("it needs a target")
    return [fields]


def gpus(text: str) -> list[Fields]:
    fields: Fields = {"Driver": "", "Capabilities": [["gpu"]]}
    key = ""
    for field, value in _fields(text):
        if not value and key == "device":  # The list lacks the quotes that Docker needs around it.
            fields["DeviceIDs"].append(field)
            continue
        key, value = (field, value) if value else ("count", field)
        if key == "count":
            fields["Count"] = -1 if value == "all" else int(value)
        elif key == "device":
            fields["DeviceIDs"] = value.split(",")
        elif key == "driver":
            fields["Driver"] = value
        elif key == "capabilities":
            fields["Capabilities"] = [[*value.split(","), "gpu"]]
        else:
            raise ValueError(f"{key} can't be honoured")
    return [{"Count": 0 if "DeviceIDs" in fields else 1} | fields]


def device(text: str) -> list[Fields]:
    source, *rest = text.split(":")
    permissions = rest.pop() if rest and not rest[-1].startswith("/") else "rwm"
    if not source.startswith("/") or len(rest) > 1:
        raise ValueError(f"it is /HOST[:/CONTAINER][:rwm], not {text!r}")
    return [{"PathOnHost": source, "PathInContainer": (*rest, source)[0], "CgroupPermissions": permissions}]


def ulimit(text: str) -> list[Fields]:
    if not (limit := re.fullmatch(r"(\w+)=(-?\d+)(?::(-?\d+))?", text)):
        raise ValueError(f"it is NAME=SOFT[:HARD], not {text!r}")
    return [{"Name": limit[1], "Soft": int(limit[2]), "Hard": int(limit[3] or limit[2])}]


def security_option(text: str) -> Fields:
    """Read a seccomp profile's file and expand `systempaths`, as the `docker` command does for the engine."""
    name, value = [*re.split("[=:]", text, maxsplit=1), ""][:2]
    if (name, value) == ("systempaths", "unconfined"):
        return {"MaskedPaths": [], "ReadonlyPaths": []}
    if name == "seccomp" and value not in ("unconfined", "builtin"):
        text = f"seccomp={json.dumps(json.loads(Path(value).read_bytes()))}"
    return {"SecurityOpt": [text]}


def network(name: str) -> str:
    if name == "host":
        raise ValueError(
            "on the host's network the control port would be open to other machines, and rollouts would "
            "fight over it; reach the host with --add-host host.docker.internal:host-gateway"
        )
    if name == "none" or name.startswith("container:"):
        raise ValueError(f"on {name} the control port can't be published")
    return name


def publish(text: str) -> Fields:
    fields: Fields = {}
    inner, outer = split_port(text)
    for port, binding in zip(inner, outer or [None] * len(inner), strict=True):
        port = port if "/" in port else f"{port}/tcp"
        address, number = binding if isinstance(binding, tuple) else ("", binding)
        bindings = {port: [{"HostIp": address or "", "HostPort": number or ""}]}
        merge(fields, {"ExposedPorts": {port: {}}, "HostConfig": {"PortBindings": bindings}})
    return fields


def only(accepted: str) -> Callable[[str], Fields]:
    """Make a parser that accepts one value, which every rollout's container has anyway."""

    def parse(text: str) -> Fields:
        if text != accepted:
            raise ValueError(f"only {accepted} can be honoured")
        return {}

    return parse


def _fields(text: str) -> Iterator[tuple[str, str]]:
    for field in next(csv.reader([text]), ()):
        key, _, value = field.partition("=")
        yield key.strip(), value


def _host_path(text: str) -> str:
    """Make a path absolute and expand `~`, since no shell has. A volume's name stays as it is."""
    return os.path.normpath(Path(text).expanduser().absolute()) if text.startswith((".", "~")) else text


_MOUNT_FIELDS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "type": ("Type", str),
    **dict.fromkeys(["source", "src"], ("Source", _host_path)),
    **dict.fromkeys(["target", "dst", "destination"], ("Target", str)),
    **dict.fromkeys(["readonly", "ro"], ("ReadOnly", lambda text: truth(text or "true"))),
    "consistency": ("Consistency", str),
    "bind-propagation": ("BindOptions.Propagation", str),
    "volume-nocopy": ("VolumeOptions.NoCopy", lambda text: truth(text or "true")),
    "tmpfs-size": ("TmpfsOptions.SizeBytes", size),
    "tmpfs-mode": ("TmpfsOptions.Mode", lambda text: int(text, 8)),
}
