"""Chat Completions, with the ways in which vLLM, SGLang and llama.cpp return token ids."""

import json
import re

from tests.support.models.server import ModelServer, Raw, declare, need, only, picture_at

_FINISH = {"length": "length", "refusal": "content_filter"}


class ChatServer(ModelServer):
    """Every reply counts 100 prompt tokens, 40 of them cached, and 10 completion tokens.

    Its token ids are the bytes of a simple chat template, so each turn's prompt extends the last. When it is
    asked for them, it counts those instead.
    """

    suffix = "/v1"

    def __init__(self, *arguments, flavour="vllm", **options):
        super().__init__(*arguments, **options)
        self.flavour = flavour

    def read(self, path, seen):
        body = seen.body
        if path in ("/apply-template", "/tokenize") and self.flavour == "llama.cpp":
            text = body["content"] if path == "/tokenize" else _template(body).decode()
            return Raw({"tokens": list(text.encode())} if path == "/tokenize" else {"prompt": text})
        need(path == "/v1/chat/completions", f"no route {path}", 404)
        need(body["messages"] and body.get("tools") != [], "messages and tools must not be empty")
        need(body.get("tools") or "tool_choice" not in body, "tool_choice needs tools")
        seen.model, unanswered = body["model"], []
        for tool in body.get("tools", ()):
            need(tool["type"] == "function", "only function tools exist")
            only(tool["function"], "name description parameters strict", "a function")
            declare(seen, tool["function"]["name"], tool["function"]["parameters"])
        for position, message in enumerate(body["messages"]):
            role, content = message["role"], message["content"]
            if role == "tool":
                only(message, "role tool_call_id content", "a tool's message")
                need(message["tool_call_id"] in unanswered, "a tool's message answers no call")
                need(isinstance(content, str), "a tool's message holds only text")
                unanswered.remove(message["tool_call_id"])
                seen.results.append(content)
                continue
            need(not unanswered, "every tool call needs a tool's message next")
            if role == "system":
                need(position == 0 and isinstance(content, str), "a system message is text, and comes first")
                seen.system = content
            elif role == "assistant":
                only(message, "role content tool_calls reasoning_content", "the assistant's message")
                need(message.get("tool_calls") != [], "tool_calls must not be empty")
                for call in message.get("tool_calls", ()):
                    need(
                        isinstance(json.loads(call["function"]["arguments"]), dict), "arguments are no object"
                    )
                    need(re.fullmatch(r"[\w-]+", call["function"]["name"], re.ASCII), "an invalid name")
                    unanswered.append(call["id"])
                need(len(set(unanswered)) == len(unanswered), "two calls have one id")
                seen.turn += bool(unanswered)
                seen.texts += [content] * (not unanswered)
            else:
                need(role == "user", f"no role {role}")
                for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                    if part["type"] == "text":
                        seen.texts.append(part["text"])
                    else:
                        seen.images.append(picture_at(part["image_url"]["url"]))
        need(not unanswered, "every tool call needs a tool's message next")
        return None

    def write(self, say, seen):
        message = {"role": "assistant", "content": say.text or None}
        if say.reasoning:
            message["reasoning_content"] = say.reasoning
        for number, call in enumerate(say.calls):
            arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
            function = {"name": call.name, "arguments": arguments}
            entry = {"id": f"call_{seen.turn}_{number}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(entry)
        finish = _FINISH.get(say.finish, "tool_calls" if say.calls else "stop")
        choice = {"index": 0, "message": message, "finish_reason": finish, "logprobs": None}
        usage = {
            "prompt_tokens": 100,
            "completion_tokens": 10,
            "prompt_tokens_details": {"cached_tokens": 40},
        }
        reply = {"id": "chatcmpl-1", "object": "chat.completion", "model": seen.model, "usage": usage}
        if seen.body.get("logprobs"):
            tokens = [
                {"token": chr(it), "logprob": -it / 100} | ({"id": it} if self.flavour == "llama.cpp" else {})
                for it in _tokens(message)
            ]
            usage |= {"prompt_tokens": len(_template(seen.body)), "completion_tokens": len(tokens)}
            usage["prompt_tokens_details"] = None
            # llama.cpp has no entry for a token that ends inside a character.
            choice["logprobs"] = {"content": [it for it in tokens if it.get("id", 0) < 0xC0]}
        if seen.body.get("return_token_ids") and self.flavour == "vllm":
            reply["prompt_token_ids"] = list(_template(seen.body))
            choice["token_ids"] = list(_tokens(message))
        if seen.body.get("return_token_ids") and self.flavour == "sglang":
            choice["prompt_token_ids"] = list(_template(seen.body))
            choice["response_token_ids"] = list(_tokens(message))
        return Raw(reply | {"choices": [choice]})


def _template(body):
    return b"".join(f"<{it['role']}>".encode() + _tokens(it) for it in body["messages"]) + b"<assistant>"


def _tokens(message):
    calls = "".join(
        it["function"]["name"] + it["function"]["arguments"] for it in message.get("tool_calls", ())
    )
    return f"{message.get('content') or ''}{calls}\n".encode()
