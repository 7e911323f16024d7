"""Stands in for a bridge of a later version that is killed in mid-line, with a call open."""

import json
import os
import select
import signal
import sys

print(json.dumps({"type": "ready", "protocol": 1, "version": "9", "capabilities": []}), flush=True)
run = json.loads(sys.stdin.readline())
named, tool = {"id": run["id"]}, run["tools"][0]["name"]
for event in (
    {"type": "unheard_of", "text": {"a": 1}, "status": 3, "error": "none"},
    {"type": "text", "text": "So far"},
    {"type": "tool_call", "call": "c", "name": tool, "arguments": {"zone": "UTC"}},
):
    print(json.dumps(event | named), flush=True)
print("log line\n" * 20_000, "Last words", file=sys.stderr, flush=True)
print('{"type":"te', end="", flush=True)
# It goes once the host has begun to answer.
select.select([sys.stdin], [], [])
os.kill(os.getpid(), signal.SIGKILL)
