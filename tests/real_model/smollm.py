"""SmolLM2-135M-Instruct behind llama.cpp, end to end. Only `make test-model` runs this file.

The rewards are printed, and never asserted: the model is weak, and what is tested is the path.
"""

import json
import os
import socket
import subprocess
import time
from contextlib import suppress

import httpx2
import pytest

from hud import Job
from hud.agents.steps import AgentStep, ToolStep
from tests.real_model.weights import HERE, MODEL, weights
from tests.support.programs import ROOT, hud

CONTEXT = 2048

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture
def llama(tmp_path):
    """An HTTP client of the server."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        *(os.environ.get("LLAMA_SERVER", "llama-server"), "--model", weights(), "--alias", MODEL),
        *("--host", "127.0.0.1", "--port", port, "--threads", 1, "--parallel", 1, "--ctx-size", CONTEXT),
        *("--jinja", "--chat-template-file", HERE / "tools.jinja"),
    ]
    with (
        (log := tmp_path / "llama.log").open("w") as output,
        subprocess.Popen(list(map(str, command)), stdout=output, stderr=output) as server,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=300) as client,
    ):
        try:
            while not is_ready(client):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            yield client
        finally:
            server.kill()


def is_ready(llama):
    with suppress(httpx2.TransportError):
        return llama.get("/health").is_success


def evaluate(llama, source, *flags, **sampling):
    settings = json.dumps({"return_token_ids": True, "temperature": 0.8} | sampling)
    result = hud(
        *("eval", source, "openai_compatible", "-m", MODEL, "--max-concurrent", 1, *flags),
        *("-c", f"base_url={llama.base_url.join('/v1')}", "-c", f"completion_kwargs={settings}"),
    )
    print(f"\n{result.stderr}{result.stdout}")
    assert result.returncode == 0
    return Job.load("latest")


def exported(form):
    result = hud("export", "latest", "--format", form)
    print(result.stderr, end="")
    return [json.loads(line) for line in result.stdout.splitlines()]


def turns_of(run):
    return [step for step in run.trace.steps if isinstance(step, AgentStep)]


def written(sample):
    return [token for token, mask in zip(sample["token_ids"], sample["loss_mask"], strict=True) if mask]


def check_logprobs(llama, sample):
    """Do as a trainer does: give the model the sample's own ids, and see that it finds them as likely."""
    places = [place for place, mask in enumerate(sample["loss_mask"]) if mask]
    for place in {places[0], places[len(places) // 2], places[-1]}:
        asked = {"prompt": sample["token_ids"][:place], "n_predict": 1, "n_probs": 5000, "temperature": 0}
        (step,) = llama.post("/completion", json=asked).json()["completion_probabilities"]
        found = {token["id"]: token["logprob"] for token in step["top_logprobs"]}
        # Half precision rounds differently in a batch.
        assert found[sample["token_ids"][place]] == pytest.approx(sample["logprobs"][place], abs=0.15)


def test_a_quiz_becomes_training_data(llama):
    job = evaluate(llama, HERE / "quiz.py", "--group", 4, max_tokens=16)
    usage = job.summary.usage
    assert (job.summary.graded, usage.llm_call_count, usage.cost_usd) == (24, 24, None)

    runs, samples = {run.trace_id: run for run in job.runs}, exported("tokens")
    assert len(samples) == sum(turns_of(run)[0].sample is not None for run in job.runs) > 12
    for sample in samples:
        run = runs[sample["trace_id"]]
        rewards = [other.reward for other in job.results[run.slug]]
        assert sample["advantage"] == pytest.approx(run.reward - sum(rewards) / 4)
        assert len(sample["token_ids"]) == run.usage.prompt_tokens + run.usage.completion_tokens
        text = llama.post("/detokenize", json={"tokens": written(sample)}).json()["content"]
        assert text.removesuffix("<|im_end|>").strip() == run.trace.content.strip()
    for sample in samples[::4]:
        check_logprobs(llama, sample)
    for transcript in exported("chat"):
        run = runs[transcript["trace_id"]]
        assert [turn["content"] for turn in transcript["messages"]] == [run.prompt_text, run.trace.content]


def test_turns_with_tool_calls_are_joined_or_split(llama):
    game = ROOT / "examples/game/env.py"
    forced = {"max_tokens": 48, "temperature": 0.3, "tool_choice": "required", "parallel_tool_calls": False}
    job = evaluate(llama, game, "--limit", 1, "--group", 2, "--max-steps", 3, **forced)
    print(hud("trace", job.runs[0].trace_id).stdout)
    assert any(isinstance(step, ToolStep) for run in job.runs for step in run.trace.steps)
    samples = exported("tokens")
    for run in job.runs:
        kept = [turn.sample for turn in turns_of(run) if turn.sample]
        own = [sample for sample in samples if sample["trace_id"] == run.trace_id]
        assert [token for it in own for token in written(it)] == [
            token for it in kept for token in it.output_token_ids
        ]
        print(f"{len(kept)} turns gave {len(own)} samples")
    check_logprobs(llama, samples[-1])


def test_tokens_that_the_server_leaves_out_are_not_trained_on(llama):
    """llama.cpp reports nothing of a token that ends inside a character."""
    job = evaluate(llama, HERE / "quiz.py", "--limit", 1, max_tokens=16, grammar='root ::= "a 龘"')
    assert job.runs[0].trace.content == "a 龘"
    assert exported("tokens") == []


def test_a_full_context_is_graded(llama, write):
    write("env.py", (HERE / "quiz.py").read_text())
    row = {"env": "quiz", "id": "capital", "args": {"country": "far " * CONTEXT, "city": "away"}}
    (run,) = evaluate(llama, write("rows.jsonl", json.dumps(row))).runs
    assert (run.reward, run.trace.stop_reason) == (0, "context_full")
