"""Whether rows can be served without the Python files that list them, which may be slow to import."""

import ast
from collections.abc import Iterator, Sequence
from enum import Enum
from pathlib import Path, PurePath
from types import ModuleType

from hud.environment.env import Environment
from hud.environment.loading.environments import declaring_file
from hud.environment.template import Template
from hud.eval.common.digests import source_digests
from hud.protocol.task import Task

# What a file can take from the environment's module without being able to change that module.
_HARMLESS = (Template, Environment, str, bytes, int, float, PurePath, frozenset, Enum)
_LABELS = ("id", "name")
# These reach a module without naming it in an import.
_INDIRECT = {"__import__", "eval", "exec", "import_module", "modules", "setattr"}


def file_to_serve(modules: Sequence[ModuleType], environments: Sequence[Environment]) -> Path | None:
    """Return the file beside `modules` that declares all the templates, if they need no other.

    A file of rows may also prepare what a grader reads, as by filling a dict in the environment's module.
    Leaving it out would then change rewards, so it is left out only if it has no means to.
    """
    declaring = {declaring_file(template) for env in environments for template in env.tasks.values()}
    if len(declaring) != 1 or (file := declaring.pop()) is None:
        return None
    others = [module for module in modules if Path(str(module.__file__)) != file]
    if not others or any(Path(str(module.__file__)).parent != file.parent for module in others):
        return None
    needed = set(source_digests(file))
    return file if all(_only_lists_rows(module, file, needed) for module in others) else None


def _only_lists_rows(module: ModuleType, served: Path, needed: set[str]) -> bool:
    """Whether a module takes only templates and constants from `served`, and none of its `needed` files."""
    file = Path(str(module.__file__))
    helpers = source_digests(file).keys() - needed - {file.name}
    if file.name in needed or any(needed & source_digests(file.parent / it).keys() for it in helpers):
        return False
    tree, taken = ast.parse(file.read_bytes()), set()
    shared = {Path(name).parts[0].removesuffix(".py") for name in needed}
    for path, name in _imports(tree):
        if served.stem in path and name != "*":
            taken.add(name)
        elif not shared.isdisjoint(path):
            return False
    attributes = {node.value: node for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    for node in ast.walk(tree):
        if _may_patch(node):
            return False
        if isinstance(node, ast.Name) and node.id in taken:
            value, attribute = vars(module).get(node.id), attributes.get(node)
            if isinstance(value, ModuleType) and attribute and isinstance(attribute.ctx, ast.Load):
                value, attribute = vars(value).get(attribute.attr), attributes.get(attribute)
            if not isinstance(value, _HARMLESS):
                return False
            if isinstance(value, Environment | Template) and attribute and attribute.attr not in _LABELS:
                return False
            if isinstance(value, Environment) and not attribute:  # Whatever is given it may change it.
                return False
    return True


def _may_patch(node: ast.AST) -> bool:
    """Whether this may change a module, as `library.limit = 5` does and `row.slug = "a"` doesn't."""
    if isinstance(node, ast.Attribute):
        is_set = not isinstance(node.ctx, ast.Load) and node.attr not in Task.model_fields
        return is_set or node.attr in _INDIRECT
    return isinstance(node, ast.Name) and node.id in _INDIRECT


def _imports(tree: ast.Module) -> Iterator[tuple[list[str], str]]:
    """Yield the dotted path of each thing that is imported, and the name that it gets."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((it.name.split("."), it.asname or it.name.partition(".")[0]) for it in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = node.module.split(".") if node.module else []
            yield from (([*package, it.name], it.asname or it.name) for it in node.names)
