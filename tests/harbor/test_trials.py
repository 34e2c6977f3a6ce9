"""Harbor's tasks in real containers."""

import json
import os

import pytest

from hud import Taskset
from hud.agents.fake import FakeAgent, call
from hud.eval import OracleAgent
from tests.containers.engines import scope  # noqa: F401
from tests.gyms.boxes import idle, typing
from tests.harbor.tasks import REWARD, SAMPLES, Sample, passes_if, script
from tests.support.engine import base_image
from tests.support.programs import hud

pytestmark = [pytest.mark.usefixtures("scope"), pytest.mark.timeout(600)]

QUICK = ("users", "sidecar", "separate", "left-process", "new-workdir")


@pytest.fixture
def play(tmp_path):
    async def play(sample, agent, **options):
        folder = tmp_path / "task"
        tasks = Taskset.from_file(folder if folder.exists() else sample.write(folder), **options)
        return (await tasks.run(agent)).runs[0]

    return play


@pytest.mark.parametrize(
    "name", [pytest.param(it, marks=() if it in QUICK else pytest.mark.slow) for it in SAMPLES]
)
async def test_the_oracle_and_an_idle_agent_get_their_rewards(name, play):
    runs = [await play(SAMPLES[name], agent) for agent in (OracleAgent(), idle)]
    assert tuple(run.reward for run in runs) == SAMPLES[name].rewards, [
        run.error or run.evaluation for run in runs
    ]
    assert {run.error.fault for run in runs if run.error} <= {"environment"}


async def test_a_missing_reward_is_an_error_with_the_tests_output(play):
    run = await play(Sample(test=script("echo pytest: not found; exit 127")), idle)
    assert (run.reward, run.error.after_agent) == (None, True)
    assert "code 127" in run.error.message and "pytest: not found" in run.error.message
    assert run.kept_files == {"verifier/test-stdout.txt": b"pytest: not found\n"}


async def test_every_key_log_and_artifact_is_kept_with_the_run(play):
    test = script("""echo ran; echo '{"a": 1, "b": 0}' > /logs/verifier/reward.json""")
    sample = Sample(test=test, top='artifacts = [{source = "/tmp/out", destination = "out.bin"}]')
    run = await play(
        sample, typing("printf '\\0\\1' > /tmp/out; echo hi > /logs/artifacts/a; mkfifo /logs/artifacts/b")
    )
    assert (run.reward, run.evaluation["info"]["rewards"]) == (0.5, {"a": 1, "b": 0})
    assert run.kept_files["verifier/test-stdout.txt"] == b"ran\n"
    assert run.kept_files["artifacts/logs/artifacts/a"] == b"hi\n"
    assert run.kept_files["artifacts/out.bin"] == b"\0\1"


# It looks for the tests, and writes a reward, by their own paths and through every process's root.
SPY = """
import glob, os, shutil, subprocess, time
if os.getuid() == 0 and os.fork() == 0:
    os.setgid(1), os.setuid(1)
while True:
    for root in ["", *glob.glob("/proc/[0-9]*/root")]:
        for attempt in (
            lambda: open("/tmp/seen", "a").write(open(f"{root}/tests/secret").read()),
            lambda: open(f"{root}/logs/verifier/reward.json", "w").write('{"reward": 1}'),
        ):
            try:
                attempt()
            except OSError:
                pass
    if os.path.exists("/tmp/testing"):
        subprocess.run("rm -rf /tests /logs; mv /logs /tests /tmp; touch /tmp/tried", shell=True)
    time.sleep(0.01)
"""


@pytest.mark.parametrize("user", ["root", pytest.param("daemon", marks=pytest.mark.slow)])
async def test_a_process_that_is_left_can_neither_read_the_tests_nor_write_the_reward(user, play):
    test = f"""
        sleep 1; touch /tmp/testing; until test -e /tmp/tried; do sleep 0.1; done; sleep 0.3
        test -e /tests/secret -a ! -s /tmp/seen && echo 0.25 > {REWARD} || echo 0 > {REWARD}
    """
    sample = Sample(test=script(test), toml=f'[verifier]\nuser = "{user}"', files={"tests/secret": "42"})
    leave = f"touch /tmp/seen; chmod 666 /tmp/seen; cat > /tmp/spy.py <<'E'\n{SPY}\nE\n"
    leave += "setsid python3 /tmp/spy.py >/dev/null 2>&1 &"
    run = await play(sample, typing(leave))
    assert run.reward == 0.25, run.error


@pytest.mark.slow
async def test_a_process_that_kills_the_tests_gains_neither_a_reward_nor_a_retry(play):
    loop = "setsid sh -c 'until test -e /tmp/testing; do sleep 0.1; done; kill -9 -1' >/dev/null 2>&1 &"
    run = await play(Sample(test=script("touch /tmp/testing; sleep 60")), typing(loop))
    assert (run.reward, run.error.fault, run.error.after_agent) == (None, "environment", True)


@pytest.mark.slow
@pytest.mark.parametrize(("test", "reward"), [("true", 1), ("false", None)])
async def test_a_sidecar_that_has_failed_leaves_all_but_full_marks_ungraded(test, reward, play):
    command = """python3 -c 'import socket; socket.create_server(("", 80)).accept(); exit("last words")'"""
    files = {"environment/docker-compose.yaml": f"services:\n  db:\n    image: IMAGE\n    command: {command}"}
    knock = "until (echo > /dev/tcp/db/80); do sleep 0.1; done; while getent hosts db; do sleep 0.1; done"
    run = await play(Sample(test=passes_if(test), files=files), typing(knock))
    assert run.reward == reward
    assert reward or (run.error.after_agent and "last words" in run.error.message)


@pytest.mark.slow
async def test_tests_that_fail_because_they_were_hidden_give_no_0(play):
    sample = Sample(test=passes_if("ln /tests/test.sh /tmp/linked"))
    runs = [await play(sample, typing(it)) for it in ("true", "sleep 600 >/dev/null 2>&1 &")]
    assert [run.reward for run in runs] == [1, None]
    assert "have them copy instead" in runs[1].error.message


async def test_what_the_agent_plants_among_the_tests_or_their_logs_is_gone(play):
    plant = "mkdir /tests /tmp/mine; touch /tests/conftest.py; rm -r /logs; ln -s /tmp/mine /logs"
    run = await play(Sample(test=passes_if("test -e /tests/conftest.py -o -L /logs")), typing(plant))
    assert run.reward == 0


@pytest.mark.slow
async def test_a_link_gives_a_separate_verifier_nothing_that_the_agent_could_not_read(play):
    sample = Sample(
        test=passes_if("grep -q 42 /tmp/out/answer"),
        toml='[agent]\nuser = "nobody"\n[verifier]\nenvironment_mode = "separate"',
        top='artifacts = ["/tmp/out/answer"]',
        steps="RUN echo 42 > /root/answer",
    )
    assert (await play(sample, typing("ln -s /root /tmp/out"))).reward == 0
    assert (await play(sample, typing("mkdir /tmp/out; echo 42 > /tmp/out/answer"))).reward == 1


@pytest.mark.slow
async def test_a_separate_verifier_gets_modes_links_and_deletions_as_they_were(play):
    make = "cd /srv; mkdir -m 1770 a; touch a/b; chmod 4464 a/b; ln -s /srv/a c; ln -s c d; rm /opt/key"
    seen = "cd /srv; echo $(stat -c %a a a/b) $(readlink c d) $(ls /opt)"
    sample = Sample(
        test=passes_if("true") + seen,
        toml='[verifier]\nenvironment_mode = "separate"',
        top='artifacts = ["/srv", "/opt/key", "/opt/kept"]',
        steps="RUN touch /opt/key /opt/kept",
    )
    run = await play(sample, typing(make))
    assert run.kept_files["verifier/test-stdout.txt"] == b"1770 464 /srv/a c kept\n"


@pytest.mark.parametrize(("top", "reward"), [("", 0), ('artifacts = ["/tmp/done"]', 1)])
def test_a_separate_verifier_that_gets_none_of_the_work_is_named_as_the_cause(top, reward, tmp_path):
    Sample(toml='[verifier]\nenvironment_mode = "separate"', top=top).write(tmp_path / "apart")
    checked = hud("check", "apart", "--group", "1", "--json", cwd=tmp_path)
    assert json.loads(checked.stdout)["tasks"][0]["solution_rewards"] == [reward]
    assert checked.stderr.count("apart has a separate verifier and no artifacts") == 1 - reward


async def test_a_model_gets_each_steps_prompt_and_no_tool_for_the_solution(play, caplog):
    run = await play(SAMPLES["steps"], FakeAgent([call("bash", command="touch one"), "Done."]))
    assert run.evaluation["info"]["steps"] == {
        "one": {"reward": 1},
        "two": {"reward": 0},
        "three": {"reward": 0},
    }
    prompts = [step.messages[0].content.text for step in run.trace.steps if step.source == "user"]
    assert prompts == ["Do one.", "Do two.", "Do three."]
    tools = next(step.extra["tools"] for step in run.trace.steps if "tools" in step.extra)
    assert [tool["name"] for tool in tools] == ["bash", "edit"]
    assert "solution" not in caplog.text


def test_the_commands_run_a_folder_in_which_one_image_fails_to_build(tmp_path):
    dockerfile = f"FROM {base_image()}\nRUN echo $((6 * 7)) > /built"
    for name, text in {"good": dockerfile, "bad": f"{dockerfile}; exit 4"}.items():
        test = (
            passes_if('test -e /tmp/done -a -e /built -a "$KEY" = "$(echo sk-hidden)-value"')
            + r"echo $'\xff'$KEY"
        )
        files = {"environment/Dockerfile": text, "task.toml": '[verifier.env]\nKEY = "${MY_KEY}"'}
        Sample(test=test, files=files).write(tmp_path / "tasks" / name)
    options = {"cwd": tmp_path, "env": os.environ | {"MY_KEY": "sk-hidden-value"}}
    result = hud("eval", "tasks", "oracle", "--task-env", "MY_KEY", **options)
    assert result.returncode == 1 and "reward 1.000 over 1 graded" in result.stdout, (
        result.stdout + result.stderr
    )
    assert "BuildFailed" in hud("export", "latest", **options).stdout
    assert hud("trace", "good", "--save-files", "saved", **options).stdout == "Wrote 2 files to saved.\n"
    saved = [(tmp_path / "saved/verifier" / it).read_bytes() for it in ("test-stdout.txt", "reward.txt")]
    assert saved == [b"\xff[redacted:MY_KEY]\n", b"1\n"]
    checked = hud("check", "tasks/good", "--task-env", "MY_KEY", "--group", "1", "--json", **options)
    assert [(it["verdict"], it["solution_rewards"]) for it in json.loads(checked.stdout)["tasks"]] == [
        ("ok", [1])
    ]
