"""Every view, in Chromium. The `page` fixture fails a test that leaves an error in the console."""

import asyncio
import random
import re
import shutil

from playwright.async_api import expect

from hud import Environment, Job, LocalRuntime, SubprocessRuntime, Task
from hud.eval.analysis.spending import Spending
from hud.eval.analysis.summary import figure
from hud.types import Step
from tests.jobs.support import query
from tests.support.sums import idle
from tests.viewer import scenes


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


async def test_from_the_list_to_a_job_a_rollout_and_a_comparison(viewer, page):
    job, _ = await scenes.repair_job(), await scenes.repair_job("tuned", 0.9)
    summary, rows = job.summary, page.locator("section.grid tbody tr")
    mean, as_zero = figure(summary.reward), figure(summary.reward_errors_as_zero)
    interval = " to ".join(map(figure, summary.ci95))

    await page.goto(viewer.url)
    cells = ["repairer", "completed", mean, "68/72", as_zero, interval, "4", summary.usage.cost]
    await expect(page.get_by_role("row", name="baseline").get_by_role("cell")).to_contain_text(cells)
    await page.get_by_role("link", name="baseline").click()
    await expect(page.get_by_label("Summary")).to_contain_text(
        f"{mean}over 68 graded · {as_zero} with errors as zero"
    )
    await expect(rows).to_have_count(18)
    await expect(region(page, "By subscore")).to_contain_text("tests/unit")
    await expect(region(page, "Where the time went").locator("tbody tr")).to_contain_text(
        ["placement", "connect", "setup", "agent", "grade"]
    )

    passes = sum(run.reward == 1 for run in job.runs)
    await page.get_by_role("link", name=f"{passes} rollouts from 0.9 to 1").click()
    await expect(page.locator("section.grid .cell:not(.faded)")).to_have_count(passes)
    await page.get_by_role("link", name="Clear").click()
    await region(page, "By level").get_by_role("link", name="3").click()
    await expect(rows).to_have_count(6)
    await page.get_by_label("Sort").select_option("task")
    await expect(rows.first).to_contain_text("csv-quoting-3")
    await page.get_by_role("searchbox").fill("LRU")
    await expect(rows).to_contain_text(["lru-cache-3"])
    await expect(rows).to_have_count(1)
    await page.reload()
    await expect(page.get_by_role("searchbox")).to_have_value("LRU")
    await expect(rows).to_have_count(1)

    await rows.get_by_role("link", name="lru-cache-3").click()
    await expect(page.locator(".step h3")).to_have_text(
        ["Setup", "Prompt", "Agent", "bashfailed", "Agent", "bash", "Grading"]
    )
    await expect(region(page, "Steps")).to_contain_text("The tests of lru-cache fail.")
    await expect(region(page, "Answer")).to_contain_text(job.results["lru-cache-3"][0].trace.content)
    await expect(region(page, "Grade").locator("li li .label")).to_have_text(["unit", "integration"])
    await expect(region(page, "Changes").locator("summary")).to_contain_text("src/my intervals.py+1")
    await expect(page.locator(".added")).to_have_text("8+    for start, end in sorted(intervals):")

    await page.get_by_role("link", name="baseline").click()
    await region(page, "Errors by cause").get_by_role("link", name="Example").first.click()
    await expect(page.locator(".verdict")).to_have_text("Ungraded")
    await expect(region(page, "Error")).to_contain_text('raise KeyError(f"no hidden test')

    await page.get_by_role("link", name="Jobs").click()
    for name in ("baseline", "tuned"):
        await page.get_by_label(f"Compare {name}").check()
    await page.get_by_role("link", name="Compare").click()
    await expect(page.locator("h1")).to_have_text("B is better than A")
    await page.get_by_role("link", name="Swap A and B").click()
    await expect(page.locator("h1")).to_have_text("B is worse than A")
    await page.get_by_role("navigation").get_by_role("link", name="Ungraded").click()
    await expect(page.locator("tbody .task")).to_have_text(["csv-quoting-3"])


async def test_the_keyboard_alone_gets_everywhere(viewer, page):
    job = await scenes.repair_job(levels=[1])
    press, facts = page.keyboard.press, page.locator(".facts")
    await page.goto(viewer.url)
    await expect(page.get_by_role("link", name="baseline")).to_be_visible()
    await press("j")
    await press("Enter")
    await expect(page.locator("section.grid tbody tr")).to_have_count(6)
    await press("/")
    await page.keyboard.type("unicode\n")
    await expect(page.locator("section.grid tbody tr")).to_have_count(1)
    for key in ("j", "ArrowRight", "ArrowRight", "Enter"):
        await press(key)
    await expect(facts).to_contain_text("Attempt 2 of 4")
    await press("n")
    await expect(facts).to_contain_text("3 of 4 selected")
    await expect(page.locator(".verdict b")).to_have_text(figure(job.results["unicode-slugs-1"][2].reward))
    await press("p")
    await expect(facts).to_contain_text("2 of 4 selected")
    for key in "jjjk":
        await press(key)
    await expect(page).to_have_url(re.compile(r"search=unicode&step=2$"))
    await page.reload()
    await expect(page.locator(".step[aria-current] h3")).to_have_text("Prompt")
    await press("u")
    await expect(page.get_by_role("searchbox")).to_have_value("unicode")
    await press("/")
    await press("Escape")
    await expect(page.locator("section.grid tbody tr")).to_have_count(6)
    await expect(page.get_by_role("searchbox")).not_to_be_focused()
    await page.get_by_label("Sort").focus()
    await press("Escape")

    await press("?")
    await expect(page.get_by_role("dialog")).to_be_visible()
    await press("Escape")
    background = "getComputedStyle(document.body).backgroundColor"
    light = await page.evaluate(background)
    await press("t")
    await page.reload()
    assert await page.evaluate(background) != light
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")


async def test_a_click_is_marked_on_the_screen_before_it(viewer, page):
    job = await scenes.clicking_job(74)
    # Turn 73 is steps 149 and 150, which are not among the first that load.
    await page.goto(viewer.link(f"/jobs/{job.id}/rollouts/1?step=150"))
    stage = page.locator(".stage img")
    await expect(stage).to_have_attribute("alt", "The screen at step 148")
    await expect(page.locator(".step[aria-current]")).to_be_in_viewport()
    await expect(page.locator(".thumb")).to_have_count(74)
    await expect(stage).to_have_js_property("naturalWidth", 1280)
    screen, mark = await stage.bounding_box(), await page.locator(".stage .mark").bounding_box()
    for start, size, share in (("x", "width", 0.3), ("y", "height", 0.5)):
        assert abs(mark[start] + mark[size] / 2 - screen[start] - share * screen[size]) < 1

    await page.keyboard.press("ArrowRight")
    await expect(stage).to_have_attribute("alt", "The screen at step 150")
    await expect(page.locator(".stage .mark")).to_have_count(0)
    await page.get_by_label("The screen at step 4", exact=True).click()
    await expect(page.locator(".step[aria-current] .step-number")).to_have_text("6")

    shutil.rmtree(job.path / "blobs")
    await page.reload()
    await expect(page.get_by_text("This image is missing")).to_have_count(74)


async def test_a_running_job_updates_every_view(viewer, page):
    job, gates = await Job.start("live"), [asyncio.Event() for _ in range(3)]

    async def agent(run):
        await gates[0].wait()
        scenes.use_tool(run, "A first look.", "computer", {}, scenes.screenshot(1))
        await gates[1 if run.slug.startswith("merge") else 2].wait()
        run.trace.content = "Confidence: 1"

    await page.goto(viewer.url)
    await expect(page.get_by_text("No jobs yet")).to_be_visible()
    work = scenes.run("live", scenes.repairs, scenes.repair_rows()[:3], agent, job=job, max_concurrent=2)
    async with scenes.in_background(work) as running:
        await expect(page.get_by_role("row", name="live")).to_contain_text("running")
        await expect(page.get_by_role("row", name="live")).to_contain_text("0/3")
        await page.get_by_role("link", name="live").click()
        await expect(page.get_by_label("Summary")).to_contain_text(
            "Mean reward\N{EN DASH}no results95% interval\N{EN DASH}Rollouts"
        )
        await expect(page.locator(".cell.running")).to_have_count(2)
        await expect(page.locator(".cell.waiting")).to_have_count(1)
        await page.get_by_role("link", name="merge-intervals-1").click()
        await expect(region(page, "Live")).to_contain_text("no desktop or browser to watch")
        gates[0].set()
        await expect(region(page, "Steps")).to_contain_text("A first look.")
        await expect(page.locator(".stage img")).to_be_visible()
        gates[1].set()
        await expect(page.locator(".verdict b")).to_have_text("1.000")
        await expect(page.locator(".step h3").last).to_have_text("Grading")
        await expect(region(page, "Live")).to_have_count(0)

        await page.keyboard.press("u")
        await expect(page.get_by_label("Summary")).to_contain_text("1 of 3")
        await page.get_by_role("searchbox").focus()
        gates[2].set()
        await running
    await expect(page.locator("h1")).to_contain_text("completed")
    await expect(page.get_by_label("Summary")).to_contain_text("over 3 graded")
    await expect(page.locator(".cell.graded")).to_have_count(3)
    await expect(page.get_by_role("searchbox")).to_be_focused()


async def test_an_error_has_its_traceback_and_the_environments_output(viewer, page, write):
    source = """
        from hud import Environment
        env = Environment("noisy")

        @env.template()
        async def noisy():
            print("\\x1b[31mthe disk is full\\x1b[0m")
            yield {}["prompt"]
    """
    runtime = SubprocessRuntime(write("env.py", source))
    job = await Task(env="noisy", id="noisy").run(idle, runtime, store=True)
    await page.goto(viewer.link(f"/jobs/{job.id}/rollouts/1"))
    error = region(page, "Error")
    await expect(error).to_contain_text("in setup · the environment")
    await expect(error.locator(".code").last).to_have_text("the disk is full")
    await expect(error.locator(".traceback")).to_have_text(
        re.compile(r'env.py", line 7, in noisy'), use_inner_text=True
    )
    await expect(error.locator(".traceback")).not_to_contain_text("/hud/environment/", use_inner_text=True)
    await error.get_by_text("of the SDK").first.click()
    await expect(error.locator(".traceback")).to_contain_text("/hud/environment/", use_inner_text=True)


async def test_markup_stays_text(viewer, page):
    def markup(where):
        return f'<img src=x onerror="alert(1)"><blink>{where}</blink>'

    def env():
        env = Environment("marked")

        @env.template()
        async def marked(fails: bool):
            yield markup("prompt")
            if fails:
                raise ValueError(markup("error"))
            name = markup("file").replace('"', "")
            diff = f"diff --git a/{name} b/{name}\n@@ -0,0 +1,1 @@\n+{markup('line')}\n"
            subscores = [{"name": markup("subscore"), "value": 1, "info": {markup("key"): markup("value")}}]
            yield {"score": 1, "subscores": subscores, "file_changes": {"shell": diff}}

        return env

    async def agent(run):
        long = markup("output") + " and on" * 6000 + markup("end")
        scenes.use_tool(run, markup("turn"), markup("tool"), {"constructor": markup("argument")}, long)
        run.record(Step(source="subagent", extra={"$hud": markup("extra"), "points": "none", "tools": 3}))
        files = {markup("name"): {"size": 9, "text": markup("log")}, "out.bin": {"size": 2, "base64": "AAE="}}
        run.record(Step(source="system", extra={"kept_files": files}))
        run.record(
            Step(source="system", extra={"refused_connections": [{"host": markup("host"), "port": 1}]})
        )
        run.trace.content = markup("answer")

    rows = [
        Task(
            env="marked",
            id="marked",
            args={"fails": it},
            slug=markup(f"slug {it}"),
            columns={"c": markup(it)},
        )
        for it in (False, True)
    ]
    job = await scenes.run(markup("job"), env, rows, agent, max_concurrent=1)
    one = f"/jobs/{job.id}"
    in_a_rollout = [
        "prompt",
        "turn",
        "tool",
        "argument",
        "output",
        "extra",
        "answer",
        "subscore",
        "key",
        "value",
        "line",
        "name",
        "log",
        "host",
    ]
    for path, places in {
        "/": ["job"],
        one: ["job", "slug False", "True", "subscore", "error"],
        f"{one}/compare/{job.id}": ["job", "slug True"],
        f"{one}/rollouts/2": ["slug True", "error"],
        f"{one}/rollouts/1": in_a_rollout,
    }.items():
        await page.goto("about:blank")
        await page.goto(viewer.link(path))
        for place in places:
            await expect(page.locator("main")).to_contain_text(markup(place))
        await expect(page.locator("blink, [onerror]")).to_have_count(0)
    await expect(region(page, "Changes")).to_contain_text("<blink>file</blink>")
    await page.get_by_role("button", name="Show all").click()
    await expect(region(page, "Steps")).to_contain_text(markup("end"))
    await expect(page.locator("blink")).to_have_count(0)


async def test_each_kind_of_bad_job_gets_a_clear_page_and_the_others_open(viewer, page, jobs):
    good = await scenes.clicking_job(0)
    for name in ("cut", "newer", "garbled"):
        shutil.copytree(good.path, jobs / name)
    (jobs / "cut/job.db").write_bytes((good.path / "job.db").read_bytes()[:6000])
    query(jobs / "newer", "PRAGMA user_version = 99")
    query(jobs / "garbled", "UPDATE attempts SET outcome = '[1'")
    (jobs / "empty").mkdir()

    await page.goto(viewer.url)
    await expect(page.locator(".status.unreadable")).to_have_count(3)
    await page.get_by_role("link", name="clicks").click()
    await expect(page.get_by_label("Summary")).to_contain_text("over 1 graded")
    assert page.problems == []

    for path, words in {
        "/jobs/cut": "is damaged",
        "/jobs/newer": "newer than this release reads",
        "/jobs/garbled/rollouts/1": "is damaged",
        "/jobs/empty": "holds no job",
        "/jobs/gone": "no job 'gone'",
        f"/jobs/{good.id}/rollouts/7": "no rollout 7",
        "/elsewhere": "No such page",
    }.items():
        await page.goto(viewer.link(path))
        await expect(page.locator(".notice")).to_contain_text(words)
    for url in (viewer.origin, f"{viewer.origin}/?token=stale"):
        await page.goto(url)
        await expect(page.locator("h1")).to_have_text("This link has no valid token")
    # Chromium itself logs each refusal.
    page.problems[:] = [it for it in page.problems if not re.match(r"Failed to load.* 4\d\d ", it)]


async def test_a_request_that_is_dropped_is_made_again(viewer, page):
    job = await scenes.clicking_job(1)
    for pattern in ("**/base.css", "**/diff.js", "**/steps?*", "**/blobs/*"):
        await page.route(pattern, lambda route: route.abort(), times=1)
    await page.goto(viewer.link(f"/jobs/{job.id}/rollouts/1"))
    await expect(page.locator(".stage img")).to_have_js_property("naturalWidth", 1280)
    await expect(page.locator(".bar")).to_have_css("position", "sticky")
    assert any("ERR_FAILED" in it for it in page.problems)
    page.problems[:] = [it for it in page.problems if "ERR_FAILED" not in it]


async def test_figures_are_rounded_as_on_the_command_line(viewer, page):
    draw = random.Random(0)
    values = [it / 128 for it in range(-130, 131)] + [it / 2000 for it in range(2000)]
    values += [0.9999, 0.0001, -0.0001, 1e-9, 1 - 1e-12, 1e6, -1.25e7, 1e300, 1234.5]
    values += [draw.random() for _ in range(200)]
    costs = [it for it in values if 0 <= it < 1e9]
    await page.goto(viewer.url)
    apply = "async ([name, values]) => values.map((await import('/static/core/format.js'))[name])"
    assert await page.evaluate(apply, ["figure", values]) == list(map(figure, values))
    assert await page.evaluate(apply, ["dollars", costs]) == [Spending(cost_usd=it).cost for it in costs]


def paying():
    env = Environment("paying")

    @env.template()
    async def pay(reward: float):
        yield "Wait."
        yield reward

    return env


def paying_rows(rewards):
    return [Task(env="paying", id="pay", args={"reward": it}, columns={"pay": it}) for it in rewards]


async def test_rewards_of_any_size_read_true_and_fit_their_cells(viewer, page):
    texts = {-12345: "-1e4", -250.7: "-251", -9.97: "-10", -0.25: "-.25", -0.04: "-.04", -0.004: "<0", 0: "0"}
    texts |= {0.004: ">0", 0.125: ".12", 0.5: ".50", 0.999: "<1", 1: "1", 1.001: ">1", 1.04: "1.04"}
    texts |= {2.5: "2.5", 9.97: "10", 999.7: "1e3"}
    job = await scenes.run("pay", paying, paying_rows(texts), idle)
    await page.goto(viewer.link(f"/jobs/{job.id}"))
    cells = page.locator("section.grid .cell")
    await expect(cells).to_have_text(list(texts.values()))
    await expect(page.locator(".cell.negative")).to_have_count(6)
    assert await cells.evaluate_all("(cells) => cells.every((it) => it.scrollWidth <= it.clientWidth)")
    await expect(region(page, "By pay").locator("td.label")).to_have_text(list(map(str, texts)))


async def test_a_takeover_marks_pass_rates_and_differences(viewer, page):
    async def helped(run):
        run.taken_over = run.args["reward"] == 1

    a = await scenes.run("alone", paying, paying_rows([1, 0]), idle, group=2)
    b = await scenes.run("helped", paying, paying_rows([1, 0]), helped, group=2)
    await page.goto(viewer.link(f"/jobs/{b.id}"))
    await expect(page.get_by_label("Summary")).to_contain_text("pass@20.500*")
    await expect(region(page, "Passing").locator("td.strong")).to_have_text(["0.500*", "0.500*"])
    await page.goto(viewer.link(f"/jobs/{a.id}/compare/{b.id}"))
    await expect(page.locator(".stat .value")).to_have_text(["0.500", "0.500*", "0.000*", "0.000*"])
    await expect(page.locator("td.task + td")).to_have_text(["0.000*", "0.000"])


async def test_a_users_fields_are_shown_though_the_viewer_has_ones_of_those_names(viewer, page):
    async def agent(run):
        run.record(Step(source="system", extra={"done": "nearly", "model": "mine", "points": 12}))
        run.trace.content = "3\n" if run.args["reward"] else 3

    rows = [
        Task(env="paying", id="pay", args={"reward": it}, columns={"is_image": True, "file": "cat.png"})
        for it in (1, 0)
    ]
    job = await scenes.run("pay", paying, rows, agent, max_concurrent=1)
    await page.goto(viewer.link(f"/jobs/{job.id}/rollouts/1"))
    await expect(region(page, "Details")).to_contain_text("is_imagetruefilecat.png")
    await expect(region(page, "Steps")).to_contain_text("donenearlymodelminepoints12")
    await expect(region(page, "Answer")).to_contain_text("ends with white space")
    await page.goto(viewer.link(f"/jobs/{job.id}/rollouts/2"))
    await expect(region(page, "Answer")).to_contain_text("JSON, not text")


async def test_the_tree_of_branches_leads_from_job_to_job(viewer, page):
    def build(task):
        env = Environment("guesses")

        @env.template()
        async def guess():
            yield float((yield "Guess."))

        return env

    def guesser(*answers, then=None):
        answers = list(answers)

        async def agent(run):
            run.trace.content = answers.pop(0)
            run.record(Step(source="system", extra={"guess": run.trace.content}))
            if then and not answers:
                await then(await run.snapshot())

        return agent

    async def deeper(snapshot):
        await snapshot.run(guesser("1"), store=True)

    async def fork(snapshot):
        await snapshot.run(guesser("0.25", "0.5", then=deeper), group=2, max_concurrent=1, store=True)

    task = Task(env="guesses", id="guess")
    job = await task.run(guesser("0", then=fork), LocalRuntime(build), store=True, keep_files=True)
    await page.goto(viewer.link(f"/jobs/{job.path.name}/rollouts/1"))
    await expect(region(page, "Steps")).to_contain_text("Its answer, for hud regrade.")
    tree = region(page, "Branches")
    lines = ["0the first rollout", "after 3 steps.25.50", ".50after 4 steps1"]
    await expect(tree.locator("li")).to_have_text(lines)

    await tree.get_by_role("link").last.click()
    await expect(page.locator(".verdict b")).to_have_text("1.000")
    await expect(page.locator(".step.inherited")).to_have_count(4)
    await expect(tree.locator("li")).to_have_text(lines)
    await expect(tree.locator("[aria-current]")).to_have_text("1")
