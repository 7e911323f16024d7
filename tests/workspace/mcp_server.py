"""A small MCP server on stdio that can be told to misbehave. It needs no SDK, so it starts fast."""

import json
import os
import sys

TOOLS = [
    {
        "name": name,
        "inputSchema": {"type": "object"},
        "annotations": {"readOnlyHint": name == "who"},
    }
    for name in ("who", "die", "hang", "flood")
]


def result_of(method, params):
    match method, params.get("name"):
        case "initialize", _:
            return {
                "protocolVersion": params["protocolVersion"],
                "capabilities": {"tools": {}, "resources": {}},
                "serverInfo": {"name": "test", "version": "1"},
            }
        case "tools/list", _:
            if params.get("cursor"):
                return {"tools": TOOLS[2:]}
            return {"tools": TOOLS[:2], "nextCursor": "more"}
        case "resources/list", _:
            return {"resources": [{"uri": "note://a", "name": "A"}]}
        case "resources/read", _ if params["uri"] == "note://a":
            return {"contents": [{"uri": "note://a", "text": "a note"}]}
        case "tools/call", "die":
            sys.exit(f"out of luck{os.environ.get('KEY', '')}")
        case "tools/call", "hang":
            sys.stdin.read()
        case "tools/call", "flood":
            return {"content": [{"type": "text", "text": "x" * 2_000_000}]}
        case "tools/call", _ if "answer" in params["arguments"]:
            return json.loads(params["arguments"]["answer"])
        case "tools/call", _:
            about = {"pid": os.getpid(), "env": dict(os.environ), "got": params["arguments"]}
            return {"content": [{"type": "text", "text": json.dumps(about)}]}
    return None


def answer_to(request):
    result = result_of(request["method"], request.get("params") or {})
    code = -32002 if request["method"] == "resources/read" else -32601
    answer = {"result": result} if result else {"error": {"code": code, "message": "No."}}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer})


if __name__ == "__main__":
    print("A banner that is not JSON.", flush=True)
    for number, request in enumerate(map(json.loads, sys.stdin)):
        if number == 0 and request["method"] != "initialize":
            sys.exit("As some older servers do, this one takes nothing before the handshake.")
        if "id" in request:
            print(answer_to(request), flush=True)
