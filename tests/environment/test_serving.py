"""Loading a source, and the process conventions of `hud serve`."""

import asyncio
import runpy
import signal
import socket
import subprocess
import sys

import pytest

from hud import LocalRuntime
from hud.environment import load_environment
from hud.environment.server import bind
from tests.support.programs import hud, server_process
from tests.support.sums import sums
from tests.support.wire import Port

TWO = """
    from hud import Environment
    first, second = Environment("one"), Environment("two")

    def make(name="made"):
        return Environment(name)
"""


@pytest.fixture(autouse=True)
def _restore_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_a_target_names_one_environment(write, monkeypatch):
    path = write("pair.py", TWO)
    assert load_environment(path, name="two").name == "two"
    assert load_environment(f"{path}:first").name == "one"
    assert load_environment(f"{path}:make", args={"name": "x"}).name == "x"
    assert load_environment(path, name="first").name == "one"
    assert load_environment(path, name="make", args={"name": "x"}).name == "x"
    monkeypatch.chdir(path.parent)
    assert load_environment("pair:second").name == "two"
    with pytest.raises(ValueError, match=r"several environments \(one, two\)"):
        load_environment(path)
    with pytest.raises(ValueError, match="did you mean 'two'"):
        load_environment(path, name="twoo")
    with pytest.raises(FileNotFoundError, match=r"pairs\.py; did you mean 'pair\.py'"):
        load_environment("pairs.py")


def test_a_folder_is_loaded_without_running_its_scripts(write, tmp_path):
    write("env.py", "from hud import Environment\nenv = Environment('e')")
    write("tasks.py", "from env import env\n@env.template()\nasync def t():\n    yield")
    write("run.py", "import asyncio\nfrom hud import Taskset\nasyncio.run(Taskset('x').run(1 / 0))")
    write("plot.py", "1 / 0")
    assert list(load_environment(tmp_path).tasks) == ["t"]


def test_a_source_in_a_package_may_import_relatively(write):
    write("shop/__init__.py", "")
    write("shop/names.py", "NAME = 'shop'")
    path = write(
        "shop/env.py", "from hud import Environment\nfrom .names import NAME\nenv = Environment(NAME)"
    )
    assert load_environment(path).name == "shop"


def test_siblings_of_one_name_in_two_folders_stay_apart(write):
    for name in ("a", "b"):
        write(f"{name}/helper.py", f"NAME = '{name}'")
        path = write(f"{name}/env.py", "import helper, hud\nenv = hud.Environment(helper.NAME)")
        assert load_environment(path).name == name


def test_a_source_named_like_a_standard_module_does_not_replace_it(write):
    import json

    assert load_environment(write("json.py", "import hud\nenv = hud.Environment('e')")).name == "e"
    assert sys.modules["json"] is json


@pytest.mark.parametrize("sniffio", ["import sniffio", "import sys; sys.modules['sniffio'] = None"])
async def test_a_parked_session_expires_with_or_without_sniffio(write, sniffio):
    """In a process of its own, since the tests' runner tells sniffio which loop is running."""
    source = write(
        "env.py",
        f"""
        {sniffio}
        from hud import Environment
        env = Environment()

        @env.template()
        async def task():
            try:
                yield "prompt"
            finally:
                print("finally", flush=True)
        """,
    )
    async with server_process(source, env={"HUD_PARKED_TIMEOUT": "0.1"}) as server:
        async with Port(server.port) as port:
            await (await port.dial()).call("tasks.start", id="task")
        assert await asyncio.wait_for(server.stdout.readline(), 20) == b"finally\n"
        server.terminate()
        assert await server.wait() == 0


@pytest.mark.skipif(sys.version_info < (3, 14), reason="earlier versions evaluate annotations at once")
async def test_an_annotation_may_name_what_only_type_checkers_import(write):
    source = """
        from typing import TYPE_CHECKING
        from hud import Environment
        if TYPE_CHECKING:
            from absent import Kind
        env = Environment("typed")

        @env.tool
        def double(number: int, other: Kind = None) -> Kind:
            return 2 * number

        @env.template()
        async def task(number: int, other: Kind = None) -> Kind:
            yield (yield number) == str(2 * number)

        async def agent(run: Kind):
            tools = await run.client.open("mcp")
            run.trace.content = (await tools.call_tool("double", {"number": "2"})).text
    """
    names = runpy.run_path(write("typed.py", source))
    job = await names["task"]("2").run(names["agent"], runtime=LocalRuntime(names["env"]))
    assert (job.errors, job.reward) == ([], 1)


async def test_bind_has_the_shape_of_an_asyncio_server():
    server = await bind(sums())
    host, number = server.sockets[0].getsockname()
    serving = asyncio.create_task(server.serve_forever())
    async with Port(number) as port:
        await (await port.dial()).call("hello")
    server.close()
    await serving
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((host, number))


@pytest.mark.parametrize(("number", "exit_code"), [(signal.SIGTERM, 0), (signal.SIGINT, 130)])
async def test_a_signal_runs_finally_blocks_and_then_shutdown_hooks(write, number, exit_code):
    source = write(
        "env.py",
        """
        import asyncio, signal
        from hud import Environment
        env = Environment()
        signal.signal(signal.SIGINT, signal.default_int_handler)

        @env.shutdown
        async def down():
            await asyncio.sleep(0.01)
            print("hook")

        @env.template()
        async def task():
            try:
                yield "prompt"
            finally:
                await asyncio.sleep(0.01)
                print("finally")
        """,
    )
    async with server_process(source) as server, Port(server.port) as port:
        await (await port.dial()).call("tasks.start", id="task")
        server.send_signal(number)
        assert await server.stdout.read() == b"finally\nhook\n"
        assert await server.wait() == exit_code


@pytest.mark.parametrize(("number", "exit_code"), [(signal.SIGTERM, 0), (signal.SIGINT, 130)])
async def test_a_signal_wakes_a_server_even_if_it_does_not_interrupt_its_wait(write, number, exit_code):
    """As when it comes just before the wait begins. One that another thread receives does so every time."""
    source = write(
        "env.py",
        """
        import signal, sys, threading, time
        from hud import Environment
        env = Environment()
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def receive():
            number = int(input())
            while sys._current_frames()[threading.main_thread().ident].f_code.co_name != "select":
                time.sleep(0.01)
            signal.raise_signal(number)

        threading.Thread(target=receive, daemon=True).start()
        """,
    )
    async with server_process(source, stdin=subprocess.PIPE) as server:
        server.stdin.write(b"%d\n" % number)
        assert await asyncio.wait_for(server.wait(), 30) == exit_code


@pytest.mark.parametrize(("token", "warns"), [("", True), ("t", False)])
async def test_an_open_server_beyond_loopback_warns(write, token, warns):
    arguments = write("env.py", TWO), "--env", "one", "--host", "0.0.0.0"
    async with server_process(*arguments, env={"HUD_TOKEN": token}, stderr=subprocess.PIPE) as server:
        server.terminate()
        assert (b"set HUD_TOKEN" in await server.stderr.read()) is warns


def test_mistakes_get_one_message_and_exit_code_2(write, tmp_path):
    write("env.py", "import hud\nimport not_installed")
    write("pair.py", TWO)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, words in [
            (["serve"], "No module named 'not_installed'"),
            (["serve", "nope.py"], "no such file or folder: nope.py"),
            (["serve", "pair.py:first", "-p", taken.getsockname()[1]], "already in use"),
            (["deploy"], "hosted service"),
            (["harbor"], "is not provided"),
            (["serv"], "did you mean 'serve'"),
        ]:
            result = hud(*arguments, cwd=tmp_path)
            assert result.returncode == 2 and words in result.stderr and "Traceback" not in result.stderr
