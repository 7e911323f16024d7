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
            sys.exit("out of luck")
        case "tools/call", "hang":
            sys.stdin.read()
        case "tools/call", "flood":
            return {"content": [{"type": "text", "text": "x" * 2_000_000}]}
        case "tools/call", _:
            about = {"pid": os.getpid(), "env": dict(os.environ), "got": params["arguments"]}
            return {"content": [{"type": "text", "text": json.dumps(about)}]}
    return None


print("A banner that is not JSON.", flush=True)
for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        result = result_of(request["method"], request.get("params") or {})
        code = -32002 if request["method"] == "resources/read" else -32601
        answer = {"result": result} if result else {"error": {"code": code, "message": "No."}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
