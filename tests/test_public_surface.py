"""Programs are written against the public surface, so it may gain names and options, and never lose one.

public_surface.txt is today's surface, which `python -m tests.test_public_surface` prints. At a release, it is
copied to released/, and its digest is added to `RELEASES`. Neither is ever changed afterwards.
"""

import hashlib
import importlib
import inspect
import sys
import textwrap
from pathlib import Path

import click
import pytest
from pydantic import BaseModel

from hud.cli import main
from tests.support.programs import succeed
from tests.support.surface import (
    PROTOCOLS,
    breaks,
    command_lines,
    declared_members,
    has_member,
    own_classes,
    server_line,
    with_parameters,
)

HERE = Path(__file__).parent
RELEASES = {
    "0.1.0": "f93e24793374688d21e9191ef2520e64c8beaba7309ae42c38951b9fbd227e4d",
    "0.2.0": "d3fa346487279e25df4323ea170d8b8af1f15d28705c76b1e1e7286708364997",
}

# Each module's `__all__`, and these.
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
    "hud.settings": [],
    "hud.types": [],
    "hud.agents.base": ["Agent"],
    "hud.agents.claude": [],
    "hud.agents.gemini": [],
    "hud.agents.openai": [],
    "hud.agents.openai_compatible": [],
    "hud.eval.run": [],
    "hud.eval.runtime": [],
    "hud.eval.task": [],
    "hud.eval.taskset": ["Taskset"],
}
# Modules of which only these are public.
NAMES = {
    "hud.agents.steps": ["AgentStep", "ToolStep"],  # Stored steps name their classes by this path.
    "hud.clients.cdp": ["CDPError"],
    "hud.eval.comparison": ["Comparison"],
    "hud.eval.store": ["JobChangedError", "StoreError"],
    "hud.graders.judge": ["JudgeError"],
}
# What the docs describe, although only `__init__` sets it, or `PLUMBING` has its name.
ATTRIBUTES = {
    "Agent": "config",
    "CDPError": "code message",
    "Chat": "job messages",
    "Comparison": "of ungraded",
    "DockerBindMount": "source",
    "Environment": "name tasks version",
    "HudProtocolError": "code data message",
    "Run": "agent_config args bindings columns error failed_attempts grade group_id job_id prompt runtime "
    "slug taken_over task_id teardown_error timings trace",
    "Server": "sockets",
    "Taskset": "name tasks",
}
# Users are given these, and don't make them.
MADE_BY_US = {"Application", "HudClient", "Server", "Stream", "Tab"}
MADE_BY_US |= {"CDPClient", "MCPClient", "RFBClient", "SSHClient"}
MADE_BY_US |= {"CDPError", "Comparison", "JobChangedError", "JudgeError"}
# The SDK's own parts call these on one another, and no doc names them.
PLUMBING = {"check", "running", "from_wire", "to_wire", "of", "source", "ungraded"}


def of_class(name, kind):
    has_init = issubclass(kind, BaseModel) or any("__init__" in vars(it) for it in own_classes(kind))
    yield with_parameters(name, kind) if has_init and kind.__name__ not in MADE_BY_US else name
    members = declared_members(kind) - PLUMBING | set(getattr(kind, "model_fields", ()))
    members |= {it for it in ATTRIBUTES.get(kind.__name__, "").split() if has_member(kind, it)}
    for member in sorted(members):
        if member in PROTOCOLS:
            yield f"{name}.{member}"
        elif not member.startswith("_") and member not in dir(BaseModel) * issubclass(kind, BaseModel):
            value = inspect.getattr_static(kind, member, None)
            is_method = inspect.isfunction(value) or isinstance(value, classmethod | staticmethod)
            path = f"{name}.{member}"
            yield with_parameters(path, getattr(kind, member)) if is_method else path


def of_modules():
    described = {}
    for path, more in (MODULES | NAMES).items():
        module = importlib.import_module(path)
        for word in sorted({*(getattr(module, "__all__", ()) if path in MODULES else ()), *more}):
            name, value = f"{path}.{word}", getattr(module, word)
            if not inspect.isclass(value):
                yield with_parameters(name, value) if inspect.isfunction(value) else name
            elif described.setdefault(value, name) == name:
                yield from of_class(name, value)
            else:
                yield f"{name} = {described[value]}"


def commands():
    return [*command_lines("hud", main), server_line()]


def surface():
    return [*of_modules(), *commands()]


def test_the_public_surface_changes_only_on_purpose():
    assert surface() == (HERE / "public_surface.txt").read_text().splitlines()


def test_the_record_of_a_release_never_changes():
    files = (HERE / "released").glob("*.txt")
    assert {it.stem: hashlib.sha256(it.read_text().encode()).hexdigest() for it in files} == RELEASES


@pytest.mark.parametrize("release", RELEASES)
def test_all_that_was_released_is_still_there(release):
    assert breaks((HERE / f"released/{release}.txt").read_text().splitlines(), commands()) == []


@pytest.fixture
def breaks_in(write, tmp_path, monkeypatch):
    """What the module `shop`, with this source, breaks of these lines."""

    def breaks_in(source, *released):
        imports = "from dataclasses import dataclass\nfrom pydantic import BaseModel\n"
        write("shop.py", imports + textwrap.dedent(source))
        monkeypatch.syspath_prepend(tmp_path)
        return breaks(released, [])

    yield breaks_in
    sys.modules.pop("shop", None)


@pytest.mark.parametrize(
    ("released", "today", "problems"),
    [
        ("item, count=, *, gift=", "item, count=1, note='', *, gift=False, wrap=False", []),
        ("item, *, gift=", "item='tea', gift=False, **more", []),
        ("item, /, *rest, **options", "thing, /, *others, **more", []),
        ("item, count=", "item", ["count is gone"]),
        ("item, *, gift=", "item, **options", ["gift is gone"]),
        ("item, *rest, **options", "item", ["*rest is gone", "**options is gone"]),
        ("item, count=", "item, count", ["count is now required"]),
        ("item", "item, *, payer", ["payer is new and required"]),
        ("item, count=", "item, note='', count=1", ["count has moved"]),
        ("item, count=", "item, _note='', count=1", ["count has moved"]),
        ("item, *rest", "item, note='', *rest", ["*rest has moved"]),
        ("item, count=", "item, *, count=1", ["count is now keyword-only"]),
        ("item", "item, /", ["item is now positional-only"]),
    ],
)
def test_a_parameter_may_be_added_only_if_old_calls_still_work(breaks_in, released, today, problems):
    found = breaks_in(f"def buy({today}): ...", f"shop.buy({released})")
    assert found == [f"shop.buy: {it}" for it in problems]


def test_a_removed_name_is_caught(breaks_in):
    source = """
        class Cart:
            def __init__(self, other): other.total = self.items
        class Basket: ...
        pay = 1
    """
    gone = ["shop.buy", "shop.Till", "shop.Till.open", "shop.Cart.total", "shop.Cart.items", "shop.old.Cart"]
    gone.append("shop.Cart.__call__")
    found = breaks_in(source, "shop.Cart(other)", *gone, "shop.pay()", "shop.Basket = shop.Cart")
    assert found == [
        *(f"{name}: is gone" for name in gone),
        "shop.pay: can't be called",
        "shop.Basket: is no longer shop.Cart",
    ]


@pytest.mark.parametrize(
    "source",
    [
        "@dataclass\nclass Cart:\n total: int",
        "class Cart(BaseModel):\n total: int",
        "class Cart:\n def __init__(self): self.total = 0",
        "class Cart:\n @property\n def total(self): ...",
        "class Base:\n def __init__(self): self.total: int = 0\nclass Cart(Base): ...",
        "class Base(BaseModel):\n total: int\nclass Cart(Base): ...",
    ],
)
def test_a_name_may_be_a_field_an_attribute_a_property_or_inherited(breaks_in, source):
    assert breaks_in(source, "shop.Cart.total", "shop.Cart.tax") == ["shop.Cart.tax: is gone"]


def test_a_models_fields_are_its_parameters(breaks_in):
    source = "class Cart(BaseModel):\n note: str = ''\n total: int\n payer: str"
    assert breaks_in(source, "shop.Cart(*, total=, tax=)") == [
        "shop.Cart: total is now required",
        "shop.Cart: tax is gone",
        "shop.Cart: payer is new and required",
    ]


ITEM, COUNT = click.Argument(["item"], required=False), click.Option(["--count", "-n"])


@pytest.mark.parametrize(
    ("today", "problems"),
    [
        ([click.Argument(["renamed"], nargs=-1), COUNT, click.Option(["--note"])], []),
        (None, ["is gone"]),
        ([COUNT], ["[ITEM] is gone"]),
        ([ITEM, click.Option(["--count"])], ["-n= is gone"]),
        ([ITEM, click.Option(["--count", "-n"], is_flag=True)], ["--count= is gone", "-n= is gone"]),
        ([click.Argument(["item"]), COUNT], ["ITEM is now required"]),
        ([ITEM, COUNT, click.Argument(["payer"])], ["PAYER is now required"]),
        ([ITEM, COUNT, click.Option(["--payer"], required=True)], ["--payer= is now required"]),
    ],
)
def test_a_command_may_change_only_if_old_command_lines_still_work(today, problems):
    group = click.Group(commands=[click.Command("buy", params=today)] if today else [])
    found = breaks(["shop", "shop buy [ITEM] --count= -n="], command_lines("shop", group))
    assert found == [f"shop buy: {it}" for it in problems]


@pytest.mark.parametrize("package", ["hud", "hud.eval"])
def test_a_star_import_has_ray_only_when_its_extra_is_installed(package):
    script = f"from {package} import *; print('Taskset' in dir(), 'HostedRuntime' in dir())"
    without = "import sys; sys.modules['pathspec'] = None; "
    assert [succeed(sys.executable, "-c", it + script) for it in ("", without)] == [
        "True True\n",
        "True False\n",
    ]


if __name__ == "__main__":
    print("\n".join(surface()))
