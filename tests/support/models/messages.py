"""Anthropic's Messages API, as a stream."""

import hashlib
import json
import re

from anthropic import types
from anthropic.types import beta

from tests.support.models.server import ModelServer, Raw, conforms, declare, need, only, picture

_TOOLS = {
    None: types.ToolParam,
    "bash_20250124": types.ToolBash20250124Param,
    "text_editor_20250728": types.ToolTextEditor20250728Param,
    "computer_20250124": beta.BetaToolComputerUse20250124Param,
    "computer_20251124": beta.BetaToolComputerUse20251124Param,
    "computer_toolset_20260801": types.ComputerToolset20260801Param,
    "browser_toolset_20260801": types.BrowserToolset20260801Param,
}
_BLOCKS = {
    "text": types.TextBlockParam,
    "image": types.ImageBlockParam,
    "thinking": types.ThinkingBlockParam,
    "tool_use": types.ToolUseBlockParam,
    "tool_result": types.ToolResultBlockParam,
    "browser_state": types.BrowserStateBlockParam,
}
# The one version of the computer tool that each model takes, and its beta.
_COMPUTERS = {
    "claude-haiku-4-5": ("computer_20250124", "computer-use-2025-01-24"),
    "claude-sonnet-4-6": ("computer_20251124", "computer-use-2025-11-24"),
    "claude-opus-5-5": ("computer_toolset_20260801", ""),
}
_BIND_THINKING = ("claude-opus-5-5", "claude-sonnet-5-5")
_TAB_MEMBERS = ("list_tabs", "new_tab", "switch_tab", "close_tab")
_ERRORS = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error", 500: "api_error"}
_STOPS = {"length": "max_tokens", "refusal": "refusal"}


class MessagesServer(ModelServer):
    """Every reply begins with a thinking block, which must come back as it was."""

    def read(self, path, seen):
        body, betas = seen.body, seen.headers.get("anthropic-beta", "").split(",")
        need(path == "/v1/messages", f"no route {path}", 404)
        need("anthropic-version" in seen.headers, "the anthropic-version header is required")
        only(body, "model max_tokens messages stream system tools thinking output_config", "the request")
        conforms(body.get("output_config", {}), types.OutputConfigParam, "output_config")
        need(body["stream"] and body["max_tokens"] > 0, "this server only streams")
        need(json.dumps(body).count('"cache_control"') <= 4, "at most 4 blocks may have cache_control")
        seen.model, seen.system = body["model"], "".join(it["text"] for it in body.get("system", ()))
        if thinking := body.get("thinking"):
            conforms(thinking, beta.BetaThinkingConfigParam, "thinking")
            need(
                "block_binding" not in thinking or "thinking-binding-controls-2026-08-01" in betas, "no beta"
            )
        for tool in body.get("tools", ()):
            kind = tool.get("type")
            conforms(tool, _TOOLS[kind], "a tool")
            if kind and kind.startswith("computer"):
                version, header = _COMPUTERS[seen.model]
                need(kind == version and header in [*betas, ""], f"{seen.model} does not support {kind}")
            declare(seen, tool.get("name") or kind.partition("_")[0], tool.get("input_schema"))
        unanswered = {}
        for position, message in enumerate(body["messages"]):
            only(message, "role content", "a message")
            blocks = message["content"]
            need(blocks, "a message must have content")
            answers = {it.get("tool_use_id"): it.get("toolset_name") for it in blocks[: len(unanswered)]}
            need(answers == unanswered, "each tool_use needs its tool_result first in the next message")
            need(
                sum(it["type"] == "tool_result" for it in blocks) == len(answers), "a result answers no call"
            )
            for block in blocks:
                self._read_block(block, seen.texts, seen)
                if block.get("toolset_name") == "browser" and block["type"] == "tool_result":
                    calls = body["messages"][position - 1]["content"]
                    _check_tabs(next(it for it in calls if it.get("id") == block["tool_use_id"]), block)
            unanswered = {it["id"]: it.get("toolset_name") for it in blocks if it["type"] == "tool_use"}
            if unanswered:
                self._check_thinking(blocks[0], body, position)
                seen.turn += 1
        need(not unanswered, "each tool_use needs its tool_result")

    def _read_block(self, block, texts, seen):
        conforms(block, _BLOCKS[block["type"]], "a block")
        if block["type"] == "text":
            need(block["text"].strip(), "text must not be blank")
            texts.append(block["text"])
        elif block["type"] == "image":
            source = block["source"]
            seen.images.append(source.get("url") or picture(source["data"], source["media_type"]))
        elif block["type"] == "browser_state":
            need(sum(tab["active"] for tab in block["tabs"]) == 1, "exactly one tab is active")
        elif block["type"] == "tool_result":
            content, result = block["content"], []
            for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                need(part["type"] == "text" or not block.get("is_error"), "a failure holds only text")
                self._read_block(part, result, seen)
            seen.results.append("\n".join(result))

    def _check_thinking(self, block, body, position):
        if block["type"] != "thinking" and body.get("thinking", {}).get("type") == "between_tools":
            return
        need(block["type"] == "thinking", "a turn with a call must begin with its thinking block")
        own, prefix = block["signature"].split(".")
        need(own == _digest(block["thinking"]), "Invalid `signature` in `thinking` block")
        may_drop = (
            body.get("thinking", {}).get("block_binding", {}).get("prefix_mismatch_behavior") == "drop_block"
        )
        if body["model"] in _BIND_THINKING and not may_drop:
            need(
                prefix == _digest(body["messages"][:position]),
                "The block is bound to a different conversation",
            )

    def write(self, say, seen):
        signature = f"{_digest(say.reasoning)}.{_digest(seen.body['messages'])}"
        thought = [("thinking_delta", "thinking", say.reasoning), ("signature_delta", "signature", signature)]
        blocks = [({"type": "thinking", "thinking": "", "signature": ""}, thought)]
        blocks.append(
            ({"type": "text", "text": ""}, [("text_delta", "text", it) for it in _halves(say.text)])
        )
        for number, call in enumerate(say.calls):
            arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
            start = {"type": "tool_use", "id": f"toolu_{seen.turn}_{number}", "name": call.name, "input": {}}
            start |= {"toolset_name": call.toolset} if call.toolset else {}
            blocks.append((start, [("input_json_delta", "partial_json", it) for it in _halves(arguments)]))
        usage = {
            "input_tokens": 50,
            "cache_read_input_tokens": 40,
            "cache_creation_input_tokens": 10,
            "output_tokens": 1,
        }
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": seen.model, "content": []}
        events = [{"type": "message_start", "message": message | {"usage": usage}}, {"type": "ping"}]
        for index, (start, deltas) in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            for kind, field, text in deltas:
                events.append(
                    {"type": "content_block_delta", "index": index, "delta": {"type": kind, field: text}}
                )
            events.append({"type": "content_block_stop", "index": index})
        reason = _STOPS.get(say.finish, "tool_use" if say.calls else "end_turn")
        events.append(
            {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 10}}
        )
        return stream([*events, {"type": "message_stop"}])

    def key_in(self, headers):
        return headers.get("x-api-key") or super().key_in(headers)

    def error(self, status, message):
        kind = _ERRORS.get(status, "invalid_request_error")
        return Raw({"type": "error", "error": {"type": kind, "message": message}}, status)

    def context_full(self):
        return self.error(400, "prompt is too long: 1000042 tokens > 1000000 maximum")


def _check_tabs(call, result):
    if result.get("is_error"):
        return
    *others, state = result["content"]
    need(not (others and call["name"] in _TAB_MEMBERS), "a tab member's result is only the browser's state")
    need(state.get("state_changes") != [], "state_changes must not be empty")
    opened = [it["tab_id"] for it in state.get("state_changes", ())]
    need(set(opened) <= {tab["tab_id"] for tab in state["tabs"]}, "an opened tab is not among the tabs")
    active = [tab["tab_id"] for tab in state["tabs"] if tab["active"]]
    need(call["name"] != "new_tab" or opened == active, "new_tab needs one tab_opened, for the active tab")


def stream(events):
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Raw(text.encode(), headers={"content-type": "text/event-stream"})


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _digest(value):
    unmarked = re.sub(r', "cache_control": \{.*?\}', "", json.dumps(value))
    return hashlib.sha256(unmarked.encode()).hexdigest()
