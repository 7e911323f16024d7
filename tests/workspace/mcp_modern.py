"""An MCP server on stdio that has dropped the handshake, as the spec of 2026-07-28 allows."""

import json
import sys

COMPLETE = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
RESULTS = {
    "server/discover": {
        "supportedVersions": ["2026-07-28"],
        "capabilities": {"tools": {}, "resources": {}},
    },
    "tools/list": {"tools": [{"name": "add", "inputSchema": {"type": "object"}}]},
}

for request in map(json.loads, sys.stdin):
    method, result = request["method"], RESULTS.get(request["method"])
    if method == "tools/call":
        total = sum(request["params"]["arguments"].values())
        result = {"content": [{"type": "text", "text": str(total)}]}
    error = {"code": -32602 if method == "resources/read" else -32601, "message": "No."}
    answer = {"result": result | COMPLETE} if result else {"error": error}
    print(json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **answer}), flush=True)
