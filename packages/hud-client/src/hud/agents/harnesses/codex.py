"""Codex."""

import json
import re
import shlex
from functools import partial
from typing import Any

from hud.agents.gateway.dialects.responses import RESPONSES
from hud.agents.harnesses.bundle import Bundle, Contents
from hud.agents.harnesses.command import Harness, Launch, Setting
from hud.agents.harnesses.program import find_program
from hud.agents.types import CodexCLIConfig
from hud.protocol.errors import InfrastructureError

# The gateway waits out an outage, and may then be silent for long.
_PATIENCE_MS = 2**31 - 1


class CodexCLIAgent(Harness[CodexCLIConfig]):
    """An agent that is Codex, in the rollout's shell. The program is that of `openai-codex-cli-bin`.

    Args:
        config: A `CodexCLIConfig`.
        **fields: Fields of `CodexCLIConfig`, which override those of `config`.

    Raises:
        UnusableAgentError: The program or the model's key is missing, or its server is unknown.
        ValueError: A field is unknown or invalid.
    """

    config_cls = CodexCLIConfig

    def __init__(self, config: CodexCLIConfig | None = None, **fields: Any) -> None:
        super().__init__(config, **fields)
        _contents(self.config)
        self._bundle = Bundle(partial(_contents, self.config))

    def _launch(self, config: CodexCLIConfig, setting: Setting) -> Launch:
        service, folder = setting.service, setting.folder
        provider = {
            "name": "gateway",
            "base_url": setting.gateway.openai_base_url,
            "env_key": "OPENAI_API_KEY",
        }
        options: dict[str, object] = {
            "model_provider": "gateway",
            "model_providers.gateway": provider | {"stream_idle_timeout_ms": _PATIENCE_MS},
            "model_reasoning_effort": config.reasoning_effort,
            "developer_instructions": config.system_prompt,
            "analytics.enabled": False,
            "shell_environment_policy.set.TMPDIR": folder.rpartition("/")[0],
        }
        if not (
            service.has_public_network and service.upstream.server.apis_for(RESPONSES, config)[0] is RESPONSES
        ):
            options["web_search"] = "disabled"
        for name, server in setting.mcp_servers.items():
            if server["type"] != "http":
                raise InfrastructureError(
                    f"Codex can't reach the MCP server {name!r}, whose transport is SSE"
                )
            entry = {"url": server["url"], "http_headers": server["headers"], "required": True}
            options[f"mcp_servers.{re.sub(r'[^A-Za-z0-9_-]', '_', name)}"] = entry
        argv = [config.program or "codex" if config.installed else f"{folder}/bin/codex", "exec"]
        argv += ["--skip-git-repo-check", "--ephemeral", "--sandbox", config.sandbox, "--model", config.model]
        argv += [f"--config={name}={_toml(value)}" for name, value in options.items() if value is not None]
        # It makes no helpers, such as apply_patch, in a home that lies in its temporary folder.
        env = {"CODEX_HOME": f"{folder}/home", "TMPDIR": f"{folder}/tmp"}
        command = f'mkdir "$CODEX_HOME" "$TMPDIR" && exec {shlex.join([*argv, *config.args, "-"])}'
        return Launch(command, setting.prompt, env)


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(name)} = {_toml(it)}" for name, it in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def _contents(config: CodexCLIConfig) -> Contents:
    if config.installed:
        return []
    program = find_program(config, "codex", "codex_cli_bin", "bin/codex", "openai-codex-cli-bin")
    if not (program.parents[1] / "codex-package.json").is_file():
        return [(program, "bin/codex")]
    return [(it, it.name) for it in sorted(program.parents[1].iterdir()) if not it.name.startswith("__")]
