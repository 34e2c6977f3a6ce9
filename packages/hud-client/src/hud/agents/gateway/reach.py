"""Finding what a request would have the model's provider search for, fetch or run."""

import re
from collections.abc import Iterator

from hud.agents.gateway.dialects.base import Data

# The tools that the harness itself carries out. Any other may reach the network.
_LOCAL = re.compile(
    r"function|custom|namespace|apply_patch|(local_)?shell|tool_reference"
    r"|(bash|browser|computer|memory|text_editor|tool_search)(_\w+)?"
)
_OPTIONS = ("mcp_servers", "web_search_options", "container")
_TOOLS = ("tools", "tool", "definition")
# These hold a tool's arguments, a schema or a citation, where an address is only text.
_DATA = frozenset(
    [
        "input",
        "arguments",
        "action",
        "input_schema",
        "parameters",
        "output_schema",
        "schema",
        "input_examples",
        "annotations",
        "citations",
        "tabs",
    ]
)


def ways_out(body: Data) -> Iterator[str]:
    """Name each part of a request that would reach beyond the model."""
    yield from (it for it in _OPTIONS if body.get(it) not in (None, []))
    yield from _within([body, body.get("input")], is_tool=False)


def _within(value: object, *, is_tool: bool) -> Iterator[str]:
    if isinstance(value, list):
        for member in value:
            yield from _within(member, is_tool=is_tool)
    elif isinstance(value, dict):
        if is_tool and not _LOCAL.fullmatch(kind := str(value.get("type") or "custom")):
            yield f"the tool {kind[:100]}"
        elif is_tool and isinstance(place := value.get("environment"), dict) and place.get("type") != "local":
            yield "a shell on the provider's machine"
        for name, member in value.items():
            if isinstance(member, str):
                if name.endswith("url") and not member.startswith("data:"):
                    yield f"the address {member[:100]}"
            elif name not in _DATA:
                yield from _within(member, is_tool=name in _TOOLS)
