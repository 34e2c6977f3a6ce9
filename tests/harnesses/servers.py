"""Stand-ins that stream each API, and that take whatever fields a real harness sends."""

import json

from tests.support.models import ChatServer, Raw
from tests.support.models.messages import MessagesServer, stream
from tests.support.models.responses import ResponsesServer
from tests.support.models.server import need


class StreamingChat(ChatServer):
    """It sends a character at a time, as vLLM sends a token."""

    def write(self, say, seen):
        raw = super().write(say, seen)
        if not seen.body.get("stream"):
            return raw
        (choice,), head = raw.body["choices"], {"model": seen.model, "object": "chat.completion.chunk"}
        message, ids = choice["message"], choice.get("token_ids", [])
        deltas = [{"role": "assistant"}, *({"reasoning_content": it} for it in say.reasoning)]
        deltas += [{"content": it} for it in say.text]
        for index, call in enumerate(message.get("tool_calls", ())):
            named = {
                "index": index,
                "id": call["id"],
                "type": "function",
                "function": {"name": call["function"]["name"]},
            }
            pieces = [{"index": index, "function": {"arguments": it}} for it in call["function"]["arguments"]]
            deltas += [{"tool_calls": [it]} for it in (named, *pieces)]
        tokens = (choice["logprobs"] or {"content": []})["content"]
        choices = [{"index": 0, "delta": it} for it in deltas]
        choices[0] |= {"token_ids": ids[:1], "logprobs": {"content": tokens[:1]}}
        choices.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
        choices[-1] |= {"token_ids": ids[1:], "logprobs": {"content": tokens[1:]}}
        chunks = [head | {"choices": [it]} for it in choices]
        chunks[0]["prompt_token_ids"] = raw.body.get("prompt_token_ids")
        if seen.body.get("stream_options", {}).get("include_usage"):
            chunks.append(head | {"choices": [], "usage": raw.body["usage"]})
        text = "".join(f"data: {it}\n\n" for it in (*map(json.dumps, chunks), "[DONE]"))
        return Raw(text.encode(), headers={"content-type": "text/event-stream"})


class AnyChat(StreamingChat):
    def read(self, path, seen):
        need(path == "/v1/chat/completions", f"no route {path}", 404)
        messages, seen.model = seen.body["messages"], seen.body["model"]
        seen.tools = {
            it["function"]["name"]: it["function"]["parameters"] for it in seen.body.get("tools", ())
        }
        seen.results = [json.dumps(it["content"]) for it in messages if it["role"] == "tool"]
        seen.turn = len(seen.results)


class AnyMessages(MessagesServer):
    def read(self, path, seen):
        need(path == "/v1/messages", f"no route {path}", 404)
        blocks = [
            it
            for message in seen.body["messages"]
            if isinstance(message["content"], list)
            for it in message["content"]
        ]
        seen.model, seen.tools = seen.body["model"], {it.get("name"): it for it in seen.body.get("tools", ())}
        seen.results = [json.dumps(it["content"]) for it in blocks if it["type"] == "tool_result"]
        seen.turn = len(seen.results)


class AnyResponses(ResponsesServer):
    def read(self, path, seen):
        need(path == "/v1/responses", f"no route {path}", 404)
        items = seen.body["input"] if isinstance(seen.body["input"], list) else []
        seen.model = seen.body["model"]
        seen.results = [json.dumps(it["output"]) for it in items if "output" in it]
        seen.turn = len(seen.results)

    def _call(self, call, seen):
        if isinstance(call.arguments, str):
            return {"type": "custom_tool_call", "name": call.name, "input": call.arguments}
        return super()._call(call, seen)

    def write(self, say, seen):
        raw = super().write(say, seen)
        reply = raw.body
        reply["usage"] |= {"total_tokens": 110, "output_tokens_details": {"reasoning_tokens": 0}}
        if not seen.body.get("stream"):
            return raw
        events = [{"type": "response.created", "response": reply | {"output": [], "status": "in_progress"}}]
        for index, item in enumerate(reply["output"]):
            events += [
                {"type": f"response.output_item.{it}", "output_index": index, "item": item}
                for it in ("added", "done")
            ]
        return stream([*events, {"type": "response.completed", "response": reply}])
