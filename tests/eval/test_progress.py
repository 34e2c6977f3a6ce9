"""Progress, on a pty and off it."""

import io
import os
import signal
import sys

import pytest

from hud.eval.cli.render.progress import Progress
from tests.support.programs import HUD
from tests.support.results import Terminal, finished

PRELUDE = """
import logging, os, sys
from hud.eval.cli.render.progress import Progress
from tests.support.results import finished
logging.basicConfig(format="%(message)s")
"""


def on_terminal(script, **options):
    return Terminal(sys.executable, "-c", PRELUDE + script, **options)


def lines_of(total, runs, earlier=()):
    with Progress(total, file := io.StringIO(), earlier) as progress:
        for run in runs:
            progress.add(run)
    return file.getvalue().splitlines()


def test_a_small_job_gets_a_line_per_run_counted_from_the_earlier_ones():
    runs = [finished("a\x1b[2J\nb", 0.5), finished("c", None)]
    assert lines_of(10, runs, [finished("old", 1)] * 8) == [
        r"[ 9/10] 0.500  a\x1b[2J b",
        "[10/10] error  c  KeyError: 'no such case'",
    ]


def test_a_large_job_gets_milestones_and_the_first_error_of_each_cause():
    runs = [finished("a", 1), finished("b", 0), finished("c", 0), finished("d", None)] * 2500
    lines = lines_of(10_000, runs[1000:], runs[:1000])
    assert len(lines) == 19 and lines[0] == "[ 1004/10000] error  d  KeyError: 'no such case'"
    assert lines[1].endswith(" left")
    assert lines[-1].startswith("[10000/10000] reward 0.333 over 7500 graded, 0.250 with errors as zero")


def test_a_reader_that_has_gone_does_not_stop_the_job():
    reader, writer = os.pipe()
    os.close(reader)
    with io.TextIOWrapper(io.FileIO(writer, "w")) as file, Progress(2, file) as progress:
        progress.add(finished("a", 1))


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_whatever_is_printed_scrolls_above_the_footer_which_leaves_no_trace(stream):
    script = f"""
with Progress(8, sys.{stream}, [finished("old", 1)]) as progress:
    progress.add(finished("[bold]a", None))
    progress.add(finished("b", 0))
    os.read(0, 1)
    print("printed \\x1b[2J")
    logging.warning("logged")
    os.system("echo from a child >&2")
    os.read(0, 1)
    print("unfinished", end="")
print("after", os.isatty(1), os.isatty(2))
"""
    figures = "reward 0.500 over 2 graded, 0.333 with errors as zero, 1 error"
    above = ["[2/8] error  [bold]a  KeyError: 'no such case'", r"printed \x1b[2J", "logged", "from a child"]
    with on_terminal(script) as terminal:
        terminal.wait_for(figures)
        assert " 3/8 " in terminal.screen[-2] and terminal.screen[-2].endswith(" left")
        terminal.type("\x04")
        terminal.wait_for("from a child\n━")
        terminal.wait_for(figures)
        assert terminal.screen[:-2] == above
        terminal.type("\x04")
        assert terminal.finish() == 0
    assert terminal.screen == [*above, "unfinished", "after True True"]


def test_a_flood_of_output_arrives_whole_in_a_narrow_terminal():
    script = """
with Progress(2, sys.stdout) as progress:
    progress.add(finished("a", 1))
    os.read(0, 1)
    os.system("seq 20000")
"""
    with on_terminal(script, columns=30) as terminal:
        terminal.wait_for("reward 1.000")
        terminal.type("\x04")
        assert terminal.finish() == 0
    assert terminal.screen == [str(number) for number in range(1, 20_001)]


def test_a_prompt_can_be_read_and_answered():
    with on_terminal("with Progress(2, sys.stdout): print('hello', input('name? '))") as terminal:
        terminal.wait_for("name?")
        terminal.type("Ada\n")
        assert terminal.finish() == 0
    assert terminal.screen[0] == "name? Ada" and terminal.screen[-1] == "hello Ada"


def test_printing_goes_on_when_the_terminal_has_gone():
    script = """
with Progress(2, sys.stdout):
    try:
        os.read(0, 1)
    except OSError:
        pass
    for _ in range(5000):
        print("x" * 1000)
"""
    with on_terminal(script) as terminal:
        terminal.wait_for("0/2")
        terminal.hang_up()
        assert terminal.process.wait() == 0


def test_a_dumb_terminal_gets_plain_lines():
    with on_terminal("with Progress(1, sys.stdout) as it: it.add(finished('a', 1))", term="dumb") as terminal:
        terminal.finish()
    assert terminal.raw == b"[1/1] 1.000  a\r\n"


def test_an_interrupted_evaluation_leaves_its_summary_and_no_footer(write, tmp_path):
    write(
        "env.py",
        """
        import asyncio
        from hud import Environment
        env = Environment("echo")

        @env.template()
        async def echo(n: int):
            yield (yield str(n)) == "0"

        async def agent(run):
            print("working on", run.prompt_text)
            run.trace.content = run.prompt_text
            if run.prompt_text == "2":
                await asyncio.Event().wait()

        tasks = [echo(n) for n in range(3)]
        """,
    )
    figures = "reward 0.500 over 2 graded, 0.500 with errors as zero, 0 errors"
    with Terminal(*HUD, "eval", "env.py", "env.py:agent", cwd=tmp_path) as terminal:
        terminal.wait_for("working on 2")
        terminal.wait_for(figures)
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.finish() == 130
    assert terminal.screen.count(figures) == 1 and "so far" not in "".join(terminal.screen)
    assert {f"working on {n}" for n in range(3)} <= set(terminal.screen)
