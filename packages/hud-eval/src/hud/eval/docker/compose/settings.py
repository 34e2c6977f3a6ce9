"""The keys of a service that are only settings of its container, as the engine's API spells them."""

import re
from collections.abc import Callable
from typing import Any

from hud.eval.docker.compose import values
from hud.eval.docker.compose.values import ComposeError, under
from hud.eval.docker.containers.run_args import parse_device

Fields = dict[str, Any]


def _health_check(value: object) -> Fields:
    spans = {"interval": "Interval", "timeout": "Timeout"}
    spans |= {"start_period": "StartPeriod", "start_interval": "StartInterval"}
    given = values.mapping(value, ["test", "disable", "retries", *spans])
    if values.flag(given.pop("disable", "false")):
        return {"Test": ["NONE"]}
    check: Fields = {}
    for key, item in given.items():
        with under(key):
            if key == "test":
                check["Test"] = ["CMD-SHELL", item] if isinstance(item, str) else values.texts(item)
                values.one_of(next(iter(check["Test"]), None), "CMD", "CMD-SHELL", "NONE")
            elif key == "retries":
                check["Retries"] = values.integer(item)
            else:
                check[spans[key]] = values.nanoseconds(item)
    return check


def _labels(value: object) -> dict[str, str]:
    return {name: item or "" for name, item in values.pairs(value).items()}


def _hosts(value: object) -> list[str]:
    if isinstance(value, dict):
        return [f"{name}:{address}" for name, item in value.items() for address in values.texts(item)]
    return [re.sub(r"^([^:=]+)=", r"\1:", entry) for entry in values.texts(value)]


def _ulimits(value: object) -> list[Fields]:
    limits = []
    for name, item in values.mapping(value).items():
        with under(name):
            both = {"soft": item, "hard": item}
            given = both if isinstance(item, str) else values.mapping(item, both)
            soft, hard = (values.integer(values.required(given, key)) for key in both)
            limits.append({"Name": name, "Soft": soft, "Hard": hard})
    return limits


def _devices(value: object) -> list[Fields]:
    entries = values.texts(value)
    try:
        return [parse_device(entry) for entry in entries]
    except ValueError as error:
        raise ComposeError(str(error)) from None


def _device_requests(value: object) -> list[Fields]:
    requests = []
    for item in [{}] if value == "all" else values.items(value):
        given = values.mapping(item, ["driver", "count", "device_ids", "capabilities", "options"])
        count = given.get("count", "0" if "device_ids" in given else "all")
        requests.append(
            {
                "Driver": values.text(given.get("driver", "")),
                "Count": -1 if count == "all" else values.integer(count),
                "DeviceIDs": values.texts(given.get("device_ids")),
                "Capabilities": [values.texts(given.get("capabilities", "gpu"))],
                "Options": _labels(given.get("options")),
            }
        )
    return requests


def _tmpfs(value: object) -> dict[str, str]:
    return dict(entry.partition(":")[::2] for entry in values.texts(value))


def _security_options(value: object) -> list[str]:
    options = [re.sub(r"^([\w-]+):", r"\1=", option) for option in values.texts(value)]
    for option in options:
        # The Docker command handles these two itself, and the engine doesn't know them.
        if option.startswith(("seccomp=", "systempaths=")) and option != "seccomp=unconfined":
            raise ComposeError(f"{option!r} is not supported")
    return options


_Table = dict[str, tuple[str, Callable[[Any], Any]]]
_CONTAINER: _Table = {
    "command": ("Cmd", values.words),
    "domainname": ("Domainname", values.text),
    # The engine takes an empty list for no setting at all.
    "entrypoint": ("Entrypoint", lambda value: values.words(value) or [""]),
    "healthcheck": ("Healthcheck", _health_check),
    "hostname": ("Hostname", values.text),
    "labels": ("Labels", _labels),
    "stdin_open": ("OpenStdin", values.flag),
    "stop_grace_period": ("StopTimeout", lambda value: -(-values.nanoseconds(value) // 10**9)),
    "stop_signal": ("StopSignal", values.text),
    "tty": ("Tty", values.flag),
    "user": ("User", values.text),
    "working_dir": ("WorkingDir", values.text),
}
_HOST: _Table = {
    "cap_add": ("CapAdd", values.texts),
    "cap_drop": ("CapDrop", values.texts),
    "cpu_shares": ("CpuShares", values.integer),
    "cpus": ("NanoCpus", values.billionths),
    "cpuset": ("CpusetCpus", values.text),
    "devices": ("Devices", _devices),
    "dns": ("Dns", values.texts),
    "dns_opt": ("DnsOptions", values.texts),
    "dns_search": ("DnsSearch", values.texts),
    "extra_hosts": ("ExtraHosts", _hosts),
    "gpus": ("DeviceRequests", _device_requests),
    "group_add": ("GroupAdd", values.texts),
    "init": ("Init", values.flag),
    "mem_limit": ("Memory", values.size),
    "mem_reservation": ("MemoryReservation", values.size),
    "memswap_limit": ("MemorySwap", values.size),
    "pids_limit": ("PidsLimit", values.integer),
    "privileged": ("Privileged", values.flag),
    "read_only": ("ReadonlyRootfs", values.flag),
    "runtime": ("Runtime", values.text),
    "security_opt": ("SecurityOpt", _security_options),
    "shm_size": ("ShmSize", values.size),
    "sysctls": ("Sysctls", _labels),
    "tmpfs": ("Tmpfs", _tmpfs),
    "ulimits": ("Ulimits", _ulimits),
}
_RESOURCES: dict[str, _Table] = {
    "limits": {"cpus": _HOST["cpus"], "memory": _HOST["mem_limit"], "pids": _HOST["pids_limit"]},
    "reservations": {"memory": _HOST["mem_reservation"], "devices": _HOST["gpus"]},
}
KEYS = [*_CONTAINER, *_HOST, "deploy"]


def container_fields(service: Fields) -> Fields:
    return _translate(service, _CONTAINER)


def host_fields(service: Fields) -> Fields:
    fields = _translate(service, _HOST)
    with under("deploy"):
        deploy = values.mapping(service.get("deploy"), ["resources", "replicas"])
        with under("replicas"):
            values.one_of(deploy.get("replicas", "1"), "1")
        with under("resources"):
            for kind, given in values.mapping(deploy.get("resources"), _RESOURCES).items():
                with under(kind):
                    fields |= _translate(values.mapping(given, _RESOURCES[kind]), _RESOURCES[kind])
    return fields


def _translate(given: Fields, table: _Table) -> Fields:
    fields = {}
    for key, (name, convert) in table.items():
        if key in given:
            with under(key):
                fields[name] = convert(given[key])
    return fields
