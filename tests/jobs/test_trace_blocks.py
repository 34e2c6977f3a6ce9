"""`hud trace` shows diffs, test output and other text with several lines as blocks."""

from hud import Environment, LocalRuntime, Taskset
from hud.graders import BashGrader, combine
from tests.jobs.support import report
from tests.support.programs import hud
from tests.support.sums import idle


async def graded_with(grade):
    """Store a rollout whose grade is what `grade` returns, and give its trace id."""
    env = Environment("blocks")

    @env.template()
    async def task():
        yield "Go."
        yield await grade()

    job = await Taskset("t", [task()]).run(idle, LocalRuntime(env), store=True)
    assert job.runs[0].error is None
    return job.runs[0].trace_id


async def test_a_graders_output_is_on_real_lines_without_control_codes():
    trace = await graded_with(
        lambda: combine(BashGrader.grade(1, command=r"printf 'one\n\n  two\033[2J\r!\n'"))
    )
    text = hud("trace", trace).stdout
    assert (
        "\n        stdout:\n          one\n\n" + r"            two\x1b[2J\r!" + '\n        stderr: ""\n'
        in text
    )
    assert "\n  subscores:\n    - name: " in text and "\n        exit_code: 0\n" in text
    evaluation = report(hud("trace", trace, "--json"))["evaluation"]
    assert evaluation["subscores"][0]["info"]["stdout"] == "one\n\n  two\x1b[2J\r!\n"


async def test_only_what_holds_lines_is_laid_out():
    async def grade():
        diff = "--- a/x\n+++ b/x\n \n-old\n+new\n"
        return {"score": 1, "info": {"a\nb\x1b": {"shell": diff}, "tests": {"t": "passed"}, "none": None}}

    trace = await graded_with(grade)
    lines = ["  info:", r"    a\nb\x1b:", "      shell:"]
    lines += [f"        {it}" for it in ("--- a/x", "+++ b/x", " ", "-old", "+new")]
    lines += ['    tests: {"t": "passed"}']
    text = hud("trace", trace).stdout
    assert "\n".join(lines) in text and "none:" not in text
    assert "    none: null\n" in hud("trace", trace, "--full").stdout


async def test_each_long_text_is_cut_between_lines_and_full_shows_it_all():
    log = [f"line {number:04}" for number in range(1000)]

    async def grade():
        many = [f"note\nnumber {number}" for number in range(300)]
        return {"score": 1, "info": {"log": "\n".join(log), "after": "still\nhere", "many": many}}

    trace = await graded_with(grade)
    short, full = (
        [it.strip() for it in hud("trace", trace, *flags).stdout.splitlines()] for flags in ([], ["--full"])
    )
    cut = "[… 8,001 characters, which --full shows …]"
    assert short[short.index("log:") + 1 : short.index("many:")] == [
        *log[:100],
        cut,
        *log[900:],
        "after:",
        "still",
        "here",
    ]
    assert "number 299" not in short and any(
        it.endswith("more fields, which --full shows …]") for it in short
    )
    assert full[full.index("log:") + 1 : full.index("after:")] == log and "number 299" in full
