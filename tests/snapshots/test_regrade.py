"""Keeping a job's files, and grading it again."""

# ruff: noqa: F811

import gc
import json
import shutil

import pytest

from hud import Job, NativeRuntime, SubprocessRuntime, Task, Taskset
from hud.agents.fake import FakeAgent, call
from hud.protocol.errors import InfrastructureError
from hud.types import CustomGym
from tests.capabilities.workspaces import isolated  # noqa: F401
from tests.containers.engines import scope  # noqa: F401
from tests.gyms.boxes import idle, typing
from tests.harbor.tasks import SAMPLES, Sample, passes_if, step
from tests.native.machine import native, task_of  # noqa: F401
from tests.snapshots.scenes import CHANGE, SHOW, env_file, harbor_row, shell  # noqa: F401
from tests.support.engine import base_image
from tests.support.programs import hud

pytestmark = pytest.mark.timeout(600)


def regraded(job, *options):
    result = hud("regrade", job.path, "--json", *options)
    assert result.returncode in (0, 1) and result.stdout, result.stderr
    return Job.load(json.loads(result.stdout)["path"])


async def test_a_branch_and_a_regrade_have_the_rules_of_the_first_provider(native, tmp_path):
    async def agent(run):
        taken.append(await run.snapshot())

    row, taken = task_of(Sample(test=passes_if("! grep -q eth0 /proc/net/dev")), tmp_path), []
    old = await row.run(agent, NativeRuntime(runtime_config={"network": "none"}), keep_files=True)
    assert (old.reward, (await taken[0].run(idle)).reward, regraded(old).reward) == (1, 1, 1)
    taken.clear()
    gc.collect()
    old = await row.run(idle, NativeRuntime(env_vars={"MODE": "a"}), keep_files=True)
    assert "was given env_vars" in hud("regrade", old.path).stderr


def replace_in(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def contents(folder):
    return {it: it.read_bytes() for it in folder.rglob("*") if it.is_file()}


def test_a_mended_grader_scores_a_finished_job_with_no_agent(env_file, isolated, write):
    replace_in(env_file, "yield score()", "yield scorn()")
    agent = write(
        "agent.py",
        """
        import itertools
        from hud.agents.fake import FakeAgent, call
        numbers = itertools.count(1)
        model = FakeAgent([lambda run: call("bash", command=f"echo 0.{next(numbers)} > score"), "Done."])
    """,
    )
    first = hud(
        "eval", env_file, f"{agent}:model", "--group", 3, "--max-concurrent", 1, "--keep-files", "--json"
    )
    old = Job.load(json.loads(first.stdout)["path"])
    assert [run.reward for run in old.runs] == [None] * 3
    before = contents(old.path)
    agent.unlink()
    replace_in(env_file, "yield scorn()", "yield score()")
    new = regraded(old)
    assert [(run.reward, run.trace.content) for run in new.runs] == [(it, "Done.") for it in (0.1, 0.2, 0.3)]
    assert [it.source for it in new.runs[0].trace.steps] == [
        "task",
        "user",
        "system",
        "agent",
        "tool",
        "agent",
        "task",
    ]
    assert len({run.group_id for run in new.runs}) == 1 and contents(old.path) == before
    assert (
        f"hud regrade {old.id}"
        in hud("resume", new.path, "--errors", "--agent-errors").stderr + hud("regrade", new.path).stderr
    )


@pytest.mark.parametrize("where", ["native", pytest.param("scope", marks=pytest.mark.docker)])
async def test_a_harbor_tasks_new_tests_see_the_files_as_they_were_left(where, request, tmp_path):
    provider, row = request.getfixturevalue(where), harbor_row(tmp_path / "task")
    attributes = "python3 -c \"import os; os.setxattr('edited', 'user.a', b'1')\""

    async def agent(run):
        run.trace.content = await shell(
            run, f"{CHANGE} chown 1234 edited; {attributes}; echo 10.1.1.1 x >> /etc/hosts\n{SHOW}"
        )

    old = await row.run(agent, provider if where == "native" else None, keep_files=True)
    check = "grep -q 10.1.1.1 /etc/hosts && python3 -c \"import os; os.getxattr('edited', 'user.a')\""
    (tmp_path / "task/tests/test.sh").write_text(f"{SHOW}\n{check} && echo 1 > /logs/verifier/reward.txt")
    (run,) = regraded(old).runs
    assert (old.reward, run.reward) == (0, 1), run.error
    assert run.kept_files["verifier/test-stdout.txt"].decode() == old.runs[0].trace.content


async def test_only_changed_files_are_stored_and_each_content_once(env_file, isolated):
    (env_file.parent / "seed/large").write_bytes(b"seeded" * 2**18)
    agent = typing("head -c 1M /dev/zero | tr '\\0' x | tee one > two")
    job = await Taskset.from_file(env_file).run(agent, group=3, keep_files=True)
    assert 2**20 < sum(map(len, contents(job.path / "blobs").values())) < 2**20 + 20_000


async def test_every_turn_is_repeated_with_its_own_files(env_file, isolated):
    model = FakeAgent(
        [call("bash", command="echo 0.5 > score"), "One.", call("bash", command="echo 0.2 > score"), "Two."]
    )
    old = await Task(env="files", id="two_turns").run(model, SubprocessRuntime(env_file), keep_files=True)
    replace_in(env_file, "first * score()", "first + score()")
    (run,) = regraded(old).runs
    assert (old.reward, run.reward) == (0.1, 0.7), run.error
    assert [it.source for it in run.trace.steps] == [
        it.source for it in old.runs[0].trace.steps if "saved_files" not in it.extra
    ]


async def test_turns_are_repeated_with_a_repository_at_the_workspaces_root(env_file, isolated):
    agent = typing("git init -q; touch new; git add -A; echo 1 > score")
    old = await Task(env="files", id="two_turns").run(agent, SubprocessRuntime(env_file), keep_files=True)
    (run,) = regraded(old).runs
    assert (old.reward, run.reward) == (1, 1), run.error


async def test_a_harbor_tasks_steps_get_the_same_rewards_again(native, tmp_path):
    from hud.eval import OracleAgent

    name = next(name for name, it in SAMPLES.items() if "[[steps]]" in it.toml)
    old = await task_of(SAMPLES[name], tmp_path).run(OracleAgent(), native, keep_files=True)
    (run,) = regraded(old).runs
    assert run.evaluation == old.runs[0].evaluation, run.error


@pytest.mark.parametrize(
    ("before", "file", "old", "new", "outcome"),
    [
        ("rm work", "one/tests/test.sh", "rm work", "true", "/srv/work"),
        ("true", "one/tests/test.sh", "true", "rm work", "/srv/work"),
        ("echo 1 > work", "one/tests/test.sh", "echo 1 > work", "echo 2 > work", "/srv/work"),
        ("true", "one/tests/test.sh", "true", "touch work", "/srv/work"),
        ("touch work", "one/tests/test.sh", "touch work", "true", "/srv/work"),
        ("true", "one/tests/test.sh", "true", "chown 1234 work", "/srv/work"),
        ("true", "one/workdir/setup.sh", "a", "b", "/srv/one"),
        ("true", "two/workdir/setup.sh", "a", "b", "/srv/setup.sh"),
        ("touch report", "one/tests/test.sh", "wrong", "work", 0.5),
        ("date +%N > report", "two/tests/test.sh", "wrong", "work", 0.5),
    ],
)
@pytest.mark.parametrize("where", ["native", pytest.param("scope", marks=pytest.mark.docker)])
async def test_a_step_is_not_regraded_on_what_an_old_script_left(
    where, before, file, old, new, outcome, request, tmp_path
):
    files = step("one", "", passes_if(f"{before}; test -e wrong")) | step(
        "two", "", passes_if("test -e wrong")
    )
    files |= {f"steps/{name}/workdir/setup.sh": f"echo a > {name}" for name in ("one", "two")}
    toml = 'workdir = "/srv"\n[[steps]]\nname = "one"\n[[steps]]\nname = "two"'
    row, provider = task_of(Sample(None, None, toml, files=files), tmp_path), request.getfixturevalue(where)
    agent = typing("test -e two || touch work")
    job = await row.run(agent, provider if where == "native" else None, keep_files=True)
    replace_in(tmp_path / "steps" / file, old, new)
    (run,) = regraded(job).runs
    if isinstance(outcome, str):
        assert run.reward is None and "have changed, and leave other files" in run.error.message
        assert outcome in run.error.message
    else:
        assert (job.reward, run.reward) == (0, outcome), run.error


@pytest.mark.parametrize(
    ("file", "old", "new", "changed"),
    [
        ("task.toml", 'MODE = "a"', 'MODE = "b"', "[environment] env"),
        ("task.toml", "/srv", "/opt", "[environment] workdir"),
        ("task.toml", "[environment.env]", "allow_internet = false\n[environment.env]", "network_mode"),
        ("task.toml", "[agent]", '[agent]\nuser = "0"', "[agent] user"),
        ("environment/data", "a", "b", "environment/"),
        (None, "LEVEL", "another", "the values of its variables"),
        (None, "MY_API_KEY", "another-key", None),
        ("task.toml", "[agent]", "[verifier]\ntimeout_sec = 99\n[agent]", None),
    ],
)
@pytest.mark.parametrize("where", ["native", pytest.param("scope", marks=pytest.mark.docker)])
async def test_work_is_not_regraded_under_other_settings(
    where, file, old, new, changed, request, tmp_path, monkeypatch
):
    monkeypatch.setenv("LEVEL", "the-first")
    monkeypatch.setenv("MY_API_KEY", "the-first-key")
    variables = 'MODE = "a"\nLEVEL = "${LEVEL}"\nMY_API_KEY = "${MY_API_KEY}"'
    toml = f'workdir = "/srv"\n[environment.env]\n{variables}\n[agent]'
    row = task_of(Sample(toml=toml, files={"environment/data": "a"}), tmp_path)
    row.args["task_env"], provider = ["LEVEL", "MY_API_KEY"], request.getfixturevalue(where)
    job = await row.run(typing("touch /tmp/done"), provider if where == "native" else None, keep_files=True)
    if file:
        replace_in(tmp_path / file, old, new)
    else:
        monkeypatch.setenv(old, new)
    (run,) = regraded(job).runs
    assert (job.reward, run.reward) == (1, None if changed else 1), run.error
    assert not changed or changed in run.error.message


@pytest.mark.parametrize("option", ["network=True", "memory_mb=512", "user='another'"])
async def test_work_is_not_regraded_in_a_workspace_with_other_options(option, env_file, isolated):
    old = await Taskset.from_file(env_file).run(typing("echo 1 > score"), keep_files=True)
    replace_in(env_file, '"/seed")', f'"/seed", {option})')
    (run,) = regraded(old).runs
    assert (old.reward, run.reward) == (1, None)
    assert run.error.message.endswith(f"worked under has changed: {option.partition('=')[0]}")


async def test_a_gyms_mended_controller_is_used(scope, write):
    write("gym/Dockerfile", f"FROM {base_image()}\nWORKDIR /app\nCOPY . /app")
    controller = write("gym/hud_controller.py", "import os\ndef check(): return os.path.exists('wrong')")
    row = Task(prompt="Go.", gym=CustomGym("local", controller.parent), evaluate="check")
    old = await row.run(typing("touch right"), keep_files=True)
    replace_in(controller, "wrong", "right")
    (run,) = regraded(old).runs
    assert (old.reward, run.reward) == (0, 1), run.error
    write("gym/data", "new")
    assert "same image" in regraded(old).runs[0].error.message


async def unavailable_model(run):
    raise InfrastructureError("the model is down")


@pytest.mark.parametrize(
    ("template", "agent", "said"),
    [
        ("secret_prompt", idle, "another prompt"),
        ("secret_file", typing("rm secret"), "other files"),
        ("plain", FakeAgent([call("note", text="hi"), "Done."]), "its agent used 'tools'"),
        (
            "plain",
            typing("setsid sleep 600 >/dev/null 2>&1 &"),
            "files can't keep: sleep",
        ),
        ("plain", typing("echo 1 > /dev/shm/left"), "files in /dev/shm"),
        (
            "with_a_process",
            typing("kill $(cat pid); while [ -e /proc/$(cat pid) ]; do :; done"),
            "has ended (sleep)",
        ),
        ("with_a_file_in_memory", typing("rm /dev/shm/lock"), "would be back"),
        ("with_a_file_open", typing("echo 1 > score"), "has kept score open"),
        ("plain", typing("echo 0123456789abcdef > key"), "'key' holds a secret"),
        ("plain", FakeAgent(["It is 0123456789abcdef."]), "its answer was not stored"),
        ("plain", unavailable_model, "the model is down"),
    ],
)
async def test_what_cannot_be_repeated_is_reported_and_never_given_0(
    template, agent, said, env_file, isolated, monkeypatch
):
    monkeypatch.setenv("MY_API_KEY", "0123456789abcdef")
    old = await Task(env="files", id=template).run(agent, SubprocessRuntime(env_file), keep_files=True)
    assert old.reward == (None if agent is unavailable_model else 0)
    assert not any(b"0123456789abcdef" in it for it in contents(old.path).values())
    (run,) = regraded(old).runs
    assert (run.reward, run.error.type, run.error.after_agent) == (None, "ReplayError", False)
    assert said in run.error.message


async def test_a_process_left_in_a_container_is_reported(native, tmp_path):
    old = await harbor_row(tmp_path).run(
        typing("setsid sleep 600 >/dev/null 2>&1 &"), native, keep_files=True
    )
    assert "files can't keep: sleep" in regraded(old).runs[0].error.message


async def test_files_that_have_gone_from_the_job_are_reported(env_file, isolated):
    old = await Taskset.from_file(env_file).run(typing("echo 1 > score"), keep_files=True)
    shutil.rmtree(old.path / "blobs")
    assert "not in the job" in regraded(old).runs[0].error.message


async def test_a_job_that_kept_no_files_is_refused(env_file, isolated):
    job = await Taskset.from_file(env_file).run(idle, store=True)
    result = hud("regrade", job.path)
    assert result.returncode == 2 and "--keep-files" in result.stderr
