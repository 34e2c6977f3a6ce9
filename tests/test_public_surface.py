"""Programs are written against public_surface.txt, so it may gain names and options, and never lose one.

`python -m tests.test_public_surface` prints the current lines.
"""

import importlib
import inspect
from pathlib import Path

import click
from pydantic import BaseModel

from hud.cli import main

MODULES = {
    "hud": [],
    "hud.agents": [],
    "hud.agents.fake": ["call"],
    "hud.agents.types": [],
    "hud.capabilities": [],
    "hud.clients": [],
    "hud.environment": ["Mount", "Workspace"],
    "hud.environment.browser": [],
    "hud.environment.desktop": [],
    "hud.environment.server": ["bind", "serve"],
    "hud.eval": [],
    "hud.eval.training": [],
    "hud.graders": [],
    "hud.types": [],
}
# Users are given these, and don't make them.
MADE_BY_US = {"Application", "HudClient", "Server", "Stream", "Tab"}
MADE_BY_US |= {"CDPClient", "MCPClient", "RFBClient", "SSHClient"}
# The SDK's own parts call these on one another, and no doc names them.
PLUMBING = {"check", "running", "from_wire", "to_wire", "of", "source", "ungraded"}


def with_parameters(name, function):
    """A star comes before those that can be given only by name."""
    words = []
    for it in inspect.signature(function).parameters.values():
        mark = {it.VAR_POSITIONAL: "*", it.VAR_KEYWORD: "**"}.get(it.kind, "")
        if it.kind == it.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        if it.name not in ("self", "cls") and not it.name.startswith("_"):
            words.append(mark + it.name + "=" * (it.default is not it.empty))
    return f"{name}({', '.join(words)})"


def of_class(name, kind):
    own = [it for it in kind.__mro__ if it.__module__.startswith("hud.")]
    if issubclass(kind, BaseModel):
        yield f"{name}({', '.join(kind.model_fields)})"
    elif kind.__name__ not in MADE_BY_US and any("__init__" in vars(it) for it in own):
        yield with_parameters(name, kind.__init__)
    else:
        yield name
    for member in sorted({member for it in own for member in vars(it)} - PLUMBING):
        if not member.startswith(("_", "model_")):
            value = getattr(kind, member)
            is_method = inspect.isfunction(value) or inspect.ismethod(value)
            yield with_parameters(f"{name}.{member}", value) if is_method else f"{name}.{member}"


def of_modules():
    described = set()
    for path, more in MODULES.items():
        module = importlib.import_module(path)
        for word in sorted({*getattr(module, "__all__", ()), *more}):
            name, value = f"{path}.{word}", getattr(module, word)
            if inspect.isclass(value) and value not in described:
                described.add(value)
                yield from of_class(name, value)
            else:
                yield with_parameters(name, value) if inspect.isfunction(value) else name


def of_command(name, command):
    yield " ".join([name, *(word for it in command.params for word in (*it.opts, *it.secondary_opts))])
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            yield from of_command(f"{name} {word}", command.get_command(context, word))


def surface():
    return [*of_modules(), *of_command("hud", main)]


def test_the_public_surface_changes_only_on_purpose():
    assert surface() == Path(__file__).with_name("public_surface.txt").read_text().splitlines()


if __name__ == "__main__":
    print("\n".join(surface()))
