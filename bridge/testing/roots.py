"""The shapes that the JSON messages of a history may have."""

import json
import re
from typing import Any

from bridge.testing.report import Referee

# For each role, the parts that it may hold, and the type of each field that a part needs.
_PARTS: dict[str, dict[str, dict[str, type]]] = {
    "user": {"text": {"text": str}, "image": {"image": str, "mediaType": str}},
    "assistant": {
        "text": {"text": str},
        "reasoning": {"text": str},
        "tool-call": {"toolCallId": str, "toolName": str, "args": dict},
    },
    "tool": {"tool-result": {"toolCallId": str, "toolName": str, "result": object}},
}
_SAFE_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


def check_roots(roots: list[Any], third_party: bool, referee: Referee) -> list[dict[str, Any]]:
    """Judges a history, and returns those of its messages that a model could read."""
    readable: list[dict[str, Any]] = []
    calls: set[str] = set()
    for number, root in enumerate(roots):
        if fault := _fault(root):
            referee.breach("root_shape", f"root {number} {fault}")
            continue
        if root["role"] == "system":
            if readable and readable[-1]["role"] != "system":
                referee.breach("root_style", f"root {number}: system messages come first")
        elif isinstance(root["content"], str):
            # Only third-party models are reported to refuse this.
            refused = third_party and root["role"] == "user"
            message = f"root {number} has a bare string for content, not a list of parts"
            referee.breach("root_shape" if refused else "root_style", message)
        else:
            _check_calls(root["content"], calls, number, referee)
        readable.append(root)
    return readable


def _fault(root: Any) -> str | None:
    if not isinstance(root, dict) or root.get("role") not in ("system", *_PARTS):
        return "is not an object with a known role"
    role, content = root["role"], root.get("content")
    if isinstance(content, str) and role != "tool":
        return None
    if role == "system" or not isinstance(content, list):
        return f"has the wrong type of content for the role {role}"
    for part in content:
        kind = part.get("type") if isinstance(part, dict) else None
        if not isinstance(kind, str) or kind not in _PARTS[role]:
            return f"has a part that the role {role} cannot hold"
        for name, wanted in _PARTS[role][kind].items():
            if name not in part or not isinstance(part[name], wanted):
                return f"has a {kind} part without a proper {name}"
        if kind == "image" and not re.match(r"data:[^;,]+;base64,", part["image"]):
            return "has an image that is not a data: URI"
    return None


def _check_calls(parts: list[Any], calls: set[str], number: int, referee: Referee) -> None:
    for part in parts:
        if part["type"] == "tool-call":
            calls.add(part["toolCallId"])
            if not _SAFE_CALL_ID.fullmatch(part["toolCallId"]):
                referee.breach("root_style", f"root {number} has a call id that models may refuse")
        elif part["type"] == "tool-result" and part["toolCallId"] not in calls:
            referee.breach("root_shape", f"root {number} has a tool result with no call before it")


def text_of(message: dict[str, Any]) -> str:
    content = message["content"]
    text = content if isinstance(content, str) else "\n".join(map(_part_text, content))
    # JSON can hold half of a surrogate pair, and protobuf cannot.
    return text.encode(errors="replace").decode()


def _part_text(part: dict[str, Any]) -> str:
    match part["type"]:
        case "image":
            return f"[image {part['mediaType']}]"
        case "tool-call":
            return f"[call {part['toolName']} {json.dumps(part['args'], sort_keys=True)}]"
        case "tool-result":
            return str(part["result"])
        case _:
            return str(part["text"])
