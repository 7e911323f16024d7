"""`caret-bridge`, which also appends each HTTP request and its status to the file in $WATCH."""

import json
import os
import sys
from pathlib import Path

from bridge.cli.main import main
from bridge.fronts.http.front import App

_serve = App.__call__


def _note(request):
    with Path(os.environ["WATCH"]).open("a") as file:
        print(json.dumps(request), file=file)


async def _watched(app, scope, receive, send):
    body = bytearray()
    seen = {"path": scope["path"], "query": scope["query_string"].decode()}
    seen["headers"] = {name.decode(): value.decode() for name, value in scope["headers"]}

    async def receiving():
        message = await receive()
        body.extend(message.get("body", b""))
        return message

    async def sending(message):
        seen.setdefault("status", message.get("status"))
        if seen["status"] >= 400:
            seen["refusal"] = seen.get("refusal", "") + message.get("body", b"").decode()
        await send(message)

    try:
        await _serve(app, scope, receiving, sending)
    finally:
        _note(seen | {"body": json.loads(body or "null")})


if __name__ == "__main__":
    App.__call__ = _watched
    sys.exit(main())
