"""Finding the environment that a source declares."""

import importlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from hud.environment.env import Environment
from hud.environment.internals import internals_of
from hud.environment.loading.no_loop import outside_event_loop
from hud.environment.loading.sources import SourceError, import_source
from hud.environment.template import Template, template_of
from hud.protocol.errors import suggest
from hud.protocol.task import Task


def load_environment(
    target: str | os.PathLike[str], *, name: str | None = None, args: Mapping[str, Any] | None = None
) -> Environment:
    """Load the environment that a file, folder or module declares. Files are run anew on each call.

    Args:
        target: A file, a folder or a module's name. It may end in `:ATTRIBUTE`, to name an environment or a
            function that returns one.
        name: The environment's name, to choose among several. If none has it, it is taken as the attribute.
        args: The keyword arguments for that function.

    Returns:
        The environment, not yet started.

    Raises:
        FileNotFoundError: There is no such file, folder or module.
        ValueError: No environment matches, several do, or `args` is given with no attribute.
    """
    source, attribute = os.fspath(target), ""
    if not Path(source).exists() and source.rpartition(":")[2].isidentifier() and ":" in source:
        source, _, attribute = source.rpartition(":")
    modules = _import(source)
    names = {key: value for module in modules for key, value in vars(module).items()}
    if not attribute and name in names and all(env.name != name for env in environments_in(modules)):
        attribute, name = str(name), None
    if not attribute:
        if args:
            raise SourceError(f"arguments need a function to call, as in {source}:make_env")
        return choose_environment(environments_in(modules), name, source)
    if attribute not in names:
        return choose_environment(environments_in(modules), attribute, source)
    found = names[attribute]
    env = found(**args or {}) if callable(found) else found
    if not isinstance(env, Environment):
        raise SourceError(f"{source}:{attribute} gives {type(env).__name__}, not an Environment")
    return choose_environment([env], name, source)


def environments_in(modules: Iterable[ModuleType]) -> list[Environment]:
    """Return the environments that the modules name: directly, by a template, or by the rows in `tasks`."""
    return list(dict.fromkeys(env for module in modules for env in _named_in(vars(module))))


def declaring_file(template: Template[...], *, even_the_script: bool = False) -> Path | None:
    """Return the file that declares this template and its environment's hooks and capabilities, if any."""
    for module in internals_of(template.env).provenance.modules_for(template):
        file, is_allowed = module.get("__file__"), even_the_script or module.get("__name__") != "__main__"
        if file and is_allowed and Path(file).is_file() and template.env in _named_in(module):
            return Path(file)
    return None


def _named_in(module: Mapping[str, Any]) -> Iterator[Environment]:
    rows = module["tasks"] if isinstance(module.get("tasks"), list | tuple) else ()
    for value in (*module.values(), *(template_of(row) for row in rows if isinstance(row, Task))):
        if isinstance(value, Environment | Template):
            yield value.env if isinstance(value, Template) else value


def choose_environment(found: list[Environment], name: str | None, source: object) -> Environment:
    """Return the one environment called `name`, or the only one. Otherwise raise `SourceError`."""
    names = [env.name for env in found]
    matches = [env for env in found if name in (None, env.name)]
    if len(matches) == 1:
        return matches[0]
    if not found:
        raise SourceError(f"{source} declares no Environment")
    if not matches:
        raise SourceError(f"{source} has no environment {name!r}; {suggest(name, names)}")
    if name is None:
        raise SourceError(f"{source} declares several environments ({', '.join(names)}); name one")
    raise SourceError(f"{source} declares {len(matches)} environments named {name!r}; give each its own name")


def _import(source: str) -> list[ModuleType]:
    as_file = Path(*source.split(".")).as_posix() + ".py" if source.strip(".") else source
    is_module_name = all(part.isidentifier() for part in source.split(".")) and not source.endswith(".py")
    if Path(source).exists() or not is_module_name:
        return import_source(source)
    if Path(as_file).is_file():
        return import_source(as_file)
    sys.path.insert(0, str(Path.cwd()))
    try:
        with outside_event_loop():
            return [importlib.import_module(source)]
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise
        raise FileNotFoundError(f"no such file, folder or module: {source}") from None
