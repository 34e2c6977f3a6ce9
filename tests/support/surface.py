"""The public surface as lines of text, and whether today's code still honours such a line.

| Line | Says |
|---|---|
| `hud.Run.reward` | the name exists: as a field, an attribute, a property or anything else |
| `hud.connect(runtime, ready_timeout=)` | it takes these parameters, and those with `=` are optional |
| `hud.eval.Run = hud.Run` | both paths give one object |
| `hud view [JOB] --port= --no-open` | the command takes these; `=` wants a value, and `!` is required |
"""

import ast
import functools
import importlib
import inspect
import itertools
import re
import sys
import textwrap
from inspect import Parameter

import click
from pydantic import BaseModel

from tests.support.programs import succeed

SERVER = "python -m hud.environment.server"
PROTOCOLS = {"__aenter__", "__aiter__", "__call__", "__contains__", "__getitem__", "__iter__", "__len__"}
BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
STARS = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}


def parameters_of(value):
    if inspect.isclass(value) and issubclass(value, BaseModel):
        return [
            Parameter(name, Parameter.KEYWORD_ONLY, default=Parameter.empty if it.is_required() else None)
            for name, it in value.model_fields.items()
        ]
    found = inspect.signature(value.__init__ if inspect.isclass(value) else value).parameters.values()
    return [it for it in found if it.name not in ("self", "cls")]


def with_parameters(name, value):
    public = [it for it in parameters_of(value) if not it.name.startswith("_")]
    bare = [Parameter(it.name, it.kind, default=it.empty if it.default is it.empty else 0) for it in public]
    return name + str(inspect.Signature(bare)).replace("=0", "=")


def own_classes(kind):
    """It and its bases, as far as they are from the same package."""
    return [it for it in kind.__mro__ if it.__module__.split(".")[0] == kind.__module__.split(".")[0]]


def declared_members(kind):
    """Methods, properties, class attributes, and fields with or without a default."""
    return {name for it in own_classes(kind) for name in (*vars(it), *inspect.get_annotations(it))}


@functools.cache
def assigned_members(kind):
    """What its methods set on `self`."""
    trees = (ast.parse(textwrap.dedent(inspect.getsource(it))) for it in own_classes(kind))
    nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Attribute))
    return {it.attr for it in nodes if isinstance(it.ctx, ast.Store) and ast.unparse(it.value) == "self"}


def has_member(kind, name):
    return name in dir(kind) or name in declared_members(kind) or name in assigned_members(kind)


def command_lines(name, command):
    words = []
    for it in command.params:
        if isinstance(it, click.Argument):
            word = it.name.upper() + "..." * (it.nargs == -1)
            words.append(word if it.required else f"[{word}]")
        else:
            marks = "=" * (not it.is_flag and not it.count) + "!" * it.required
            words += [word + marks for word in (*it.opts, *it.secondary_opts)]
    yield " ".join([name, *words])
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            yield from command_lines(f"{name} {word}", command.get_command(context, word))


def server_line():
    options = succeed(sys.executable, *SERVER.split()[1:], "--help").partition("Options:")[2]
    rows = re.findall(r"^  (-[-\w]+(?:, -[-\w]+)*)( \S)?", options, re.MULTILINE)
    return " ".join([SERVER, *(word + "=" * bool(value) for row, value in rows for word in row.split(", "))])


def breaks(released, commands):
    """What a program written against the `released` lines can no longer do. `commands` are today's lines.

    Python's names are looked up in the code itself, so no list of today's has a say.
    """
    today = dict(map(_split_command, commands))
    found = []
    for line in released:
        if re.match(r"\w+\.", line):
            name, problems = re.match(r"[\w.]+", line)[0], _name_breaks(line)
        else:
            name, words = _split_command(line)
            problems = _command_breaks(words, today[name]) if name in today else ["is gone"]
        found += [f"{name}: {problem}" for problem in problems]
    return found


_GONE, _ON_INSTANCES = object(), object()


def _look_up(path):
    """`module.name` or `module.Class.member`, where the module is one that `import` finds."""
    module, _, name = path.rpartition(".")
    try:
        return getattr(importlib.import_module(module), name, _GONE)
    except ModuleNotFoundError:
        kind = _look_up(module) if "." in module else _GONE
    return getattr(kind, name, _ON_INSTANCES) if inspect.isclass(kind) and has_member(kind, name) else _GONE


def _name_breaks(line):
    path, parameters, same = re.fullmatch(r"([\w.]+)(\(.*\))?(?: = (.+))?", line).groups()
    if (value := _look_up(path)) is _GONE:
        yield "is gone"
    elif same and value != _look_up(same):
        yield f"is no longer {same}"
    elif parameters and not callable(value):
        yield "can't be called"
    elif parameters:
        released = inspect.signature(eval(f"lambda {parameters[1:-1].replace('=', '=0')}: 0"))
        yield from _parameter_breaks(list(released.parameters.values()), parameters_of(value))


def _parameter_breaks(before, now):
    """`**options` does not stand in for a named parameter, since it may well refuse the name."""
    matched = set()
    for position, old in enumerate(before):
        if old.kind in STARS:
            new = next((it for it in now if it.kind == old.kind), None)
        elif old.kind == old.POSITIONAL_ONLY:
            new = next((it for it in now[position : position + 1] if it.kind in BY_POSITION), None)
        else:
            new = next((it for it in now if it.name == old.name and it.kind not in STARS), None)
        name = STARS.get(old.kind, "") + old.name
        if new is None:
            yield f"{name} is gone"
            continue
        matched.add(new.name)
        if old.kind in BY_POSITION and new.kind not in BY_POSITION:
            yield f"{name} is now keyword-only"
        elif old.kind in BY_NAME and new.kind not in BY_NAME:
            yield f"{name} is now positional-only"
        elif old.kind in (*BY_POSITION, old.VAR_POSITIONAL) and now.index(new) != position:
            yield f"{name} has moved"
        if old.default is not old.empty and new.default is new.empty:
            yield f"{name} is now required"
    for new in now:
        if new.name not in matched and new.kind not in STARS and new.default is new.empty:
            yield f"{new.name} is new and required"


def _split_command(line):
    name = SERVER if line.startswith(SERVER) else re.match(r"[a-z][\w-]*( [a-z][\w-]*)*", line)[0]
    return name, line.removeprefix(name).split()


def _command_breaks(before, now):
    """Users never type an argument's name, so only its place counts."""
    for flag in (it for it in before if it.startswith("-")):
        if flag.rstrip("!") not in (it.rstrip("!") for it in now):
            yield f"{flag} is gone"
    yield from (f"{it[:-1]} is now required" for it in now if it.endswith("!") and it not in before)
    arguments = ([it for it in words if not it.startswith("-")] for words in (before, now))
    for old, new in itertools.zip_longest(*arguments, fillvalue=""):
        if old and not new:
            yield f"{old} is gone"
        elif "..." in old and "..." not in new:
            yield f"{old} now takes only one"
        elif not new.startswith("[") and (not old or old.startswith("[")):
            yield f"{new} is now required"
