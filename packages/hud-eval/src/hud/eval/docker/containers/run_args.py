"""The flags of `docker run`, as the Engine API's request to create a container."""

import csv
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from docker.utils.ports import split_port

from hud.protocol.errors import suggest

Request: TypeAlias = dict[str, Any]
_Flag: TypeAlias = Callable[[Request, str], None]

_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", re.IGNORECASE)
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_ONE_WORD_EACH = "each word is an item of its own, as in ['--memory', '1g']"


def parse_run_args(arguments: Sequence[str]) -> Request:
    """Raise `ValueError` for a flag that can't be honoured. `--platform` becomes the key `Platform`."""
    if isinstance(arguments, str | bytes):
        raise TypeError(f"run_args is a list, as in ['--memory', '1g'], not {type(arguments).__name__}")
    request: Request = {"HostConfig": {}}
    for name, value in _pairs(iter(map(str, arguments))):
        try:
            (_SWITCHES.get(name) or _OPTIONS[name])(request, value)
        except (ValueError, OSError) as error:
            raise ValueError(f"{name} in run_args: {error}") from None
    if from_files := request.pop("EnvFromFiles", None):
        request["Env"] = [*from_files, *request.get("Env", ())]
    return request


def _pairs(words: Iterator[str]) -> Iterator[tuple[str, str]]:
    for word in words:
        value: str | None
        if word.startswith("--"):
            name, has_value, value = word.partition("=")
            value = value if has_value else None
        elif word.startswith("-"):
            if word[2:3].isspace():  # The space would become a part of the value.
                raise ValueError(f"DockerRuntime can't honour {word[:2]} in run_args; {_ONE_WORD_EACH}")
            name, value = _SHORT.get(word[:2], word[:2]), word[2:].removeprefix("=") or None
        else:
            # Not shown, since it may be a secret that has lost its flag.
            raise ValueError("run_args has a word that follows no flag; the command is the image's own")
        name = _ALIASES.get(name, name)
        if name in _REFUSED:
            raise ValueError(f"DockerRuntime can't honour {name} in run_args: {_REFUSED[name]}")
        if name in _SWITCHES:
            yield name, "true" if value is None else value
        elif name not in _OPTIONS:
            known = [*_OPTIONS, *_SWITCHES]
            hint = _ONE_WORD_EACH * (" " in name)
            raise ValueError(
                f"DockerRuntime can't honour {name.split()[0]} in run_args; {hint or suggest(name, known)}"
            )
        elif value is None and (value := next(words, None)) is None:
            raise ValueError(f"{name} in run_args needs a value")
        else:
            yield name, value


def _place(request: Request, path: str) -> tuple[Request, str]:
    """A path that starts with a dot is in `HostConfig`."""
    *parents, key = ("HostConfig" * path.startswith(".") + path).split(".")
    for parent in parents:
        request = request.setdefault(parent, {})
    return request, key


def _sets(path: str, read: Callable[[str], Any] = str) -> _Flag:
    def apply(request: Request, value: str) -> None:
        parent, key = _place(request, path)
        parent[key] = read(value)

    return apply


def _appends(path: str, read: Callable[[str], Any] = str) -> _Flag:
    def apply(request: Request, value: str) -> None:
        parent, key = _place(request, path)
        parent.setdefault(key, []).append(read(value))

    return apply


def _maps(path: str, separator: str = "=") -> _Flag:
    def apply(request: Request, value: str) -> None:
        parent, key = _place(request, path)
        name, _, setting = value.partition(separator)
        parent.setdefault(key, {})[name] = setting

    return apply


def _truth(text: str) -> bool:
    if text.lower() not in _TRUTHS:
        raise ValueError(f"it is true or false, not {text!r}")
    return _TRUTHS[text.lower()]


def _size(text: str) -> int:
    if text == "-1":
        return -1
    if not (size := _SIZE.fullmatch(text)):
        raise ValueError(f"a size is like 512m or 2g, not {text!r}")
    return int(float(size[1]) * (1 << 10 * " kmgt".index((size[2] or " ").lower())))


def _cpus(text: str) -> int:
    if not 0 <= float(text) < 1e6:
        raise ValueError(f"{text} is not a number of processors")
    return round(float(text) * 1e9)


def _fields(text: str) -> Iterator[tuple[str, str]]:
    for field in next(csv.reader([text]), ()):
        key, _, value = field.partition("=")
        yield key.strip(), value


def _variable(request: Request, text: str) -> None:
    """A name alone takes this process's value, if it has one."""
    if text.startswith("="):
        raise ValueError("a variable needs a name")
    if "=" in text or text in os.environ:
        request.setdefault("Env", []).append(text if "=" in text else f"{text}={os.environ[text]}")


def _variables_file(request: Request, path: str) -> None:
    """As in Docker, quotes are part of a value, and `--env` wins wherever it stands."""
    read: Request = {}
    for number, line in enumerate(Path(path).read_text(encoding="utf-8-sig").split("\n"), 1):
        if (line := line.lstrip()) and not line.startswith("#"):
            line = line if "=" in line else line.rstrip()
            if re.search(r"\s", line.partition("=")[0]):
                raise ValueError(f"line {number} of {path} has a space in its variable's name")
            _variable(read, line)
    request.setdefault("EnvFromFiles", []).extend(read.get("Env", ()))


def _volume(request: Request, text: str) -> None:
    source, has_source, rest = text.partition(":")
    if not has_source:
        request.setdefault("Volumes", {})[source] = {}
    else:
        request["HostConfig"].setdefault("Binds", []).append(f"{_host_path(source)}:{rest}")


def _host_path(text: str) -> str:
    """A volume's name stays as it is. There is no shell here to expand `~`."""
    return os.path.normpath(Path(text).expanduser().absolute()) if text.startswith((".", "~")) else text


def _mount(text: str) -> Request:
    mount: Request = {"Type": "volume"}
    for key, value in _fields(text):
        if (key := key.lower()) not in _MOUNT_FIELDS:
            raise ValueError(f"{key} can't be honoured; {suggest(key, _MOUNT_FIELDS)}")
        _MOUNT_FIELDS[key](mount, value)
    if "Target" not in mount:
        raise ValueError("it needs a target")
    return mount


def _gpus(text: str) -> Request:
    gpus: Request = {"Driver": "", "Capabilities": [["gpu"]]}
    key = ""
    for field, value in _fields(text):
        if not value and key == "device":  # The list lacks the quotes that Docker needs around it.
            gpus["DeviceIDs"].append(field)
            continue
        key, value = (field, value) if value else ("count", field)
        if key == "count":
            gpus["Count"] = -1 if value == "all" else int(value)
        elif key == "device":
            gpus["DeviceIDs"] = value.split(",")
        elif key == "driver":
            gpus["Driver"] = value
        elif key == "capabilities":
            gpus["Capabilities"] = [[*value.split(","), "gpu"]]
        else:
            raise ValueError(f"{key} can't be honoured")
    return {"Count": 0 if "DeviceIDs" in gpus else 1} | gpus


def parse_device(text: str) -> Request:
    source, *rest = text.split(":")
    permissions = rest.pop() if rest and not rest[-1].startswith("/") else "rwm"
    if not source.startswith("/") or len(rest) > 1:
        raise ValueError(f"it is /HOST[:/CONTAINER][:rwm], not {text!r}")
    return {"PathOnHost": source, "PathInContainer": (*rest, source)[0], "CgroupPermissions": permissions}


def _ulimit(text: str) -> Request:
    if not (limit := re.fullmatch(r"(\w+)=(-?\d+)(?::(-?\d+))?", text)):
        raise ValueError(f"it is NAME=SOFT[:HARD], not {text!r}")
    return {"Name": limit[1], "Soft": int(limit[2]), "Hard": int(limit[3] or limit[2])}


def _security_option(request: Request, text: str) -> None:
    """The `docker` command, not the engine, reads a profile and knows `systempaths`."""
    name, value = [*re.split("[=:]", text, maxsplit=1), ""][:2]
    if (name, value) == ("systempaths", "unconfined"):
        request["HostConfig"] |= {"MaskedPaths": [], "ReadonlyPaths": []}
        return
    if name == "seccomp" and value not in ("unconfined", "builtin"):
        text = f"seccomp={json.dumps(json.loads(Path(value).read_bytes()))}"
    request["HostConfig"].setdefault("SecurityOpt", []).append(text)


def _network(name: str) -> str:
    if name == "host":
        raise ValueError(
            "on the host's network the control port would be open to other machines, and rollouts would "
            "fight over it; reach the host with --add-host host.docker.internal:host-gateway"
        )
    if name == "none" or name.startswith("container:"):
        raise ValueError(f"on {name} the control port can't be published")
    return name


def _publish(request: Request, text: str) -> None:
    inner, outer = split_port(text)
    for port, binding in zip(inner, outer or [None] * len(inner), strict=True):
        port = port if "/" in port else f"{port}/tcp"
        address, number = binding if isinstance(binding, tuple) else ("", binding)
        request.setdefault("ExposedPorts", {})[port] = {}
        bindings = request["HostConfig"].setdefault("PortBindings", {}).setdefault(port, [])
        bindings.append({"HostIp": address or "", "HostPort": number or ""})


def _already_so(*values: str) -> _Flag:
    def apply(request: Request, value: str) -> None:
        if value not in values:
            raise ValueError(f"only {values[0]} can be honoured")

    return apply


_MOUNT_FIELDS = {
    "type": _sets("Type"),
    **dict.fromkeys(["source", "src"], _sets("Source", _host_path)),
    **dict.fromkeys(["target", "dst", "destination"], _sets("Target")),
    **dict.fromkeys(["readonly", "ro"], _sets("ReadOnly", lambda text: _truth(text or "true"))),
    "consistency": _sets("Consistency"),
    "bind-propagation": _sets("BindOptions.Propagation"),
    "volume-nocopy": _sets("VolumeOptions.NoCopy", lambda text: _truth(text or "true")),
    "tmpfs-size": _sets("TmpfsOptions.SizeBytes", _size),
    "tmpfs-mode": _sets("TmpfsOptions.Mode", lambda text: int(text, 8)),
}
_SWITCHES = {
    "--detach": _already_so("true"),
    "--init": _sets(".Init", _truth),
    "--no-healthcheck": _sets("Healthcheck", lambda text: {"Test": ["NONE"] * _truth(text)}),
    "--privileged": _sets(".Privileged", _truth),
    "--read-only": _sets(".ReadonlyRootfs", _truth),
    "--rm": _already_so("true"),
}
_OPTIONS = {
    "--add-host": _appends(".ExtraHosts", lambda text: text.replace("=", ":", 1)),
    "--cap-add": _appends(".CapAdd"),
    "--cap-drop": _appends(".CapDrop"),
    "--cgroup-parent": _sets(".CgroupParent"),
    "--cgroupns": _sets(".CgroupnsMode"),
    "--cpu-shares": _sets(".CpuShares", int),
    "--cpus": _sets(".NanoCpus", _cpus),
    "--cpuset-cpus": _sets(".CpusetCpus"),
    "--device": _appends(".Devices", parse_device),
    "--dns": _appends(".Dns"),
    "--dns-option": _appends(".DnsOptions"),
    "--dns-search": _appends(".DnsSearch"),
    "--entrypoint": _sets("Entrypoint", lambda text: [text]),
    "--env": _variable,
    "--env-file": _variables_file,
    "--gpus": _appends(".DeviceRequests", _gpus),
    "--group-add": _appends(".GroupAdd"),
    "--hostname": _sets("Hostname"),
    "--ipc": _sets(".IpcMode"),
    "--label": _maps("Labels"),
    "--log-driver": _sets(".LogConfig.Type"),
    "--log-opt": _maps(".LogConfig.Config"),
    "--memory": _sets(".Memory", _size),
    "--memory-reservation": _sets(".MemoryReservation", _size),
    "--memory-swap": _sets(".MemorySwap", _size),
    "--mount": _appends(".Mounts", _mount),
    "--network": _sets(".NetworkMode", _network),
    "--pids-limit": _sets(".PidsLimit", int),
    "--platform": _sets("Platform"),
    "--publish": _publish,
    "--pull": _already_so("missing"),
    "--runtime": _sets(".Runtime"),
    "--security-opt": _security_option,
    "--shm-size": _sets(".ShmSize", _size),
    "--storage-opt": _maps(".StorageOpt"),
    "--sysctl": _maps(".Sysctls"),
    "--tmpfs": _maps(".Tmpfs", ":"),
    "--ulimit": _appends(".Ulimits", _ulimit),
    "--user": _sets("User"),
    "--userns": _sets(".UsernsMode"),
    "--volume": _volume,
    "--volumes-from": _appends(".VolumesFrom"),
    "--workdir": _sets("WorkingDir"),
}
_REFUSED = {
    "--interactive": "nobody types into a rollout's container",
    "--name": "each rollout's container needs a name of its own; use --label",
    "--publish-all": "it would open the control port to other machines",
    "--restart": "a container ends with its rollout",
    "--tty": "a rollout's container has no terminal",
}
_ALIASES = {"--net": "--network", "--dns-opt": "--dns-option"}
_SHORT = {
    "-P": "--publish-all",
    "-c": "--cpu-shares",
    "-d": "--detach",
    "-e": "--env",
    "-h": "--hostname",
    "-i": "--interactive",
    "-l": "--label",
    "-m": "--memory",
    "-p": "--publish",
    "-t": "--tty",
    "-u": "--user",
    "-v": "--volume",
    "-w": "--workdir",
}
