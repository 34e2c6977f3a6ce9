import copy
import pickle

import pytest
from pydantic import ValidationError

from hud import Environment, RuntimeConfig, Task
from hud.environment import Capability
from tests.support.sums import adder, sums


def test_calling_a_template_makes_a_row_and_runs_nothing():
    env = sums()
    row = env.templates["add"](1)
    assert row == Task(env="sums", id="add", args={"a": 1}) and row.slug == "add-e4ad4daa"
    assert Task.model_validate(row.model_dump()) == row == pickle.loads(pickle.dumps(row))
    assert env.tasks["mirror"]().slug == "mirror" and env.events == []


async def test_a_copy_of_a_row_still_knows_its_template():
    row = sums().tasks["add"](1)
    for duplicate in (copy.deepcopy(row), row.model_copy(update={"slug": "other"})):
        assert (await duplicate.run(adder)).reward == 1


def test_bad_calls_are_refused_by_name():
    add = sums().tasks["add"]
    with pytest.raises(TypeError, match="'a'"):
        add()
    with pytest.raises(TypeError, match="unknown argument 'bb'"):
        add(1, bb=2)
    with pytest.raises(ValidationError, match="can't hold a object"):
        add(object())


def test_a_row_is_mutable_but_stays_valid():
    row = Task(env="e", id="t", slug=None)
    row.slug, row.runtime_config = "mine", {"limits": {"run_timeout_s": 5}}
    assert row.slug == "mine" and isinstance(row.runtime_config, RuntimeConfig)
    with pytest.raises(ValidationError, match="tpu"):
        row.runtime_config = {"resources": {"tpu": {}}}
    with pytest.raises(ValidationError, match="arg"):
        Task(env="e", id="t", arg={})


def test_mistaken_declarations_fail_at_once():
    env = sums()

    async def no_yield():
        pass

    async def add():
        yield

    with pytest.raises(TypeError, match="yields a prompt"):
        env.template()(no_yield)
    with pytest.raises(TypeError, match="parentheses"):
        env.template(add)
    with pytest.raises(ValueError, match="already has a template 'add'"):
        env.template()(add)
    with pytest.raises(TypeError, match="must not yield"):
        env.initialize(add)
    with pytest.raises(ValueError, match="host and a port"):
        env.add_capability(Capability("x", "raw/1", "tcp://localhost"))
    with pytest.raises(KeyError, match="no capability 'x'"):
        env.capability("x")


def hooked(failing=None):
    env, events = Environment(), []
    for register, name in ((env.initialize, "up"), (env.shutdown, "down")):
        for number in (1, 2):

            async def hook(label=f"{name} {number}"):
                events.append(label)
                if label == failing:
                    raise OSError(label)

            register(hook)
    return env, events


async def test_shutdown_hooks_run_in_reverse_and_once():
    env, events = hooked()
    for step in (env.start, env.start, env.stop, env.stop):
        await step()
    assert events == ["up 1", "up 2", "down 2", "down 1"]


@pytest.mark.parametrize(
    ("failing", "ran"),
    [("up 1", ["up 1", "down 2", "down 1"]), ("down 2", ["up 1", "up 2", "down 2", "down 1"])],
)
async def test_every_shutdown_hook_runs_whatever_fails(failing, ran):
    env, events = hooked(failing)
    with pytest.raises(OSError, match=failing):
        await env.start()
        await env.stop()
    assert events == ran


@pytest.mark.parametrize(
    ("capability", "expected"),
    [
        (
            Capability.ssh(url="host", host_pubkey="k"),
            ("shell", "ssh/2", "ssh://host:22", {"user": "agent", "host_pubkey": "k", "shell": "bash"}),
        ),
        (Capability.mcp(url="host"), ("tools", "mcp/2025-11-25", "ws://host:80", {"transport": "websocket"})),
        (
            Capability.mcp(url="https://host/mcp", auth_token="t"),
            (
                "tools",
                "mcp/2025-11-25",
                "https://host:443/mcp",
                {"transport": "streamable-http", "auth_token": "t"},
            ),
        ),
        (
            Capability.mcp(name="n", url="http://host:1/e", transport="sse"),
            ("n", "mcp/2025-11-25", "http://host:1/e", {"transport": "sse"}),
        ),
        (Capability.cdp(url="[::1]"), ("browser", "cdp/1.3", "ws://[::1]:9222", {})),
        (Capability.rfb(url="host", display=2), ("screen", "rfb/3.8", "rfb://host:5902", {"display": 2})),
    ],
)
def test_factories_fill_in_the_defaults(capability, expected):
    assert tuple(capability.to_manifest().values()) == expected
    assert Capability.from_manifest(capability.to_manifest()) == capability


def test_a_capability_hides_its_credentials_from_its_repr():
    assert "hunter2" not in repr(Capability.rfb(url="host", password="hunter2"))


def test_built_in_capabilities_may_not_share_a_name_or_a_root(tmp_path):
    env = Environment()
    env.workspace(tmp_path)
    with pytest.raises(ValueError, match="already has a capability 'shell'"):
        env.workspace()
    with pytest.raises(ValueError, match="two workspaces"):
        env.workspace(tmp_path, name="other")
