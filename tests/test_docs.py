"""The samples in the docs run, and the links lead somewhere."""

import asyncio
import json
import re
import runpy
import shlex
import sys
from urllib.parse import urlsplit

import pytest

from hud import LocalRuntime, SubprocessRuntime, Task, Taskset
from hud.graders import exact_match, numeric_match
from tests.capabilities.workspaces import require_bubblewrap
from tests.graders.suites import pytest_in
from tests.support.models import KEY, ChatServer
from tests.support.programs import HUD, ROOT, hud, server_process, succeed

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def save_samples(page, folder):
    """Write each Python block that begins with its file's name."""
    samples = re.findall(r"```python\n# (\w+\.py)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    for name, text in samples:
        (folder / name).write_text(text)
    return [name for name, _ in samples]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(block):
    """The arguments of each line that runs `hud`."""
    return [shlex.split(line, comments=True) for line in re.findall(r"^hud (.*)", block, re.MULTILINE)]


def table(page, first_heading):
    """The cells of each row."""
    text = (ROOT / page).read_text().partition(f"\n| {first_heading} |")[2].partition("\n\n")[0]
    return [line.strip("| ").split(" | ") for line in text.splitlines()[2:]]


def answering(answer):
    async def agent(run):
        run.trace.content = answer

    return agent


def test_the_readmes_sample_prints_what_it_shows(tmp_path):
    save_samples("README.md", tmp_path)
    command, last_line = re.search(r"\$ hud (.*)\n\.\.\.\n(.*)", (ROOT / "README.md").read_text()).groups()
    assert last_line in hud(*command.split(), cwd=tmp_path).stdout
    save_samples("docs/evaluating.md", tmp_path)
    assert succeed(sys.executable, "run.py", cwd=tmp_path) == f"{last_line}\n"


def test_the_guides_environments_grade_an_idle_agent_0(tmp_path):
    names = save_samples("docs/environments.md", tmp_path)
    results = [json.loads(hud("eval", name, "null", "--json", cwd=tmp_path).stdout) for name in names]
    assert [(result["reward"], result["errors"]) for result in results] == [(0, 0)] * 4


def test_the_stream_and_the_verifier_run(tmp_path):
    for page in ("README.md", "docs/streams.md", "docs/verifiers.md"):
        save_samples(page, tmp_path)
    assert succeed(sys.executable, "streamed.py", cwd=tmp_path) == "[1.0, 1.0, 1.0, 1.0]\n"
    (tmp_path / "writer.py").write_text(
        "async def write(run):\n    await (await run.client.open('shell')).run('echo 42 >answer.txt')"
    )
    results = [hud("eval", "verified.py", it, "--json", cwd=tmp_path) for it in ("writer.py:write", "null")]
    assert [json.loads(result.stdout)["reward"] for result in results] == [1, 0]


def test_the_harnesses_run(tmp_path):
    require_bubblewrap()
    save_samples("README.md", tmp_path)
    save_samples("docs/harnesses.md", tmp_path)
    (tmp_path / "env.py").write_text((tmp_path / "env.py").read_text() + "env.workspace()\n")
    with ChatServer(lambda seen: str(sum(map(int, seen.prompt.split("+"))))) as server:
        model = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": KEY}
        for agent in ("own.py:agent", "on_host.py:agent"):
            assert "reward 1.000 over 3" in succeed(*HUD, "eval", "env.py", agent, cwd=tmp_path, env=model)


def test_the_branches_run(tmp_path):
    require_bubblewrap()
    save_samples("docs/snapshots.md", tmp_path)
    assert succeed(sys.executable, "branch.py", cwd=tmp_path) == "0.5 [1.0, 1.0, 1.0, 1.0]\n"


async def test_the_guides_environments_reward_a_right_answer(tmp_path):
    async def listener(run):
        address = urlsplit(run.client.binding("clock").url)
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        run.trace.content = (await reader.readline()).decode().strip()
        writer.close()

    save_samples("docs/environments.md", tmp_path)
    in_lyon = answering('```json\n{"city": "Lyon", "country": "France"}\n```')
    agents = {
        tmp_path / "env.py": answering("3"),
        tmp_path / "typed.py": in_lyon,
        tmp_path / "clock.py": listener,
    }
    jobs = [await Taskset.from_file(file).run(it, SubprocessRuntime(file)) for file, it in agents.items()]
    assert [job.reward for job in jobs] == [1, 0.5, 1]


def test_the_first_commands_of_an_evaluation_run(tmp_path):
    (init, *rest) = commands(blocks("docs/evaluating.md", "sh")[0])
    succeed(*HUD, *init[: init.index("&&")], cwd=tmp_path)
    outputs = [succeed(*HUD, *command, cwd=tmp_path / init[-1]) for command in rest]
    assert "0 broken" in outputs[0] and all("reward 1.000 over 12 graded" in it for it in outputs[1:])


async def test_a_task_is_tried_by_hand_as_the_guide_shows(tmp_path):
    def printed(command):
        return succeed(*HUD, *command, cwd=tmp_path, env={"XDG_STATE_HOME": str(tmp_path / "state")})

    printed(["init"])
    (session,) = blocks("docs/task-files.md", "console")
    command, output = session.removeprefix("$ hud ").split("\n", 1)
    assert printed(command.split()) == output
    fresh, served = blocks("docs/task-files.md", "sh")
    listing, prompt, reward = map(printed, commands(fresh))
    assert "banana" in listing and "banana" in prompt and reward == "1.0\n"
    async with server_process(tmp_path / "env.py") as server:
        _, *steps = commands(served.replace("tcp://127.0.0.1:8765", server.url))
        assert list(map(printed, steps)) == [prompt, reward]


async def test_the_guides_sheet_is_broken_down_and_filtered(tmp_path):
    save_samples("docs/environments.md", tmp_path)
    (sheet,) = blocks("docs/task-files.md", "csv")
    (tmp_path / "tasks.csv").write_text(f"{sheet}kiwi,kiwi,i,hard\n")
    taskset = Taskset.from_file(tmp_path / "tasks.csv")
    job = await taskset.run(answering("3"), LocalRuntime(tmp_path / "env.py"), group=2)
    names = {"job": job, "taskset": taskset}
    for sample in blocks("docs/statistics.md", "python"):
        exec(sample, names)
    assert (job.summary.by_column["level"]["easy"].reward, names["hard"].reward) == (1, 0)
    assert (len(taskset), len(names["useful"])) == (3, 0)


async def test_the_guides_graders_run(tmp_path, write, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    save_samples("docs/graders.md", tmp_path)
    pytest_in(tmp_path / "tools")
    write("project/calc/__init__.py", "")
    write("hidden/test_one.py", "def test_one(): import calc")
    row = Task(env="repairs", id="fix")
    job = await row.run(answering("It was a typo."), LocalRuntime(tmp_path / "fixing.py"))
    assert job.reward == pytest.approx(0.8)
    brevity = runpy.run_path(str(tmp_path / "brevity.py"))["Brevity"]
    scores = [await brevity.grade(0.1, answer=it, limit=2) for it in ("so short", "not so short", None)]
    assert [score.value for score in scores] == [1, 0, 0]


async def test_the_guides_graders_of_links_and_formulas_run(tmp_path):
    async def linker(run):
        await (await run.client.open("shell")).run("touch a; ln -s $PWD/a latest")

    require_bubblewrap()
    save_samples("docs/graders.md", tmp_path)
    for file, row, agent in [
        ("linking.py", Task(env="links", id="link"), linker),
        ("roots.py", Task(env="roots", id="simplify"), answering(r"\boxed{\sqrt{12}}")),
    ]:
        assert (await row.run(agent, LocalRuntime(tmp_path / file))).reward == 1


def test_the_tables_of_texts_and_numbers_hold():
    kinds, numbers = table("docs/graders.md", "Kind"), table("docs/graders.md", "Written")
    assert kinds and numbers
    for _, equal, different in kinds:
        for pairs, score in ((equal, 1), (different, 0)):
            for pair in pairs.replace("nothing", "``").split("; "):
                assert exact_match(*re.findall("`(.*?)`", pair)) == score, pair
    for written, number in numbers:
        assert [it for it in re.findall("`(.*?)`", written) if not numeric_match(it, float(number))] == []


def test_the_reference_names_every_command_and_only_flags_that_exist():
    listed = re.findall(r"^  (\w+)  ", hud("--help").stdout.partition("Commands:")[2], re.MULTILINE)
    names = " ".join(row[0] for row in table("docs/commands.md", "Command"))
    assert set(re.findall(r"`hud (\w+)", names)) == set(listed) != set()
    flags = " ".join(row[0] for row in table("docs/commands.md", "Flag"))
    assert (
        set() != set(re.findall(r"--[\w-]+", flags)) <= set(re.findall(r"--[\w-]+", hud("eval", "-h").stdout))
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
