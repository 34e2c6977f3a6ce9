"""Imports follow the distributions' dependencies and the layers, and importing does nothing."""

import ast
import functools
import importlib
import operator
import re
import sys
from collections import defaultdict, deque
from itertools import takewhile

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
# From the top. A module is in the layer that has the longest match for its name, and imports from no higher.
LAYERS = [
    ["hud.eval.cli"],
    ["hud.eval.viewer"],
    ["hud.eval"],
    ["hud.eval.ray"],
    ["hud.eval.training", "hud.eval.checking"],
    ["hud.eval.store"],
    ["hud.eval.scheduling"],
    ["hud.eval.rollouts"],
    ["hud.eval.providers", "hud.eval.task_files", "hud.eval.watching"],
    ["hud.eval.kinds"],
    ["hud.eval.native"],
    ["hud.eval.docker", "hud.eval.analysis"],
    ["hud.eval.containers"],
    ["hud.eval.common"],
    ["hud.cli", "hud.graders", "hud.agents"],
    ["hud.environment", "hud.clients"],
    ["hud.sandbox"],
    ["hud"],
]


def modules():
    for owner, root in SOURCES.items():
        for file in root.rglob("*.py*"):
            if file.suffix in (".py", ".pyi") and "presets" not in file.parts:
                yield (
                    ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__"),
                    owner,
                    file,
                )


OWNERS = {name: owner for name, owner, _ in modules()}


def imports(source):
    """The modules that `source` names: at the top, in functions, for type checkers, and in strings."""
    tree = ast.parse(source)
    loggers = {
        argument
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("getLogger")
        for argument in node.args
    }
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in loggers:
            is_name = re.fullmatch(r"hud(\.\w*)+", node.value)
            names = [node.value] if is_name else re.findall(r"(?m)^ *(?:from|import) (hud\.\S+)", node.value)
        for name in names:
            while name and name not in OWNERS:
                name = name.rpartition(".")[0]
            if name:
                yield name


def is_index(name, source):
    """Whether a module at the top of `hud` holds only the names of others, each imported on first use."""
    code = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    is_bare = not any(isinstance(node, code) for node in ast.walk(ast.parse(source)))
    return name.count(".") < 2 and is_bare and "lazy_names(" in source and OWNERS[name] == "transport"


@functools.cache
def edges():
    sources = {name: file.read_text() for name, _, file in modules()}
    return sorted(
        {
            (name, it)
            for name, source in sources.items()
            if not is_index(name, source)
            for it in imports(source)
        }
    )


def depth(name):
    matches = [
        (len(top), at) for at, layer in enumerate(LAYERS) for top in layer if f"{name}.".startswith(f"{top}.")
    ]
    return max(matches)[1]


def package_cycles(edges):
    """Cycles among the members of any one package, in which at least one member is a package too."""
    graph = defaultdict(set)
    for ends in edges:
        importer, imported = (name.split(".") for name in ends)
        shared = len(list(takewhile(bool, map(operator.eq, importer, imported))))
        if shared < min(len(importer), len(imported)):
            graph[".".join(importer[: shared + 1])].add(".".join(imported[: shared + 1]))
    packages = {name.rpartition(".")[0] for name in OWNERS}
    cycles = []
    for start in sorted(packages & graph.keys()):
        paths, seen = deque([[start]]), set()
        while paths:
            path = paths.popleft()
            if start in graph[path[-1]]:
                cycles.append(" -> ".join([*path, start]))
                break
            paths += ([*path, name] for name in graph[path[-1]] - seen)
            seen |= graph[path[-1]]
    return cycles


def test_a_distribution_imports_only_those_that_it_depends_on():
    assert len(OWNERS) == len(list(modules())), "a file belongs to two wheels"
    assert [edge for edge in edges() if OWNERS[edge[1]] not in MAY_IMPORT[OWNERS[edge[0]]]] == []


def test_no_module_imports_from_a_higher_layer():
    assert [(name, imported) for name, imported in edges() if depth(imported) < depth(name)] == []


def test_the_index_is_no_way_round_the_layers():
    """Only `Task.run` and `Run.snapshot` use it, since they need a distribution that may not be installed."""
    users = {
        name
        for name, _, file in modules()
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom)
        and node.module in ("hud", "hud.capabilities", "hud.types")
        and [alias.name for alias in node.names] != ["__version__"]
    }
    assert users == {"hud.protocol.task", "hud.agents.run"}


def test_no_package_is_in_an_import_cycle():
    assert package_cycles(edges()) == []


def test_a_cycle_is_found():
    there = ("hud.eval.store.reader", "hud.eval.job")
    back = ("hud.eval.job", "hud.eval.store.errors")
    assert package_cycles([there]) == []
    assert package_cycles([there, back]) == ["hud.eval.store -> hud.eval.job -> hud.eval.store"]


@pytest.mark.parametrize(
    "source",
    [
        "from hud.eval import cli",
        "def f():\n    import hud.eval.cli",
        "if TYPE_CHECKING:\n    from hud.eval.cli import anything",
        "import_module('hud.eval.cli')",
        "import_module(f'hud.eval.cli.{name}')",
        "run([python, '-m', 'hud.eval.cli'])",
        "run([python, '-c', 'import sys\\nfrom hud.eval.cli import main'])",
    ],
)
def test_no_way_to_write_an_import_hides_it(source):
    assert list(imports(source)) == ["hud.eval.cli"]


def test_importing_every_module_starts_and_patches_nothing():
    # TRL is installed only for its own tests.
    names = [name for name, _, _ in modules() if not (name.endswith("__main__") or ".trl" in name)]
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
