"""A workspace's limits on memory, disk and processes.

Every hog here is bounded by itself, or writes to a small tmpfs, so a broken limit can't harm the machine.
"""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from hud import Environment, LocalRuntime, SubprocessRuntime, Task, Taskset
from hud.environment import Workspace
from hud.environment.workspace.workspace import settings_of, twin_of
from hud.protocol.errors import AgentFaultError
from hud.sandbox.cgroups import own_cgroups
from tests.capabilities.workspaces import Sleeper, isolated, served, use_backend  # noqa: F401
from tests.support.programs import unavailable
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("isolated")

HOLD = "perl -e '$x = q(x); $x x= {mb} << 20; {then}'"
BOMB = "f() {{ if (($1)); then f $(($1 - 1)) & f $(($1 - 1)) & fi; exec {sleeper}; }}; f 6 &> /dev/null &"
GRADING = "seq 3 | sort -r | head -1 > graded; cat graded"


def hold(mb, then="sleep 600"):
    return HOLD.format(mb=mb, then=then)


def write_mb(mb, path):
    return f"head -c {mb}M /dev/zero > {path}"


def require_cgroups():
    if not all(os.access(own_cgroups(it)[0] / "tasks", os.W_OK) for it in ("memory", "pids")):
        pytest.skip("this user can't make cgroups of version 1")


def use_means(name, monkeypatch, tmp_path):
    if name == "cgroup":
        require_cgroups()
    else:
        monkeypatch.setattr("hud.sandbox.cgroups._ROOT", tmp_path / "no-cgroups")
        # The whole machine's count has the kills of the tests that run beside this one.
        monkeypatch.setattr(
            "hud.environment.workspace.limits.machine.kill_counter", lambda: tmp_path / "kills"
        )
        use_backend(name, monkeypatch)


@pytest.fixture(params=["cgroup", "bwrap", "none", "portable"])
def means(request, monkeypatch, tmp_path):
    """Each backend with no cgroup, and bubblewrap with one."""
    use_means(request.param, monkeypatch, tmp_path)


@pytest.fixture(params=["cgroup", "bwrap"])
def isolated_means(request, monkeypatch, tmp_path):
    use_means(request.param, monkeypatch, tmp_path)


@pytest.fixture
def small_disk(tmp_path, monkeypatch):
    """Workspaces are on a file system of 32 MB and 2,000 inodes."""
    (folder := tmp_path / "small").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=32m,nr_inodes=2000", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        unavailable("mounting a tmpfs needs root")
    monkeypatch.setenv("TMPDIR", str(folder))
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@contextlib.asynccontextmanager
async def running(*arguments, **options):
    workspace = Workspace(*arguments, **options)
    async with workspace.running():
        yield workspace


async def faults(workspace):
    return {incident.fault for incident in await workspace.incidents()}


async def assert_passed(workspace, limit):
    """The limit is named as the agent's fault, and a grader can still fork and write."""
    async with asyncio.timeout(30):
        while not (incidents := await workspace.incidents()):
            await asyncio.sleep(0.02)
    assert all(isinstance(it, AgentFaultError) and limit in str(it) for it in incidents)
    assert (await workspace.run(GRADING)).stdout == b"3\n"
    assert (await workspace.incidents())[0] is incidents[0]


def use_as_machine(cgroup, controller, monkeypatch):
    def cgroups(name):
        return [cgroup] if name == controller else own_cgroups(name)

    monkeypatch.setattr("hud.sandbox.cgroups.own_cgroups", cgroups)
    monkeypatch.setattr("hud.environment.workspace.limits.machine.own_cgroups", cgroups)


def cgroups_of(text):
    name = text.split("hud-workspace-")[1].split()[0]
    return [own_cgroups(it)[0] / f"hud-workspace-{name}" for it in ("memory", "pids")]


@pytest.mark.parametrize("option", ["memory_mb", "disk_mb", "processes"])
@pytest.mark.parametrize("value", [0, -1, 1.5, True, "1G"])
def test_a_limit_is_a_positive_whole_number(option, value):
    with pytest.raises(ValueError, match=f"{option} must be"):
        Workspace(**{option: value})


async def test_a_memory_hog_is_killed_and_other_processes_live_on(means):
    async with running(memory_mb=64) as workspace:
        await workspace.run(f"{(server := Sleeper())} &")
        assert (await workspace.run(f"exec {hold(128)}", max_wait=30)).returncode == -signal.SIGKILL
        await assert_passed(workspace, "memory_mb=64")
        assert server.count() == 1


async def test_memory_that_many_small_processes_hold_is_freed_for_the_grader(isolated_means):
    async with running(memory_mb=64) as workspace:
        await workspace.run(f"for i in $(seq 24); do {hold(4)} & done; wait", max_wait=30)
        await assert_passed(workspace, "memory_mb=64")
        assert (await workspace.run(hold(24, "exit"))).returncode == 0


async def test_dev_shm_counts_as_memory_and_is_emptied_for_the_grader(isolated_means):
    async with running(memory_mb=48) as workspace:
        await workspace.run(write_mb(96, "/dev/shm/big"))
        await assert_passed(workspace, "memory_mb=48")
        assert (await workspace.run(hold(24, "exit"))).returncode == 0


async def test_files_on_a_tmpfs_that_use_up_the_memory_stay_for_the_grader(small_disk):
    require_cgroups()
    async with running(memory_mb=16) as workspace:
        await workspace.run(write_mb(24, "big"))
        await assert_passed(workspace, "memory_mb=16")
        assert (workspace.root / "big").stat().st_size > 8 << 20


async def test_shared_pages_and_cached_files_are_not_held_against_it(isolated_means):
    async with running(memory_mb=64) as workspace:
        forks = hold(24, "fork; fork; fork; open F, q(>>ready); print F 1; close F; sleep 600")
        await workspace.run(f"{write_mb(96, 'big')}; : > ready; {forks} &")
        await eventually(lambda: (workspace.root / "ready").stat().st_size == 8)
        assert not await workspace.incidents()


async def test_a_fork_bomb_is_ended(means):
    async with running(processes=24) as workspace:
        await workspace.run(BOMB.format(sleeper=(sleeper := Sleeper())))
        await assert_passed(workspace, "processes=24")
        assert not sleeper.count()


async def test_threads_count_as_processes(isolated_means):
    threads = "perl -Mthreads -e 'threads->create(sub { sleep 600 }) for 1..16; sleep 600'"
    async with running(processes=8) as workspace:
        assert not (await workspace.run(threads, max_wait=30)).timed_out
        await assert_passed(workspace, "processes=8")


async def test_the_guest_takes_none_of_the_processes(means):
    async with running(processes=3) as workspace:
        await workspace.run(f"{(sleeper := Sleeper())} & {sleeper} &")
        await eventually(lambda: sleeper.count() == 2)
        assert (await workspace.run("true")).returncode == 0
        assert not await workspace.incidents()


async def test_a_writer_is_stopped_and_its_files_stay(means):
    async with running(disk_mb=8) as workspace:
        result = await workspace.run(f"echo 42 > answer; {write_mb(16, 'big')}; sleep 600", max_wait=30)
        assert result.returncode == -signal.SIGKILL
        await assert_passed(workspace, "disk_mb=8")
        assert (await workspace.run("cat answer")).stdout == b"42\n"


@pytest.mark.parametrize(
    "command",
    [
        "; ".join(write_mb(3, f"{folder}/big") for folder in (".", "~", "/tmp")),
        write_mb(16, "/dev/shm/big"),
        write_mb(16, "/dev/big"),
        "exec 3> big; rm big; head -c 16M /dev/zero >&3; sleep 600 &",
        f"perl -e 'mkdir q(deep) and chdir q(deep) for 1..1100; exec q({write_mb(16, 'big')})'",
        f"mkdir shut; exec 3> shut/big; chmod 000 shut; {write_mb(16, '/dev/fd/3')}",
    ],
    ids=["spread", "shm", "dev", "deleted", "deep", "unreadable"],
)
async def test_no_place_hides_a_file(command):
    async with running(disk_mb=8) as workspace:
        await workspace.run(command)
        await assert_passed(workspace, "disk_mb=8")


@pytest.mark.parametrize("given_as", ["root", "seed"])
async def test_only_the_space_that_it_adds_counts(tmp_path, given_as):
    (folder := tmp_path / "given").mkdir()
    (folder / "data").write_bytes(b"x" * (16 << 20))
    async with running(**{given_as: folder}, disk_mb=8) as workspace:
        honest = f"truncate -s 9G sparse; echo >> data; {write_mb(5, 'a')}; ln a b; ln -s /usr c"
        assert (await workspace.run(honest)).returncode == 0
        assert not await workspace.incidents()
        await workspace.run(write_mb(5, "more"))
        await assert_passed(workspace, "disk_mb=8")


async def test_an_agent_may_tidy_up_but_loses_its_shell_if_it_goes_on_writing():
    async with served(disk_mb=4) as (workspace, shell):
        await shell.run(write_mb(8, "a"))
        await shell.run("rm a", check=True)
        await shell.run(write_mb(8, "b"))
        await shell.run("true", check=True)
        await shell.run(write_mb(8, "c"))
        refused = await shell.run("true")
        assert refused.returncode == 126 and "disk_mb=4" in refused.stderr
        await assert_passed(workspace, "disk_mb=4")
        await workspace.run("rm b c")
        await shell.run("true", check=True)


@pytest.mark.parametrize("ending", ["await asyncio.sleep(600)", "time.sleep(600)", "os._exit(1)", "exit(1)"])
async def test_a_grader_that_hangs_or_exits_after_a_limit_gives_0(ending, write):
    source = f"""
        import asyncio, os, time
        from hud import Environment

        env = Environment("limited")
        env.workspace(disk_mb=4)

        @env.template()
        async def fill():
            yield "Fill it."
            {ending}
    """

    async def agent(run):
        await (await run.client.open("shell")).run(write_mb(8, "big"))

    job = await Task(env="limited", id="fill").run(
        agent, SubprocessRuntime(write("env.py", source)), grade_timeout=3
    )
    assert (job.runs[0].reward, job.runs[0].error.fault) == (0, "agent")
    assert "disk_mb=4" in job.runs[0].error.message


async def test_a_twin_has_the_same_limits():
    twin = twin_of(original := Workspace(disk_mb=4), replace(settings_of(original), name="twin"))
    async with twin.running():
        await twin.run(write_mb(8, "big"))
        await assert_passed(twin, "disk_mb=4")


@pytest.mark.parametrize("limit", ["auto", None])
async def test_honest_work_is_neither_stopped_nor_warned_about(isolated_means, caplog, limit):
    async with running(memory_mb=limit, disk_mb=limit, processes=limit) as workspace:
        work = f"for i in $(seq 40); do sleep 600 & done; {write_mb(32, 'a')} && {hold(96, 'exit')}"
        assert (await workspace.run(work)).returncode == 0
        assert not await workspace.incidents() and not caplog.records


async def test_it_says_once_that_the_kernel_keeps_no_limit(monkeypatch, tmp_path, caplog):
    use_means("bwrap", monkeypatch, tmp_path)
    async with running(memory_mb=64), running(name="other", processes=64):
        assert ["not enforced by the kernel" in it.message for it in caplog.records] == [True]


@pytest.mark.parametrize("limit", ["auto", None, 1000])
@pytest.mark.parametrize("fill", [write_mb(64, "big"), "seq 3000 | xargs touch"], ids=["blocks", "inodes"])
async def test_a_full_disk_is_the_hogs_fault_and_no_neighbours(small_disk, fill, limit):
    async with running(disk_mb=limit) as hog, running() as neighbour:
        await neighbour.run(write_mb(1, "own"))
        await hog.run(fill)
        assert await faults(hog) == {"agent"}
        # The hog may have been stopped just short of the end.
        await hog.run(
            f"{write_mb(64, 'rest')}; seq 3000 | xargs touch" if "seq" in fill else write_mb(64, "rest")
        )
        assert await faults(neighbour) == {"infrastructure"}
        assert await faults(hog) == {"agent"}


async def test_a_workspace_that_takes_the_last_of_a_disk_that_others_filled_is_no_hog(small_disk):
    async with running() as first:
        await first.run(write_mb(20, "big"))
        async with running() as late:
            await late.run(write_mb(16, "big"))
            assert await faults(late) == {"infrastructure"}


async def test_each_task_that_meets_a_full_disk_has_an_incident_of_its_own(small_disk):
    async with running() as workspace:
        subprocess.run(write_mb(64, small_disk / "other"), shell=True, capture_output=True)
        earlier = await workspace.incidents()
        assert earlier and await workspace.incidents() == earlier
        await workspace.run("echo 42 > answer")
        assert len(await workspace.incidents()) > len(earlier)


JOBS = """
    from hud import Environment

    env = Environment(name="e")
    workspace = env.workspace()

    @env.template()
    async def job(who: str):
        yield who
        yield (await workspace.run("cat answer")).stdout == b"42\\n"
"""


async def test_a_hog_is_graded_and_its_neighbour_is_never_given_0(small_disk, write):
    is_ready, is_full, is_done = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def agent(run):
        shell = await run.client.open("shell")
        if run.prompt_text == "hog":
            await is_ready.wait()
            await shell.run(f"echo 42 > answer; {write_mb(64, 'big')}")
            is_full.set()
            await is_done.wait()
        else:
            is_ready.set()
            await is_full.wait()
            await shell.run("echo 42 > answer")
            is_done.set()

    tasks = Taskset("t", [Task(env="e", id="job", args={"who": who}) for who in ("hog", "good")])
    hog, good = (await tasks.run(agent, SubprocessRuntime(write("env.py", JOBS)), rollout_timeout=60)).runs
    assert hog.reward == 1 and hog.error.fault == "agent" and "disk_mb" in hog.error.message
    assert good.reward == 1 or good.error.fault == "infrastructure"


async def test_a_limit_that_the_template_passes_is_the_authors_error():
    env = Environment()
    workspace = env.workspace(disk_mb=4)

    @env.template()
    async def job():
        (workspace.root / "big").write_bytes(b"x" * (8 << 20))
        yield "Do nothing."
        yield 1

    async def agent(run):
        pass

    (run,) = (await Taskset("t", [job()]).run(agent, LocalRuntime(env))).runs
    assert run.reward is None and run.error.fault == "environment" and "disk_mb=4" in run.error.message


SERVER = """
import asyncio, sys
from hud.environment import Workspace

async def main():
    async with (workspace := Workspace()).running():
        result = await workspace.run("sleep 600 & cat /proc/self/cgroup")
        print(*result.stdout.decode().split(), flush=True)
        sys.stdin.read()

asyncio.run(main())
"""


@contextlib.contextmanager
def server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SERVER], text=True, **pipes) as process:
        yield process, cgroups_of(process.stdout.readline())


@pytest.mark.parametrize("is_killed", [False, True])
async def test_its_cgroups_are_removed(is_killed):
    require_cgroups()
    with server() as (process, cgroups):
        assert all(it.is_dir() for it in cgroups)
        if is_killed:
            process.kill()
    await eventually(lambda: not any(it.exists() for it in cgroups))


@pytest.mark.parametrize(("held_by_others", "fault"), [(0, "agent"), (104, "infrastructure")])
async def test_a_kill_by_the_machine_is_the_fault_of_the_hog_alone(monkeypatch, held_by_others, fault):
    """A cgroup of 128 MB stands for the machine."""
    require_cgroups()
    machine = own_cgroups("memory")[0] / f"hud-test-{os.getpid()}"
    machine.mkdir()
    try:
        (machine / "memory.limit_in_bytes").write_text("128M")
        use_as_machine(machine, "memory", monkeypatch)
        async with running(memory_mb=1000) as other, running(memory_mb=1000) as workspace, running() as idle:
            for index in range(held_by_others // 52):
                await other.run(write_mb(52, f"/dev/shm/{index}"))
            grow = hold(
                12 if held_by_others else 80,
                "open F, q(>ready); select(undef, undef, undef, .01) until -e q(go); $x x= 16",
            )
            growing = asyncio.create_task(workspace.run(f"exec {grow}"))
            await eventually((workspace.root / "ready").exists)
            assert not await workspace.incidents()
            (workspace.root / "go").touch()
            assert (await growing).returncode == -signal.SIGKILL
            assert await faults(workspace) == {fault}
            assert not await idle.incidents()
    finally:
        machine.rmdir()


@pytest.mark.parametrize(("has_neighbour", "fault"), [(False, "agent"), (True, "infrastructure")])
async def test_with_no_cgroup_a_kill_in_its_container_is_its_own_only_if_it_is_alone(
    monkeypatch, tmp_path, has_neighbour, fault
):
    """Plain files stand for the container's cgroup."""
    (container := tmp_path / "container").mkdir()
    (container / "memory.max").write_text(str(512 << 20))
    (container / "memory.events").write_text("oom_kill 3")
    monkeypatch.setattr("hud.sandbox.cgroups._ROOT", container)
    monkeypatch.setattr("hud.environment.workspace.limits.machine.own_cgroups", lambda _: [container])
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    async with running() as workspace, running() if has_neighbour else contextlib.nullcontext():
        await workspace.run("sleep 600 &")
        assert not await workspace.incidents()
        (container / "memory.events").write_text("oom_kill 4")
        assert await faults(workspace) == {fault}


async def test_a_fork_bomb_that_uses_up_the_machine_is_the_agents_even_with_no_limit(monkeypatch):
    """A cgroup of 32 processes stands for the machine."""
    require_cgroups()
    (machine := own_cgroups("pids")[0] / f"hud-test-{os.getpid()}").mkdir()
    try:
        (machine / "pids.max").write_text("32")
        use_as_machine(machine, "pids", monkeypatch)
        async with running(processes=None) as workspace:
            await workspace.run(BOMB.format(sleeper=Sleeper()))
            await assert_passed(workspace, "processes=None")
    finally:
        machine.rmdir()
