"""A Sphinx extension that fills in the manual's generated parts.

The pages are plain Markdown, so that they also read well in the repository. As each is read, this adds what
only the site has: its navigation, the text of `--help`, the docstrings, and the examples' files.
"""

import inspect
import pkgutil
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import click
from sphinx.application import Sphinx

from hud.cli import main

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
_LANGUAGES = {".py": "python", ".json": "json", ".toml": "toml", ".yaml": "yaml", ".sh": "sh"}


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("source-read", _fill_in)
    return {"parallel_read_safe": True}


def _fill_in(app: Sphinx, name: str, source: list[str]) -> None:
    text = _with_links_to_examples(source[0], (app.srcdir / name).parent)
    if name == app.config.root_doc:
        text += "\n".join(_navigation(text))
    parts = {"commands": _commands, "api": _api, "examples": _examples}
    source[0] = re.sub(r"<!-- generated: (\w+) -->", lambda found: "\n".join(parts[found[1]]()), text)


def _navigation(index: str) -> Iterator[str]:
    """Make a part of the sidebar from each section of the index, with the pages that it lists."""
    for section in index.split("\n## ")[1:]:
        pages = re.findall(r"\]\(([\w/-]+)\.md\)", section)
        yield "\n".join(["\n```{toctree}", ":hidden:", f":caption: {section.splitlines()[0]}", *pages, "```"])


def _with_links_to_examples(text: str, folder: Path) -> str:
    """Point each link to an example at the page that shows it. Sphinx reports any other that leaves docs/."""

    def link(found: re.Match[str]) -> str:
        return f"](/reference/examples.md#{found[2]})" if (folder / found[1]).exists() else found[0]

    return re.sub(r"\]\(((?:\.\./)+examples/([\w-]+)[^)]*)\)", link, text)


def _commands(command: click.Command = main, parent: click.Context | None = None) -> Iterator[str]:
    name = command.name if parent else "hud"
    context = click.Context(command, parent, name, terminal_width=92, **command.context_settings)
    if parent:
        yield f"### `{context.command_path}`\n\n```text\n{command.get_help(context)}\n```\n"
    if isinstance(command, click.Group):
        for word in command.list_commands(context):
            if subcommand := command.get_command(context, word):
                yield from _commands(subcommand, context)


def _api() -> Iterator[str]:
    """Document the names that the tests pin as public, each under the first path that gives it."""
    lines = (ROOT / "tests/public_surface.txt").read_text().splitlines()
    paths = [line.partition("(")[0] for line in lines if line.startswith("hud.") and " = " not in line]
    names = [it for it in paths if it.rpartition(".")[0] not in paths and "__" not in it]
    values = {name: pkgutil.resolve_name(":".join(name.rsplit(".", 1))) for name in names}
    first = {id(value): name for name, value in reversed(values.items())}
    shown = sorted(first.values(), key=lambda name: name.rpartition("."))
    for module, members in groupby(shown, key=lambda name: name.rpartition(".")[0]):
        yield f"## `{module}`\n\n```{{eval-rst}}"
        for name in members:
            yield _directive(name, values[name], paths)
        yield "```\n"
    # The tests can't pin this one, since importing it takes PyTorch.
    yield "## `hud.eval.trl`\n\n```{eval-rst}\n.. autoclass:: hud.eval.trl.Rollouts\n   :members:\n```"


def _directive(name: str, value: object, paths: list[str]) -> str:
    if inspect.isfunction(value):
        return f".. autofunction:: {name}\n"
    if not inspect.isclass(value):
        return f".. py:data:: {name}\n"
    declared = {*dir(value), *(it for base in value.__mro__ for it in inspect.get_annotations(base))}
    members = [it.rpartition(".")[2] for it in paths if it.rpartition(".")[0] == name]
    members = [it for it in members if it in declared and not it.startswith("_")]
    options = f"   :members: {', '.join(members)}\n   :undoc-members:\n"
    return f".. autoclass:: {name}\n{options if members else ''}"


def _examples() -> Iterator[str]:
    for example in sorted(it for it in EXAMPLES.iterdir() if it.is_dir()):
        yield f"## {example.name}\n"
        for file in sorted(example.rglob("*")):
            path = file.relative_to(EXAMPLES)
            # Running an example leaves jobs, caches and downloads in it.
            is_source = file.suffix in _LANGUAGES or file.name in ("Dockerfile", "README.md")
            if is_source and not any(part.startswith(".") for part in path.parts):
                language = _LANGUAGES.get(file.suffix, "text")
                yield f"`{path}`\n\n`````{language}\n{file.read_text()}`````\n"
