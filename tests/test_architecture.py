"""Imports follow the distributions' dependencies, and importing does nothing."""

import ast
import importlib
import sys

import pytest

from tests.support.programs import ROOT, succeed

SOURCES = {
    "transport": ROOT / "crates/hud-transport/python",
    "env": ROOT / "packages/hud-env/src",
    "client": ROOT / "packages/hud-client/src",
    "eval": ROOT / "packages/hud-eval/src",
}
MAY_IMPORT = {
    "transport": {"transport"},
    "env": {"transport", "env"},
    "client": {"transport", "client"},
    "eval": set(SOURCES),
}
# They name the other distributions' types for type checkers, and import them on first use.
LAZY = {"hud", "hud.capabilities", "hud.types", "hud.protocol.task"}


def modules():
    for owner, root in SOURCES.items():
        for file in root.rglob("*.py*"):
            if file.suffix in (".py", ".pyi"):
                yield (
                    ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__"),
                    owner,
                    file,
                )


def imports(node, with_typing):
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING" and not with_typing:
        children = node.orelse
    else:
        children = ast.iter_child_nodes(node)
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert node.level == 0, "imports are absolute"
        yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
    for child in children:
        yield from imports(child, with_typing)


def test_imports_follow_the_arrows():
    owners = {name: owner for name, owner, _ in modules()}
    assert len(owners) == len(list(modules())), "a file belongs to two wheels"
    wrong = [
        f"{name} imports {imported}"
        for name, owner, file in modules()
        for imported in imports(ast.parse(file.read_text()), with_typing=name not in LAZY)
        if owners.get(imported, owner) not in MAY_IMPORT[owner]
    ]
    assert wrong == []


def test_importing_every_module_starts_and_patches_nothing():
    names = [name for name, _, _ in modules() if not name.endswith("__main__")]
    script = f"""
import asyncio, builtins, importlib, logging, os, resource, signal, psutil
def state():
    me = psutil.Process()
    return (me.num_threads(), me.num_fds(), me.children(), dict(os.environ), builtins.__import__,
            logging.root.handlers[:], signal.getsignal(signal.SIGTERM),
            resource.getrlimit(resource.RLIMIT_NOFILE))
before = state()
for name in {names}:
    importlib.import_module(name)
assert state() == before, (state(), before)
"""
    succeed(sys.executable, "-c", script, env={"OPENBLAS_NUM_THREADS": "1"})


@pytest.mark.parametrize(
    "package",
    ["hud", "hud.agents", "hud.capabilities", "hud.clients", "hud.environment", "hud.eval", "hud.types"],
)
def test_every_public_name_resolves(package):
    module = importlib.import_module(package)
    assert all(getattr(module, name) is not None for name in module.__all__)
    assert not hasattr(module, "no_such_name")


def test_a_name_that_is_not_provided_says_so():
    with pytest.raises(ImportError, match="HUDRuntime belongs to the original HUD SDK's hosted service"):
        from hud import HUDRuntime  # noqa: F401
    with pytest.raises(ImportError, match="does not provide"):
        from hud.eval import ModalRuntime  # noqa: F401
