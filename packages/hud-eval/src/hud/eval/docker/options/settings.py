"""Parsers for the keys of a Compose service that set a container's options. Each raises `ComposeError`."""

import re

from hud.eval.docker.options import flags, values
from hud.eval.docker.options.flags import Fields
from hud.eval.docker.options.values import ComposeError, under


def entrypoint(value: object) -> list[str]:
    return values.words(value) or [""]  # The engine takes an empty list for no setting at all.


def whole_seconds(value: object) -> int:
    return -(-values.nanoseconds(value) // 10**9)


def check(value: object) -> Fields:
    spans = {"interval": "Interval", "timeout": "Timeout"}
    spans |= {"start_period": "StartPeriod", "start_interval": "StartInterval"}
    given = values.mapping(value, ["test", "disable", "retries", *spans])
    if values.flag(given.pop("disable", "false")):
        return {"Test": ["NONE"]}
    fields: Fields = {}
    for key, item in given.items():
        with under(key):
            if key == "test":
                fields["Test"] = ["CMD-SHELL", item] if isinstance(item, str) else values.texts(item)
                values.one_of(next(iter(fields["Test"]), None), "CMD", "CMD-SHELL", "NONE")
            elif key == "retries":
                fields["Retries"] = values.integer(item)
            else:
                fields[spans[key]] = values.nanoseconds(item)
    return fields


def labels(value: object) -> dict[str, str]:
    return {name: item or "" for name, item in values.pairs(value).items()}


def hosts(value: object) -> list[str]:
    if isinstance(value, dict):
        return [f"{name}:{address}" for name, item in value.items() for address in values.texts(item)]
    return [re.sub(r"^([^:=]+)=", r"\1:", entry) for entry in values.texts(value)]


def ulimits(value: object) -> list[Fields]:
    limits = []
    for name, item in values.mapping(value).items():
        with under(name):
            both = {"soft": item, "hard": item}
            given = both if isinstance(item, str) else values.mapping(item, both)
            soft, hard = (values.integer(values.required(given, key)) for key in both)
            limits.append({"Name": name, "Soft": soft, "Hard": hard})
    return limits


def devices(value: object) -> list[Fields]:
    entries = values.texts(value)
    try:
        return [device for entry in entries for device in flags.device(entry)]
    except ValueError as error:
        raise ComposeError(str(error)) from None


def gpus(value: object) -> list[Fields]:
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
                "Options": labels(given.get("options")),
            }
        )
    return requests


def tmpfs(value: object) -> dict[str, str]:
    return dict(entry.partition(":")[::2] for entry in values.texts(value))


def security_options(value: object) -> list[str]:
    options = [re.sub(r"^([\w-]+):", r"\1=", option) for option in values.texts(value)]
    for option in options:
        # The Docker command handles these two itself, and the engine doesn't know them.
        if option.startswith(("seccomp=", "systempaths=")) and option != "seccomp=unconfined":
            raise ComposeError(f"{option!r} is not supported")
    return options
