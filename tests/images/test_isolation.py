"""A workspace, a browser and a desktop inside our containers."""

import asyncio
import contextlib
import json

import pytest

from hud import DockerRuntime, Run, Task, Taskset, connect
from hud.eval import rollout
from hud.eval.docker.containers.security import with_isolation
from tests.support.images import SERVE, env_image, sdk_image
from tests.support.programs import ROOT, hud, succeed

pytestmark = [pytest.mark.timeout(900), pytest.mark.xdist_group("container-isolation")]

ENV = """
    import os
    from hud import Environment
    from hud.graders import BashGrader, combine
    env = Environment("box")
    uid = os.environ.get("SHELL_UID")
    workspace = env.workspace(network="NETWORK" in os.environ, shell_uid=uid and int(uid))

    @env.template()
    async def lines():
        yield "the-prompt"
        yield float((await workspace.run("wc -l < notes")).stdout)

    @env.template()
    async def bash(command: str, cwd: str = "/", seconds: float = 600):
        yield "the-prompt"
        yield await combine(BashGrader.grade(1, command=command, cwd=cwd, timeout_seconds=seconds))
"""
HIDDEN = {"hidden/test_it.py": "the-hidden-test"}
SCREENS = "chromium", "fonts-dejavu-core", "openbox", "procps", "tigervnc-standalone-server", "xterm"
LINES = Task(env="box", id="lines")
# The shell's own count of the processes that run `sleep` with this argument.
COUNT = r"cat /proc/[0-9]*/cmdline | tr '\0' ' ' | grep -o 'sleep {}[ ]' | wc -l"


@pytest.fixture(scope="module")
def image():
    return env_image(ENV, files=HIDDEN)


@contextlib.asynccontextmanager
async def shell_in(image, **options):
    async with DockerRuntime(image, **options)(LINES) as place, connect(place) as client:
        yield place, client, await client.open("shell")


async def idle(run):
    pass


@pytest.mark.parametrize(
    ("options", "uid"),
    [
        ({}, 0),
        ({"env_vars": {"SHELL_UID": "1234"}}, 1234),
        ({"run_args": ["--user", "1000"], "env_vars": {"NETWORK": "1"}}, 1000),
    ],
    ids=["root", "shell_uid", "user with network"],
)
async def test_the_shell_gets_no_source_no_tests_no_token_and_no_control_port(image, options, uid):
    async with shell_in(image, **options) as (place, client, shell):
        assert client.binding("shell").params["isolation"] == "bwrap"
        assert (await shell.run("id -u; pwd; touch new")).stdout == f"{uid}\n/workspace\n"
        files = "{,/proc/*/root,/proc/*/cwd/..}/app/{env.py,hidden/*} /proc/*/{environ,cmdline} /.hud*/*/*"
        seen = (await shell.run(f"cat {files}")).stdout
        assert "PATH=" in seen
        for secret in (place.params["token"], "the-prompt", "the-hidden-test", "HUD_", "docker-init"):
            assert secret not in seen

        hello = '{"id": 1, "method": "hello"}'
        dialled = await shell.run(f"exec 3<>/dev/tcp/127.0.0.1/8765 && echo '{hello}' >&3 && head -1 <&3")
        assert "-32001" in dialled.stdout if uid == 1000 else "Connection refused" in dialled.stderr

        await shell.run("kill -KILL -1")
        status = await shell.read_text("/proc/self/status")
        assert "CapBnd:\t0000000000000000" in status and "NoNewPrivs:\t1" in status
        assert (await shell.run("cat /proc/$$/comm; true")).stdout == "bash\n"


async def test_the_container_gains_no_capability_and_its_root_no_way_to_the_kernels_settings(image):
    def as_root(command):
        return asyncio.to_thread(succeed, "docker", "exec", place.container.name, "bash", "-c", command)

    async with shell_in(image) as (place, _, _):
        host = (await place.container.inspect())["HostConfig"]
        assert not host["Privileged"] and not host["CapAdd"]
        assert await as_root("ls -A /dev/hud; grep ^Seccomp: /proc/self/status") == "Seccomp:\t2\n"
        await as_root("! test -w /proc/sys/kernel/core_pattern")
        await as_root("unshare --map-root-user --pid --fork true")
        await as_root("! unshare --map-root-user --pid --fork --mount-proc true")


async def test_commands_end_when_they_should_and_their_output_is_bounded(image):
    async with shell_in(image) as (_, _, shell):

        async def count(seconds, wanted):
            await shell.run(
                f"until test $({COUNT.format(seconds)}) = {wanted}; do sleep 0.05; done", timeout=60
            )

        waiting = asyncio.create_task(shell.run("sh -c 'sleep $((299 + 1)) & wait'", timeout=5))
        await count(300, 1)
        with pytest.raises(TimeoutError):
            await waiting
        await count(300, 0)

        await shell.run("sleep $((599 + 1)) &", timeout=60)
        await count(600, 1)

        with pytest.raises(TimeoutError):
            await shell.run("yes", timeout=0.5)
        flood = await shell.run("head -c 200000000 /dev/zero", timeout=170)
        assert len(flood.stdout) < 1.1 * 2**20 and "truncated" in flood.stdout
        assert (await shell.run(r"printf '\xff\xfe'")).stdout == "\ufffd\ufffd"
        await count(600, 1)


async def test_four_rollouts_each_see_one_line(image):
    async def append(run):
        await (await run.client.open("shell")).run("echo line >> notes", check=True)

    job = await Taskset("lines", [LINES]).run(append, runtime=DockerRuntime(image), group=4)
    assert [run.reward for run in job.runs] == [1] * 4


async def test_a_bash_grader_tells_a_failure_from_a_mistake(image):
    async with shell_in(image) as (_, client, _):
        for args in ({"command": "echo said; false"}, {"command": "echo said; sleep 60", "seconds": 1}):
            async with Run(client, "bash", args) as run:
                pass
            assert run.reward == 0 and "said\\n" in json.dumps(run.evaluation)
        with pytest.raises(RuntimeError, match="/absent"):
            async with Run(client, "bash", {"command": "true", "cwd": "/absent"}) as run:
                pass
        assert run.reward is None


async def test_a_workspace_that_cannot_be_isolated_is_an_error_unless_the_user_allows_it():
    image = env_image(ENV, steps=f"RUN rm /usr/bin/bwrap\n{SERVE}")
    run = await rollout(LINES, idle, runtime=DockerRuntime(image))
    assert run.reward is None and run.error.fault == "environment"
    said = run.error.message + run.error.output
    assert "apt-get install bubblewrap" in said and "HUD_REQUIRE_ISOLATION=0" in said


async def test_without_isolation_a_container_has_dockers_defaults_and_says_so(image):
    async with shell_in(image, env_vars={"HUD_REQUIRE_ISOLATION": "0"}) as (place, client, _):
        assert client.binding("shell").params["isolation"] == "none"
        assert (await place.container.inspect())["HostConfig"]["SecurityOpt"] == ["no-new-privileges"]
        assert "not isolated" in place.output()


def test_a_container_that_allows_namespaces_but_masks_proc_is_named_as_the_cause(image):
    options = "--security-opt", "seccomp=unconfined", "--security-opt", "apparmor=unconfined"
    script = "import asyncio, env; asyncio.run(env.env.start())"
    said = succeed("docker", "run", "--rm", *options, image, "sh", "-c", f"python -c '{script}' 2>&1")
    assert "not isolated" in said and "masked" in said


def test_the_users_own_security_options_stand():
    own = {"SecurityOpt": ["seccomp={}", "apparmor=mine"], "MaskedPaths": []}
    assert with_isolation({"HostConfig": own})["HostConfig"] == own


@pytest.mark.slow
def test_the_browser_example_is_solved_in_a_container():
    image = env_image(ROOT / "examples/form/env.py", base=sdk_image(*SCREENS))
    result = hud(
        "eval", f"docker://{image}", "examples/form/agent.py:FormFiller", "--limit", 1, "--json", cwd=ROOT
    )
    assert json.loads(result.stdout)["reward"] == 1, result.stdout + result.stderr


@pytest.mark.slow
async def test_the_browser_reads_nothing_of_the_containers_and_the_desktop_takes_input():
    source = """
        from hud import Environment
        env = Environment("screens")
        browser, desktop = env.browser(), env.desktop(size=(2560, 1440))

        @env.template()
        async def type_it():
            async with await desktop.launch("xterm", "-T", "typing", "-e", "head -1 >typed", window="typing"):
                yield "the-prompt"
                yield (desktop.home / "typed").read_text() == "héllo\\n"
    """
    read = """function () { return this.files[0].text().catch(error => `refused: ${error.name}`) }"""

    async def agent(run):
        page = await run.client.open("browser")
        assert run.client.binding("browser").params["isolation"] == "bwrap"
        field = "Object.assign(document.body.appendChild(document.createElement('input')), {type: 'file'})"
        for path in ("/etc/hosts", "/app/env.py", "/proc/1/environ", "/proc/1/root/app/env.py"):
            target = {
                "objectId": (await page.send("Runtime.evaluate", {"expression": field}))["result"]["objectId"]
            }
            await page.send("DOM.setFileInputFiles", {"files": [path], **target})
            call = {"functionDeclaration": read, "awaitPromise": True, **target}
            seen.append((await page.send("Runtime.callFunctionOn", call))["result"]["value"])
        await (await run.client.open("screen")).type("héllo\n")

    seen = []
    runtime = DockerRuntime(env_image(source, base=sdk_image(*SCREENS)))
    run = await rollout(Task(env="screens", id="type_it"), agent, runtime=runtime)
    assert (run.error, run.reward) == (None, 1)
    assert "localhost" in seen[0] and all(text == "" or text.startswith("refused") for text in seen[1:])
