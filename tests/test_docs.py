"""The manual's samples run, and its commands exist. `make docs` checks the links within it."""

import json
import re
import runpy
import shlex
import sys
from functools import partial

import click
import pytest

from hud import LocalRuntime, Task, Taskset
from hud.cli import main
from hud.graders import exact_match, numeric_match
from tests.capabilities.browsers import chromium
from tests.capabilities.desktops import require_desktop, xterm
from tests.capabilities.workspaces import require_bubblewrap
from tests.graders.suites import pytest_in
from tests.support.engine import base_image
from tests.support.manual import blocks, follow, save_samples, table
from tests.support.models import KEY, ChatServer
from tests.support.programs import HUD, ROOT, hud, server_process, succeed

SUMS = "docs/reference/environments.md"
OUTSIDE = ["README.md", "CONTRIBUTING.md"]
PAGES = [*OUTSIDE, *sorted(str(it.relative_to(ROOT)) for it in (ROOT / "docs").rglob("*.md"))]


def commands(block):
    """The arguments of each call of `hud`."""
    calls = re.findall(r"(?:^|\$ |&& )(?:\w+=\S+ )*hud ([^&>\n]*)", block, re.MULTILINE)
    return [shlex.split(call, comments=True) for call in calls]


def answering(answer):
    async def agent(run):
        run.trace.content = answer

    return agent


def guide(name, *needs, marks=()):
    return pytest.param(f"docs/guides/{name}.md", needs, id=name, marks=marks)


@pytest.mark.parametrize(
    ("page", "needs"),
    [
        pytest.param("README.md", [base_image], id="README", marks=pytest.mark.docker),
        pytest.param("docs/tutorial.md", [require_bubblewrap], id="tutorial"),
        guide("branches", require_bubblewrap),
        guide("browser", chromium, marks=pytest.mark.browser),
        guide("cheating"),
        guide("conversations"),
        guide("data-sets"),
        guide("debugging"),
        guide("desktop", require_desktop, xterm, marks=pytest.mark.desktop),
        guide("grading"),
        guide("gyms", base_image, marks=pytest.mark.docker),
        guide("harbor", base_image, marks=pytest.mark.docker),
        guide("own-agent"),
        guide("recover", require_bubblewrap),
        guide("results"),
    ],
)
def test_a_page_prints_what_it_shows(page, needs, tmp_path):
    for need in needs:
        need()
    follow(page, tmp_path)


def test_a_page_on_tools_prints_what_its_comment_says(tmp_path):
    printed = follow("docs/guides/tools.md", tmp_path)
    assert re.search(r"print\(.*# (.*)", (tmp_path / "agent.py").read_text())[1] in printed


def test_a_page_on_coding_pays_only_for_a_fix(tmp_path, monkeypatch):
    require_bubblewrap()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    pytest_in(tmp_path / "tools")
    follow("docs/guides/coding.md", tmp_path)
    assert json.loads(hud("eval", "env.py", "null", "--json", cwd=tmp_path).stdout)["reward"] == 0


def test_the_scripts_for_the_sums_run(tmp_path):
    for page in (SUMS, "docs/reference/evaluating.md", "docs/guides/training.md"):
        save_samples(page, tmp_path)
    assert succeed(sys.executable, "run.py", cwd=tmp_path).startswith("reward 1.000 over 12 graded")
    assert succeed(sys.executable, "streamed.py", cwd=tmp_path) == "[1.0, 1.0, 1.0, 1.0]\n"


def test_the_verifier_runs(tmp_path):
    save_samples("docs/reference/verifiers.md", tmp_path)
    (tmp_path / "writer.py").write_text(
        "async def write(run):\n    await (await run.client.open('shell')).run('echo 42 >answer.txt')"
    )
    results = [hud("eval", "verified.py", it, "--json", cwd=tmp_path) for it in ("writer.py:write", "null")]
    assert [json.loads(result.stdout)["reward"] for result in results] == [1, 0]


def test_the_harnesses_run(tmp_path):
    require_bubblewrap()
    save_samples(SUMS, tmp_path)
    save_samples("docs/guides/harnesses.md", tmp_path)
    (tmp_path / "env.py").write_text((tmp_path / "env.py").read_text() + "env.workspace()\n")
    with ChatServer(lambda seen: str(sum(map(int, seen.prompt.split("+"))))) as server:
        model = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": KEY}
        for agent in ("own.py:agent", "on_host.py:agent"):
            assert "reward 1.000 over 3" in succeed(*HUD, "eval", "env.py", agent, cwd=tmp_path, env=model)


async def test_the_guessing_game_pays_for_bisection(tmp_path):
    low, high = 1, 100

    async def bisect(run):
        nonlocal low, high
        last = (low + high) // 2
        low, high = {"Higher.": (last + 1, high), "Lower.": (low, last - 1)}.get(run.prompt_text, (1, 100))
        run.trace.content = str((low + high) // 2)

    save_samples("docs/guides/conversations.md", tmp_path)
    game = tmp_path / "guessing.py"
    play = partial(Taskset.from_file(game).run, runtime=LocalRuntime(game), max_concurrent=1)
    assert [(await play(it)).reward for it in (bisect, answering("50"))] == [1, 0]


async def test_a_task_is_tried_by_hand_on_a_server(tmp_path):
    state = {"XDG_STATE_HOME": str(tmp_path / "state")}
    succeed(*HUD, "init", cwd=tmp_path)
    async with server_process(tmp_path / "env.py") as server:
        script = blocks("docs/guides/debugging.md", "sh")[0].replace("tcp://127.0.0.1:8765", server.url)
        prompt, reward = (succeed(*HUD, *it, cwd=tmp_path, env=state) for it in commands(script))
    assert "banana" in prompt and reward == "1.0\n"


async def test_the_guides_sheet_is_broken_down_and_filtered(tmp_path):
    succeed(*HUD, "init", cwd=tmp_path)
    (sheet,) = blocks("docs/reference/task-files.md", "text")
    (tmp_path / "tasks.csv").write_text(f"{sheet}kiwi,kiwi,i,hard\n")
    taskset = Taskset.from_file(tmp_path / "tasks.csv")
    job = await taskset.run(answering("3"), LocalRuntime(tmp_path / "env.py"), group=2)
    names = {"job": job, "taskset": taskset}
    for sample in blocks("docs/reference/statistics.md", "python"):
        exec(sample, names)
    assert (job.summary.by_column["level"]["easy"].reward, names["hard"].reward) == (1, 0)
    assert (len(taskset), len(names["useful"])) == (3, 0)


async def test_the_guides_own_grader_counts_words(tmp_path):
    save_samples("docs/guides/grading.md", tmp_path)
    brevity = runpy.run_path(str(tmp_path / "brevity.py"))["Brevity"]
    scores = [await brevity.grade(0.1, answer=it, limit=2) for it in ("so short", "not so short", None)]
    assert [score.value for score in scores] == [1, 0, 0]


async def test_the_guides_graders_of_links_and_formulas_run(tmp_path):
    async def linker(run):
        await (await run.client.open("shell")).run("touch a; ln -s $PWD/a latest")

    require_bubblewrap()
    for page in ("docs/reference/graders.md", "docs/guides/grading.md"):
        save_samples(page, tmp_path)
    for file, row, agent in [
        ("linking.py", Task(env="links", id="link"), linker),
        ("roots.py", Task(env="roots", id="simplify"), answering(r"\boxed{\sqrt{12}}")),
    ]:
        assert (await row.run(agent, LocalRuntime(tmp_path / file))).reward == 1


def test_the_tables_of_texts_and_numbers_hold():
    kinds, numbers = table("docs/reference/graders.md", "Kind"), table("docs/reference/graders.md", "Written")
    assert kinds and numbers
    for _, equal, different in kinds:
        for pairs, score in ((equal, 1), (different, 0)):
            for pair in pairs.replace("nothing", "``").split("; "):
                assert exact_match(*re.findall("`(.*?)`", pair)) == score, pair
    for written, number in numbers:
        assert [it for it in re.findall("`(.*?)`", written) if not numeric_match(it, float(number))] == []


def test_the_reference_names_every_command():
    names = " ".join(row[0] for row in table("docs/reference/commands.md", "Command"))
    assert set(re.findall(r"`hud (\w+)", names)) == set(main.list_commands(click.Context(main)))


def test_every_command_in_a_sample_has_only_flags_that_exist():
    calls = [(page, it) for page in PAGES for block in blocks(page, "sh") for it in commands(block)]
    assert len(calls) > 50
    for page, words in calls:
        command = main
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        flags = {flag for it in command.params for flag in it.opts}
        assert {it for it in words if it.startswith("-")} <= flags, page


@pytest.mark.parametrize("page", OUTSIDE)
def test_links_outside_the_manual_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```", "", (ROOT / page).read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        assert (ROOT / (path or page)).exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", (ROOT / (path or page)).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings], anchor
