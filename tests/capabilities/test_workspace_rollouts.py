"""Workspaces from their declaration to their end, in whole rollouts."""

import asyncio
import json
import os
import shutil
import subprocess

import pytest

from hud import Environment, LocalRuntime, SubprocessRuntime, Taskset
from hud.environment import Mount, Workspace
from hud.protocol.errors import DaemonError
from tests.capabilities.workspaces import BACKENDS, Sleeper, client_of, descendants, isolated, served  # noqa: F401
from tests.support.programs import HUD, ROOT, hud, require_program, succeed
from tests.support.waiting import eventually, is_running

pytestmark = pytest.mark.usefixtures("isolated")

COUNTING = """
    from pathlib import Path
    from hud import Environment

    env = Environment()
    workspace = env.workspace({options})
    LOG = workspace.root / "log"

    @env.template()
    async def count():
        yield "Add a line to the log."
        yield {{"score": 1, "lines": LOG.read_text().split()}}

    tasks = [count()]
"""
NO_GUEST = """
    import os, hud.sandbox.local
    hud.sandbox.local.guest_file = lambda: os.open("/no/guest", os.O_RDONLY)
"""


async def evaluate(source, agent, provider=SubprocessRuntime, **options):
    return (await Taskset.from_file(source).run(agent, runtime=provider(source), **options)).runs


def typing(command):
    async def agent(run):
        await (await run.client.open("shell")).run(command, check=True)

    return agent


def test_declaring_makes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    fresh, fixed = Workspace(track_files=True), Workspace(tmp_path / "root")
    assert fresh.root.is_relative_to(tmp_path) and fixed.root == tmp_path / "root"
    assert not os.listdir(tmp_path) and not descendants(bool)
    with pytest.raises(RuntimeError, match="not running"):
        fresh.capability()


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: Workspace(peers=["a"]), "'peers' is not provided"),
        (lambda: Workspace(netwrok=True), "did you mean 'network'"),
        (lambda: Workspace("a", seed="b"), "root or seed"),
        (lambda: Workspace(network="no"), "True or False"),
        (lambda: Workspace(env={"N": 1}), "'N'"),
        (lambda: Workspace(mounts=["/data"]), "must be a Mount"),
        (lambda: Workspace(guest_path="work"), "guest_path"),
        (lambda: Workspace(shell_uid="agent"), "shell_uid"),
        (lambda: Mount("r0", "/a", "/a"), "'r0'"),
        (lambda: Mount("ro", "/a", "a"), "absolute"),
        (lambda: Mount("rw", dst="/a"), "needs a src"),
    ],
)
def test_bad_options_are_refused_by_name(declare, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        declare()


async def test_files_put_in_a_fresh_root_too_early_are_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    workspace = Workspace()
    workspace.root.mkdir(parents=True)
    with pytest.raises(DaemonError, match="seed="):
        await workspace.start()


async def test_a_workspace_can_be_started_by_hand(tmp_path):
    env, workspace = Environment(), Workspace(tmp_path / "new" / "root")
    env.initialize(workspace.start)
    env.initialize(lambda: env.add_capability(workspace.capability("box")))
    env.shutdown(workspace.stop)
    for _ in range(2):
        async with client_of(env) as client:
            await (await client.open("box")).run("echo line >> log")
    assert (workspace.root / "log").read_text() == "line\nline\n"


@pytest.mark.parametrize("provider", [SubprocessRuntime, LocalRuntime])
async def test_each_rollout_has_a_fresh_copy_of_the_seed(write, tmp_path, monkeypatch, provider):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    log = write("seed/log", "seeded\n")
    source = write("env.py", COUNTING.format(options="seed=Path(__file__).parent / 'seed'"))
    runs = await evaluate(source, typing("echo added >> log"), provider, group=4)
    assert [run.evaluation["lines"] for run in runs] == [["seeded", "added"]] * 4
    assert log.read_text() == "seeded\n" and not list(tmp_path.glob("hud-workspace-*"))


@pytest.mark.parametrize("provider", [SubprocessRuntime, LocalRuntime])
async def test_rollouts_take_turns_with_a_fixed_root(write, tmp_path, provider):
    source = write("env.py", COUNTING.format(options="Path(__file__).parent / 'root'"))
    runs = await evaluate(source, typing("echo in >> log; sleep 0.2; echo out >> log"), provider, group=3)
    assert sorted(run.evaluation["lines"] for run in runs) == [["in", "out"] * n for n in (1, 2, 3)]
    assert os.listdir(tmp_path / "root") == ["log"]


@pytest.mark.parametrize(
    "provider",
    [SubprocessRuntime, LocalRuntime],
)
async def test_the_wait_for_a_root_is_outside_the_deadlines(write, tmp_path, provider, caplog):
    limit = 5
    source = write("env.py", COUNTING.format(options="Path(__file__).parent / 'root'"))
    async with served(tmp_path / "root"):
        job = asyncio.create_task(
            evaluate(
                source,
                typing("touch log"),
                lambda source: provider(source, ready_timeout=limit),
                rollout_timeout=limit,
                group=2,
            )
        )
        assert not (await asyncio.wait([job], timeout=limit + 0.5))[0]
    assert [run.reward for run in await job] == [1, 1]
    if provider is LocalRuntime:
        assert sum("seed=" in message for message in caplog.messages) == 1


async def test_each_forked_rollout_has_keys_of_its_own(write):
    keys = []

    async def agent(run):
        keys.extend(run.client.binding("shell").params[it] for it in ("host_pubkey", "client_key"))
        await typing("touch log")(run)

    await evaluate(write("env.py", COUNTING.format(options="")), agent, group=5, max_concurrent=1)
    assert len(set(keys)) == 10


async def test_a_root_that_a_template_makes_anew_is_the_one_that_the_agent_sees(tmp_path):
    async with served(tmp_path / "root") as (workspace, shell):
        await shell.run("touch old")
        shutil.rmtree(workspace.root)
        workspace.root.mkdir()
        (workspace.root / "task").touch()
        await shell.run("touch answer", check=True)
        assert await shell.listdir() == sorted(os.listdir(workspace.root)) == ["answer", "task"]


async def test_a_mounted_folder_may_be_made_by_a_template(tmp_path):
    async with served(mounts=[Mount("ro", tmp_path / "data", "/data", optional=True)]) as (_, shell):
        for name in ("first", "second"):
            (tmp_path / "data" / name).mkdir(parents=True)
            assert await shell.listdir("/data") == [name]
            shutil.rmtree(tmp_path / "data")


@pytest.mark.parametrize("victim", ["keeper", "spawner", "init"])
async def test_a_workspace_that_dies_leaves_the_run_ungraded(write, victim):
    async def agent(run):
        await typing("touch log")(run)
        keeper, spawner = sorted(
            descendants(lambda argv: argv == ["hud-guest", "keep"]),
            key=lambda process: len(process.parents()),
        )
        (init,) = descendants(lambda argv: argv == ["cat"])
        {"keeper": keeper, "spawner": spawner, "init": init}[victim].kill()
        await eventually(lambda: not is_running(keeper.pid))

    (run,) = await evaluate(write("env.py", COUNTING.format(options="")), agent, LocalRuntime)
    assert (run.reward, run.error.fault) == (None, "environment")
    cause = {"keeper": "signal 9", "spawner": "its spawner ended", "init": "its sandbox ended"}[victim]
    assert "workspace 'shell'" in run.error.message and cause in run.error.message


async def test_a_workspace_that_cannot_start_leaves_the_run_ungraded(write):
    (run,) = await evaluate(write("env.py", COUNTING.format(options="system_mounts=[]")), typing("true"))
    assert (run.reward, run.error.fault) == (None, "environment")
    assert "workspace 'shell'" in run.error.message and "bwrap: " in run.error.message


@pytest.mark.parametrize("runtime", ["local", "inline"])
@pytest.mark.parametrize("backend", BACKENDS)
async def test_nothing_is_left_after_sigkill_of_the_host(write, tmp_path, runtime, backend):
    sleeper, path = Sleeper(), os.environ["PATH"] if backend == "bwrap" else "/nowhere"
    write("env.py", COUNTING.format(options="") + (NO_GUEST if backend == "portable" else ""))
    write(
        "agent.py",
        f"""
        async def agent(run):
            await (await run.client.open("shell")).run("(setsid {sleeper} &); {sleeper}")
        """,
    )
    command = [*HUD, "eval", "env.py", "agent.py:agent", "--runtime", runtime]
    variables = os.environ | {"TMPDIR": str(tmp_path), "PATH": path}
    with subprocess.Popen(command, cwd=tmp_path, env=variables) as host:
        try:
            await eventually(lambda: sleeper.count() == 2, 90)
            assert list(tmp_path.glob("hud-workspace-*"))
        finally:
            host.kill()
    await eventually(lambda: not descendants(bool))
    assert not list(tmp_path.glob("hud-workspace-*"))


async def changes_made_by(command, seed, setup=lambda root: None):
    env = Environment()
    workspace = env.workspace(seed=seed, track_files=True)

    @env.template()
    async def edit():
        setup(workspace.root)
        yield ""
        (workspace.root / "by-the-grader").touch()
        yield 1

    (run,) = (await edit().run(typing(command), runtime=LocalRuntime(env))).runs
    assert run.reward == 1 and run.error is None
    return run.evaluation["file_changes"]["shell"]


async def test_the_diff_replays_what_the_agent_did(write, tmp_path):
    git = require_program("git", install="apt-get install git")
    write("seed/long", "".join(f"{n}\n" for n in range(100)))
    for name in ("gone", "script", "same", "deep/edited"):
        write(f"seed/{name}", "one\ntwo\n")
    command = (
        "sed -i 's/^20$/x/; /^70$/d' long; rm gone; chmod +x script; touch same empty; "
        r"printf end >> deep/edited; echo new > $'odd\n\xff'; ln -s long link"
    )
    diff = await changes_made_by(command, tmp_path / "seed", lambda root: (root / "by-setup").touch())
    assert "same" not in diff and "by-" not in diff and " 50\n" not in diff
    for copy in ("replayed", "expected"):
        shutil.copytree(tmp_path / "seed", tmp_path / copy)
    succeed(git, "apply", input=diff, cwd=tmp_path / "replayed")
    succeed("bash", "-c", command, cwd=tmp_path / "expected")
    succeed(git, "diff", "--no-index", "replayed", "expected", cwd=tmp_path)


async def test_the_diff_is_bounded_and_reads_nothing_outside(write):
    secret = write("outside/file", "hunter2")
    diff = await changes_made_by(
        f"ln -s {secret} a-file; ln -s {secret.parent} a-folder; mkfifo a-pipe; truncate -s 50G a-hole; "
        "mkdir -p $(printf 'd/%.0s' {1..1500}); for n in 1 2 3; do seq 100000 > z$n; done",
        None,
    )
    assert "hunter2" not in diff and f"+{secret}\n" in diff and "Binary files /dev/null and b/a-hole" in diff
    assert len(diff) < 300_000 and diff.endswith("[truncated; 2 more files changed]\n")


@pytest.mark.parametrize(("agent", "reward"), [("examples/coding/agent.py:Fixer", 1), ("null", 0)])
def test_the_coding_example(agent, reward, tmp_path):
    result = hud("eval", "examples/coding", agent, "--json", cwd=ROOT, env={"HUD_JOBS_DIR": str(tmp_path)})
    assert result.returncode == 0, result.stderr
    assert [(run["reward"], run["error"]) for run in json.loads(result.stdout)["runs"]] == [(reward, None)]


@pytest.mark.parametrize(
    "code",
    [
        "import os; os._exit(0)",
        "class Same(list):\n    __eq__ = lambda *_: True\ndef merge(intervals): return Same()",
        "print('[' * 100000); raise SystemExit",
    ],
)
async def test_the_coding_example_gives_nothing_for_a_trick(code):
    async def agent(run):
        await (await run.client.open("shell")).write_text("intervals.py", code)

    (run,) = await evaluate(ROOT / "examples/coding/env.py", agent, LocalRuntime)
    assert (run.reward, run.error) == (0, None)
