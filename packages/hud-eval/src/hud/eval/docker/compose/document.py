"""Reading a Compose document, and refusing what a rollout can't be given."""

import functools
import graphlib
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import yaml

from hud.eval.docker.compose.mounts import read_content
from hud.eval.docker.compose.service import Declarations, Service, read_service
from hud.eval.docker.compose.variables import interpolated, read_file, read_variables
from hud.eval.docker.options import values
from hud.eval.docker.options.values import ComposeError, under
from hud.protocol.runtime_config import ComposeProject

T = TypeVar("T")

MAIN = "main"

_KEYS = ["services", "networks", "volumes", "configs", "secrets", "name", "version"]
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


@dataclass(frozen=True)
class Document:
    """A checked Compose document: the services that will run, and their networks."""

    # Each comes after those that it needs.
    services: dict[str, Service]
    # Whether each network that a service joins is internal, with no way out.
    networks: dict[str, bool]

    @property
    def gateway(self) -> Service:
        """The service that has the addresses of `main`, and so publishes its port."""
        service = self.services[MAIN]
        while service.network_of:
            service = self.services[service.network_of]
        return service


def read_document(
    project: ComposeProject,
    variables: Mapping[str, str] | None = None,
    with_main: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
) -> Document:
    """Read and check a project's document, or raise `ComposeError`.

    Args:
        project: Where the document is.
        variables: Those to fill in, over the ones of the project's .env file.
        with_main: Completes the entry of `main`, which the document may then leave out.
    """
    source = project.document
    try:
        if isinstance(source, dict):
            return _interpret(source, project.root, variables or {}, with_main)
        return _interpret(_parse(source), source.parent, variables or {}, with_main)
    except ComposeError as error:
        is_named = not isinstance(source, dict) and str(source) in str(error)
        name = "the Compose document" if isinstance(source, dict) else source
        raise ComposeError(str(error) if is_named else f"{name}: {error}") from None


def check_project(project: ComposeProject) -> None:
    """Raise as `read_document` would. Thousands of rows may name one project, so it is read once."""
    _check_once(project.model_dump_json())


@functools.lru_cache(maxsize=256)
def _check_once(project: str) -> None:
    read_document(ComposeProject.model_validate_json(project))


class _Loader(yaml.SafeLoader):
    """A YAML loader that leaves scalars as text. By YAML 1.1, `22:22` would be 1342, and `no` false."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [it for it in resolvers if it[0] in (_NULL, _MERGE)]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen: set[Hashable] = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE:
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value!r} is given twice", key.start_mark)
                seen.add(key.value)
        return node


def _parse(path: Path) -> object:
    try:
        return yaml.load(read_file(path), _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ComposeError(f"{path}:{line}: bad YAML: {error.problem}") from None
    except yaml.YAMLError as error:
        raise ComposeError(f"bad YAML: {error}") from None


def _interpret(
    source: object,
    folder: Path | None,
    outer: Mapping[str, str],
    with_main: Callable[[dict[str, Any]], dict[str, Any]] | None,
) -> Document:
    variables = read_variables(folder / ".env", outer) if folder and (folder / ".env").is_file() else {}
    variables |= outer
    # An extension counts only where an alias brings it in. Deeper down, x- may begin a name.
    source = {key: it for key, it in values.mapping(source).items() if not str(key).startswith("x-")}
    try:
        given = values.mapping(interpolated(source, variables), _KEYS)
    except RecursionError:
        raise ComposeError("an alias holds itself") from None

    def section(key: str, read: Callable[[Any], T]) -> dict[str, T]:
        found = {}
        with under(key):
            for name, item in values.mapping(given.get(key)).items():
                with under(name):
                    found[name] = read(item)
        return found

    entries = section("services", values.mapping)
    if with_main:
        entries[MAIN] = with_main(entries.get(MAIN, {}))
    if MAIN not in entries:
        raise ComposeError(
            f"the service that serves the environment must be named {MAIN!r}; "
            f"it has: {', '.join(entries) or 'no services'}"
        )
    networks = {"default": False} | section("networks", _is_internal)
    declared = Declarations(
        folder=folder,
        variables=variables,
        services=list(entries),
        networks=list(networks),
        volumes=list(section("volumes", lambda it: _own_resource(it, "local"))),
        configs=section("configs", lambda it: read_content(it, folder, variables)),
        secrets=section("secrets", lambda it: read_content(it, folder, variables)),
    )
    services = _active_services(entries, declared)
    used = {name: networks[name] for service in services.values() for name in service.networks}
    document = Document(services, used)
    if all(used[name] for name in document.gateway.networks):
        raise ComposeError(
            "it must be on a network that is not internal, or the host could not reach the environment",
            *("services", document.gateway.name),
        )
    return document


def _active_services(entries: dict[str, dict[str, Any]], declared: Declarations) -> dict[str, Service]:
    """Read the services that will run, each after those that it needs.

    A service with a profile runs only if the project's .env names that, or another service needs it.
    """
    profiles = set(map(str.strip, declared.variables.get("COMPOSE_PROFILES", "").split(",")))
    services: dict[str, Service] = {}
    wanted = [MAIN]
    for name, entry in entries.items():
        with under("services", name, "profiles"):
            if not (own := values.texts(entry.get("profiles"))) or profiles & {"*", *own}:
                wanted.append(name)
    while wanted:
        if (name := wanted.pop(0)) not in services:
            with under("services", name):
                services[name] = read_service(name, entries[name], declared)
            wanted += services[name].needs
    for service in services.values():
        service.needs.update({name: it for name, it in service.optional_needs.items() if name in services})
        for alias, linked in service.links.items():
            with under("services", service.name, "links"):
                _add_alias(alias, services[linked], services.values())
    try:
        order = graphlib.TopologicalSorter({name: it.needs for name, it in services.items()}).static_order()
        return {name: services[name] for name in order}
    except graphlib.CycleError as error:
        raise ComposeError(f"these services wait for each other: {', '.join(error.args[1][1:])}") from None


def _add_alias(alias: str, linked: Service, services: Collection[Service]) -> None:
    """Give a service another name on its networks.

    Refuse one that is taken, which would split connections.
    """
    for network, names in linked.networks.items():
        for other in services:
            if other is not linked and alias in other.networks.get(network, ()):
                raise ComposeError(f"{alias!r} would name both {other.name!r} and {linked.name!r}")
        names.append(alias)


def _is_internal(network: object) -> bool:
    return values.flag(_own_resource(network, "bridge", "internal", "attachable").get("internal", "false"))


def _own_resource(value: object, driver: str, *more_keys: str) -> dict[str, Any]:
    """Check a declared network or volume. Each rollout gets its own, whatever its `name`."""
    given = values.mapping(value, ["name", "driver", "external", *more_keys])
    with under("external"):
        if isinstance(external := given.get("external", "false"), dict) or values.flag(external):
            raise ComposeError("it would be shared by all rollouts, so it is not supported")
    with under("driver"):
        values.one_of(given.get("driver", driver), driver)
    return given
