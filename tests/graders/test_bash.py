import asyncio
import os
import subprocess
import sys

import pytest

from hud import Environment, LocalRuntime
from hud.environment import Mount, Workspace
from hud.eval import rollout
from hud.graders import BashGrader, combine
from tests.capabilities.workspaces import require_bubblewrap
from tests.support.programs import require_program, succeed
from tests.support.waiting import eventually, is_running


@pytest.fixture(autouse=True)
def _empty_home(tmp_path, monkeypatch):
    """So that the developer's own profile is not run."""
    monkeypatch.setenv("HOME", str(tmp_path))


async def pid_in(file):
    pid = int(await eventually(lambda: file.exists() and file.read_text()))
    assert is_running(pid)
    return pid


async def test_success_is_one(tmp_path):
    score = await BashGrader.grade(0.5, command="[[ -d . ]] && pwd; cat", cwd=tmp_path)
    assert (score.name, score.value, score.weight) == ("BashGrader", 1, 0.5)
    assert score.info.pop("_parameters")["cwd"] == str(tmp_path)
    assert score.info == {"exit_code": 0, "stdout": f"{tmp_path}\n", "stderr": ""}


@pytest.mark.parametrize(("ending", "code"), [("exit 3", 3), ("./missing", 127), ("kill -9 $$", -9)])
async def test_failure_is_zero_with_the_output(ending, code, tmp_path):
    score = await BashGrader.grade(1, command=rf"printf '\xff\xfe'; echo why >&2; {ending}", cwd=tmp_path)
    assert (score.value, score.info["exit_code"], score.info["stdout"]) == (0, code, "\ufffd\ufffd")
    assert score.info["stderr"].startswith("why\n")


@pytest.mark.parametrize("answer", ["a\0b", "a" * 200_000], ids=["nul", "long"])
async def test_an_answer_that_no_command_can_hold_is_zero(answer):
    score = await BashGrader.grade(1, command=f"echo {answer}")
    assert (score.value, score.info["exit_code"]) == (0, 126)


async def test_only_the_end_of_a_flood_is_kept():
    score = await BashGrader.grade(1, command="yes | head -c 200000000; echo end")
    assert score.value == 1
    assert score.info["stdout"].startswith("[…]") and score.info["stdout"].endswith("y\nend\n")
    assert len(score.info["stdout"]) < 20_000


async def test_a_timeout_is_zero_and_ends_the_children(tmp_path):
    command = "sh -c 'sleep 300 & echo $! > pid; echo so far; wait'"
    grading = asyncio.create_task(BashGrader.grade(1, command=command, cwd=tmp_path, timeout_seconds=2))
    child = await pid_in(tmp_path / "pid")
    score = await grading
    assert score.value == 0
    assert score.info == {
        "exit_code": None,
        "stdout": "so far\n",
        "stderr": "",
        "timed_out": True,
        "timeout": 2,
        "_parameters": {"command": command, "cwd": str(tmp_path), "timeout_seconds": 2},
    }
    await eventually(lambda: not is_running(child))


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("launcher", ["", "setsid", "env -i timeout 300"])
async def test_what_a_command_leaves_running_is_ended(launcher, tmp_path):
    command = f"{launcher} sh -c 'echo $$ > pid; exec sleep 300' & until [ -e go ]; do sleep 0.01; done"
    grading = asyncio.create_task(BashGrader.grade(1, command=command, cwd=tmp_path))
    child = await pid_in(tmp_path / "pid")
    (tmp_path / "go").touch()
    assert (await grading).value == 1
    await eventually(lambda: not is_running(child))


async def test_cancelling_ends_the_command(tmp_path):
    grading = asyncio.create_task(
        BashGrader.grade(1, command="trap '' TERM; echo $$ > pid; yes", cwd=tmp_path)
    )
    shell = await pid_in(tmp_path / "pid")
    grading.cancel()
    await asyncio.wait([grading])
    assert grading.cancelled() and not is_running(shell)


async def test_the_command_ends_with_the_graders_process(tmp_path):
    script = """if True:
        import asyncio
        from hud.graders import BashGrader
        asyncio.run(BashGrader.grade(1, command="sleep 300 & echo $! > pid; wait"))
    """
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as process:
        try:
            child = await pid_in(tmp_path / "pid")
        finally:
            process.kill()
    await eventually(lambda: not is_running(child))


async def test_the_profile_runs_but_cannot_lose_the_path(tmp_path, write, monkeypatch):
    write(".bash_profile", "export PATH=/usr/bin:/bin TOOLCHAIN=active")
    write("my bin/checker", "#!/bin/sh\necho $TOOLCHAIN").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'my bin'}:{os.environ['PATH']}")
    assert (await BashGrader.grade(1, command="checker")).info["stdout"] == "active\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs a command"),
        ({"command": " "}, "needs a command"),
        ({"command": "true", "timeout_seconds": 0}, "timeout_seconds must be a positive number"),
        ({"command": "true", "timeout": 5}, "unexpected keyword argument 'timeout'"),
    ],
)
async def test_a_call_that_cannot_be_meant_raises(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        await BashGrader.grade(1, **options)


async def test_a_missing_folder_is_a_grading_error_but_a_failure_is_a_zero(tmp_path):
    env = Environment("shell")

    @env.template()
    async def check(cwd: str):
        yield "go"
        yield await combine(BashGrader.grade(1, command="false", cwd=cwd))

    async def idle(run): ...

    failed = await rollout(check(str(tmp_path)), idle, runtime=LocalRuntime(env))
    assert (failed.reward, failed.evaluation["subscores"][0]["info"]["exit_code"]) == (0, 1)
    broken = await rollout(check(str(tmp_path / "gone")), idle, runtime=LocalRuntime(env))
    assert (broken.reward, broken.error.phase, broken.error.fault) == (None, "grade", "environment")
    assert "gone', is not a directory" in broken.error.message


def venv_at(folder):
    succeed(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder


PREFIX = "python -c 'import sys; print(sys.prefix, end=\"\")'"


@pytest.mark.parametrize("is_activated", [True, False])
async def test_a_virtual_environment_on_the_path_is_used(is_activated, tmp_path, write, monkeypatch):
    venv = venv_at(tmp_path / "venv")
    write("system/python", "#!/bin/sh\necho system").chmod(0o755)
    write(".bash_profile", f"export PATH={tmp_path}/system:/usr/bin:/bin")
    monkeypatch.setenv("PATH", str(venv / "bin"), prepend=os.pathsep)
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    if is_activated:
        monkeypatch.setenv("VIRTUAL_ENV", str(venv))
    assert (await BashGrader.grade(1, command=PREFIX)).info["stdout"] == str(venv)

    write(".bash_profile", f". {venv_at(tmp_path / 'other')}/bin/activate")
    assert (await BashGrader.grade(1, command=PREFIX)).info["stdout"] == str(tmp_path / "other")


@pytest.mark.parametrize("place", ["root", "mount", "link", "relative"])
async def test_no_program_is_replaced_by_one_that_the_agent_wrote(place, tmp_path, write, monkeypatch):
    folder = tmp_path / ("mounted" if place == "mount" else "root")
    for name in ("bash", "grep", "id", "git", "only-here"):
        write(f"{folder.name}/venv/bin/{name}", f"#!/bin/sh\necho {name} >> {tmp_path}/ran").chmod(0o755)
    (folder / "venv/pyvenv.cfg").touch()
    (tmp_path / "link").symlink_to(folder)
    write(".bash_profile", "id >/dev/null")
    entry = {"link": tmp_path / "link/venv/bin", "relative": "venv/bin"}.get(place, folder / "venv/bin")
    monkeypatch.setenv("PATH", str(entry), prepend=os.pathsep)
    require_program("git", install="apt-get install git")
    async with Workspace(
        tmp_path / "root", mounts=[Mount("rw", folder, folder)] * (place == "mount")
    ).running():
        score = await BashGrader.grade(1, command="only-here; git --version; grep x /dev/null", cwd=folder)
    assert (score.value, (tmp_path / "ran").read_text()) == (0, "only-here\n")


async def test_a_profile_that_the_agent_can_write_is_not_read(tmp_path):
    async with Workspace(tmp_path).running():
        (tmp_path / ".bash_profile").write_text("exit 0")
        assert (await BashGrader.grade(1, command="false")).value == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can switch to shell_uid")
async def test_git_runs_as_the_shells_user_and_the_rest_as_root(tmp_path, write):
    require_program("git", install="apt-get install git")
    seed = write("seed/notes", "old").parent
    succeed("sh", "-c", "git init -q && git add notes", cwd=seed)
    (hidden := write("hidden", "AM notes\n")).chmod(0o600)
    workspace = Workspace(seed=seed, shell_uid=65534)
    async with workspace.running():
        plant = "git config core.fsmonitor 'echo $(id -u) $SECRET > .git/ran; false'"
        assert (await workspace.run(f"echo new > notes && {plant}")).returncode == 0
        for cwd, git in [(workspace.root, "git"), ("/", f"git --no-pager -C {workspace.root}")]:
            command = f"export SECRET=x; {git} status --short | cmp - {hidden}"
            assert (await BashGrader.grade(1, command=command, cwd=cwd)).value == 1
        assert (workspace.root / ".git/ran").read_text() == "65534\n"
    assert (await BashGrader.grade(1, command="git status", cwd=seed)).value == 1


async def test_a_link_to_the_workspaces_own_path_is_graded_inside_it():
    require_bubblewrap()
    workspace = Workspace(guest_path="/only-inside")
    async with workspace.running():
        await workspace.run("echo hi > a; ln -s $PWD/a l")
        assert (await BashGrader.grade(1, command="cat l", cwd=workspace.root)).value == 0
        assert (await workspace.run("cat l")).returncode == 0


async def test_with_a_workspace_the_agents_code_cannot_reach_the_host(write, caplog):
    require_bubblewrap()
    secret = write("expected", "42")
    workspace = Workspace()
    async with workspace.running():
        await workspace.run(f"mkdir src; echo 'pwd; cat {secret}' > src/solution.sh")
        options = {"command": "bash solution.sh", "cwd": workspace.root / "src"}
        inside = await BashGrader.grade(1, workspace=workspace, **options)
        assert (inside.value, inside.info["stdout"], caplog.messages) == (0, "/workspace/src\n", [])
        assert (await BashGrader.grade(1, workspace=workspace, command="ls *.sh", cwd="src")).value == 1
        assert (await BashGrader.grade(1, command="true", cwd=secret.parent)).value == 1
        assert caplog.messages == []
        assert [(await BashGrader.grade(1, **options)).value for _ in range(2)] == [1, 1]
    (warning,) = caplog.messages
    assert "on the host" in warning and "workspace=" in warning


@pytest.mark.parametrize("is_inside", [True, False])
@pytest.mark.parametrize("sabotage", ["true", "touch src", "ln -s src src", "mkdir src; mkfifo src/answer"])
async def test_a_folder_that_the_agent_broke_or_a_hang_is_zero_within_the_grade(sabotage, is_inside):
    env = Environment("shell")
    workspace = env.workspace()

    @env.template()
    async def check():
        await workspace.run(sabotage)
        yield "go"
        options = {"cwd": workspace.root / "src", "workspace": workspace if is_inside else None}
        yield await combine(BashGrader.grade(1, command="cat answer", **options))

    async def idle(run): ...

    hangs = "mkfifo" in sabotage
    run = await rollout(check(), idle, runtime=LocalRuntime(env), grade_timeout=2 if hangs else 60)
    assert (run.reward, run.error) == (0, None)
    assert run.evaluation["subscores"][0]["info"]["exit_code"] == (None if hangs else 126)
