"""Jobs with something of everything that the viewer shows."""

import asyncio
import base64
import contextlib
import functools
import io
import random
from collections import Counter

from PIL import Image, ImageDraw

from hud import Environment, Job, LocalRuntime, Task, Taskset
from hud._async.tasks import cancel_and_join
from hud.agents import InfrastructureError
from hud.agents.prompt import ImageContent, TextContent
from hud.agents.steps import AgentStep, ToolCall, ToolResult, ToolStep, Usage
from hud.graders import SubScore, combine, combine_all

DIFF = """\
diff --git a/src/my intervals.py b/src/my intervals.py
--- a/src/my intervals.py
+++ b/src/my intervals.py
@@ -7,4 +7,4 @@
     merged = []
-    for start, end in intervals:
+    for start, end in sorted(intervals):
         if merged and start <= merged[-1][1]:
             merged[-1][1] = max(merged[-1][1], end)
"""
TOPICS = ("merge-intervals", "parse-dates", "retry-backoff", "csv-quoting", "lru-cache", "unicode-slugs")


def repairs():
    env = Environment("repairs")

    @env.template()
    async def repair(topic: str, level: int):
        answer = yield f"The tests of {topic} fail. Fix the code, and leave the tests alone."
        if topic == "csv-quoting" and level == 3:
            raise KeyError(f"no hidden test for {topic!r}")
        skill = float(answer.split()[-1]) if answer else 0
        tests = [SubScore("unit", float(skill > 0.3)), SubScore("integration", float(skill > 0.5))]
        style = SubScore("style", float(skill > 0.2), info={"linter": "2 files checked"})
        result = await combine(combine_all(3, tests, name="tests"), style)
        yield {**result.model_dump(), "score": result.reward, "file_changes": {"shell": DIFF}}

    return env


def repair_rows(levels=(1, 2, 3)):
    return [
        Task(
            env="repairs",
            id="repair",
            slug=f"{topic}-{level}",
            args={"topic": topic, "level": level},
            columns={"level": level},
        )
        for level in levels
        for topic in TOPICS
    ]


def use_tool(run, thought, name, arguments, *blocks, points=None, is_error=False):
    call = ToolCall(name=name, arguments=arguments)
    usage = Usage(prompt_tokens=1200, completion_tokens=80, cost_usd=0.0048, llm_call_count=1)
    run.record(AgentStep(content=thought, tool_calls=[call], usage=usage))
    content = [TextContent(text=it) if isinstance(it, str) else it for it in blocks]
    result = ToolResult(content=content, isError=is_error)
    run.record(ToolStep(call=call, result=result, extra={"points": points} if points else {}))


def repairer(talent):
    tries = Counter()

    async def repairer(run):
        tries[run.slug] += 1
        number = tries[run.slug]
        use_tool(
            run, "First, the failing tests.", "bash", {"command": "pytest -q"}, "1 failed", is_error=True
        )
        if (run.slug, number) == ("parse-dates-1", 1):
            raise InfrastructureError("529: the model is overloaded")
        if (run.slug, number) == ("lru-cache-2", 1):
            raise ValueError("the reply had no content")
        use_tool(
            run, "The input is not sorted.", "bash", {"command": "git apply fix && pytest -q"}, "4 passed"
        )
        skill = random.Random(f"{run.slug} {number} {talent}").random() + talent - run.args["level"] / 4
        run.trace.content = f"It now sorts its input. Confidence: {skill:.2f}"
        if run.slug == "retry-backoff-3":
            run.trace.stop_reason = "max_steps"

    return repairer


async def run(name, env, rows, agent, **options):
    options = {"job": await Job.start(name), "store": True, "stop_early": False, **options}
    return await Taskset(name, rows).run(agent, LocalRuntime(lambda task: env()), **options)


@contextlib.asynccontextmanager
async def in_background(work):
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        await cancel_and_join(task)


async def repair_job(name="baseline", talent=0.3, levels=(1, 2, 3)):
    return await run(name, repairs, repair_rows(levels), repairer(talent), group=4, retries=1)


@functools.cache
def screenshot(number, size=(1280, 800)):
    image = Image.new("RGB", size, "#dfe5ee")
    draw = ImageDraw.Draw(image)
    draw.rectangle((120, 80, size[0] - 120, size[1] - 80), "white", "#8892a0")
    draw.text((160, 110), f"Screen {number}", "#20242c", font_size=64)
    image.save(data := io.BytesIO(), "PNG")
    return ImageContent(data=base64.b64encode(data.getvalue()).decode(), mimeType="image/png")


def clicker(turns):
    """Turn N clicks at (N / 10 mod 1, 0.5), and gets screen N."""

    async def clicker(run):
        for number in range(turns):
            points = [[number % 10 / 10, 0.5]] if number else None
            action = {"action": "left_click" if number else "screenshot"}
            use_tool(run, f"Turn {number}.", "computer", action, screenshot(number), points=points)
        run.trace.content = "Done. Confidence: 1"

    return clicker


async def clicking_job(turns, **options):
    return await run("clicks", repairs, repair_rows([1])[:1], clicker(turns), **options)
