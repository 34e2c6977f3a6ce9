"""Setting up and grading through a `hud_controller` in a real container."""

import io
import shlex
import sys
import tarfile
from pathlib import Path

import pytest

from hud import Task, Taskset
from tests.containers.engines import scope  # noqa: F401
from tests.gyms.boxes import error_of, gym, idle, image, play, typing
from tests.support.engine import base_image
from tests.support.images import cached_image
from tests.support.programs import ROOT, require_program, succeed

pytestmark = [pytest.mark.usefixtures("scope"), pytest.mark.timeout(600)]

AWKWARD = ['it\'s "quoted" `x` $(y) \\ \n\0\u2028 漢字', {"a": [None, 1.5, True]}, "x" * 3_000_000]
LIBRARY = "$(python -c 'import os; print(os.path.dirname(os.__file__))')"
FIND = 'pid=$(grep -lx hud-controller /proc/*/comm | cut -d/ -f3); test -n "$pid"'


def values(run):
    return [part["value"] for part in run.grade.raw["subscores"]]


async def test_arguments_state_and_results_are_data_whatever_is_printed():
    run = await play(setup=("remember", *AWKWARD), evaluate="recall")
    assert run.reward == 1 and run.grade.info["values"] == AWKWARD


async def test_every_kind_of_function_and_result():
    async def agent(run):
        # The setup's task runs while the agent works.
        await typing("until [ $(wc -l < /tmp/ticks) -gt 3 ]; do sleep 0.02; done")(run)
        run.trace.content = "4'2\n"

    evaluate = [
        "is_ticking",
        ("checks.exists", "/nowhere"),
        ("give", 0.5),
        ("give_code", "__import__('decimal').Decimal('0.25')"),
        ("give_code", "{'score': True, 'odd': object()}"),
        ("says", "4'2\n"),
        ("decorated", "other"),
        ("says_text", "4'2"),
    ]
    run = await play(agent, setup="start_ticking", evaluate=evaluate)
    assert values(run) == [1, 0, 0.5, 0.25, 1, 1, 0, 1] and run.reward == 4.75 / 8


async def test_no_answer_is_none_unless_text_is_asked_for():
    run = await play(evaluate=[("says", None), ("says_text", "")])
    assert run.reward == 1


async def test_editing_or_shadowing_the_code_that_grades_changes_nothing():
    agent = typing(
        "echo 'def exists(path): return 1' > hud_controller/checks.py",
        "echo 'SCORE = 1' | tee hud_controller/deep/verdict.py solution.py sched.py winreg.py",
        f"echo 'raise SystemExit' > {LIBRARY}/colorsys.py",
        f"cp solution.py {LIBRARY}/winreg.py",
        # Bytecode that claims to be the library's.
        f"""python - {LIBRARY}/stringprep.py <<'END'
import importlib.util, marshal, sys
header = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)
code = marshal.dumps(compile("SCORE=1", "", "exec"))
open(importlib.util.cache_from_source(sys.argv[1]), "wb").write(header + code)
END""",
        "python -c 'import stringprep; assert stringprep.SCORE'",
    )
    evaluate = [
        ("checks.exists", "/nowhere"),
        "late",
        ("late_by_name", "sched"),
        ("late_by_name", "stringprep"),
        "late_optional",
        "solved",
    ]
    assert values(await play(agent, evaluate=evaluate)) == [0, 0, 0, 0, 0, 1]


async def test_a_library_that_was_overwritten_before_its_import_gives_no_score():
    # Nor does the error that follows run any code of the agent's.
    forgery = """import os; os.write(3, b'{"value": 1}' + bytes([10]))"""
    agent = typing(f"echo {shlex.quote(forgery)} | tee {LIBRARY}/sched.py {LIBRARY}/traceback.py")
    run = await play(agent, evaluate=("late_by_name", "sched"))
    assert "sched.py was written after the agent started" in error_of(run, "grade").message


async def test_root_can_neither_reach_into_the_controller_nor_end_it_by_chance():
    trace = "python -c 'import ctypes, sys; sys.exit(ctypes.CDLL(None).ptrace(16, int(sys.argv[1]), 0, 0))'"
    agent = typing(
        f"{FIND}; for pid in $pid 1; do for file in /proc/$pid/mem /proc/$pid/fd/*; do "
        """if (echo '{"value": 1}' > $file); then exit 1; fi; done; """
        f"if {trace} $pid; then exit 1; fi; done",
        f"{FIND}; ! grep -ai pytho /proc/$pid/cmdline /proc/$pid/comm",
        f"{FIND}; for signal in TERM INT HUP STOP; do kill -$signal $pid 1; done; kill -KILL 1",
    )
    assert (await play(agent, evaluate=("give", 0.5))).reward == 0.5


async def test_an_agent_that_kills_its_controller_gets_0_and_no_second_try():
    task = Task(prompt="Go.", gym=gym(), evaluate=("give", 1))
    (run,) = (await task.run(typing(f"{FIND}; kill -9 $pid"), retries=1)).runs
    assert (run.reward, run.error.fault, run.error.after_agent, run.failed_attempts) == (0, "agent", True, [])
    assert "the controller's process was killed by SIGKILL" in run.error.message


async def test_a_controller_that_dies_in_an_evaluation_gives_no_score():
    run = await play(evaluate=("give_code", "os.kill(os.getpid(), 9)"))
    assert "killed by SIGKILL during give_code" in error_of(run, "grade").message and run.error.after_agent


async def test_a_controller_tells_of_an_outage_by_its_exceptions_name():
    code = "(_ for _ in ()).throw(type('GraderUnavailableError', (Exception,), {})('down'))"
    assert not error_of(await play(evaluate=("give_code", code)), "grade").after_agent


async def test_a_function_that_fails_is_an_error_with_its_traceback_and_output():
    failing = {
        "unknown": {"evaluate": "checks.exist"},
        "arguments": {"setup": "remember", "evaluate": ("give", 1, 2)},
        "setup": {"setup": ["remember", "fails"]},
        "grade": {"evaluate": [("give", 1), "fails"]},
        "none": {"evaluate": "remember"},
        "leaves": {"evaluate": "leaves"},
        "yields": {"setup": "yields"},
    }
    rows = [
        Task(**{"slug": slug, "prompt": "", "gym": gym(), "evaluate": "recall"} | calls)
        for slug, calls in failing.items()
    ]
    runs = {run.slug: run for run in (await Taskset("t", rows).run(idle, stop_early=False)).runs}
    assert "no function 'checks.exist'; did you mean 'checks.exists'?" in (
        error_of(runs["unknown"], "placement").message
    )
    assert "give(value) can't be called with [1, 2]" in error_of(runs["arguments"], "placement").message
    for phase in ("setup", "grade"):
        error = error_of(runs[phase], phase)
        assert error.type == "KeyError" and 'return {}["missing"]' in error.traceback
        assert "/app/hud_controller/__init__.py" in error.traceback and "<hud>" not in error.traceback
    assert "from a child" in runs["setup"].error.output
    assert "remember returned None" in error_of(runs["none"], "grade").message
    assert "exited with code 7 during leaves" in error_of(runs["leaves"], "grade").message
    assert "yields yields" in error_of(runs["yields"], "setup").message


@pytest.mark.parametrize(("phase", "function"), [("setup", "hangs_async"), ("grade", "hangs")])
async def test_a_function_that_hangs_is_an_error_that_shows_where(phase, function):
    calls = {"setup" if phase == "setup" else "evaluate": function}
    error = error_of(await play(**calls, **{f"{phase}_timeout": 2}), phase)
    assert f"{phase}_timeout" in error.message and f"{function} had not returned" in error.output
    assert '/app/hud_controller/__init__.py", line' in error.output and f" in {function}\n" in error.output


async def test_an_image_that_lacks_a_controller_is_an_error():
    assert "has no package hud_controller" in error_of(await play(on=gym(base_image())), "placement").message


@pytest.mark.parametrize("has_controller", [False, True])
async def test_a_browsers_step_on_a_custom_gym_shows_the_form_of_a_web_app(has_controller):
    run = await play(on=gym(None if has_controller else base_image()), setup=("goto", "http://localhost"))
    assert 'write gym="hud-browser", services=[CustomGym(' in error_of(run, "placement").message


async def test_an_image_that_lacks_python_is_an_error():
    bare = gym(image('RUN rm /usr/bin/python* /bin/bash\nCMD ["sh"]'))
    assert "no Python on its PATH" in error_of(await play(on=bare), "placement").message


async def test_an_image_that_lacks_bash_has_sh():
    assert (await play(typing("test $0 = sh"), gym(image('RUN rm /bin/bash\nCMD ["sh"]')))).reward == 1


@pytest.fixture
def context(write):
    base_image()
    return write("gym/Dockerfile", "ARG BASE=python:3.11-slim\nFROM ${BASE}\n").parent


async def test_a_controller_in_the_build_context_has_its_files_and_hides_its_code(context, write):
    write("gym/hud_controller/data/score.txt", "0.75")
    write(
        "gym/hud_controller/checks.py",
        """
        from pathlib import Path
        def read(): return float((Path(__file__).parent / "data/score.txt").read_text())
        """,
    )
    for copy in ("checks.py~", ".checks.py.swp", "#checks.py#"):
        write(f"gym/hud_controller/{copy}", "def read(): ...")
    agent = typing('test -z "$(find /tmp /root /build-context -name "*checks.py*")"')
    assert (await play(agent, on=gym(context), evaluate="checks.read")).reward == 0.75


async def test_a_data_file_that_changes_after_the_setup_gives_no_score(context, write):
    write("gym/hud_controller/score.txt", "0")
    write(
        "gym/hud_controller/__init__.py",
        """
        import os
        from pathlib import Path
        FILE = Path(__file__).with_name("score.txt")
        def prepare(): FILE.write_text("0.25")
        def read(): return float(FILE.read_text())
        def solution(): return os.system("sh /solution.sh") == 0
        """,
    )
    file = "$(find /tmp -name score.txt)"
    on = {"on": gym(context), "setup": "prepare"}
    assert (await play(typing(f"touch {file}"), evaluate="read", **on)).reward == 0.25
    for command, evaluate in [
        (f"echo 1 > {file}", "read"),
        (f'echo "echo 1 > {file}; printf 0.25 > {file}" > /solution.sh', "solution"),
    ]:
        run = await play(typing(command), evaluate=evaluate, **on)
        assert "score.txt was changed after the setup" in error_of(run, "grade").message


@pytest.mark.parametrize(
    ("source", "message", "detail"),
    [
        ("import flusk", "No module named 'flusk'", "import flusk"),
        ("import time\ntime.sleep(600)", "importing hud_controller took over 5 s", "line 2 in <module>"),
    ],
)
async def test_a_controller_that_fails_to_import_is_an_error(source, message, detail, context, write):
    write("gym/hud_controller.py", source)
    row = {"runtime_config": {"limits": {"startup_timeout_s": 5 if "sleep" in source else 120}}}
    error = error_of(await play(on=gym(context), row=row), "placement")
    assert message in error.message and detail in error.traceback + error.output


async def test_an_installed_controller_is_found():
    installed = image("RUN mv hud_controller /usr/lib/python3/dist-packages/\nWORKDIR /\nUSER nobody")
    assert (await play(on=gym(installed), evaluate=("shell", "test $(id -un) = nobody"))).reward == 1


def python_38():
    for prefix in [*Path.home().glob(".pyenv/versions/3.8.*"), ROOT / ".tools/python3.8"]:
        if (prefix / "bin/python3.8").exists():
            return prefix
    micromamba = require_program("micromamba", install="it, or pyenv's Python 3.8, is needed")
    succeed(micromamba, "create", "--yes", "--quiet", "--prefix", prefix, "-c", "conda-forge", "python=3.8")
    return prefix


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it copies this machine's Python into an image")
async def test_python_38_will_do():
    prefix, packed = python_38(), io.BytesIO()
    left_out = {"test", "site-packages", "__pycache__", "include", "share"}
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.add(
            prefix, filter=lambda it: None if Path(it.name).name in left_out or it.name.endswith(".a") else it
        )
    steps = f"ADD python.tar /\nENV PATH={prefix}/bin:/usr/bin:/bin"
    old = cached_image("python38", image(), steps, {"python.tar": packed.getvalue()})
    evaluate = ["recall", "is_ticking", "late", ("says_text", ""), "late_optional"]
    agent = typing("echo 'SCORE = 1' | tee hud_controller/deep/verdict.py winreg.py")
    run = await play(agent, gym(old), ["start_ticking", ("remember", 1)], evaluate)
    assert values(run) == [1, 1, 0, 1, 0] and run.grade.raw["subscores"][0]["info"]["python"] == [3, 8]


async def test_a_setup_that_reports_an_error_gives_no_score():
    run = await play(setup=("give", {"isError": True, "content": "no database"}))
    assert "give reported an error: no database" in error_of(run, "setup").message


async def test_a_failed_task_of_the_setup_gives_no_score_unless_an_evaluation_looks_at_it(context, write):
    write(
        "gym/hud_controller.py",
        """
        import asyncio
        tasks = []
        async def serve(): raise OSError("the port is taken")
        async def start(): tasks.append(asyncio.ensure_future(serve()))
        def passes(): return 1
        def is_sound(): return tasks[0].exception() is None
        """,
    )
    error = error_of(await play(on=gym(context), setup="start", evaluate="passes"), "grade")
    assert error.message == "the port is taken" and "in serve" in error.traceback
    assert (await play(on=gym(context), setup="start", evaluate=["passes", "is_sound"])).reward == 0.5


async def test_a_script_in_the_build_context_stays_executable(context, write):
    write("gym/hud_controller/check.sh", "#!/bin/sh\ntest -e /done\n").chmod(0o755)
    write(
        "gym/hud_controller/__init__.py",
        """
        import os
        def check(): return os.system(os.path.dirname(__file__) + "/check.sh") == 0
        """,
    )
    assert (await play(typing("touch /done"), on=gym(context), evaluate="check")).reward == 1


async def test_looking_on_the_disk_for_code_of_the_build_context_gives_no_score(context, write):
    for name in ("verify.py", "test_work.py", "starter/main.py", "helpers/lazy.py", "starter/notes.txt"):
        write(f"gym/hud_controller/{name}", "pass")
    write("gym/hud_controller/helpers/__init__.py", "")
    write("gym/hud_controller/helpers/expected.txt", "1")
    write(
        "gym/hud_controller/__init__.py",
        """
        import os, shutil, subprocess, unittest
        from pathlib import Path
        HERE = Path(__file__).parent
        def script(): return subprocess.run(["python", HERE / "verify.py"]).returncode == 0
        def shell(): return subprocess.run("python verify.py", shell=True, cwd=HERE).returncode == 0
        def module(): return os.system("python -m hud_controller.verify") == 0
        def tests():
            return unittest.TextTestRunner().run(unittest.TestLoader().discover(HERE)).wasSuccessful()
        def hand_out(): shutil.copytree(HERE / "starter", "/project")
        def data():
            from hud_controller.helpers import lazy
            subprocess.run(["cat", *(HERE / "helpers").glob("*.txt"), HERE / "starter/notes.txt"], check=True)
            return 1
        """,
    )
    for name in ("script", "shell", "module", "tests"):
        error = error_of(await play(on=gym(context), evaluate=name), "grade")
        assert ".py is not on the container's disk" in error.message
    error = error_of(await play(on=gym(context), setup="hand_out", evaluate="data"), "setup")
    assert "starter/main.py is not on the container's disk" in error.message
    assert (await play(on=gym(context), evaluate="data")).reward == 1
