"""An MCP server's own tools, for a model."""

import asyncio
import json
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from hud.agents.blocks import acceptable
from hud.agents.prompt import ImageContent
from hud.agents.tools.tool import Output, Tool, failed
from hud.agents.types import ToolAgentConfig
from hud.clients.client import HudClient
from hud.clients.mcp import MCPClient

# Providers refuse these at the top of a schema.
_COMBINERS = ("anyOf", "oneOf", "allOf")
_REFUSED = (*_COMBINERS, "not", "enum", "const", "$schema")
# Anthropic's rule for an argument's name is the tightest.
_ILLEGAL = re.compile(r"[^A-Za-z0-9_.-]")
_MAX_NAME = 64


async def server_tools(client: HudClient, name: str, config: ToolAgentConfig) -> list[Tool]:
    """Make a tool for each that an MCP capability lists."""
    server: MCPClient = await client.open(name)
    tools = []
    for listed in await server.list_tools():
        parameters, own_names = _with_legal_names(_parameters(listed.input_schema))
        run = partial(_call, server, listed.name, own_names, config.tool_timeout_seconds)
        tools.append(Tool(listed.name, listed.description or listed.title or listed.name, parameters, run))
    return tools


async def _call(
    server: MCPClient, name: str, own_names: Mapping[str, str], timeout: float | None, given: dict[str, Any]
) -> Output:
    arguments = {own_names.get(key, key): value for key, value in given.items()}
    try:
        async with asyncio.timeout(timeout) as limit:
            result = await server.call_tool(name, arguments)
    except TimeoutError:
        if not limit.expired():
            raise
        return failed(f"The tool gave no result within {timeout:g} s. It may have taken effect.")
    output, texts = Output(is_error=bool(result.is_error)), []
    for block in result.content:
        part = await _part(block.model_dump(by_alias=True, mode="json"))
        if isinstance(part, str):
            texts.append(part)
        else:
            output.images.append(part)
    if not texts and result.structured_content is not None:
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    output.text = "\n".join(texts)
    return output


async def _part(block: dict[str, Any]) -> str | ImageContent:
    fields = block.get("resource") or block
    if (text := fields.get("text")) is not None:
        return str(text)
    data, mime_type = fields.get("data") or fields.get("blob"), fields.get("mimeType") or "unknown"
    if data is None:
        return f"[A link to {fields.get('name')}: {fields.get('uri')}]"
    if not mime_type.startswith("image/"):
        return f"[Content of type {mime_type}, which can't be shown.]"
    try:
        return await asyncio.to_thread(acceptable, ImageContent(data=data, mimeType=mime_type))
    except ValueError as error:
        return f"[An image that can't be shown: {error}.]"


def _parameters(schema: dict[str, Any]) -> dict[str, Any]:
    """Loosen a schema to a plain object, as providers need. The server still checks calls against its own."""
    schema = _dereferenced(schema, schema)
    properties = dict(schema.get("properties") or {})
    for branch in (it for key in _COMBINERS for it in schema.get(key) or () if isinstance(it, dict)):
        for name, fields in (_dereferenced(branch, schema).get("properties") or {}).items():
            known = properties.setdefault(name, fields)
            properties[name] = known if known == fields else {"anyOf": [known, fields]}
    rest = {key: value for key, value in schema.items() if key not in _REFUSED}
    plain: dict[str, Any] = _with_items(rest | {"type": "object", "properties": properties})
    return plain


def _with_legal_names(schema: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Rename the arguments that a provider would refuse. Also return the server's name for each new one."""
    properties, renamed = schema["properties"], dict[str, str]()
    for own in properties:
        name, number = _ILLEGAL.sub("_", own)[:_MAX_NAME] or "_", 1
        if name == own:
            continue
        while name in properties or name in renamed.values():
            number += 1
            name = _ILLEGAL.sub("_", own)[: _MAX_NAME - len(f"_{number}")] + f"_{number}"
        renamed[own] = name
    schema = schema | {"properties": {renamed.get(name, name): it for name, it in properties.items()}}
    if isinstance(required := schema.get("required"), list):
        schema["required"] = [renamed.get(name, name) for name in required]
    return schema, {name: own for own, name in renamed.items()}


def _dereferenced(schema: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    match str(schema.get("$ref")).split("/"):
        case ["#", section, name] if isinstance(target := root.get(section, {}).get(name), dict):
            return {key: value for key, value in schema.items() if key != "$ref"} | target
    return schema


def _with_items(schema: Any) -> Any:
    """Give every array an `items`, since OpenAI refuses one that has none."""
    if isinstance(schema, list):
        return [_with_items(it) for it in schema]
    if not isinstance(schema, dict):
        return schema
    data = ("default", "const", "enum", "examples")
    fixed = {key: value if key in data else _with_items(value) for key, value in schema.items()}
    return {"items": {}} | fixed if schema.get("type") == "array" else fixed
