"""Gyms and their tasks as data. Nothing here needs an engine."""

import json
import shutil
from pathlib import Path

import pytest

from hud import Task, Taskset
from hud.eval.kinds.gym.scoring import grade_of
from hud.protocol.grade import InvalidScoreError
from hud.types import CustomGym
from tests.gyms.boxes import idle

IMAGE = CustomGym("local", "shop:1")


def task(**fields):
    return Task(**{"prompt": "Go.", "gym": IMAGE, "evaluate": "done"} | fields)


@pytest.mark.parametrize("source", ["shop", Path("shop")])
def test_an_image_and_a_folder_stay_apart_through_json(source):
    gym = CustomGym(location="remote", image_or_build_context=source, ports=[80], resources={"cpu": 1})
    for copy in (gym.model_validate_json(gym.model_dump_json()), gym.model_validate(gym.model_dump())):
        assert copy == gym and copy.image_or_build_context == source
    row = task(gym=gym)
    assert Task.model_validate_json(row.model_dump_json()) == row
    assert isinstance(row.gym.image_or_build_context, type(source))


@pytest.mark.parametrize(
    ("given", "calls"),
    [
        ("a.b", [("a.b", [])]),
        (("a", 1, [2], {"c": None}), [("a", [1, [2], {"c": None}])]),
        ({"function": "a", "args": ["b"]}, [("a", ["b"])]),
        (["a", "b"], [("a", []), ("b", [])]),
        (["a", ("b", (1, 2)), {"function": "c"}], [("a", []), ("b", [[1, 2]]), ("c", [])]),
    ],
)
def test_every_form_of_call_is_saved_as_dicts(given, calls, tmp_path):
    saved = [{"function": name, "args": args} for name, args in calls]
    row = task(setup=given)
    assert row.args["setup"] == saved and row == task(setup=saved)
    file = Taskset("t", [row]).to_file(tmp_path / "tasks.json")
    assert json.loads(file.read_text())[0]["setup"] in (saved, *saved[:1] * (len(saved) == 1))
    assert list(Taskset.from_file(file)) == [row]


def test_a_row_can_be_edited():
    row = task()
    row.setup, row.prompt = ("a", 1), "Stop."
    assert row.args == task(setup=("a", 1), prompt="Stop.").args
    with pytest.raises(ValueError, match="not a call"):
        row.evaluate = 3
    assert not hasattr(Task(env="e", id="t"), "gym")


def test_a_copy_takes_an_update_of_a_gyms_fields():
    row = task()
    copy = row.model_copy(update={"prompt": "Stop.", "evaluate": ("a", 1), "slug": "stop"})
    assert copy == task(prompt="Stop.", evaluate=("a", 1), slug="stop") and row == task()
    with pytest.raises(ValueError, match="only a gym's row has prompt"):
        Task(env="e", id="t").model_copy(update={"prompt": "Stop."})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: task(evalute="a"), "unknown key 'evalute'; did you mean 'evaluate'"),
        (lambda: Task(promt="Go.", gym=IMAGE), "did you mean 'prompt'"),
        (lambda: Task(env="e", id="t", arg={}), "did you mean 'args'"),
        (lambda: Task(env="e", id="t", metadata={}), "unknown key 'metadata'"),
        (lambda: CustomGym("shop:1"), "takes the location first"),
        (lambda: CustomGym("local", "docker://shop:1"), "without docker://"),
    ],
)
def test_a_mistake_in_python_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_slug_tells_rows_apart_but_not_disks_engines_or_keys():
    def slug(source=Path("/a/shop"), location="local", **options):
        return task(gym=CustomGym(location, source, **options)).slug

    assert slug() == slug(Path("/b/shop")) == slug(Path("shop")) == slug(location="remote")
    for name in ("API_KEY", "PGPASSWORD", "SECRET_KEY_BASE", "apiToken2", "GITHUB_PAT", "SESSION_COOKIE"):
        assert slug(env={name: "old"}) == slug(env={name: "new"})
    for name in ("AUTHOR", "KEYBOARD", "PASSENGERS", "MAX_TOKENS", "DATA_PATH"):
        assert slug(env={name: "old"}) != slug(env={name: "new"})
    others = [slug("shop"), slug(Path("/a/bank")), slug(env={"MODE": "a"}), slug(env={"MODE": "b"})]
    assert len({slug(), *others, task(prompt="x").slug, task(setup="x").slug, task().slug}) == 8


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tasks.jsonl", '{"prompt": "Go.", "gym": {"image_or_build_context": {"path": "."}}}'),
        (
            "tasks.py",
            "from pathlib import Path\nfrom hud import Task\nfrom hud.types import CustomGym\n"
            "tasks = (Task(prompt='Go.', gym=CustomGym('local', Path('.'))) for _ in 'a')",
        ),
    ],
)
def test_a_folder_is_relative_to_its_task_file_wherever_that_goes(name, text, write, tmp_path):
    (row,) = tasks = Taskset.from_file(write(f"first/{name}", text))
    assert row.gym.image_or_build_context == tmp_path / "first"
    saved = tasks.to_file(tmp_path / "first/sets/saved.json")
    assert json.loads(saved.read_text())[0]["gym"]["image_or_build_context"] == {"path": ".."}
    shutil.move(tmp_path / "first", tmp_path / "second")
    for file in (name, "sets/saved.json"):
        (moved,) = Taskset.from_file(tmp_path / "second" / file)
        assert (moved.slug, moved.gym.image_or_build_context) == (row.slug, tmp_path / "second")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"evalute": "a"}, "unknown key 'evalute'; did you mean 'evaluate'"),
        ({"gym": "hud-browsr"}, "gym: it is 'hud-browser' or a CustomGym"),
        ({"gym": {"image_or_build_context": "./a"}}, "a folder is a Path"),
        ({"gym": {"image_or_build_context": "a/"}}, "a folder is a Path"),
        ({"gym": {"image_or_build_context": "a\\b"}}, "a folder is a Path"),
        ({"gym": "hud-browser", "services": {"image_or_build_context": "a"}}, "even a single service"),
        ({"gym": {"image_or_build_context": "a", "port": [1]}}, "did you mean 'ports'"),
        ({"gym": {"image_or_build_context": "a", "location": "cloud"}}, "'local' or 'remote'"),
        (
            {"gym": {"image_or_build_context": "a"}, "services": [{"image_or_build_context": "b"}]},
            "need gym=",
        ),
        ({"setup": ["goto", "http://localhost"]}, "a list means several calls"),
        ({"setup": [["goto", "x"]]}, "a list means several calls"),
        ({"setup": {"function": "a", "args": "b"}}, "setup.0.args: Input should be a valid list"),
        ({"prompt": None}, "prompt: it is text"),
        ({"env": "shop"}, "a row has one set or the other"),
        ({"metadata": "easy"}, "metadata must map names to values"),
        ({"description": "a", "columns": {"description": "b"}}, "'description' is given twice"),
    ],
)
def test_a_mistake_in_a_file_is_named_with_its_line(fields, message, write):
    row = {"prompt": "Go.", "gym": "hud-browser"}
    with pytest.raises(ValueError, match=f"tasks.jsonl:2: .*{message}"):
        Taskset.from_file(write("tasks.jsonl", f"{json.dumps(row)}\n{json.dumps(row | fields)}"))


def test_an_error_does_not_repeat_the_env():
    with pytest.raises(ValueError) as caught:
        task(gym={"env": {"KEY": "hunter22"}})
    assert "hunter22" not in str(caught.value) + repr(CustomGym("local", "a", env={"KEY": "hunter22"}))


async def test_what_no_rollout_could_survive_is_refused_first(tmp_path):
    for gym, message in [
        (CustomGym("local", tmp_path), f"there is no Dockerfile in {tmp_path}"),
        (CustomGym("local", tmp_path / "gone"), "gone is not a folder"),
        (CustomGym("remote", "a"), "export HUD_DOCKER_HOST=ssh://"),
        (CustomGym("local", "a", env={"NOT_SET_HERE": None}), "takes NOT_SET_HERE from this machine"),
    ]:
        with pytest.raises(ValueError, match=message):
            await task(gym=gym).run(idle)
    with pytest.raises(ValueError, match="can't name one"):
        await task(runtime_config={"image": "b"}).run(idle)


def test_several_evaluations_give_their_mean_even_outside_0_to_1():
    grade = grade_of([("a", True), ("b", {"reward": -2, "why": "x"}), ("a", 0.25)])
    assert grade["score"] == -0.25
    assert [(it["name"], it["value"], it["info"]) for it in grade["subscores"]] == [
        ("a-1", 1, None),
        ("b", 0, {"why": "x", "score": -2}),
        ("a-2", 0.25, None),
    ]


@pytest.mark.parametrize(
    "result", [None, "1.0", float("nan"), [1], {}, {"scor": 1}, {"score": 1, "reward": 0}, {"score": None}]
)
def test_what_is_no_score_is_named_with_its_function(result):
    with pytest.raises(InvalidScoreError, match=r"^second returned "):
        grade_of([("first", 1), ("second", result)])


def test_a_spreadsheet_can_hold_them(write, tmp_path):
    file = write(
        "tasks.csv",
        """
        Prompt,Gym,Setup,Evaluate,Level
        [1],"{""image_or_build_context"": {""path"": ""box""}}",begin,"[""a"", {""function"": ""b""}]",easy
        Go.,hud-browser,,done,
        """,
    )
    box = CustomGym("local", tmp_path / "box")
    assert list(Taskset.from_file(file)) == [
        task(prompt="[1]", gym=box, setup="begin", evaluate=["a", "b"], columns={"level": "easy"}),
        task(gym="hud-browser"),
    ]


def test_a_tuple_of_calls_is_told_to_be_a_list():
    with pytest.raises(ValueError, match="a list means several calls"):
        Task(prompt="Go.", gym="hud-browser", evaluate=(("a", 1), ("b", 2)))


def test_a_sheet_of_gyms_that_lacks_a_column_is_told_which_it_needs(write):
    with pytest.raises(ValueError, match="must have the columns prompt, gym and evaluate"):
        Taskset.from_file(write("tasks.csv", "prompt,gym,evaluation\nGo.,hud-browser,done\n"))


def test_a_row_takes_the_originals_labels(write, tmp_path):
    labels = {"id": "first", "system_prompt": "Be brief.", "metadata": {"level": 1}, "description": "Easy."}
    row = task(**labels, agent_config={"max_steps": 3})
    assert row == task(
        slug="first",
        agent_config={"max_steps": 3, "system_prompt": "Be brief."},
        columns={"level": 1, "description": "Easy."},
    )
    assert list(Taskset.from_file(Taskset("t", [row]).to_file(tmp_path / "saved.json"))) == [row]
    assert task(**dict.fromkeys(labels)) == task()
    assert task(id=7, slug="mine") == task(slug="mine", columns={"id": 7})
    (read,) = Taskset.from_file(
        write("tasks.jsonl", json.dumps({"prompt": "", "gym": "hud-browser"} | labels))
    )
    assert (read.slug, read.agent_config) == ("first", {"system_prompt": "Be brief."})


@pytest.mark.parametrize(("gym", "example"), [(IMAGE, "check"), ("hud-browser", "page_contains")])
async def test_a_row_that_nothing_could_grade_is_refused_before_it_runs(gym, example):
    with pytest.raises(ValueError, match=f'has no evaluate.* evaluate=."{example}"'):
        await task(gym=gym, evaluate=None).run(idle)


def suite(**options):
    return "hud.suite", {"command": "pytest --junitxml={report}", **options}


def test_a_suites_tests_and_the_artifacts_go_with_their_task_file(write, tmp_path):
    artifacts = {"work": {"changes_in": "/app/"}, "log": "/tmp/log"}
    fields = {"prompt": "Go.", "gym": {"image_or_build_context": "shop"}, "artifacts": artifacts}
    call = {"function": "hud.suite", "args": [suite(tests="hidden")[1]]}
    (row,) = tasks = Taskset.from_file(write("first/tasks.json", json.dumps([fields | {"evaluate": call}])))
    tasks.to_file(tmp_path / "first/saved.json")
    shutil.move(tmp_path / "first", tmp_path / "second")
    (moved,) = Taskset.from_file(tmp_path / "second/saved.json")
    assert (moved.slug, moved.evaluate[0].args[0]["tests"]) == (row.slug, str(tmp_path / "second/hidden"))
    assert moved.args["artifacts"] == {"work": {"changes_in": "/app"}, "log": "/tmp/log"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"evaluate": "hud.suite"}, "takes one dict"),
        ({"evaluate": suite(test="hidden")}, "did you mean 'tests'"),
        ({"evaluate": suite(command="pytest")}, "must write JUnit XML"),
        ({"evaluate": suite(tests="absent")}, "are not a folder"),
        ({"evaluate": suite(tests="box/hidden")}, "its image may hold them"),
        ({"evaluate": suite(tests="box/ignored"), "setup": "hud.stop_processes"}, "belongs in evaluate"),
        ({"evaluate": [suite(tests="box/ignored"), ("hud.stop_processes", 1)]}, "takes no arguments"),
        ({"evaluate": "hud.stop_processes"}, "nothing could grade it"),
        ({"artifacts": ["/out"]}, "no verifier"),
        ({"artifacts": ["out"]}, "not the absolute path"),
        ({"artifacts": "/out"}, "a list of paths"),
        ({"artifacts": {"changes_in": "/app"}}, "in a list"),
        ({"artifacts": ["/out"], "gym": "hud-browser"}, "only a CustomGym"),
    ],
)
async def test_a_mistake_in_a_suite_or_an_artifact_is_refused_first(
    fields, message, write, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "Dockerfile": "",
        ".dockerignore": "ignored",
        "hidden/a.py": "",
        "ignored/a.py": "",
    }.items():
        write(f"box/{name}", text)
    with pytest.raises(ValueError, match=message):
        await task(**{"gym": CustomGym("local", Path("box"))} | fields).run(idle)
