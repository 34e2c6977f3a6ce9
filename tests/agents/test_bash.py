"""The bash tool is one long-lived shell, which is replaced when it ends."""

import asyncio
import os
import shutil

import pytest

from hud import Environment, LocalRuntime
from hud.agents import FakeAgent
from hud.agents.fake import call
from hud.graders import BashGrader
from tests.agents.providers import OPENAI, asking, play, results
from tests.capabilities.workspaces import Sleeper, isolation, served  # noqa: F401
from tests.support.models import Call
from tests.support.waiting import eventually

RESTARTED = "was restarted with the folder and variables"


def shell_task(**options):
    env = Environment("shell")
    env.workspace(**options)
    return asking(env)


async def outputs(*commands, task=None, **config):
    agent = FakeAgent([[call("bash", command=command) for command in commands]], **config)
    return results(await play(agent, task or shell_task()))


async def test_its_state_is_whatever_bashs_is():
    sleeper = Sleeper()
    *_, status, state = await outputs(
        f"plain=1; list=(a 'b c'); alias hi='echo hello'; exec 3>three; pushd /tmp; {sleeper} & first=$$",
        "(exit 7)",
        "echo $?",
        'echo $plain "${list[1]}" $((first == $$)); hi; popd >/dev/null; echo 3 >&3; cat three'
        "; jobs -p | wc -l",
    )
    assert (status, state) == ("7", "1 b c 1\nhello\n3\n1")


async def test_a_virtual_environment_can_be_left_in_a_later_call():
    activate = "old=$PATH; PATH=/v/bin:$PATH; export VENV=/v; deactivate() { PATH=$old; unset VENV; }"
    *_, last = await outputs(activate, "deactivate", "echo ${PATH%%:*} ${VENV-gone}")
    assert last == "/usr/local/sbin gone"


async def test_the_models_exit_trap_does_not_run_when_its_turn_ends():
    env = Environment("shell")
    workspace = env.workspace()

    @env.template()
    async def keep():
        yield "Make a file."
        yield (workspace.root / "work").exists()

    agent = FakeAgent([[call("bash", command="touch work; trap 'rm work' EXIT")]])
    assert (await keep().run(agent)).reward == 1


@pytest.mark.parametrize("options", ["", "set -E;", "set -Eeuo pipefail;"])
async def test_an_err_trap_runs_only_when_it_would_in_bash(options):
    *_, before, failed, after = await outputs(
        f"{options} trap 'echo trapped >> log' ERR; : > log; test -f absent && echo there",
        "cat log",
        "false; echo next",
        "cat log",
    )
    assert (before, failed, after) == ("(no output)", "next", "trapped")


async def test_a_new_shell_has_the_old_ones_stack_of_folders_and_raised_limits():
    changes = "cd /usr; pushd /etc; pushd /tmp; ulimit -Ss 60000; ulimit -Sn 300; exit"
    first, _, after = await outputs(
        "ulimit -Sn", changes, "dirs; ulimit -Ss; ulimit -Sn; type -t hud_raise || :"
    )
    assert after.split("\n") == ["/tmp /etc /usr", "60000", first]


STATE = (
    "cd /tmp; plain='it'\\''s\n\xe9'; export KEPT=1; unset LANG; declare -A map=([k]=v)"
    "; alias hi='echo hello'; umask 077; set -o pipefail; shopt -s extglob\n"
    "kind() { case $1 in @(a|b)) echo letter;; esac; }\n"
)
SHOW = 'echo "$PWD $plain" ${LANG-gone} ${map[k]} $(umask); printenv KEPT; hi; kind a; false | true; echo $?'


@pytest.mark.parametrize(
    ("commands", "ending"),
    [
        ([f"{STATE}exit"], "that it had."),
        ([f"{STATE}exec >log 2>&1; exit 3"], "Exit code 3"),
        ([f"{STATE}set -e; false; echo unreached"], "Exit code 1"),
        ([f"{STATE}set -u; echo $undefined"], "Exit code 1"),
        ([f"{STATE}sleep 600; touch /tmp/unreached"], "that it had."),
        ([f"{STATE}while :; do :; done"], "that it had."),
        ([f"{STATE}trap : INT TERM; sleep 600; touch /tmp/unreached"], "that it had."),
        ([STATE, "kill -9 $$"], "Exit code 137"),
        ([STATE, "cd /; exec true"], "that it had before this command."),
        ([STATE, "trap 'echo bye' EXIT; cd /; exit"], "that it had before this command."),
    ],
    ids=["exit", "redirected", "errexit", "nounset", "timeout", "loop", "trapped", "killed", "exec", "trap"],
)
async def test_a_shell_that_ends_is_replaced_with_its_state_and_the_model_is_told(commands, ending):
    leftovers = "cat /tmp/log /tmp/unreached 2>/dev/null | wc -c; ls /tmp | grep -c unreached"
    *_, ended, state, left = await outputs(*commands, SHOW, leftovers, tool_timeout_seconds=3)
    assert RESTARTED in ended and ended.endswith(ending) and "unreached" not in ended
    assert state == "/tmp it's\n\xe9 gone v 0077\n1\nhello\nletter\n1"
    assert left.startswith("0\n0")


async def test_set_e_lasts_for_one_call():
    assert await outputs("set -e", "false; echo on") == ["(no output)", "on"]


async def test_a_shell_that_ended_between_two_calls_is_replaced():
    sleeper = Sleeper()

    async def once_it_has_gone(run):
        await (await run.client.open("shell")).run(
            "kill -9 $(cat pid); while [ -e /proc/$(cat pid) ]; do :; done"
        )
        await asyncio.sleep(0.3)  # Its exit status follows its last output.
        return call("bash", command="echo $x")

    script = [call("bash", command=f"x=1; echo $$ >pid; {sleeper} &"), once_it_has_gone]
    _, after = results(await play(FakeAgent(script), shell_task()))
    assert RESTARTED in after and after.endswith("\n1")


@pytest.mark.parametrize(
    "command",
    [
        "echo 'unclosed",
        'echo "$(unclosed',
        "cat <<END\nunclosed",
        "echo \\",
        "echo $((1/0))",
        "return; break; continue",
        "set -xv",
        "PATH=; IFS=e",
        "printf() { :; }; alias printf=: set=: eval=:",
        "exec <&- >&- 2>&-",
        "exec 9>lock 8>other",
        "read line",
        "trap -p; set; declare -f",
        "trap 'echo debug' DEBUG",
        "big=$(head -c 5000000 /dev/zero | tr '\\0' x)",
    ],
)
async def test_an_odd_command_leaves_the_same_shell(command):
    before, _, after = await outputs("echo $$", command, "echo $$", tool_timeout_seconds=20)
    assert after.replace("debug\n", "").removesuffix("\ndebug") == before


@pytest.mark.usefixtures("isolation")
@pytest.mark.parametrize("ending", ["exit", "timeout", "restart", "agent's timeout"])
async def test_earlier_background_processes_live_to_be_graded_and_a_killed_command_does_not(ending):
    server, pipeline, slow, env = Sleeper(), Sleeper(), Sleeper(), Environment("shell")
    env.workspace()

    @env.template()
    async def serve():
        yield "Start a server."
        await eventually(lambda: not slow.count())
        yield server.count() == pipeline.count() == 1

    last = {"exit": call("bash", command="exit"), "restart": call("bash", restart=True)}.get(
        ending, call("bash", command=f"(sh -c '{slow} & wait'; {slow}); {slow}")
    )
    limits = {"timeout_seconds": 3} if ending == "agent's timeout" else {"tool_timeout_seconds": 2}
    agent = FakeAgent([call("bash", command=f"{server} & true | {pipeline} &"), last], **limits)
    (run,) = (await serve().run(agent, runtime=LocalRuntime(env))).runs
    assert (run.error, run.reward) == (None, 1)


async def test_a_shell_that_will_not_exit_is_killed(monkeypatch):
    monkeypatch.setattr("hud.agents.tools.shell.process._EXIT_SECONDS", 1)
    stubborn = "trap '' TERM; while :; do :; done"
    *_, late, last = await outputs("x=1", stubborn, "echo $x", tool_timeout_seconds=2)
    assert ("was killed after 2 s" in late, last) == (True, "1")


async def test_what_a_background_process_prints_comes_with_a_later_command():
    waiting = "mkfifo go gone; (read <go; echo later >&2; echo >gone) &"
    assert await outputs(waiting, "echo >go; read <gone; echo now") == ["(no output)", "later\nnow"]


async def test_a_connection_that_took_the_shell_with_it_leaves_the_run_ungraded():
    async def cut(run):
        conn = (await run.client.open("shell")).conn
        conn.abort()
        await conn.wait_closed()
        return "done"

    run = await play(FakeAgent([call("bash", command="sleep 600 &"), cut]), shell_task())
    assert (run.reward, run.error.fault) == (None, "infrastructure")


async def test_sh_stands_in_where_there_is_no_bash(monkeypatch):
    monkeypatch.setattr("hud.agents.tools.shell.scripts.launch", lambda mark: f"exec dash -s {mark}")
    if not shutil.which("dash"):
        pytest.skip("dash is not installed")
    commands = ["cd /tmp; export A=1; b=2", "echo $PWD $A $b", "if then", "sleep 600", "echo $PWD $A"]
    _, whole, broken, late, restored = await outputs(*commands, tool_timeout_seconds=2)
    assert (whole, restored) == ("/tmp 1 2", "/tmp 1")
    assert RESTARTED in broken and "was killed" in late


BASHRC = """\
case $- in *i*) ;; *) return;; esac
echo Welcome
PATH=$HOME/tools:/bin; export TOOLS=on; cd /
alias python=echo rm='rm -i'
activate() { echo activated; }
"""


@pytest.fixture
def home(tmp_path):
    (tmp_path / ".bashrc").write_text(BASHRC)
    return {
        "root": tmp_path,
        "guest_path": "/work",
        "env": {"HOME": "/work", "PATH": "/image/bin:/usr/bin:/bin"},
    }


async def test_the_models_shell_reads_bashrc_and_keeps_the_images_path(home):
    command = "echo $PATH $TOOLS $PWD; python 3; activate; touch x; rm x; ls"
    script = [call("bash", command=command), call("bash", command=command, restart=True)]
    expected = "/work/tools:/bin:/image/bin:/usr/bin on /work\n3\nactivated"
    assert results(await play(FakeAgent([script]), shell_task(**home))) == [expected] * 2

    run, _ = await OPENAI.play([Call("shell", {"commands": [command]}), "done"], shell_task(**home))
    assert results(run) == [expected]


async def test_nothing_else_reads_bashrc(home, tmp_path):
    (tmp_path / ".bashrc").write_text("export TOOLS=on\n")
    async with served(**home) as (workspace, shell):
        assert (await shell.run("echo $TOOLS")).stdout == "\n"
        assert (await workspace.run("echo $TOOLS")).stdout == b"\n"
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "HOME", str(tmp_path))
        assert (await BashGrader.grade(1.0, command='[ -z "$TOOLS" ]')).value == 1


@pytest.mark.parametrize("bashrc", ["exit 1", "exec sh", "if then", "set -eu; false", "read line"])
async def test_a_broken_bashrc_still_leaves_a_shell(home, tmp_path, bashrc):
    (tmp_path / ".bashrc").write_text(bashrc)
    assert await outputs("echo $PWD", task=shell_task(**home)) == ["/work"]
