"""Finding the controller's functions, and fitting a row's arguments to them."""

from __future__ import annotations

import ast
import importlib
import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from hud.eval.kinds.gym.inside.imports import PACKAGE, Sources

_ANSWER = "answer"


def find(name: str) -> Callable[..., Any] | None:
    found: Any = sys.modules[PACKAGE]
    parts = name.split(".")
    for position, part in enumerate(parts):
        member = getattr(found, part, None)
        # `from .checks import checks` hides the module behind its function.
        if isinstance(found, ModuleType) and (member is None or position < len(parts) - 1):
            member = _submodule(found, part) or member
        if (found := member) is None:
            return None
    return found if callable(found) else None


def _submodule(package: ModuleType, part: str) -> ModuleType | None:
    name = f"{package.__name__}.{part}"
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        return None


def names_in(sources: Sources) -> list[str]:
    """Without importing anything more."""
    names = {
        f"{module}.{node.name}"[len(PACKAGE) + 1 :]
        for module, tree in sources.trees()
        for node in tree.body
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
    }
    for name, value in vars(sys.modules[PACKAGE]).items():
        if inspect.isfunction(value) and str(value.__module__).partition(".")[0] == PACKAGE:
            names.add(name)
    return sorted(name for name in names if not name.rpartition(".")[2].startswith("_"))


def _signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """An annotation may name what only type checkers import. The SDK's own helper is not in the image."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def bind(
    name: str, function: Callable[..., Any], args: list[Any], is_evaluation: bool, answer: Any = None
) -> Callable[[], Any]:
    """An evaluation's parameter `answer`, wherever it stands, gets the agent's, and `args` fill the rest."""
    try:
        signature = _signature_of(function)
    except ValueError:  # A built-in has none.
        return partial(function, *args)
    wanted = signature.parameters.get(_ANSWER) if is_evaluation else None
    others = [it for it in signature.parameters.values() if it is not wanted]
    try:
        given = signature.replace(parameters=others).bind(*args)
    except TypeError as error:
        raise TypeError(f"{name}{signature} can't be called with {args!r:.200}: {error}") from None
    given.apply_defaults()
    call = signature.bind_partial()
    call.arguments.update(given.arguments)
    if wanted:
        call.arguments[_ANSWER] = "" if answer is None and wanted.annotation in (str, "str") else answer
    return partial(function, *call.args, **call.kwargs)


def advice_on(name: str, function: Callable[..., Any], args: list[Any]) -> list[str]:
    code = getattr(inspect.unwrap(function), "__code__", None)
    parameters = set(code.co_varnames[: code.co_argcount]) if code else set()
    if args and isinstance(args[-1], dict) and args[-1] and set(args[-1]) <= parameters:
        return [f"{name} gets the dict with {', '.join(args[-1])} as one argument, and not as keywords"]
    return []
