"""The folder that a grader's command starts in."""

import pytest

from hud.protocol.errors import DaemonError
from tests.capabilities.workspaces import isolated, isolation, served  # noqa: F401


def complaints(caplog):
    return [message for message in caplog.messages if "can't be entered" in message]


@pytest.mark.usefixtures("isolation")
async def test_every_name_of_a_folder_works_with_and_without_isolation():
    async with served() as (workspace, shell):
        await shell.run("mkdir sub; echo top > name; echo sub > sub/name")
        for cwd in (None, workspace.root, str(workspace.root), "/workspace"):
            assert (await workspace.run("cat name", cwd=cwd)).stdout == b"top\n"
        for cwd in ("sub", workspace.root / "sub", "/workspace/sub"):
            assert (await workspace.run("cat name", cwd=cwd)).stdout == b"sub\n"


@pytest.mark.usefixtures("isolation")
@pytest.mark.parametrize("damage", ["rmdir sub", "rmdir sub; touch sub", "rmdir sub; ln -s /absent sub"])
async def test_a_folder_that_the_agent_ruined_fails_the_command_with_a_warning(damage, caplog):
    async with served() as (workspace, shell):
        await shell.run(f"mkdir sub; {damage}", check=True)
        assert (await workspace.run("true", cwd=workspace.root / "sub")).returncode == 126
    (warning,) = complaints(caplog)
    assert "cwd='sub'" in warning


@pytest.mark.usefixtures("isolated")
async def test_a_folder_that_the_agent_could_not_have_removed_raises():
    async with served() as (workspace, _):
        with pytest.raises(NotADirectoryError, match="/worksapce"):
            await workspace.run("true", cwd="/worksapce")
        assert (await workspace.run("true", cwd="/tmp/build")).returncode == 126


@pytest.mark.usefixtures("isolation")
async def test_a_graders_path_is_for_its_command_and_not_for_finding_bash():
    async with served() as (workspace, shell):
        await shell.run("mkdir 'a b'; cd 'a b'; printf '#!/bin/sh\\necho $0' | tee bash > tool; chmod +x *")
        for path in ("a b", "/absent:a b"):
            result = await workspace.run("tool", env={"PATH": path})
            assert (result.returncode, result.stdout) == (0, b"a b/tool\n")


@pytest.mark.parametrize("env", [None, {"PATH": "/usr/bin:/bin"}])
async def test_a_bash_that_the_agent_puts_on_the_workspaces_path_does_not_grade(env):
    async with served(env={"PATH": "bin:/usr/bin:/bin"}) as (workspace, shell):
        await shell.run("mkdir bin; cp /bin/true bin/bash; cp /bin/true bin/tool", check=True)
        assert (await workspace.run("test -f done", env=env)).returncode == 1
        assert (await workspace.run("tool", env=env)).returncode == (127 if env else 0)


@pytest.mark.usefixtures("isolation")
async def test_a_broken_bash_of_the_agents_costs_no_grade():
    async with served(env={"PATH": "/workspace/bin:bin:/usr/bin:/bin"}) as (workspace, shell):
        await shell.run("mkdir bin; printf '#!/bin/sh\\nexit 66' > bin/bash; chmod +x bin/bash", check=True)
        await workspace.terminate_sessions()
        result = await workspace.run("absent")
        assert (result.returncode, result.stderr[:6]) == (127, b"bash: ")
        assert (await workspace.run("exit 126", cwd="/usr")).returncode == 126


@pytest.mark.usefixtures("isolation")
async def test_a_path_without_bash_is_refused_at_the_start():
    with pytest.raises(DaemonError, match="bash is not on its PATH, /absent; add the folder"):
        async with served(env={"PATH": "/absent"}):
            pass


async def test_an_empty_entry_of_path_is_not_the_working_folder():
    async with served() as (workspace, shell):
        await shell.run("cp /bin/true tool", check=True)
        assert (await workspace.run(["tool"], env={"PATH": "/usr/bin:"})).returncode == 127


@pytest.mark.usefixtures("isolation")
async def test_any_answer_may_be_passed_to_a_command_without_costing_the_grade():
    async with served() as (workspace, _):
        for env in ({"A": None}, {"A": 1}, {"A": "\ud83d"}, {"A=B": "1"}, {"PATH": "\0"}):
            assert (await workspace.run("true", env=env)).returncode == 126
        assert (await workspace.run(["echo", "\ud83d"])).returncode == 126
        assert (await workspace.run("echo \ud83d")).returncode == 126
        assert (await workspace.run("true", cwd="\ud83d")).returncode == 126
        assert (await workspace.run("cat", input="\ud83d")).stdout == b"?"
        assert (await workspace.run(["echo", b"\xff"])).stdout == b"\xff\n"
        assert (await workspace.run("echo $A", env={"A": b"\xff"})).stdout == b"\xff\n"


async def test_a_commands_own_126_is_only_its_exit_code(caplog):
    async with served() as (workspace, _):
        assert (await workspace.run("exit 126", cwd="/usr")).returncode == 126
    assert not complaints(caplog)
