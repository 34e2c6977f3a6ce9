"""mini-swe-agent."""

import json
import shlex
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hud._installing import install_command
from hud.agents.gateway.dialects.messages import MESSAGES
from hud.agents.harnesses.bundle import Bundle, Contents
from hud.agents.harnesses.command import Harness, Launch, Setting
from hud.agents.types import MiniSweConfig
from hud.protocol.errors import UnusableAgentError

# Its own command line, but with the task on its input, which has no limit, and only the answer on its output.
_DRIVER = """
import contextlib, sys
with contextlib.redirect_stdout(sys.stderr):
    from minisweagent.run.mini import app
    messages = app([*sys.argv[1:], "--task=" + (sys.stdin.read() or " ")], standalone_mode=False).messages
said = [it["content"] for it in messages if it.get("role") == "assistant" and it.get("content")]
print(messages[-1].get("extra", {}).get("submission", "").strip() or (said or [""])[-1])
"""
_VARIABLES = {
    "MSWEA_CONFIGURED": "true",
    "MSWEA_COST_TRACKING": "ignore_errors",
    "MSWEA_SILENT_STARTUP": "1",
    # Otherwise it downloads a list of prices, and reads the keys in any .env file that it finds.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
}
# It has no use for these when it runs one task, and they would more than double its size.
_UNUSED = ("datasets", "textual", "boto3", "hf-xet", "litellm/proxy/_experimental/out")
# The gateway waits out an outage, and may then be silent for long.
_PATIENCE_SECONDS = 86_400


class MiniSweAgent(Harness[MiniSweConfig]):
    """An agent that is mini-swe-agent, in the rollout's shell. It brings the host's Python with it.

    Args:
        config: A `MiniSweConfig`.
        **fields: Fields of `MiniSweConfig`, which override those of `config`.

    Raises:
        UnusableAgentError: The package or the model's key is missing, or its server is unknown.
        ValueError: A field is unknown or invalid.
    """

    config_cls = MiniSweConfig

    def __init__(self, config: MiniSweConfig | None = None, **fields: Any) -> None:
        super().__init__(config, **fields)
        if not self.config.installed:
            if sys.platform != "linux":
                raise UnusableAgentError("only Linux can lend a sandbox its Python; give installed=true")
            if not (self.config.program or find_spec("minisweagent")):
                raise UnusableAgentError(f"mini-swe-agent is not installed; {_how_to_get_it()}")
        self._bundle = Bundle(partial(_contents, self.config))

    def _launch(self, config: MiniSweConfig, setting: Setting) -> Launch:
        folder, gateway = setting.folder, setting.gateway
        # With its own loader and libraries it runs on any image, and sets no variable for its commands.
        lent = [f"{folder}/libraries/loader", "--library-path", f"{folder}/libraries", f"{folder}/bin/python"]
        is_claude = setting.service.upstream.server.apis_for(MESSAGES, config)[0] is MESSAGES
        provider, url = (
            ("anthropic", gateway.anthropic_base_url) if is_claude else ("openai", gateway.openai_base_url)
        )
        argv = [
            *([config.program or "python3"] if config.installed else lent),
            "-I",
            "-X",
            "utf8",
            "-c",
            _DRIVER,
        ]
        argv += [f"--model={provider}/{config.model}", "--agent-class=default", "--cost-limit=0"]
        argv += ["--config=mini.yaml", f"--config=model.model_kwargs.api_base={url}"]
        argv += [f"--config=model.model_kwargs.timeout={_PATIENCE_SECONDS}", *config.args]
        servers = json.dumps(setting.mcp_servers)
        tools = (
            setting.mcp_servers
            and f"The task's tools are on these MCP servers, which take JSON-RPC: {servers}"
        )
        text = "\n\n".join(it for it in (config.system_prompt, setting.prompt, tools) if it)
        return Launch(
            f"exec {shlex.join(argv)}", text, _VARIABLES | {"MSWEA_GLOBAL_CONFIG_DIR": f"{folder}/config"}
        )


def _how_to_get_it() -> str:
    command = install_command("mini-swe-agent")
    return f"run `{command}`, or give program= a Python that has it, or installed=true"


def _contents(config: MiniSweConfig) -> Contents:
    if config.installed:
        return []
    python, script = (
        Path(config.program or sys.executable).expanduser(),
        Path(__file__).with_name("python_files.py"),
    )
    try:
        listed = subprocess.run(
            [python, "-I", script, "mini-swe-agent", *_UNUSED], capture_output=True, text=True, check=True
        )
    except (OSError, subprocess.CalledProcessError) as error:
        reason = str(getattr(error, "stderr", None) or error).strip().splitlines()[-1]
        raise UnusableAgentError(
            f"{python} can't lend mini-swe-agent ({reason}); {_how_to_get_it()}"
        ) from None
    return [(Path(path), name) for name, path in json.loads(listed.stdout).items()]
