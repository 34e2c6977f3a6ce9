"""The shell, the editor and OpenAI's patches, on a real workspace."""

import asyncio
import base64

import pytest

from hud import Environment
from hud.agents import FakeAgent
from hud.agents.fake import call
from hud.agents.tools.patch import new_file, patched
from hud.agents.tools.tool import ToolError
from tests.agents.providers import CLAUDE, OPENAI, asking, image_block, play, results, tool_steps
from tests.capabilities.workspaces import Sleeper, descendants
from tests.support.models import Call
from tests.support.waiting import eventually


@pytest.fixture
def task(tmp_path):
    env = Environment("shell")
    env.workspace(tmp_path)
    return asking(env)


def bash(command):
    return call("bash", command=command)


def edit(command, path, **fields):
    return call("edit", command=command, path=path, **fields)


async def test_the_folder_variables_and_functions_carry_over_until_a_restart(task):
    script = [
        bash('mkdir "it\'s here"; cd it*; export WORD="two\nlines"; greet() { echo hi; }'),
        bash("set -ex; exit 3"),
        bash("exec >log 2>&1; if then"),
        bash("exec >log 2>&1; echo logged"),
        bash('basename "$PWD"; echo "$WORD"; greet; cat log'),
        call("bash", restart=True),
        bash("ls; echo ${WORD-unset}"),
    ]
    first, exited, broken, logged, remembered, _, fresh = results(await play(FakeAgent([script]), task))
    assert (first, logged) == ("(no output)", "(no output)")
    assert exited.endswith("Exit code 3") and broken.endswith("Exit code 2")
    assert remembered == "it's here\ntwo\nlines\nhi\nlogged"
    assert fresh == "it's here\nunset"


async def test_odd_commands_neither_hang_nor_break_the_shell(task):
    sleeper = Sleeper()
    script = [
        bash(f"{sleeper} &"),
        bash("cat; printf '\\xff\\xfe'"),
        bash(f"printf {'x' * 300_000} | wc -c"),
        bash("yes | head -c 20000000; cd /tmp"),
        bash("pwd"),
        bash("echo \0"),
        bash("echo \ud83d"),
        bash("kill -9 $$"),
        call("bash"),
    ]
    background, binary, long, flood, folder, *mistakes = results(await play(FakeAgent([script]), task))
    assert (background, binary, long, folder) == ("(no output)", "\ufffd\ufffd", "300000", "/tmp")
    assert len(flood) < 30_100 and "truncated" in flood
    for mistake, word in zip(mistakes, ["NUL", "surrogate", "Exit code 137", "needs `command`"], strict=True):
        assert word in mistake


async def test_a_command_that_runs_out_of_time_gives_its_output_so_far(task):
    agent = FakeAgent([bash("echo begun; sleep 600"), bash("echo next")], tool_timeout_seconds=2)
    late, following = results(await play(agent, task))
    assert late.startswith("begun\nThe command was killed after 2 s")
    assert following == "next"


async def test_a_call_that_the_time_limit_interrupts_is_in_the_trace(task):
    run = await play(FakeAgent([["done", bash("sleep 600")]], timeout_seconds=1), task)
    assert (run.reward, run.trace.stop_reason) == (1, "timeout")
    assert [(step.call.name, step.result) for step in tool_steps(run)] == [("bash", None)]


async def test_a_shell_that_dies_is_not_the_models_failure(task):
    sleeper = Sleeper()
    playing = asyncio.create_task(play(FakeAgent([bash(str(sleeper)), "done"]), task))
    await eventually(sleeper.count)
    descendants(lambda argv: argv == ["hud-guest", "keep"])[0].kill()
    run = await playing
    assert run.reward is None
    assert run.error.fault != "agent"


async def test_editing_changes_only_what_was_asked(task, tmp_path):
    (tmp_path / "old.txt").write_bytes(b"caf\xe9\r\none\r\ntwo\r\n")
    script = [
        edit("create", "-new/a b.txt", file_text="one\nthree"),
        edit("insert", "-new/a b.txt", insert_line=1, insert_text="two"),
        edit("insert", "-new/a b.txt", insert_line=3, insert_text="four\n"),
        edit("str_replace", "old.txt", old_str="one\ntwo", new_str="1\n2"),
        edit("view", "-new/a b.txt", view_range=[2, 3]),
        edit("view", "."),
    ]
    *_, lines, listing = results(await play(FakeAgent([script]), task))
    assert (tmp_path / "-new/a b.txt").read_text() == "one\ntwo\nthree\nfour\n"
    assert (tmp_path / "old.txt").read_bytes() == b"caf\xe9\r\n1\r\n2\r\n"
    assert lines == "     2\ttwo\n     3\tthree"
    assert listing.splitlines() == ["./", "./-new", "./-new/a b.txt", "./old.txt"]


async def test_an_edit_that_cannot_be_made_says_why(task, tmp_path):
    (tmp_path / "a.txt").write_text("same\nsame\n")
    (tmp_path / "data").write_bytes(b"\0\1")
    (tmp_path / "false.png").write_text("no image")
    mistakes = {
        "lines 1 and 2": edit("str_replace", "a.txt", old_str="same", new_str=""),
        "not in the file": edit("str_replace", "a.txt", old_str="other"),
        "from 0 to 2": edit("insert", "a.txt", insert_line=3, insert_text="x"),
        "2 lines": edit("view", "a.txt", view_range=[5, 6]),
        "No such file": edit("view", "missing"),
        "not a text file": edit("view", "data"),
        "can't be shown": edit("view", "false.png"),
        "over 16 MiB": edit("view", "/dev/zero"),
        "not a path": edit("view", ""),
        "needs `file_text`": edit("create", "a.txt"),
        "command: Input should be": edit("delete", "a.txt"),
    }
    run = await play(FakeAgent([list(mistakes.values())]), task)
    assert [word for word, result in zip(mistakes, results(run), strict=True) if word not in result] == []
    assert all(step.result.isError for step in tool_steps(run))
    assert (tmp_path / "a.txt").read_text() == "same\nsame\n"


async def test_an_image_file_is_shown(task, tmp_path):
    (tmp_path / "plot.png").write_bytes(base64.b64decode(image_block((30, 20))["data"]))
    view = Call("str_replace_based_edit_tool", {"command": "view", "path": "plot.png"})
    _, requests = await CLAUDE.play([view, "done"], task)
    assert [image.size for image in requests[1].images] == [(30, 20)]


async def test_openais_shell_and_patches_answer_in_their_own_form(task, tmp_path):
    (tmp_path / "old").touch()
    calls = [
        Call("apply_patch", {"type": "create_file", "path": "src/new", "diff": "+one\n+\n+two"}),
        Call("apply_patch", {"type": "delete_file", "path": "old"}),
        Call("apply_patch", {"type": "update_file", "path": "src/new", "diff": "@@\n-three\n+3"}),
        Call("shell", {"commands": ["ls; cat src/new", "echo no >&2; exit 4"]}),
        Call("shell", {"commands": ["sleep 600"], "timeout_ms": 100}),
    ]
    _, requests = await OPENAI.play([calls, "done"], task)
    *patches, commands, late = requests[1].body["input"][-5:]
    assert [patch["status"] for patch in patches] == ["completed", "completed", "failed"]
    assert commands["output"] == [
        {"stdout": "src\none\n\ntwo\n", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}},
        {"stdout": "", "stderr": "no\n", "outcome": {"type": "exit", "exit_code": 4}},
    ]
    assert late["output"][0]["outcome"] == {"type": "timeout"}


@pytest.mark.parametrize("config", [{"model": "gpt-4.1"}, {"native_tools": False}])
async def test_without_native_tools_a_model_gets_functions(task, config):
    run, requests = await OPENAI.play([Call("bash", {"command": "echo hi"}), "done"], task, **config)
    assert (list(requests[0].tools), results(run)) == (["bash", "edit"], ["hi"])


@pytest.mark.parametrize(
    ("text", "diff", "expected"),
    [
        ("a\nb\nc\n", "@@\n a\n-b\n+B\n c\n", "a\nB\nc\n"),
        ("f:\n x\ng:\n x\n", "@@ g:\n- x\n+ y", "f:\n x\ng:\n y\n"),
        ("f:\n x\ng:\n x\n", "@@ g:\n g:\n- x\n+ y", "f:\n x\ng:\n y\n"),
        ("x\nm\nx\n", "-x\n+1\n@@\n-x\n+2", "1\nm\n2\n"),
        ("x\nm\nx\n", "@@\n-x\n+2\n*** End of File", "x\nm\n2\n"),
        ("  a  \nb", " a\n+new", "  a  \nnew\nb"),
        ("a\n\nb\n", " a\n\n-b", "a\n\n"),
        ("a\r\nb\r\n", " a\n+new\n b", "a\r\nnew\r\nb\r\n"),
        ("a\nb\n", "@@ a\n+new", "a\nnew\nb\n"),
        ("", "+first", "first\n"),
    ],
)
def test_a_patch_is_placed_by_its_context(text, diff, expected):
    assert patched(text, diff) == expected


def test_a_malformed_patch_is_refused():
    for attempt in (lambda: patched("a\n", "a"), lambda: patched("a\n", ""), lambda: new_file("-a")):
        with pytest.raises(ToolError):
            attempt()
