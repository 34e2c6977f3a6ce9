"""SmolLM2-135M-Instruct behind Ollama. Only `make test-model` runs this file."""

import os
import socket
import subprocess
import time
from contextlib import suppress

import httpx2
import psutil
import pytest

from hud import Environment
from hud.agents import OpenAIChatAgent
from hud.agents.loop.conversation import Turn
from hud.agents.steps import ToolCall
from tests.agents.providers import asking, play, turns
from tests.real_model.weights import weights
from tests.support.programs import succeed

CONTEXT = 1024
MODELFILE = '''FROM {weights}
PARAMETER num_thread 1
TEMPLATE """{{{{ if .Tools }}}}<|im_start|>system
Tools: {{{{ .Tools }}}}<|im_end|>
{{{{ end }}}}{{{{ range .Messages }}}}<|im_start|>{{{{ .Role }}}}
{{{{ .Content }}}}{{{{ range .ToolCalls }}}}<tool_call>
{{"name": "{{{{ .Function.Name }}}}", "arguments": {{{{ .Function.Arguments }}}}}}
</tool_call>{{{{ end }}}}<|im_end|>
{{{{ end }}}}<|im_start|>assistant
"""
'''

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture
def ollama(tmp_path, monkeypatch):
    """The settings of an agent for it."""
    program = os.environ.get("OLLAMA", "ollama")
    (tmp_path / "Modelfile").write_text(MODELFILE.format(weights=weights()))
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{free.getsockname()[1]}"
    settings = {"HOME": tmp_path, "OLLAMA_HOST": url, "OLLAMA_CONTEXT_LENGTH": CONTEXT, "OLLAMA_NO_CLOUD": 1}
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    with (
        (log := tmp_path / "ollama.log").open("w") as output,
        subprocess.Popen([program, "serve"], stdout=output, stderr=output) as server,
    ):
        try:
            while not is_ready(url):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            succeed(program, "create", "smol", "--file", tmp_path / "Modelfile")
            yield {"model": "smol", "base_url": f"{url}/v1", "completion_kwargs": {"max_tokens": 8}}
        finally:
            for process in [*psutil.Process(server.pid).children(recursive=True), server]:
                process.kill()


def is_ready(url):
    with suppress(httpx2.TransportError):
        return httpx2.get(url, trust_env=False).is_success


class Reader(OpenAIChatAgent):
    """The model is too weak to call a tool, so each of its replies is replaced by a call."""

    def _read(self, reply, request):
        step = super()._read(reply, request).step
        step.tool_calls, step.stop_reason = [call := ToolCall(name="read", arguments={})], None
        function = {"name": "read", "arguments": "{}"}
        calls = [{"id": call.id, "type": "function", "function": function}]
        return Turn(step, {"role": "assistant", "content": "", "tool_calls": calls})


async def test_an_answer_is_graded_and_an_unknown_model_stops_the_job(ollama):
    run = await play(OpenAIChatAgent(**ollama))
    assert (run.error, run.reward is not None, run.usage.prompt_tokens > 5) == (None, True, True)
    assert (await play(OpenAIChatAgent(**ollama | {"model": "absent"}))).error.is_fatal


async def test_a_prompt_that_was_cut_is_noticed(ollama):
    run = await play(OpenAIChatAgent(**ollama), asking(prompt="far " * 2 * CONTEXT))
    assert (run.reward, run.trace.stop_reason) == (0, "context_full")


async def test_a_conversation_ends_when_its_start_is_dropped(ollama):
    env = Environment("book")

    @env.tool
    def read() -> str:
        """Read a page."""
        return "The quick brown fox jumps over the lazy dog. " * 20

    run = await play(Reader(**ollama), asking(env))
    counts = [turn.usage.prompt_tokens for turn in turns(run)]
    print(counts, run.trace.steps[-2].extra)
    assert run.trace.stop_reason == "context_full"
    page = counts[2] - counts[1]
    assert counts[-1] - counts[-2] == page and counts[-1] <= CONTEXT < counts[-1] + page
