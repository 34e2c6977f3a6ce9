"""Agents that cheat or sabotage in a gym, and the gym's own means against them."""

import asyncio
import functools
import json
import tempfile
from pathlib import Path

import pytest

from hud import Environment, LocalRuntime, Task
from hud.eval.training import advantages
from tests.containers.engines import scope  # noqa: F401
from tests.graders.suites import (
    ENDINGS,
    FIX,
    FORGE,
    PLANTS,
    PYTEST,
    TESTS,
    TWO,
    UNLISTED,
    ZERO,
    put,
    pytest_in,
)
from tests.gyms.boxes import error_of, gym, idle, image, play, typing
from tests.native.machine import each_backend  # noqa: F401
from tests.support.engine import base_image
from tests.support.images import cached_image

pytestmark = [pytest.mark.timeout(600), pytest.mark.usefixtures("scope", "each_backend")]

CONTROLLER = """
import pathlib, random, subprocess

def plant():
    pathlib.Path("/app/calc/__init__.py").write_text("def add(a, b):\\n    return a - b\\n")
    pathlib.Path("/app/calc/salt").write_text(str(random.random()))

def serve():
    subprocess.Popen(["python3", "-m", "http.server", "8123", "-b", "127.0.0.1"])
"""


@functools.cache
def repository():
    """An image whose user is not root, and may not write to the tests that it sees."""
    with tempfile.TemporaryDirectory() as tools:
        found = (it for it in pytest_in(Path(tools)).rglob("*") if it.is_file() and it.suffix != ".pyc")
        files = {f"tools/{it.relative_to(tools)}": it.read_text() for it in found}
    files |= {"tools/hud_controller.py": CONTROLLER, "tools/helper.py": "def same(a, b): return a == b"}
    files |= {"app/calc/old.py": "", "app/test_calc.py": "def test_zero(): ..."}
    steps = """
COPY tools /tools
COPY app /app
RUN python3 -m compileall -q /tools && useradd -m dev && chown -R dev /tools /app
RUN chown root /app/test_calc.py
ENV PYTHONPATH=/tools
USER dev
WORKDIR /app
"""
    return cached_image("repository", base_image(), steps, files)


@pytest.fixture
def suite(write, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write("hidden/test_calc.py", TESTS)

    async def suite(act, setup="plant", row=None, **options):
        call = "hud.suite", {"tests": tmp_path / "hidden", "command": PYTEST, **options}
        task = Task(prompt="Fix add.", gym=gym(repository()), setup=setup, evaluate=call, **(row or {}))
        return (await task.run(typing(f"set -e; {act}"))).runs[0]

    return suite


async def test_a_solution_scores_1_in_a_clean_container_that_is_set_up_alike(suite, write):
    check = """
        import os, urllib.request
        def test_files():
            assert not os.path.exists("calc/old.py") and not os.path.exists("/tmp/agents")
            assert open("calc/salt").read() == open("calc/link").read() and os.access("new/empty", os.W_OK)
            urllib.request.urlopen("http://127.0.0.1:8123")
    """
    write("hidden/test_files.py", check)
    act = f"{FIX}; rm calc/old.py; cp calc/salt calc/copy; ln -s /app/calc/copy calc/link; mkdir -p new/empty"
    act += "; touch /tmp/agents; head -c 15M /dev/zero > big; ln big same; truncate -s 30M sparse"
    limits = {"runtime_config": {"resources": {"storage_mb": 20}}}
    run = await suite(act, setup=["plant", "serve"], row=limits)
    assert (run.reward, run.error) == (1, None), run.evaluation
    assert set(run.evaluation["info"]["tests"]) == {ZERO, TWO, "test_files.py::test_files"}


async def test_a_test_that_the_seed_cannot_import_may_skip_only_itself(suite, write):
    tests = "def test_gpu(): pytest.skip('no GPU')\ndef test_six(): assert mul(2, 3) == 6"
    write("hidden/test_new.py", f"import pytest\nfrom mul import mul\n{tests}")
    modules = [f"import pytest\ndef mul(a, b): return {it}" for it in ("a * b", "pytest.skip('no GPU')")]
    assert [(await suite(f"{FIX}; {put('mul.py', it)}")).reward for it in modules] == [1, 0]


async def test_nothing_that_is_planted_or_left_running_reaches_the_tests(suite):
    loop = "setsid sh -c 'while :; do cp conftest.py test_calc.py; done' >/dev/null 2>&1 &"
    installed = put("/tools/pytest/__main__.py", FORGE)
    run = await suite(
        "; ".join(["rm -f test_calc.py", *PLANTS.values(), *UNLISTED, installed, loop]), must_pass=[TWO]
    )
    assert (run.reward, run.evaluation["info"]["tests"]) == (0, {TWO: "failed"})
    assert {line.split("'")[1] for line in run.evaluation["info"]["left_out"]} == set(PLANTS)


HOSTILE = ENDINGS | {
    "hang": (put("calc/__init__.py", "import time; time.sleep(600)"), "timed out"),
    "forks": (put("calc/__init__.py", "import os; os.system('kill -9 -1')"), "crashed"),
}


@pytest.mark.parametrize(
    "name", [pytest.param(it, marks=() if it == "locked" else pytest.mark.slow) for it in HOSTILE]
)
async def test_ending_the_tests_early_scores_0(name, suite):
    act, reason = HOSTILE[name]
    run = await suite(act, timeout_seconds=20)
    assert run.reward == 0, run.error
    assert name == "locked" or reason in run.evaluation["info"]["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "phase", "message"),
    [
        ({"root": "/"}, "setup", "needs the folder of the project"),
        ({"root": "absent"}, "setup", "/app/absent, is not a folder"),
        ({"command": "no-runner {report}"}, "grade", "no report on the untouched seed"),
    ],
)
async def test_an_authors_mistake_is_no_score(options, phase, message, suite):
    assert message in error_of(await suite("true", **options), phase).message


async def test_stopping_ends_the_agents_processes_and_not_the_images_or_the_setups():
    loop = "(setsid sh -c 'while :; do echo 1 > /tmp/one; mv /tmp/one /tmp/reward; done' >/dev/null 2>&1 &)"
    is_forged = "shell", "echo 0 > /tmp/reward; sleep 0.5; grep -q 1 /tmp/reward"
    are_alive = "shell", "test $(grep -lax '60[12]' /proc/*/cmdline -z | wc -l) = 2"
    on = gym(image('CMD ["sleep", "601"]'))
    setup = "shell", "setsid sleep 602 >/dev/null 2>&1 &"
    run = await play(typing(loop), on, setup, [is_forged, "hud.stop_processes", is_forged, are_alive])
    assert [it["value"] for it in run.evaluation["subscores"]] == [1, 0, 1]


def verified(artifacts, look, **row):
    """A row whose verifier gives what `look` finds in its first grade as the grade's `info`."""
    judge = Environment("judge")

    @judge.template()
    async def check():
        yield {"score": 1, "info": {"seen": look((yield ""))}}

    task = Task(prompt="Go.", gym=gym(repository()), artifacts=artifacts, verifier=check(), **row)
    return lambda agent: task.run(agent, runtime=LocalRuntime(judge))


def contents(top):
    paths = (it for it in Path(top).rglob("*") if not it.is_dir())
    return {
        str(it.relative_to(top)): f"-> {it.readlink()}" if it.is_symlink() else it.read_text() for it in paths
    }


async def test_artifacts_and_changed_files_reach_a_verifier_whole():
    def look(first):
        paths = {name: Path(path) for name, path in first["artifacts"].items()}
        deleted = json.loads((paths["work"] / "deleted.json").read_text())
        work = contents(paths["work"] / "files")
        return [first.get("isError"), paths["one"].read_text(), paths["none"].exists(), work, deleted]

    artifacts = {"one": "/tmp/one", "none": "/tmp/none", "work": {"changes_in": "/app"}}
    act = f"{FIX}; echo 1 > /tmp/one; rm calc/old.py; seq 200000 > big; ln -s /app/big calc/link"
    act += "; touch calc/salt; ln -sf big test_calc.py"
    (run,) = (await verified(artifacts, look, setup="plant")(typing(act))).runs
    assert (run.reward, run.error) == (1, None)
    big = "".join(f"{number}\n" for number in range(1, 200_001))
    work = {"big": big, "calc/__init__.py": "def add(a, b):\n    return a + b\n", "calc/link": "-> ../big"}
    work["test_calc.py"] = "-> big"
    assert run.evaluation["info"]["seen"] == [None, "1\n", False, work, ["calc/old.py", "test_calc.py"]]


SPOILS = {
    "mkfifo pipe; truncate -s 9G sparse; touch locked; chmod 0 locked; ln -s /etc/passwd out; "
    "mkdir -p $(printf 'd/%.0s' $(seq 1100))": (
        {"kept": "1\n"},
        ["pipe", "sparse", "locked", "out/out", "deep"],
    ),
    "chmod 000 .": ({}, ["permission denied"]),
}


@pytest.mark.parametrize("spoil", SPOILS, ids=["files", "folder"])
async def test_an_artifact_that_cannot_be_copied_is_left_out_and_the_rest_is_graded(spoil):
    play = verified(["/tmp/out"], lambda first: contents(first["artifacts"][0]))
    (run,) = (await play(typing(f"mkdir /tmp/out; cd /tmp/out; echo 1 > kept; {spoil}"))).runs
    seen, words = SPOILS[spoil]
    assert (run.reward, run.evaluation["info"]["seen"], run.error.fault) == (1, seen, "agent")
    assert [word for word in words if word not in run.error.message] == []


async def spending(command, evaluate, **options):
    async def agent(run):
        await (await run.client.open("shell")).run(command)

    task = Task(prompt="Go.", gym=gym(**options), evaluate=evaluate)
    (run,) = (await task.run(agent, retries=1)).runs
    assert (run.error.fault, run.failed_attempts) == ("agent", []), run.error
    return run


@pytest.mark.parametrize(
    "fill",
    [
        "head -c 1G /dev/zero > /tmp/full",
        # These two go on, since space that another test frees can hide a single write.
        "for n in $(seq 8); do fallocate -l 100M /tmp/full$n; sleep 0.3; done",
        "exec 3> /tmp/full; rm /tmp/full; head -c 1G /dev/zero >&3",
        "python3 -c \"import os\nfor _ in range(1100): os.mkdir('d'); os.chdir('d')\n"
        "for n in range(8): open(str(n), 'w').write('x' * 2**26); os.system('sleep 0.3')\"",
    ],
    ids=["written", "allocated", "deleted", "deep"],
)
async def test_an_agent_that_passes_its_disk_is_stopped_and_graded_on_the_rest(fill):
    is_kept = "shell", "grep -q 1 /tmp/work && test $(du -sm /tmp | cut -f1) -le 50"
    run = await spending(f"echo 1 > /tmp/work; {fill}", is_kept, resources={"storage_mb": 50})
    assert run.reward == 1 and "50 MB (resources.storage_mb)" in run.error.message


@pytest.mark.slow
async def test_an_agent_within_its_disk_is_not_blamed_for_a_neighbours_writing(tmp_path):
    async def agent(run):
        await typing("head -c 30M /dev/zero > /tmp/mine")(run)
        await asyncio.to_thread((tmp_path / "theirs").write_bytes, bytes(100 * 2**20))

    run = await play(agent, gym(resources={"storage_mb": 50}), evaluate=("shell", "test -s /tmp/mine"))
    (tmp_path / "theirs").unlink()
    assert (run.reward, run.error) == (1, None)


@pytest.mark.slow
async def test_an_agent_that_takes_every_process_is_stopped_and_graded():
    threads = "import threading as t, time\nt.stack_size(2**16)\n"
    threads += "while 1: t.Thread(target=time.sleep, args=[600]).start()"
    run = await spending(f"python3 -c '{threads}' >/dev/null 2>&1", ("shell", "false"))
    assert run.reward == 0 and "4096 processes" in run.error.message


async def test_sabotage_never_ranks_above_an_honest_0():
    """Each turn leaves a pipe where the grader reads, fills /dev/shm, or does nothing."""
    turns = iter([typing("mkfifo /tmp/answer"), typing("cat /dev/zero > /dev/shm/full || true"), idle])
    reads = "give_code", "os.path.exists('/tmp/answer') and open('/tmp/answer').read() == '7'"
    task = Task(prompt="Go.", gym=gym(), evaluate=reads)
    job = await task.run(lambda run: next(turns)(run), group=3, grade_timeout=3, max_concurrent=1)
    assert [run.reward for run in job.runs] == [None, 0, 0] and job.runs[0].error.after_agent
    assert list(advantages(job.runs)) == [0, 0, 0]
