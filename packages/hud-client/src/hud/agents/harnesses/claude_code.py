"""Claude Code."""

import re
import shlex
from functools import partial
from typing import Any

from hud.agents.gateway.dialects.messages import MESSAGES
from hud.agents.harnesses.bundle import Bundle, Contents
from hud.agents.harnesses.command import Harness, Launch, Setting
from hud.agents.harnesses.program import find_program
from hud.agents.types import ClaudeCLIConfig

_VARIABLES = {
    # It refuses to skip its permissions as root unless it is told so.
    "IS_SANDBOX": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    # It would kill such tasks when it exits, though the model may have left one as its work.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    # The gateway waits out an outage, and may then be silent for long.
    "API_TIMEOUT_MS": str(2**31 - 1),
}


class ClaudeCLIAgent(Harness[ClaudeCLIConfig]):
    """An agent that is Claude Code, in the rollout's shell. The program is that of `claude-agent-sdk`.

    Args:
        config: A `ClaudeCLIConfig`.
        **fields: Fields of `ClaudeCLIConfig`, which override those of `config`.

    Raises:
        UnusableAgentError: The program or the model's key is missing, or its server is unknown.
        ValueError: A field is unknown or invalid.
    """

    config_cls = ClaudeCLIConfig

    def __init__(self, config: ClaudeCLIConfig | None = None, **fields: Any) -> None:
        super().__init__(config, **fields)
        _contents(self.config)
        self._bundle = Bundle(partial(_contents, self.config))

    def _launch(self, config: ClaudeCLIConfig, setting: Setting) -> Launch:
        service = setting.service
        is_its_own_api = service.upstream.server.apis_for(MESSAGES, config)[0] is MESSAGES
        argv = [config.program or "claude" if config.installed else f"{setting.folder}/claude", "--print"]
        argv += [
            "--no-session-persistence",
            "--model",
            config.model,
            "--permission-mode",
            config.permission_mode,
        ]
        argv += ["--effort", config.reasoning_effort] if config.reasoning_effort else []
        argv += ["--append-system-prompt", config.system_prompt] if config.system_prompt else []
        allowed = config.allowed_tools + [
            f"mcp__{re.sub(r'[^A-Za-z0-9_-]', '_', it)}" for it in setting.mcp_servers
        ]
        argv += [f"--allowedTools={','.join(allowed)}"] if allowed else []
        if not (service.has_public_network and is_its_own_api):
            argv.append("--disallowedTools=WebSearch")
        env = _VARIABLES | {"CLAUDE_CONFIG_DIR": f"{setting.folder}/config"}
        if not is_its_own_api:  # Only Anthropic's server can add a tool in the middle of a conversation.
            env["ENABLE_TOOL_SEARCH"] = "false"
        servers = ' --mcp-config="$HUD_MCP_SERVERS"' if setting.mcp_servers else ""
        # It would take a first word such as /init for a command of its own.
        prompt = f"The task:\n{setting.prompt}" if setting.prompt.lstrip().startswith("/") else setting.prompt
        return Launch(f"exec {shlex.join([*argv, *config.args])}{servers}", prompt, env)


def _contents(config: ClaudeCLIConfig) -> Contents:
    if config.installed:
        return []
    return [
        (find_program(config, "claude", "claude_agent_sdk", "_bundled/claude", "claude-agent-sdk"), "claude")
    ]
