"""Reading and checking Harbor's tasks. Nothing here needs an engine."""

import re
import shutil

import pytest

from hud import Taskset
from hud.eval.kinds.harbor.folder import TaskFolder
from hud.eval.kinds.harbor.rewards import read_rewards
from hud.eval.rollouts.checks import check_row
from hud.protocol.grade import InvalidScoreError
from tests.support.programs import hud


@pytest.fixture
def task(write, tmp_path):
    def task(toml="", name="one", compose=None, **files):
        files = {
            "task.toml": toml,
            "instruction.md": "Go.",
            "tests/test.sh": "",
            "environment/Dockerfile": "",
        } | files
        files |= {"environment/docker-compose.yaml": compose}
        for path, text in files.items():
            if text is not None:
                write(f"set/{name}/{path}", text)
        return tmp_path / "set" / name

    return task


def check(folder, **options):
    for row in Taskset.from_file(folder, **options):
        check_row(row)


def test_a_folder_of_tasks_gives_a_row_for_each_and_none_of_its_python_runs(task, write, tmp_path):
    task(
        'new = 1\n[metadata]\nlevel = "hard"\ntags = ["a"]\nmade = 2025-01-02\n[agent]\ntimeout_sec = 90', "b"
    )
    task(name="a/same"), task(name="c/same"), task(name=".git/hidden")
    write("set/setup.py", "raise SystemExit")
    rows = Taskset.from_file(tmp_path / "set")
    assert [row.slug for row in rows] == ["a/same", "b", "c/same"]
    assert rows["b"].columns == {"level": "hard", "tags": ["a"], "made": "2025-01-02"}
    assert rows["b"].agent_config == {"timeout_seconds": 90}
    assert list(Taskset.from_file(tmp_path / "set/b")) == [rows["b"]]


def test_a_project_of_ours_that_holds_a_task_is_read_as_before(task, write, tmp_path):
    task()
    write("set/tasks.py", "from hud import Task\ntasks = [Task(env='e', id='t')]")
    assert [row.id for row in Taskset.from_file(tmp_path / "set")] == ["t"]


def test_saved_rows_move_with_their_tasks(task, tmp_path):
    Taskset.from_file(task(), task_env=["KEY"]).to_file(tmp_path / "set/saved.json")
    shutil.move(tmp_path / "set", tmp_path / "moved")
    (row,) = Taskset.from_file(tmp_path / "moved/saved.json")
    assert row.args == {"path": str(tmp_path / "moved/one"), "task_env": ["KEY"]}


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("[agent]\n\ntimeout_sec = = 3", ":3: Invalid value"),
        (
            '[verifier]\ntimeout_sec = 5\n[agent]\n# timeout_sec = 1\ntimeout_sec = "long"',
            ":5: agent.timeout_sec",
        ),
        ('a = 1\n[environment]\nmemory = "lots"', ':2: environment: memory is a size such as "2G"'),
        ('[[steps]]\nname = "../up"', ":2: steps.name: it must be the name of a folder"),
        (
            '[agent]\nallowed_hosts = ["https://pypi.org"]',
            ":2: agent.allowed_hosts: 'https://pypi.org' is not",
        ),
        ('[agent]\nnetwork_mode = "public"\nallowed_hosts = ["a"]', ":1: agent: allowed_hosts needs the"),
        (
            '[[environment.mcp_servers]]\nname = "a"',
            ":1: environment.mcp_servers: the transport sse needs a url",
        ),
        ('artifacts = ["out"]', ":1: artifacts.source: it must be an absolute path"),
    ],
)
def test_a_broken_file_is_named_with_its_line(toml, message, task):
    with pytest.raises(ValueError, match=re.escape(f"one/task.toml{message}")):
        Taskset.from_file(task(toml))


def test_the_command_line_can_choose_the_tasks_beside_a_broken_one(task, tmp_path):
    task('[environment]\nos = "windows"'), task("a = = 1", name="broken")
    errors = [hud("eval", "set", "null", "--task-ids", it, cwd=tmp_path).stderr for it in ("one", "broken")]
    assert ["task.toml:1" in it for it in errors] == [False, True]
    assert "the os 'windows'" in errors[0]


def test_older_keys_and_canaries_are_read(task):
    text = "<!-- a CANARY GUID -->\n# canary too\n\n# Title\nThe canary sings.\n"
    folder = TaskFolder(
        task('[environment]\nmemory = "1.5G"\nstorage = "512M"\ngpus = 0', **{"instruction.md": text})
    )
    assert folder.config.environment.resources.model_dump(exclude_none=True) == {
        "memory_mb": 1536,
        "storage_mb": 512,
    }
    assert folder.instruction(folder.steps[0]) == "# Title\nThe canary sings.\n"


@pytest.mark.parametrize(
    ("toml", "files", "message"),
    [
        ('[environment]\nos = "windows"', {}, "the os 'windows'"),
        ('[environment.tpu]\ntype = "v6e"', {}, "a TPU"),
        (
            '[environment]\nmcp_servers = [{name = "a", url = "http://a", headers = {Key = "${KEY}"}}]',
            {},
            "--task-env KEY",
        ),
        ("", {"instruction.md": "# canary\n"}, "instruction.md is empty"),
        ("", {"tests/test.sh": None}, "there is no .*tests/test.sh"),
        ('[[steps]]\nname = "a"', {}, "there is no .*steps/a/instruction.md"),
        ("", {"environment/Dockerfile": None}, "no docker_image"),
        ('artifacts = [{source = "/a", service = "db"}]', {}, "the service 'db'"),
    ],
)
def test_what_cannot_run_is_refused_by_name(toml, files, message, task):
    with pytest.raises(ValueError, match=f"one can't run: .*{message}"):
        check(task(toml, **files))


@pytest.mark.parametrize(
    "options",
    [
        {"toml": '[verifier.env]\nA = "${MY_KEY}"'},
        {"toml": '[environment.env]\nA = "${MY_KEY}"'},
        {"compose": "services: {main: {environment: [A=$MY_KEY]}}"},
    ],
)
def test_a_variable_of_the_hosts_must_be_named(options, task, monkeypatch):
    monkeypatch.setenv("MY_KEY", "secret")
    with pytest.raises(ValueError, match=r"MY_KEY.*--task-env"):
        check(folder := task(**options))
    check(folder, task_env=["MY_KEY"])
    monkeypatch.delenv("MY_KEY")
    with pytest.raises(ValueError, match=r"MY_KEY.* not set"):
        check(folder, task_env=["MY_KEY"])


@pytest.mark.parametrize(
    ("keys", "permission"),
    [
        ("privileged: true", "privileged"),
        ("security_opt: ['seccomp:unconfined']", "privileged"),
        ("build: {context: ., network: host}", "privileged"),
        ("cap_add: [SYS_ADMIN]", "capabilities"),
        ("devices: ['/dev/fuse']", "devices"),
        ("volumes: ['OUTSIDE:/data:ro']", "host-mounts"),
        ("volumes: ['../../outside:/data']", "outside-paths"),
        ("env_file: [../../outside/Dockerfile]", "outside-paths"),
        ("build: ../../outside", "outside-paths"),
        ("build: {context: ., dockerfile: ../../outside/Dockerfile}", "outside-paths"),
    ],
)
def test_a_power_must_be_allowed(keys, permission, task, write):
    keys = keys.replace("OUTSIDE", str(write("set/outside/Dockerfile", "").parent))
    with pytest.raises(ValueError, match=f"'db'.*--task-allow {permission}"):
        check(folder := task(compose=f"services: {{db: {{image: db, {keys}}}}}"))
    check(folder, task_allow=[permission])


def test_a_link_may_stay_within_its_task(task, write):
    (folder := task()).joinpath("tests/same").symlink_to("../environment/Dockerfile")
    check(folder)
    (folder / "tests/key").symlink_to(write("key", ""))
    with pytest.raises(ValueError, match=r"tests/key leads out.*--task-allow outside-paths"):
        check(folder)
    (folder / "tests/loop").symlink_to("..")
    with pytest.raises(ValueError, match="a folder that it is in"):
        check(folder, task_allow=["outside-paths"])


def test_only_the_chosen_tasks_are_refused(task, tmp_path):
    task('[environment]\nos = "windows"', "a"), task('[environment.tpu]\ntype = "v6e"', "b")
    result = hud("eval", "set", "oracle", "--task-ids", "b", cwd=tmp_path)
    assert result.returncode == 2 and "set/b: b can't run" in result.stderr and "windows" not in result.stderr


@pytest.mark.parametrize(
    ("name", "text"),
    [("reward.txt", it) for it in ("", "nan", "inf", "1 0", "yes")]
    + [
        ("reward.json", it)
        for it in (
            "1",
            "{}",
            '{"a": "1"}',
            '{"a": NaN}',
            '{"a": null}',
            "[" * 10**5,
            '{"a": 1' + "0" * 999 + "}",
        )
    ],
    ids=lambda it: it[:12],
)
def test_a_file_that_holds_no_reward_is_no_0(name, text, write):
    write("logs/reward.txt", "1")
    with pytest.raises(InvalidScoreError, match=f"{name} must hold"):
        read_rewards(write(f"logs/{name}", text).parent)
