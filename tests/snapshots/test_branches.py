"""Snapshots of a running rollout, and the branches that go on from them."""

# ruff: noqa: F811

import asyncio
import gc
import itertools

import pytest

from hud import Environment, Job, LocalRuntime, SubprocessRuntime, Task, Taskset
from hud.agents.fake import FakeAgent, call
from hud.agents.types import AgentStep, Sample, Usage
from hud.environment import Turn
from hud.eval import Shared, Warm
from hud.eval.native.images.cache import cache_folder
from hud.eval.store import StoreError
from hud.eval.training import token_samples
from tests.capabilities.workspaces import isolated  # noqa: F401
from tests.containers.engines import scope  # noqa: F401
from tests.gyms.boxes import idle, typing
from tests.harbor.tasks import Sample as HarborSample
from tests.harbor.tasks import passes_if
from tests.native.machine import native, task_of  # noqa: F401
from tests.snapshots.scenes import CHANGE, KINDS, SHOW, env_file, gym_row, harbor_row, scene, shell  # noqa: F401

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def taken():
    """The test's snapshots. They go before the look for what it has left."""
    found = []
    yield found
    found.clear()
    gc.collect()


@pytest.fixture
def explore(taken):
    async def explore(row, command="true", runtime=None, **options):
        async def agent(run):
            await shell(run, command)
            taken.append(await run.snapshot())

        (run,) = (await row.run(agent, runtime, **options)).runs
        assert run.error is None, run.error
        return run

    return explore


def refusals(job):
    assert all(run.reward is None and not run.error.after_agent for run in job.runs), job.runs
    assert {run.error.type for run in job.runs} == {"ReplayError"}
    return job.runs[0].error.message


@pytest.mark.parametrize("scene", KINDS, indirect=True)
async def test_branches_have_the_parents_files_and_never_one_anothers(scene, taken):
    (row, runtime), seen, numbers = scene, [], itertools.count(1)

    async def parent(run):
        await shell(run, f"{CHANGE} echo 0.5 > score; setsid sleep 600 >/dev/null 2>&1 & echo $! > /tmp/pid")
        seen.append(await shell(run, SHOW))
        taken.append(await run.snapshot())
        await shell(run, "kill -0 $(cat /tmp/pid) && echo 0.25 > score && rm edited")

    async def branch(run):
        seen.append(await shell(run, SHOW))
        await shell(run, f"test ! -e mine && touch mine && sed -i s/5/{next(numbers)}/ score")

    (first,) = (await row.run(parent, runtime)).runs
    assert (first.reward, first.error, taken[0].refusal) == (0.25, None, None)
    job = await taken[0].run(branch, group=3, max_concurrent=2)
    assert sorted(run.reward or run.error for run in job.runs) == [0.1, 0.2, 0.3]
    assert seen[1:] == [seen[0]] * 3
    later = await taken[0].run(idle)
    assert later.reward == 0.5
    assert {(it.group_id, it.parent.trace_id) for it in job.runs + later.runs} == {
        (taken[0].id, first.trace_id)
    }


@pytest.mark.parametrize(
    ("scene", "megabytes"),
    [*((it, 0) for it in KINDS[:-1]), ("native", 20), pytest.param("docker", 0, marks=pytest.mark.docker)],
    indirect=["scene"],
)
async def test_later_snapshots_and_those_of_branches_have_what_was_there_then(scene, megabytes, taken):
    row, runtime = scene
    first = f"{CHANGE} head -c {megabytes}M /dev/zero > /tmp/large"
    seen = []

    def changing(*commands):
        async def agent(run):
            for command in commands:
                await shell(run, command)
                seen.append(await shell(run, SHOW))
                taken.append(await run.snapshot())

        return agent

    async def look(run):
        run.trace.content = await shell(run, SHOW)

    later = [
        "rm -r made/empty dangling; echo 3 >> other/d; mv moved/deep deep; touch gone",
        "rm -r made other; touch made; mkdir other old; mv deep moved/a other",
        "rm made; mkdir made; chmod 700 other",
    ]
    assert (await row.run(changing(first, *later), runtime)).runs[0].error is None
    assert (await taken[1].run(changing("rm -r moved gone; mkdir moved; echo 4 > deep/b"))).runs[
        0
    ].error is None
    for snapshot, expected in zip(taken, seen, strict=True):
        (run,) = (await snapshot.run(look)).runs
        assert run.trace.content == expected, run.error


async def test_a_later_native_snapshot_copies_only_what_has_changed(native, tmp_path, taken):
    name = f"big-{tmp_path.name}"

    async def agent(run):
        for command in (f"head -c 20M /dev/urandom > {name}; sleep 0.05", "echo 1 > score"):
            await shell(run, command)
            taken.append(await run.snapshot())

    def copies():
        return len(list(cache_folder().glob(f"running/*/*/srv/{name}")))

    await harbor_row(tmp_path).run(agent, Warm(native, size=1))
    assert copies() == 1
    del taken[0]
    assert (await taken[0].run(lambda run: shell(run, f"test -s {name}"))).reward == 1
    taken.clear()
    gc.collect()
    while copies():
        await asyncio.sleep(0.02)


async def test_a_native_branch_can_rename_its_parents_folders_and_has_its_hard_links(
    native, tmp_path, explore, taken
):
    await explore(harbor_row(tmp_path), "mkdir made; echo 0 > made/a; ln made/a score", native)
    job = await taken[0].run(typing("python3 -c \"import os; os.rename('made', 'new')\" && echo 1 > new/a"))
    assert job.reward == 1


async def test_tests_that_an_agent_plants_do_not_reach_its_branches(native, tmp_path, explore, taken):
    row = harbor_row(tmp_path)
    (tmp_path / "tests/test.sh").write_text("ls /tests | wc -l > /logs/verifier/reward.txt")
    await explore(row, "mkdir /tests; touch /tests/conftest.py", native)
    assert (await taken[0].run(idle)).reward == 1


def turn(prompt, output, *calls, content=None):
    sample = Sample(prompt_token_ids=prompt, output_token_ids=output, output_logprobs=[-1.0] * len(output))
    return AgentStep(
        content=content, tool_calls=list(calls), sample=sample, usage=Usage(prompt_tokens=len(prompt))
    )


@pytest.mark.parametrize("scene", ["workspace", "native"], indirect=True)
async def test_a_model_goes_on_with_the_conversation_and_is_trained_only_on_its_own_turns(
    scene, taken, tmp_path
):
    row, runtime = scene
    script = [
        turn([1, 2], [3], call("bash", command="cd old; export SCORE=0.5")),
        turn([1, 2, 3, 4], [5], call("bash", command="test -e a && echo $SCORE > ../score")),
        turn([1, 2, 3, 4, 5, 6], [7], content="Done."),
    ]

    async def parent(run):
        await FakeAgent(script, max_steps=1)(run)
        taken.append(await run.snapshot())

    assert (await row.run(parent, runtime)).reward == 0
    job = await taken[0].run(FakeAgent(script), group=2, store=tmp_path / "job")
    for run in (*job.runs, *Job.load(job.path).runs):
        assert (run.reward, run.trace.content, run.usage.prompt_tokens) == (0.5, "Done.", 10)
        assert sum(isinstance(it, AgentStep) for it in run.trace.steps) == 3
        assert sum(isinstance(it, AgentStep) for it in run.trace.steps[: run.parent.steps]) == 1
    for sample in token_samples(Job.load(job.path).runs):
        assert (sample.token_ids, sample.loss_mask) == ([1, 2, 3, 4, 5, 6, 7], [0, 0, 0, 0, 1, 0, 1])
        assert sample.group_size == 2


async def test_a_snapshot_from_another_task_has_whole_steps(env_file, isolated, taken):
    began = asyncio.Event()

    def first(run):
        began.set()
        return call("bash", command="sleep 0.3; echo 1 > score")

    async def parent(run):
        async with asyncio.TaskGroup() as group:
            group.create_task(FakeAgent([first, "Done."])(run))
            await began.wait()
            taken.append(await run.snapshot())

    await Taskset.from_file(env_file).run(parent)
    (run,) = (await taken[0].run(FakeAgent([call("bash", command="rm score"), "Again."]))).runs
    assert (run.reward, run.trace.content) == (1, "Again.")


async def test_a_finished_conversation_is_graded_as_it_was_unless_there_is_more_to_say(
    env_file, isolated, taken
):
    model = FakeAgent(["First.", "Second."])

    async def parent(run):
        await model(run)
        taken.append(await run.snapshot())

    async def nudged(run):
        run.prompt = "Think again."
        await model(run)

    await Taskset.from_file(env_file).run(parent)
    assert [(await taken[0].run(it)).runs[0].trace.content for it in (model, nudged)] == ["First.", "Second."]


async def test_a_conversation_with_no_sandbox_branches_in_any_turn(taken):
    env = Environment()

    @env.template()
    async def talk():
        first = yield "One?"
        yield float(first) * float((yield Turn(f"You said {first}. Two?")))

    async def parent(run):
        if run.prompt != "One?":
            taken.append(await run.snapshot())
        await FakeAgent(["0.5", "1"])(run)

    assert (await talk().run(parent, LocalRuntime(env))).reward == 0.5
    assert (await taken[0].run(FakeAgent(["never asked", "0.5"]))).reward == 0.25


@pytest.mark.parametrize(
    ("template", "command", "said"),
    [
        ("secret_prompt", "true", "another prompt"),
        ("secret_file", "true", "other files in the workspace 'shell' when it was run again: secret"),
        ("secret_file", "rm secret", "other files"),
    ],
)
async def test_a_branch_is_refused_if_its_setup_differs(
    template, command, said, env_file, isolated, explore, taken
):
    await explore(Task(env="files", id=template), command, SubprocessRuntime(env_file))
    assert said in refusals(await taken[0].run(idle, group=2))


async def test_a_seed_that_was_copied_for_the_parent_may_be_an_overlay_for_a_branch(
    env_file, isolated, write, explore, taken
):
    for number in range(100):
        write(f"project/seed/many/deep/{number}", "")
    await explore(*Taskset.from_file(env_file), "echo 1 > score; rm many/deep/7")
    job = await taken[0].run(typing("test ! -e many/deep/7 || rm score"), group=4, max_concurrent=1)
    assert [run.reward for run in job.runs] == [1] * 4, job.runs


COMMIT = "git init -q; git add -A; git -c user.name=a -c user.email=a@example.com commit -qm all"


@pytest.mark.parametrize(
    ("template", "command"),
    [
        ("timed", "touch touched"),
        ("copied", "sleep 1; mkdir copy; tar c given | tar x -C copy"),
        ("committed", COMMIT),
        ("committed", f"{COMMIT}; git worktree add -q inner"),
        ("committed", f"mkdir inner; cd inner; touch a; git init -q --separate-git-dir ../apart; {COMMIT}"),
        ("committed", f"{COMMIT}; git -c protocol.file.allow=always submodule -q add $PWD inner"),
        ("compiled", "sleep 1; sed -i s/-/+/ calc.py"),
    ],
)
async def test_a_grader_that_goes_by_times_or_by_gits_index_scores_a_branch_as_its_parent(
    template, command, env_file, isolated, explore, taken
):
    parent = await explore(Task(env="files", id=template), command, SubprocessRuntime(env_file))
    assert (parent.reward, (await taken[0].run(idle)).reward) == (1, 1)


@pytest.mark.parametrize(("megabytes", "first"), [(14, "true"), (35, "true"), (35, "rm /a")])
async def test_inherited_files_count_towards_a_branchs_disk(
    megabytes, first, native, tmp_path, explore, taken
):
    row = task_of(HarborSample(toml=f"storage_mb = {megabytes * 3 // 2}"), tmp_path)
    await explore(row, f"head -c {megabytes}M /dev/urandom > /a", native)
    for _ in range(3):  # Space that another test frees can hide a single write.
        (run,) = (await taken[0].run(typing(f"{first}; head -c {megabytes}M /dev/urandom > /b"))).runs
        if run.error:
            break
    assert (run.error and run.error.type) == ("GymLimitError" if first == "true" else None)


async def test_a_branch_of_a_large_snapshot_has_its_roots_mode_and_owner(native, tmp_path, explore, taken):
    row = task_of(HarborSample(test=passes_if("test $(stat -c %a%g /) = 7514")), tmp_path)
    parent = await explore(row, "head -c 20M /dev/urandom > /large; chmod 751 /; chgrp 4 /", native)
    assert (parent.reward, (await taken[0].run(idle)).reward) == (1, 1)


async def test_a_snapshot_leaves_its_parents_times_of_access(native, tmp_path, explore, taken):
    row = task_of(HarborSample(test=passes_if("test $(stat -c %X /old) = 5")), tmp_path)
    assert (await explore(row, "echo 1 > /old; touch -d @5 /old", native)).reward == 1


async def test_git_is_run_over_each_repository_that_a_native_branch_has_a_copy_of(
    native, tmp_path, explore, taken
):
    git = (
        "mkdir -p /srv/a/.git; touch /srv/a/.git/index; printf '#!/bin/sh\\necho $2 >> /tmp/done' > /bin/git"
    )
    row = task_of(HarborSample(test=passes_if("grep -qx /srv/a/ /tmp/done")), tmp_path)
    parent = await explore(row, f"{git}; chmod +x /bin/git", native)
    assert (parent.reward, (await taken[0].run(idle)).reward) == (0, 1)


@pytest.mark.docker
async def test_a_branch_has_its_own_name_among_the_hosts_that_its_parent_edited(
    scope, tmp_path, explore, taken
):
    row = task_of(
        HarborSample(test=passes_if("getent hosts myapp >/dev/null && grep -q $(hostname) /etc/hosts")),
        tmp_path,
    )
    parent = await explore(row, "echo 127.0.0.1 myapp >> /etc/hosts")
    assert (parent.reward, (await taken[0].run(idle)).reward) == (1, 1)


async def test_a_branch_is_refused_if_its_seed_differs(env_file, isolated, explore, taken):
    await explore(Task(env="files", id="plain"), "true", SubprocessRuntime(env_file))
    (env_file.parent / "seed/old/a").write_text("another")
    assert "same image, seed or variables" in refusals(await taken[0].run(idle))


@pytest.mark.parametrize("where", ["native", pytest.param("scope", marks=pytest.mark.docker)])
async def test_a_gyms_branch_is_refused_if_its_setup_differs(where, request, explore, taken):
    provider = request.getfixturevalue(where)
    await explore(gym_row("date +%N > old/deep/when"), "rm -r old", provider if where == "native" else None)
    assert "/srv/old/deep/when" in refusals(await taken[0].run(idle))


@pytest.mark.parametrize(
    ("first", "is_refused"), [(call("note", text="hi"), True), (call("bash", command=":"), False)]
)
async def test_a_branch_is_refused_once_the_agent_has_used_more_than_the_shell(
    first, is_refused, env_file, isolated, taken
):
    async def parent(run):
        await FakeAgent([first, call("bash", command="echo 1 > score"), "Done."])(run)
        taken.append(await run.snapshot())

    assert (await Taskset.from_file(env_file).run(parent)).reward == 1
    job = await taken[0].run(idle)
    assert "its agent used 'tools'" in refusals(job) if is_refused else job.reward == 1


async def test_a_workspace_that_rollouts_share_is_not_branched(env_file, isolated, taken):
    async def agent(run):
        taken.append(await run.snapshot())

    await Task(env="files", id="plain").run(agent, Shared(SubprocessRuntime(env_file), width=1), group=2)
    assert "serves other rollouts too" in taken[1].refusal


async def test_a_job_of_branches_is_not_resumed_as_fresh_rollouts(env_file, isolated, explore, taken):
    await explore(Task(env="files", id="secret_file"), "true", SubprocessRuntime(env_file))
    job = await taken[0].run(idle, store=True)
    with pytest.raises(StoreError, match="branches of a snapshot"):
        await job.resume(idle, SubprocessRuntime(env_file), errors=True)


async def test_a_run_that_is_over_has_no_snapshot(env_file, isolated):
    (run,) = (await Taskset.from_file(env_file).run(idle)).runs
    with pytest.raises(RuntimeError, match="during a rollout"):
        await run.snapshot()
