"""What the fake demands of its client, which is more than the real program does.

Each function returns or yields the faults that it finds, in words.
"""

import base64
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

# A shape is a type, a list of one shape, or an object's fields. "*" stands for any key. A field
# that would take power from the client's policy has the shape _EMPTY.
_EMPTY = None
_MODEL = {"id": str, "params": [{"id": str, "value": str}]}
_AGENT = {
    "model": _MODEL,
    "apiKey": str,
    "name": str,
    "agentId": str,
    "mode": str,
    "tools": {"names": [str]},
    "disallowedTools": [str],
    "local": {
        "cwd": [str],
        "customTools": {"*": {"description": str, "inputSchema": dict, "outputSchema": dict}},
        "store": {"type": str, "rootDir": str},
        "sandboxOptions": {"enabled": bool},
        **dict.fromkeys(("settingSources", "dirs", "autoReview"), _EMPTY),
    },
    **dict.fromkeys(("mcpServers", "agents", "cloud"), _EMPTY),
}
_WHERE = {"cwd": str, "apiKey": str}
SHAPES: dict[str, Any] = {
    "SdkBridgeControlService/Ping": {},
    "SdkBridgeControlService/GetVersion": {},
    "SdkBridgeControlService/Shutdown": {"graceSeconds": int},
    "SdkBridgeControlService/SetToolCallback": {"url": str, "authToken": str},
    "SdkCursorService/Me": {"options": {"apiKey": str}},
    "SdkCursorService/ListModels": {"options": {"apiKey": str}},
    "SdkAgentService/CreateAgent": {"options": _AGENT},
    "SdkAgentService/ResumeAgent": {"agentId": str, "options": _AGENT},
    "SdkAgentService/Send": {
        "agentId": str,
        "message": {"text": str, "images": [{"data": {"data": str, "mimeType": str}}]},
        "options": {
            "model": _MODEL,
            "mode": str,
            "enableDeltas": bool,
            "enableSteps": bool,
            "local": {"force": bool},
            "mcpServers": _EMPTY,
        },
    },
    "SdkAgentService/CancelRun": {"runId": str, "agentId": str},
    "SdkAgentService/CloseAgent": {"agentId": str},
    "SdkAgentService/DeleteAgent": {"agentId": str, "options": _WHERE},
    "SdkAgentService/GetRun": {"runId": str, "options": _WHERE | {"runtime": str, "agentId": str}},
    "SdkAgentService/ListRuns": {
        "agentId": str,
        "options": _WHERE | {"runtime": str, "limit": int, "cursor": str},
    },
}
_HARMLESS_TOOLS = {"mcp", "getMcpTools", "webSearch", "webFetch"}
CURSOR_TOOLS = _HARMLESS_TOOLS | {
    *("read", "ls", "glob", "grep", "semSearch", "edit", "delete", "shell", "writeShellStdin"),
    *("fetch", "computerUse", "recordScreen", "readLints", "askQuestion", "createPlan"),
    *("switchMode", "updateTodos", "generateImage", "task"),
}
_CURSOR_VARIABLES = (
    "CURSOR_SDK_CLIENT_LANGUAGE",
    "CURSOR_SDK_TOOL_CALLBACK_URL",
    "CURSOR_SDK_TOOL_CALLBACK_AUTH_TOKEN",
    "CURSOR_SDK_BRIDGE_WORKSPACE",
    "CURSOR_SDK_BRIDGE_STATE_ROOT",
)
MAX_PROMPT_CHARACTERS = 32 << 20


def _has_type(value: object, shape: object) -> bool:
    return type(value) is (shape if isinstance(shape, type) else type(shape))


def shape_faults(value: Any, shape: Any, path: str = "$") -> Iterator[str]:
    if shape is _EMPTY:
        if value:
            yield f"{path} must not be set"
    elif not _has_type(value, shape):
        yield f"{path} has the wrong type"
    elif isinstance(shape, list):
        for number, item in enumerate(value):
            yield from shape_faults(item, shape[0], f"{path}[{number}]")
    elif isinstance(shape, dict):
        for key, item in value.items():
            if key in shape or "*" in shape:
                yield from shape_faults(item, shape.get(key, shape.get("*")), f"{path}.{key}")
            else:
                yield f"{path}.{key} is an unknown field, which the real program ignores"


def option_faults(options: dict[str, Any]) -> Iterator[str]:
    """Judge the options of a create or a resume, whose shape is good."""
    local, names = options.get("local", {}), options.get("tools", {}).get("names", [])
    custom, folders = local.get("customTools", {}), local.get("cwd", [])
    if "tools" not in options:
        yield "without `tools`, all of Cursor's own tools are on"
    if unsafe := sorted(set(names) - _HARMLESS_TOOLS):
        yield f"Cursor's own {', '.join(unsafe)} would run outside the client's policy"
    if custom and ("mcp" not in names or "mcp" in options.get("disallowedTools", [])):
        yield "custom tools are hidden unless `mcp` is allowed"
    for name in custom:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            yield f"a provider may refuse the tool name {name!r}"
    if (store := local.get("store")) and not (
        store.get("type") == "jsonl" and store.get("rootDir")
    ):
        yield "the fake knows only the default store, and `jsonl` with a `rootDir`"
    if not options.get("apiKey"):
        yield "the options have no `apiKey`"
    if options.get("agentId", "").startswith("bc-"):
        yield "an id that starts with bc- is a cloud agent's"
    if len(folders) != 1 or not Path(folders[0]).is_dir():
        yield "`local.cwd` must be one folder that exists"
    elif any(Path(folders[0]).iterdir()):
        yield "`local.cwd` must be empty, or its hooks and rules could load"


def message_faults(message: dict[str, Any]) -> Iterator[str]:
    text, images = message.get("text", ""), [i.get("data", {}) for i in message.get("images", [])]
    if not (text or images):
        yield "the message is empty"
    if len(text) > MAX_PROMPT_CHARACTERS:
        yield "the real program gives no frame for a message this long"
    for image in images:
        try:
            data = base64.b64decode(image.get("data", ""), validate=True)
        except ValueError:
            data = b""
        if not (data and image.get("mimeType")):
            yield "an image needs `data` in base64, and a `mimeType`"


def result_faults(answer: Any) -> Iterator[str]:
    """Judge the body of a good answer to a callback."""
    part = {"type": str, "text": str, "data": str, "mimeType": str}
    shape = {"result": {"content": [part], "isError": bool, "structuredContent": dict}}
    if faults := list(shape_faults(answer, shape)):
        yield from faults
    elif "content" not in answer.get("result", {}):
        yield "a tool's result needs `content`"
    else:
        kinds = {"text": {"type", "text"}, "image": {"type", "data", "mimeType"}}
        if any(set(one) != kinds.get(one.get("type")) for one in answer["result"]["content"]):
            yield "a part of a tool's result must be a text or an image"


def process_faults(arguments: list[str], environ: Mapping[str, str]) -> Iterator[str]:
    """Judge how this process was started."""
    for name in environ:
        is_cursors = name.startswith("CURSOR_") and name not in _CURSOR_VARIABLES
        if is_cursors or name == "NODE_OPTIONS" or name.startswith("CARET_BRIDGE_"):
            yield f"the program inherited {name}"
    if any(word.partition("=")[0].endswith("-auth-token") for word in arguments):
        yield "a token in the arguments is visible to other users"
    if sys.platform != "win32":
        if not os.path.samestat(os.fstat(0), Path(os.devnull).stat()):
            yield "stdin must be the null device"
        home = Path(environ.get("HOME", "")).absolute()
        if "HOME" not in environ or not home.is_dir():
            yield "HOME must be a folder of the program's own"
        elif all(folder.stat().st_mode & 0o011 for folder in (home, *home.parents)):
            yield "other users can read the program's home, where it keeps conversations"
