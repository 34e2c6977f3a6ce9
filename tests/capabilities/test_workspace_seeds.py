"""Seeds that are frozen once for a batch, and shown to each rollout through an overlay."""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from hud import Environment, LocalRuntime, SubprocessRuntime, Taskset
from hud.environment import Mount, Workspace
from hud.environment.seed_store import SeedStore, find_seed_store
from hud.graders import SuiteGrader
from hud.sandbox.bubblewrap import may_mount
from tests.capabilities.workspaces import Sleeper, descendants, isolated  # noqa: F401
from tests.support.programs import HUD, require_program, unavailable
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("isolated")

MB = 1024 * 1024
ENV = """
    import os
    from pathlib import Path
    from hud import Environment

    env = Environment()
    workspace = env.workspace(seed=Path(__file__).parent / "seed")

    @env.template()
    async def read():
        yield f"{os.getpid()} {workspace.root}"
        log, is_overlay = (workspace.root / "log").read_text(), workspace.root.parent.is_mount()
        yield {"score": 1, "lines": log.split(), "is_overlay": is_overlay}

    tasks = [read()]
"""


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    """A TMPDIR with an awkward name, which must end up empty."""
    if not may_mount():
        unavailable("mounting an overlay needs root")
    (folder := tmp_path / "t,m:p dir").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    yield folder
    assert not os.listdir(folder) and not mounts_in(tmp_path)


@pytest.fixture
def seed(write, tmp_path):
    for name in ("log", "a/file", "a/deep/file", "b/file", "b/deep/file", *(f"many/{n}" for n in range(100))):
        write(f"seed/{name}", "seeded\n")
    (tmp_path / "seed/link").symlink_to("log")
    return tmp_path / "seed"


def mounts_in(folder, pid="self"):
    return [line for line in Path(f"/proc/{pid}/mountinfo").read_text().splitlines() if f" {folder}/" in line]


def is_overlay(workspace):
    return workspace.root.parent.is_mount()


@contextlib.asynccontextmanager
async def batch():
    """Do as a provider does for its environments."""
    async with SeedStore() as store:
        token = find_seed_store.set(store.folder)
        try:
            yield store
        finally:
            find_seed_store.reset(token)


@contextlib.asynccontextmanager
async def frozen(seed, **options):
    """A workspace on an overlay. The first has a copy, and so has any while the seed is brand new."""
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        async with (workspace := Workspace(seed=seed, **options)).running():
            if is_overlay(workspace):
                yield workspace
                return
    pytest.fail("the seed was never frozen")


@pytest.fixture(params=["overlay", "copy"])
def seeded(request, seed):
    @contextlib.asynccontextmanager
    async def start(**options):
        if request.param == "overlay":
            async with batch(), frozen(seed, **options) as workspace:
                yield workspace
        else:
            async with (workspace := Workspace(seed=seed, **options)).running():
                yield workspace

    return start


async def output(workspace, command):
    result = await workspace.run(command)
    assert result.returncode == 0, result.stderr
    return result.stdout.decode()


def untouched(workspace, *paths):
    folders = workspace._folders
    return [it for it in paths if folders.is_as_seeded(it, (workspace.root / it).lstat())]


@pytest.mark.parametrize("provider", [SubprocessRuntime, LocalRuntime])
async def test_rollouts_share_a_frozen_seed_and_see_only_their_own_changes(write, seed, provider):
    async def agent(run):
        await (await run.client.open("shell")).run("echo added >> log; rm -r a", check=True)
        # Any process on the host sees the same root.
        root = Path(run.prompt_text.split(" ", 1)[1])
        assert (root / "b/file").exists() and not (root / "a").exists()

    source = write("env.py", ENV)
    job = await Taskset.from_file(source).run(agent, runtime=provider(source), group=6, max_concurrent=2)
    assert [(run.error, run.evaluation["lines"]) for run in job.runs] == [(None, ["seeded", "added"])] * 6
    assert {run.evaluation["is_overlay"] for run in job.runs} == {False, True}
    assert (seed / "log").read_text() == "seeded\n"


@pytest.mark.parametrize(
    "change",
    [
        "cp -p a/deep/file ../was; echo SEEDED > a/deep/file; touch -r ../was a/deep/file",
        "chmod +x a/deep/file",
        "mv a/deep/file a/deep/other",
        "rm a/deep/file",
        "ln -sfn a link",
        "cp -a . ../new; echo new > ../new/log; mv ../seed ../old; mv ../new ../seed",
    ],
)
async def test_a_seed_that_has_changed_is_never_given_as_it_was(seed, change):
    listing = "find . -printf '%p %m %l\\n' | sort; cat log a/deep/* 2>&1 || true"
    async with batch():
        async with frozen(seed) as earlier:
            before = await output(earlier, listing)
            subprocess.run(["bash", "-ec", change], cwd=seed, check=True)
            expected = subprocess.check_output(["bash", "-c", listing], cwd=seed, env={}, text=True)
            async with (copied := Workspace(seed=seed)).running(), frozen(seed) as later:
                assert await output(copied, listing) == await output(later, listing) == expected != before
            assert await output(earlier, listing) == before


async def test_frozen_seeds_do_not_pile_up(seed):
    async with batch() as store:
        for number in range(3):
            (seed / "log").write_text(str(number))
            async with Workspace(seed=seed).running():
                assert not list(store.folder().glob("*/workspace"))
        async with frozen(seed) as first:
            for number in range(8):
                (seed / "log").write_text(f"version {number}")
                async with frozen(seed):
                    pass
            assert len(list(store.folder().glob("*/workspace"))) == 6
            assert await output(first, "cat log many/7") == "2seeded\n"


async def test_a_seed_is_copied_where_an_overlay_is_refused(seed, temporary, tmp_path):
    """An overlay can't be another's upper layer, which is how it is in a container."""
    for name in ("lower", "upper", "work"):
        (tmp_path / name).mkdir()
    layers = "lowerdir=lower,upperdir=upper,workdir=work,volatile"
    subprocess.run(["mount", "-t", "overlay", "-o", layers, "overlay", temporary], cwd=tmp_path, check=True)
    try:
        async with batch():
            for _ in range(5):
                async with (workspace := Workspace(seed=seed)).running():
                    assert not is_overlay(workspace) and await output(workspace, "cat log") == "seeded\n"
    finally:
        subprocess.run(["umount", "-l", temporary], check=True)


async def test_the_root_can_be_rearranged_and_made_anew(seeded):
    async with seeded() as workspace:
        root = workspace.root
        assert root.resolve() == root
        (root / "a").rename(root / "b/moved")
        assert (
            await output(workspace, "cat b/moved/deep/file; mv many few; ls few | wc -l") == "seeded\n100\n"
        )
        shutil.rmtree(root)
        root.mkdir()
        (root / "task").touch()
        assert await output(workspace, "touch answer; ls") == "answer\ntask\n"
        assert sorted(os.listdir(root)) == ["answer", "task"]


async def test_git_works_on_a_seeded_repository(seeded, seed):
    require_program("git", install="apt-get install git")
    commit = "git add -A && git -c user.name=a -c user.email=a@b commit -qm m"
    subprocess.run(f"git init -q && {commit}", shell=True, cwd=seed, check=True)
    async with seeded() as workspace:
        assert await output(workspace, "git status --short") == ""
        command = f"git mv a c && echo more >> log && {commit} && git gc -q && git checkout -q HEAD~ && ls"
        assert await output(workspace, command) == "a\nb\nlink\nlog\nmany\n"


async def test_each_owner_has_a_frozen_seed_of_its_own(seed):
    async with batch():
        for options, owner in [({}, "0:0"), ({"shell_uid": 1234, "shell_gid": 99}, "1234:99")]:
            async with frozen(seed, **options) as workspace:
                assert untouched(workspace, "") == [""]
                command = "echo more >> a/deep/file; mv b c; stat -c %u:%g . link many/1 a/deep/file c"
                assert (await output(workspace, command)).split() == [owner] * 5


async def test_the_shell_can_write_to_seeded_files_that_are_given_to_another_user(seeded):
    async with seeded() as workspace:
        for path in ("a", "a/deep", "a/deep/file"):
            os.chown(workspace.root / path, 1234, 1234)
        assert await output(workspace, "echo more >> a/deep/file; cat a/deep/file") == "seeded\nmore\n"


async def test_the_environments_file_is_left_out_of_a_frozen_seed(write, seed):
    async def agent(run):
        assert "env.py" not in await (await run.client.open("shell")).listdir()

    source = write("seed/env.py", ENV.replace(' / "seed"', ""))
    job = await Taskset.from_file(source).run(agent, runtime=LocalRuntime(source), group=5, max_concurrent=1)
    assert [run.error for run in job.runs] == [None] * 5 and job.runs[-1].evaluation["is_overlay"]


async def test_changes_are_tracked_and_graded_in_a_twin(write, seed, tmp_path):
    script = """
        stat -f -c %T .
        grep -q added log && test -e a/file || result='<failure/>'
        echo "<testsuite><testcase classname='a' name='adds'>$result</testcase></testsuite>" > "$1"
    """
    write("hidden/check", script)
    env, twins = Environment(), []
    workspace = env.workspace(seed=seed, track_files=True)

    @env.template()
    async def edit():
        yield ""
        score = await SuiteGrader.grade(
            1, workspace=workspace, tests=tmp_path / "hidden", command="sh check {report}", editable=["log"]
        )
        twins.append(score.info["stdout"].strip())
        yield score.value

    async def agent(run):
        await (await run.client.open("shell")).run("echo added >> log", check=True)

    for run in (await edit().run(agent, runtime=LocalRuntime(env), group=3)).runs:
        diff = run.evaluation["file_changes"]["shell"]
        assert (run.reward, run.error) == (1, None) and "+added" in diff and "many" not in diff
    assert "overlayfs" in twins


async def test_the_disk_limit_counts_only_what_was_added(seeded, seed):
    for name in ("large", "spare"):
        (seed / name).write_bytes(b"x" * 8 * MB)
    async with seeded(disk_mb=4) as workspace:
        for command in ("echo >> large; chmod -R go-r .", "rm spare; head -c 10M /dev/zero > new"):
            await output(workspace, command)
            assert not await workspace.incidents()
        await workspace.run("head -c 3M /dev/zero >> large")
        (incident,) = await workspace.incidents()
        assert "disk_mb=4" in str(incident)


async def test_the_disk_limit_counts_a_deleted_file_that_is_open(seeded):
    async with seeded(disk_mb=4) as workspace:
        await workspace.run(f"exec 3> held; rm held; head -c 8M /dev/zero >&3; {Sleeper()}", max_wait=30)
        assert "disk_mb=4" in str((await workspace.incidents())[0])


@pytest.mark.parametrize(
    ("command", "changed"),
    [
        ("cat log a/file link; ls -R", []),
        ("cp -p log /tmp; echo SEEDED > log; touch -r /tmp/log log", ["log"]),
        ("chmod +x a/file", ["a/file"]),
        ("cp -p a/file new; mv new a/file", ["a/file"]),
        ("ln -sfn log link", ["link"]),
        ("mv a c; mv b a; mv c b", ["a/file", "a/deep/file", "b/file", "b/deep/file"]),
        ("mv a/deep c; mv b/deep a; mv c b/deep", ["a/deep/file", "b/deep/file"]),
        ("cp -a a c; rm -r a; mv c a", ["a/file", "a/deep/file"]),
    ],
)
async def test_a_file_is_as_seeded_until_it_is_changed_or_moved(seeded, command, changed):
    files = ["log", "link", "a/file", "a/deep/file", "b/file", "b/deep/file", "many/1"]
    async with seeded() as workspace:
        await output(workspace, f"{command}; touch added")
        assert untouched(workspace, *files, "added", "") == [it for it in files if it not in changed]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("ls -R", ["", "a", "a/deep", "b", "b/deep", "many"]),
        ("rm a/deep/file", ["b", "b/deep", "many"]),
        ("touch a/new many/1", ["a/deep", "b", "b/deep"]),
        ("mv a c; mv b a; mv c b", ["many"]),
    ],
)
async def test_an_overlays_folder_is_as_seeded_until_anything_in_it_changes(seed, command, expected):
    async with batch(), frozen(seed) as workspace:
        await output(workspace, command)
        assert untouched(workspace, "", "a", "a/deep", "b", "b/deep", "many") == expected


async def test_nothing_is_as_seeded_without_a_seed():
    async with (workspace := Workspace()).running():
        await output(workspace, "touch file")
        assert not untouched(workspace, "", "file")


@pytest.mark.parametrize("is_own_mount", [False, True])
async def test_a_sandbox_is_built_without_its_neighbours_overlays(seed, tmp_path, temporary, is_own_mount):
    """Bubblewrap reads the whole table of mounts again for each one that it makes."""
    async with contextlib.AsyncExitStack() as stack:
        (inner := tmp_path / "data/in ner").mkdir(parents=True)
        for folder in [inner, temporary] if is_own_mount else [inner]:
            subprocess.run(["mount", "-t", "tmpfs", "tmpfs", folder], check=True)
            stack.callback(subprocess.run, ["umount", "-l", folder], check=True)
        (inner / "file").write_text("mounted\n")
        await stack.enter_async_context(batch())
        first, *_ = [await stack.enter_async_context(frozen(seed)) for _ in range(20)]
        mounts = [Mount("ro", inner.parent, "/data"), Mount("ro", first.root / "a", "/first")]
        async with frozen(seed, mounts=mounts) as last:
            assert await output(last, "cat log /data/*/file /first/file") == "seeded\nmounted\nseeded\n"
            (bwrap,) = descendants(lambda argv: argv and argv[0].endswith("bwrap") and str(last.root) in argv)
            assert sum(" - overlay " in it for it in mounts_in(tmp_path, bwrap.ppid())) == 2
        assert len(mounts_in(tmp_path)) == 21 + is_own_mount


@pytest.mark.parametrize("victim", ["host", "inline host", "environment"])
async def test_no_mount_is_left_after_sigkill(write, seed, tmp_path, temporary, victim):
    sleeper = Sleeper()
    write("env.py", ENV)
    write(
        "agent.py",
        f"""
        from pathlib import Path

        async def agent(run):
            pid, root = run.prompt_text.split(" ", 1)
            if Path(root).parent.is_mount() and not Path("{tmp_path}/pid").exists():
                Path("{tmp_path}/pid").write_text(pid)
                await (await run.client.open("shell")).run("{sleeper}")
        """,
    )
    runtime = "inline" if victim == "inline host" else "local"
    command = [*HUD, "eval", "env.py", "agent.py:agent", "--runtime", runtime, "--group", "4"]
    with subprocess.Popen(command, cwd=tmp_path) as host:
        try:
            await eventually(sleeper.count, 90)
            assert mounts_in(tmp_path)
            if victim == "environment":
                os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
                await asyncio.to_thread(host.wait, 90)
        finally:
            host.kill()
    await eventually(lambda: not descendants(bool), 90)
