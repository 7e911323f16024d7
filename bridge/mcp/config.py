"""Reads the file of --mcp-config, in the form that editors share."""

import os
import re
from pathlib import Path
from typing import Any

from bridge.model.failure import Code, FailureError, failed
from bridge.model.json_text import decode_json, saved_text
from bridge.model.limits import MIB
from bridge.model.structuring import structure
from bridge.model.workspace import McpServer

_FIELDS = ("command", "args", "env", "cwd", "url", "headers")
_VARIABLE = re.compile(r"\$\{env:(\w+)\}")


def _expanded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _expanded(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_expanded, value))
    if isinstance(value, str):
        return _VARIABLE.sub(lambda found: os.environ.get(found[1], ""), value)
    return value


def _servers(document: Any) -> dict[str, McpServer]:
    servers = document.get("mcpServers") if isinstance(document, dict) else None
    if not isinstance(servers, dict) or not all(isinstance(s, dict) for s in servers.values()):
        raise failed(Code.INVALID_REQUEST, 'expected {"mcpServers": {NAME: {...}}}.')
    # Each editor adds keys of its own.
    known = {
        name: {key: _expanded(server[key]) for key in _FIELDS if key in server}
        for name, server in servers.items()
        if not server.get("disabled")
    }
    return structure(known, dict[str, McpServer])


def read_config(path: Path) -> dict[str, McpServer]:
    """It blocks. It is read for each run, so that a change needs no restart."""
    try:
        with path.open("rb") as file:
            data = file.read(MIB + 1)
        if len(data) > MIB:
            raise failed(Code.INVALID_REQUEST, "the file is larger than 1 MiB.")
        return _servers(decode_json(saved_text(data)))
    except (OSError, FailureError) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) else error
        raise failed(Code.INVALID_REQUEST, f"--mcp-config: {cause}") from None
