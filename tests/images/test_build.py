"""`hud build`, and the commands that take the image it makes."""

import json
import re

import pytest

from tests.support.images import SERVE, env_image
from tests.support.programs import hud, run, succeed
from tests.support.registry import running_registry

pytestmark = [pytest.mark.timeout(900), pytest.mark.xdist_group("built-image")]

ENV = """
    import os
    import only_in_the_image
    from hud import Environment
    env = Environment("codes", version="1.2")
    env.workspace()

    @env.template(description="Repeat a code.")
    async def repeat(code: str, times: int = 1):
        answer = yield f"{code} x {times!r}"
        yield answer == code * times

    tasks = [repeat("ab"), repeat("c", times=3)]
"""
AGENT = """
    async def solve(run):
        code, times = run.prompt_text.split(" x ")
        run.trace.content = code * int(times)
"""
TINY = "from hud import Environment\nenv = Environment('tiny')\n"
TEMPLATE = "@env.template()\nasync def one(n: int = 1):\n    yield str(n)\n    yield 0\n"


def project(folder, source, steps=""):
    base = env_image("", files={"only_in_the_image.py": ""})
    folder.mkdir(exist_ok=True)
    (folder / "env.py").write_text(re.sub(r"(?m)^    ", "", source) if source.startswith("\n") else source)
    (folder / "Dockerfile").write_text(f"FROM {base}\n{steps}\nCOPY . .\n")
    return folder


def outcome(*arguments, **options):
    result = hud(*arguments, "--json", **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with running_registry(tmp_path_factory) as host:
        yield host


@pytest.fixture(scope="module")
def built(new_tag, tmp_path_factory):
    return outcome("build", project(tmp_path_factory.mktemp("project"), ENV), "--tag", new_tag())


@pytest.fixture
def url(built, write, tmp_path, monkeypatch):
    """In a folder with no env.py."""
    write("agent.py", AGENT)
    monkeypatch.chdir(tmp_path)
    return f"docker://{built['image']}"


def test_the_image_records_what_it_serves_and_no_key(built, url):
    assert (built["name"], built["version"]) == ("codes", "1.2")
    assert built["capabilities"] == [{"name": "shell", "protocol": "ssh/2", "isolation": "bwrap"}]
    assert "PRIVATE KEY" not in succeed("docker", "image", "inspect", built["image"])
    [template] = outcome("task", "list", url)
    assert (template["id"], template["description"]) == ("repeat", "Repeat a code.")
    assert template["args"]["required"] == ["code"]
    assert [task["args"] for task in template["tasks"]] == [{"code": "ab"}, {"code": "c", "times": 3}]
    assert hud("task", "list", "--source", url).stdout.startswith("repeat\tcode, times\trepeat-")


def test_its_own_tasks_run_with_nothing_else_on_the_host(url):
    assert [run["reward"] for run in outcome("eval", url, "agent.py:solve")["runs"]] == [1, 1]
    assert outcome("check", url, "--limit", 1)["ok"] == 1


def test_one_task_can_be_tried_by_hand(url):
    assert outcome("task", "start", "1", "--source", url)["prompt"] == "c x 3"
    arguments = "repeat", "--args", '{"code": "z"}', "--runtime", url
    assert outcome("task", "grade", *arguments, "--answer", "z")["score"] == 1
    result = hud("task", "start", "repaet", "--source", url)
    assert result.returncode == 2 and "did you mean 'repeat'?" in result.stderr


@pytest.mark.parametrize("names_its_image", [False, True])
def test_rows_are_refused_before_any_runs(built, url, write, names_its_image):
    rows = [
        {"env": "codes", "id": "repeat", "args": {"code": "a"}},
        {"env": "code", "id": "repeat"},
        {"env": "codes", "id": "repaet"},
        {"env": "codes", "id": "repeat", "args": {"cod": "a"}},
        {"env": "codes", "id": "repeat", "args": {"code": "a", "times": "abc"}},
    ]
    place = {"runtime_config": {"image": built["image"]}} if names_its_image else {}
    write("rows.jsonl", "\n".join(json.dumps(row | place) for row in rows))
    result = hud("eval", "rows.jsonl", "null", *["--runtime", url] * (not names_its_image))
    assert result.returncode == 2 and not result.stdout
    words = ["'codes'?", "'repeat'?", "'code'?", "'abc'"]
    for number, (line, word) in enumerate(zip(result.stderr.splitlines(), words, strict=True), 2):
        assert f"rows.jsonl:{number}: " in line and word in line


def test_a_sheet_takes_its_types_from_the_image(url, write):
    write("rows.csv", "Code;Times\n007;2\n")
    [task] = outcome("task", "list", "rows.csv", "--runtime", url)
    assert task["args"] == {"code": "007", "times": 2}


def test_a_sheet_may_mix_rows_that_name_an_image_with_those_of_its_env_py(built, url, write):
    write("env.py", TINY + TEMPLATE)
    config = json.dumps({"image": built["image"]}).replace('"', '""')
    write("rows.csv", f'id,code,n,runtime_config\nrepeat,007,,"{config}"\none,,5,\n')
    write("echo.py", "async def echo(run):\n    run.trace.content = run.prompt_text.split()[0]")
    runs = outcome("eval", "rows.csv", "echo.py:echo")["runs"]
    assert [(run["answer"], run["reward"]) for run in runs] == [("007", 1), ("5", 0)]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["image", "rows", "mixed"])
def test_a_job_on_an_image_resumes(built, url, write, source):
    rows = [
        {"env": "codes", "id": "repeat", "args": {"code": "a"}, "runtime_config": {"image": built["image"]}}
    ]
    if source == "mixed":
        write("env.py", TINY + TEMPLATE)
        rows.append({"env": "tiny", "id": "one"})
    write("rows.json", json.dumps(rows))
    write("flaky.py", "import os\nasync def act(run):\n    os.environ['READY']\n    run.trace.content = 'ok'")
    first = outcome("eval", url if source == "image" else "rows.json", "flaky.py:act")
    assert {run["answer"] for run in first["runs"]} == {None}
    again = outcome("resume", "latest", "--agent-errors", env={"READY": "1"})
    assert [run["answer"] for run in again["runs"]] == ["ok"] * first["total"]


def test_a_record_is_not_believed_of_an_image_built_on_top(built, url):
    changed = env_image(TINY + TEMPLATE, base=built["image"], files={"tasks.csv": "n\n4\n"})
    try:
        [template] = outcome("task", "list", f"docker://{changed}")
    finally:
        run("docker", "image", "rm", changed)
    assert (template["id"], [task["args"] for task in template["tasks"]]) == ("one", [{"n": 4}])


def test_an_image_that_does_not_serve_never_takes_the_name(built, tmp_path):
    result = hud("build", project(tmp_path, "print('starting up')\nimport absent"), "--tag", built["image"])
    assert result.returncode == 1 and "Traceback" not in result.stderr.partition("starting up")[0]
    assert all(words in result.stderr for words in ["No module named 'absent'", "starting up", "not serve"])
    assert succeed("docker", "inspect", "--format", "{{.Id}}", built["image"]).strip() == built["id"]


def test_a_failed_step_is_shown_with_its_output(new_tag, tmp_path):
    result = hud("build", project(tmp_path, TINY, "RUN echo $((6 * 7))nd try; exit 3"), "--tag", new_tag())
    assert result.returncode == 1 and "42nd try" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.slow
def test_a_variable_for_the_check_is_not_kept_and_the_port_is(new_tag, tmp_path):
    source = f"import os\nassert os.environ.get('KEY', 'sesame') == 'sesame'\n{TINY}{TEMPLATE}tasks = [one()]"
    folder, tag = project(tmp_path, source, SERVE.replace("8765", "9000")), new_tag()
    assert hud("build", folder, "-t", tag, "--port", 9000, "-e", "KEY=wrong").returncode == 1
    outcome("build", folder, "-t", tag, "--port", 9000, "-e", "KEY", env={"KEY": "sesame"})
    assert "sesame" not in succeed("docker", "image", "inspect", tag)
    assert outcome("check", f"docker://{tag}")["ok"] == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent"], "absent is not a folder"),
        ([], "hud init --docker-only"),
        (["--file", "absent"], "there is no absent"),
        (["--push"], "--tag"),
        (["--platform", "foo"], "linux/ARCH"),
        (["--tag", "My Env"], "lower case"),
        (["--build-arg", "NOT_SET_HERE"], "KEY=VALUE"),
    ],
)
def test_bad_input_is_named(tmp_path, arguments, words):
    result = hud("build", *arguments, cwd=tmp_path)
    assert result.returncode == 2 and words in result.stderr


@pytest.mark.slow
def test_a_pushed_image_is_pulled_checked_and_run(registry, new_tag, url, tmp_path):
    tag = new_tag(f"{registry}/")
    pushed = outcome("build", project(tmp_path / "project", f"{ENV}    # {tag}"), "--tag", tag, "--push")
    assert re.fullmatch(rf"{tag}@sha256:\w{{64}}", pushed["digest"])
    succeed("docker", "image", "rm", "--no-prune", tag)
    assert run("docker", "image", "inspect", pushed["id"]).returncode != 0

    (tmp_path / "rows.json").write_text('[{"env": "codes", "id": "repaet"}]')
    assert "'repeat'?" in hud("eval", "rows.json", "null", "--runtime", f"docker://{tag}").stderr
    assert outcome("eval", f"docker://{pushed['digest']}", "agent.py:solve")["reward"] == 1


@pytest.mark.slow
def test_an_image_with_no_tasks_or_unreadable_ones_says_so(new_tag, tmp_path):
    tag = new_tag()
    (project(tmp_path, TINY + TEMPLATE) / "tasks.csv").write_text("n\nabc\n")
    result = hud("build", tmp_path, "--tag", tag)
    assert result.returncode == 0 and "could not be read: tasks.csv:2" in result.stderr
    result = hud("eval", f"docker://{tag}", "null")
    assert result.returncode == 2 and "holds no tasks" in result.stderr
