"""A small harness, which needs only Python's own library. It runs each command that its model gives."""

import json
import os
import subprocess
import sys
import urllib.request

messages = [{"role": "user", "content": sys.stdin.read()}]
tools = [
    {"type": "function", "function": {"name": "bash", "parameters": {"type": "object", "properties": {}}}}
]
while True:
    request = urllib.request.Request(
        f"{os.environ['OPENAI_BASE_URL']}/chat/completions",
        json.dumps({"model": "any", "messages": messages, "tools": tools}).encode(),
        {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"},
    )
    messages.append(message := json.load(urllib.request.urlopen(request))["choices"][0]["message"])
    if "tool_calls" not in message:
        break
    for call in message["tool_calls"]:
        output = subprocess.getoutput(json.loads(call["function"]["arguments"])["command"])
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
print(message["content"])
