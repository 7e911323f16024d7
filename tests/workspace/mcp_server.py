"""A small MCP server on stdio that can be told to misbehave. It needs no SDK, so it starts fast."""

import json
import os
import signal
import sys
import time
from pathlib import Path

PROGRAM = {"command": sys.executable, "args": ["-S", __file__]}
TOOLS = [
    {
        "name": name,
        "inputSchema": {"type": "object"},
        "annotations": {"readOnlyHint": name == "who"},
    }
    for name in ("who", "die", "hang", "flood")
]
TASK = {"name": "task", "inputSchema": {"type": "object"}, "execution": {"taskSupport": "required"}}
# By cursor. The empty one is valid, yet some servers send it after their last page.
PAGES = {
    None: {"tools": TOOLS[:2], "nextCursor": "more"},
    "more": {"tools": [TOOLS[2], TASK], "nextCursor": ""},
    "": {"tools": TOOLS[2:], "nextCursor": ""},
}
# Every notification and response that the client has sent.
heard = []


def await_file(path):
    while not Path(path).exists():
        time.sleep(0.01)


def note_sigterm(*_):
    Path(os.environ["TERMINATED"]).touch()
    sys.exit()


def result_of(method, params):
    match method, params.get("name"):
        case "initialize", _:
            return {
                "protocolVersion": params["protocolVersion"],
                "capabilities": {"tools": {}, "tasks": {"requests": {"tools": {"call": {}}}}}
                | ({} if os.environ.get("NO_RESOURCES") else {"resources": {}}),
                "serverInfo": {"name": "test", "version": "1"},
            }
        case "tools/list", _ if "TOOLS" in os.environ:
            return {"tools": json.loads(os.environ["TOOLS"])}
        case "tools/list", _:
            return PAGES[params.get("cursor")]
        case "resources/list", _:
            if "cursor" not in params:
                return {"resources": [{"uri": "note://a", "name": "A"}], "nextCursor": ""}
        case "resources/read", _ if params["uri"] == "note://a":
            return {"contents": [{"uri": "note://a", "text": "a note"}]}
        case "tools/call", "die":
            sys.exit(f"out of luck{os.environ.get('KEY', '')}")
        case "tools/call", "hang":
            time.sleep(600)
        case "tools/call", "flood":
            return {"content": [{"type": "text", "text": "x" * 2_000_000}]}
        case "tools/call", _ if "answer" in params["arguments"]:
            return json.loads(params["arguments"]["answer"])
        case "tools/call", _:
            given = params["arguments"]
            await_file(given.get("after", "."))
            about = {"pid": os.getpid(), "env": dict(os.environ), "got": given, "heard": heard}
            return {"content": [{"type": "text", "text": json.dumps(about)}]}
    return None


def answer_to(request):
    result = result_of(request["method"], request.get("params") or {})
    code = -32002 if request["method"] == "resources/read" else -32601
    answer = {"result": result} if result else {"error": {"code": code, "message": "No."}}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer})


if __name__ == "__main__":
    if "TERMINATED" in os.environ:
        signal.signal(signal.SIGTERM, note_sigterm)
    print("A banner that is not JSON.", flush=True)
    for number, request in enumerate(map(json.loads, sys.stdin)):
        if number == 0 and request["method"] != "initialize":
            sys.exit("As some older servers do, this one takes nothing before the handshake.")
        if "id" not in request or "method" not in request:
            heard.append(request)
        elif request.get("params", {}).get("arguments", {}).get("batch"):
            ping = json.dumps({"jsonrpc": "2.0", "id": "p", "method": "ping"})
            print(f"[{ping},{answer_to(request)}]", flush=True)
        else:
            print(answer_to(request), flush=True)
    if "TERMINATED" in os.environ:
        time.sleep(600)
