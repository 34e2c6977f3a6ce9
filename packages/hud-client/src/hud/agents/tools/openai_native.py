"""The tools that OpenAI's models were trained with: `shell`, `apply_patch` and `computer`."""

import re
from functools import partial
from typing import Any, Literal

from pydantic import ConfigDict, Field

from hud.agents.blocks import cut
from hud.agents.tools.computer import Action, Computer
from hud.agents.tools.editor import Files
from hud.agents.tools.patch import new_file, patched
from hud.agents.tools.shell import Shell
from hud.agents.tools.tool import Arguments, Output, Tool, ToolError, parse, required, tool
from hud.agents.tools.toolbox import Maker, NativeTools
from hud.agents.types import ToolAgentConfig
from hud.clients.client import HudClient

_NOTCH_PIXELS = 100
_CLICKS = {"left": "left_click", "right": "right_click", "wheel": "middle_click"}
_HISTORY_KEYS = {"back": "alt+Left", "forward": "alt+Right"}


class _Native(Arguments):
    """The base of the arguments of OpenAI's own tools."""

    # The provider may add fields.
    model_config = ConfigDict(extra="ignore")


class Commands(_Native):
    """Run commands, each in a fresh shell."""

    commands: list[str]
    timeout_ms: int | None = None
    max_output_length: int | None = None


class Operation(_Native):
    """Create, update or delete a file with a diff."""

    type: Literal["create_file", "update_file", "delete_file"]
    path: str
    diff: str | None = None


class Actions(_Native):
    """Use a computer's mouse and keyboard, and get a screenshot."""

    actions: list[dict[str, Any]]


class _Step(_Native):
    """One action of the `computer` tool, as OpenAI's API writes it."""

    type: str
    x: float | None = None
    y: float | None = None
    button: str = "left"
    keys: list[str] = Field(default_factory=list)
    text: str | None = None
    path: list[dict[str, float]] = Field(default_factory=list)
    scroll_x: float = 0
    scroll_y: float = 0


def native_tools(model: str, *, prompt_has_images: bool) -> NativeTools:
    """Choose those of OpenAI's tools that this model accepts."""
    found = re.match(r"gpt-(\d+)(?:\.(\d+))?", model)
    version = (
        (int(found[1]), int(found[2] or 0)) if found and not re.search("chat|nano|pro", model) else (0, 0)
    )
    makers: dict[str, Maker] = {}
    if version >= (5, 1):
        makers["ssh"] = _shell_tools
    # The API refuses other images beside its computer tool's.
    if version >= (5, 4) and not prompt_has_images:
        makers["rfb"] = _computer_tools
    return makers


async def _shell_tools(client: HudClient, name: str, config: ToolAgentConfig) -> list[Tool]:
    ssh = await client.open(name)
    run = partial(_run, Shell(ssh, config), config.max_tool_result_chars)
    return [
        tool("shell", Commands, run, native={"type": "shell", "environment": {"type": "local"}}),
        tool("apply_patch", Operation, partial(_apply, Files(ssh, config)), native={"type": "apply_patch"}),
    ]


async def _run(shell: Shell, max_chars: int, given: Commands) -> Output:
    """Run each command in a fresh shell. The output's `data` is the API's list of outputs."""
    limits = [
        seconds for seconds in (shell.timeout, (given.timeout_ms or 0) / 1000) if seconds and seconds > 0
    ]
    room = min(max_chars // max(1, len(given.commands)), given.max_output_length or max_chars)
    outputs, texts, has_failed = [], [], False
    for command in given.commands:
        done = await shell.run(command, min(limits, default=None))
        stderr = cut(done.stderr, max(2, room // 2, room - len(done.stdout)))
        stdout = cut(done.stdout, max(2, room // 2, room - len(stderr)))
        outcome = {"type": "timeout"} if done.status is None else {"type": "exit", "exit_code": done.status}
        outputs.append({"stdout": stdout, "stderr": stderr, "outcome": outcome})
        ending = f"Exit code {done.status}" if done.status else ""
        if done.status is None:
            ending = "Timed out"
        texts += [stdout.removesuffix("\n"), stderr.removesuffix("\n"), ending]
        has_failed |= done.status != 0
    return Output("\n".join(filter(None, texts)), is_error=has_failed, data=outputs)


async def _apply(files: Files, given: Operation) -> Output:
    if given.type == "delete_file":
        await files.remove(given.path)
        return Output(f"Deleted {given.path}.")
    diff = required(given.diff, "diff", given.type)
    text = new_file(diff) if given.type == "create_file" else patched(await files.read_text(given.path), diff)
    await files.write_text(given.path, text)
    return Output(f"Wrote {given.path}.")


async def _computer_tools(client: HudClient, name: str, config: ToolAgentConfig) -> list[Tool]:
    run = partial(_act, Computer(await client.open(name), config))
    return [tool("computer", Actions, run, native={"type": "computer"})]


async def _act(computer: Computer, given: Actions) -> Output:
    """Perform the actions and take a screenshot, which the API wants even after a failure."""
    output = Output()
    try:
        for step in map(partial(parse, _Step), given.actions):
            path = [[point.get("x", -1), point.get("y", -1)] for point in step.path]
            for action in _translate(step, path):
                output.points += (await computer.act(parse(Action, action), via=path[1:-1])).points
    except ToolError as error:
        output.text, output.is_error = str(error), True
    output.images = [await computer.look()]
    return output


def _translate(step: _Step, path: list[list[float]]) -> list[dict[str, Any]]:
    keys = "+".join(step.keys) or None
    at = {"coordinate": None if step.x is None else [step.x, step.y], "text": keys}
    match step.type:
        case "screenshot":
            return []
        case "click" if step.button in _HISTORY_KEYS:
            return [{"action": "key", "text": _HISTORY_KEYS[step.button]}]
        case "click" if step.button in _CLICKS:
            return [{"action": _CLICKS[step.button], **at}]
        case "double_click":
            return [{"action": "double_click", **at}]
        case "move":
            return [{"action": "mouse_move", **at}]
        case "drag" if len(path) > 1:
            return [
                {
                    "action": "left_click_drag",
                    "start_coordinate": path[0],
                    "coordinate": path[-1],
                    "text": keys,
                }
            ]
        case "scroll":
            axes = (step.scroll_y, "down", "up"), (step.scroll_x, "right", "left")
            return [
                {
                    "action": "scroll",
                    "scroll_direction": forward if pixels > 0 else back,
                    "scroll_amount": min(100, max(1, round(abs(pixels) / _NOTCH_PIXELS))),
                    **at,
                }
                for pixels, forward, back in axes
                if pixels
            ]
        case "keypress":
            # The API writes a key's label, and "A" asks for no Shift.
            return [{"action": "key", "text": keys and keys.lower()}]
        case "type":
            return [{"action": "type", "text": step.text}]
        case "wait":
            return [{"action": "wait"}]
    raise ToolError(f"This {step.type!r:.50} action can't be performed.")
