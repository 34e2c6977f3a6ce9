"""One service of a Compose document."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from hud.eval.containers.images.context import Build
from hud.eval.docker.compose.mounts import File, Mount, project_path, read_grant, read_mount
from hud.eval.docker.compose.variables import read_variables
from hud.eval.docker.options import values
from hud.eval.docker.options.flags import Fields
from hud.eval.docker.options.table import BY_KEY
from hud.eval.docker.options.values import ComposeError, under
from hud.protocol.errors import suggest

T = TypeVar("T")

STARTED, HEALTHY, COMPLETED = "service_started", "service_healthy", "service_completed_successfully"

_KEYS = [
    *(key for key in BY_KEY if "." not in key),
    *("image", "build", "platform", "pull_policy", "environment", "env_file", "depends_on", "profiles"),
    *("networks", "network_mode", "links", "container_name", "ports", "expose", "restart"),
    *("volumes", "configs", "secrets", "deploy"),
]


@dataclass(frozen=True)
class Declarations:
    """What the rest of the document gives its services."""

    folder: Path | None
    variables: Mapping[str, str]
    services: Collection[str]
    networks: Collection[str]
    volumes: Collection[str]
    configs: Mapping[str, Path | bytes]
    secrets: Mapping[str, Path | bytes]


@dataclass(frozen=True)
class Service:
    """A checked service of a Compose document, with its options as the engine's fields."""

    name: str
    image: str | None
    build: Build | None
    platform: str | None
    # The fields of the engine's request, and of its HostConfig.
    container: dict[str, Any]
    host: dict[str, Any]
    environment: dict[str, str]
    env_files: list[Path]
    # The condition that each of these services must meet before this one starts.
    needs: dict[str, str]
    # The same, of services that it waits for only if they run anyway.
    optional_needs: dict[str, str]
    # Its names on each network. With `network_of` it has none, and shares that service's addresses.
    networks: dict[str, list[str]]
    network_of: str | None
    # The names that it gives other services, by those names.
    links: dict[str, str]
    mounts: list[Mount]
    files: list[File]
    # Whether the document shows that it should keep running.
    is_server: bool


def read_service(name: str, value: object, declared: Declarations) -> Service:
    """Read and check one service, or raise `ComposeError`."""
    given = values.mapping(value, _KEYS)

    def read(key: str, convert: Callable[[Any], T]) -> T | None:
        with under(key):
            return convert(given[key]) if key in given else None

    def read_each(key: str, convert: Callable[[Any], T]) -> list[T]:
        return read(key, lambda entries: [convert(entry) for entry in values.items(entries)]) or []

    if not given.keys() & {"image", "build"}:
        raise ComposeError("it needs an image or a build")
    read("pull_policy", lambda it: values.one_of(it, "missing", "if_not_present", "build"))
    mode = read("network_mode", lambda it: _network_mode(it, declared))
    if mode and "networks" in given:
        raise ComposeError("it can't have both network_mode and networks")
    network_of = mode.removeprefix("service:") if mode and mode != "none" else None
    names = [name, *filter(None, [read("container_name", values.text)])]
    aliases = {} if mode else read("networks", lambda it: _aliases(it, declared)) or {"default": []}
    links = dict(read_each("links", lambda it: _link(it, declared)))
    needs = dict.fromkeys([*links.values(), *filter(None, [network_of])], STARTED)
    required, optional = read("depends_on", lambda it: _needs(it, declared)) or ({}, {})
    platform = read("platform", values.text)
    environment: dict[str, str] = {}
    env_files = read_each("env_file", lambda it: _env_file(it, declared))
    for _, variables in env_files:
        environment |= variables
    container, host = _options(given)
    return Service(
        name=name,
        image=read("image", values.text),
        build=read("build", lambda it: _build(it, platform, declared)),
        platform=platform,
        container=container,
        host=host,
        environment=environment | (read("environment", lambda it: _variables(it, declared)) or {}),
        env_files=[path for path, _ in env_files],
        needs=needs | required,
        optional_needs=optional,
        networks={network: names + more for network, more in aliases.items()},
        network_of=network_of,
        links=links,
        mounts=read_each("volumes", lambda it: read_mount(it, declared.folder, declared.volumes)),
        files=read_each("configs", lambda it: read_grant(it, declared.configs, "/"))
        + read_each("secrets", lambda it: read_grant(it, declared.secrets, "/run/secrets")),
        is_server=bool(given.get("ports") or given.get("expose"))
        or given.get("restart") in ("always", "unless-stopped"),
    )


def _options(service: Fields) -> tuple[Fields, Fields]:
    """Return the fields of the engine's request, and of its HostConfig. `deploy.resources` wins."""
    fields = _fields(service)
    with under("deploy"):
        deploy = values.mapping(service.get("deploy"), ["resources", "replicas"])
        with under("replicas"):
            values.one_of(deploy.get("replicas", "1"), "1")
        with under("resources"):
            for kind, given in values.mapping(deploy.get("resources"), ["limits", "reservations"]).items():
                known = [key.partition(".")[2] for key in BY_KEY if key.startswith(f"{kind}.")]
                if kind == "reservations":
                    known.append("cpus")  # It is for a swarm's scheduler, and Compose itself ignores it.
                with under(kind):
                    fields |= _fields(values.mapping(given, known), f"{kind}.")
    host = {path[1:]: fields.pop(path) for path in list(fields) if path.startswith(".")}
    return fields, host


def _fields(given: Fields, prefix: str = "") -> Fields:
    fields = {}
    for key, value in given.items():
        if option := BY_KEY.get(prefix + key):
            with under(key):
                fields[option.field] = option.from_key(value)
    return fields


def _variables(value: object, declared: Declarations) -> dict[str, str]:
    """A name with no value takes that of the project's .env file, or else is left out."""
    given = {
        name: declared.variables.get(name) if it is None else it for name, it in values.pairs(value).items()
    }
    return {name: it for name, it in given.items() if it is not None}


def _env_file(entry: object, declared: Declarations) -> tuple[Path, dict[str, str]]:
    given = values.mapping({"path": entry} if isinstance(entry, str) else entry, ["path", "required"])
    path = project_path(values.required(given, "path"), declared.folder)
    is_wanted = values.flag(given.get("required", "true")) or path.exists()
    return path, read_variables(path, declared.variables) if is_wanted else {}


def _build(value: object, platform: str | None, declared: Declarations) -> Build:
    known = ["context", "dockerfile", "dockerfile_inline", "args", "target", "network"]
    given = values.mapping({"context": value} if isinstance(value, str) else value, known)
    context = values.text(given.get("context", "."))
    if "://" in context or context.startswith("git@"):
        raise ComposeError("a context must be a folder; a URL is not supported")
    folder = project_path(context, declared.folder)
    with under("args"):
        args = _variables(given.pop("args", None), declared)
    options = {key: values.required(given, key) for key in given}
    build = Build(
        folder,
        dockerfile=options.get("dockerfile", "Dockerfile"),
        text=options.get("dockerfile_inline"),
        args=args,
        target=options.get("target"),
        network=options.get("network"),
        platform=platform,
    )
    try:
        build.dockerfile_text()
    except OSError as error:
        raise ComposeError(str(error)) from None
    return build


def _needs(value: object, declared: Declarations) -> tuple[dict[str, str], dict[str, str]]:
    required, optional = {}, {}
    for name, item in _by_name(value).items():
        with under(name):
            given = values.mapping(item, ["condition", "required", "restart"])
            condition = values.one_of(given.get("condition", STARTED), STARTED, HEALTHY, COMPLETED)
        if values.flag(given.get("required", "true")):
            required[_declared(name, "service", declared.services)] = condition
        else:
            optional[name] = condition
    return required, optional


def _aliases(value: object, declared: Declarations) -> dict[str, list[str]]:
    aliases = {}
    for name, item in _by_name(value).items():
        _declared(name, "network", declared.networks)
        with under(name):
            aliases[name] = values.texts(values.mapping(item, ["aliases"]).get("aliases"))
    return aliases


def _network_mode(value: object, declared: Declarations) -> str:
    if (mode := values.text(value)).startswith("service:"):
        _declared(mode.removeprefix("service:"), "service", declared.services)
    elif mode != "none":
        raise ComposeError(f"{mode!r} would be shared by all rollouts; there are: none, service:NAME")
    return mode


def _link(entry: object, declared: Declarations) -> tuple[str, str]:
    service, _, alias = values.text(entry).partition(":")
    return alias or service, _declared(service, "service", declared.services)


def _by_name(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else dict.fromkeys(values.texts(value))


def _declared(name: str, kind: str, known: Collection[str]) -> str:
    if name not in known:
        raise ComposeError(f"there is no {kind} {name!r}; {suggest(name, known)}")
    return name
