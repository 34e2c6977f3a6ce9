"""The folder that a grader's command starts in."""

import pytest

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


async def test_a_commands_own_126_is_only_its_exit_code(caplog):
    async with served() as (workspace, _):
        assert (await workspace.run("exit 126", cwd="/usr")).returncode == 126
    assert not complaints(caplog)
