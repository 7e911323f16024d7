"""What Chat Completions and Responses have in common."""

from collections.abc import Callable

from bridge.fronts.http.dialects import parts
from bridge.fronts.http.dialects.draft import Draft, token_limit
from bridge.fronts.http.errors import Problem
from bridge.fronts.http.pieces import Tokens
from bridge.fronts.http.table.common import FAST_TIERS, WEB_TOOLS
from bridge.fronts.shared.fields import Field
from bridge.model.content import JsonObject, Part

QUOTA_STATUS = 429
ROLES = ("system", "developer", "user", "assistant")
TOOL_TYPES = ("function", "custom")
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_body(problem: Problem) -> JsonObject:
    kind = "server_error" if problem.status >= 500 else "invalid_request_error"
    is_quota = problem.code == "insufficient_quota"
    return {
        "error": {
            "message": problem.message,
            "type": problem.code if is_quota else _ERROR_TYPES.get(problem.status, kind),
            "param": problem.param,
            "code": problem.code,
        }
    }


def usage(tokens: Tokens, given: str, made: str) -> JsonObject:
    """Return the usage object. `given` and `made` are the API's words for input and output."""
    return {
        f"{given}_tokens": tokens.context,
        f"{given}_tokens_details": {"cached_tokens": tokens.cached, "cache_write_tokens": 0},
        f"{made}_tokens": tokens.output,
        f"{made}_tokens_details": {"reasoning_tokens": tokens.reasoning},
        "total_tokens": tokens.context + tokens.output,
    }


def first_limit(*fields: Field) -> int | None:
    """Return the first token limit that is set. Some clients send 0 to mean no limit."""
    return next(filter(None, [token_limit(field) for field in fields]), None)


def fast_tier(body: Field) -> Field | None:
    return body["service_tier"] if body["service_tier"].value in FAST_TIERS else None


def file_part(file: Field) -> Part:
    if not file["file_data"].given:
        return parts.left_out(file, parts.NEVER_OPENED)
    return parts.file(file["file_data"], file["filename"].read(str, ""))


def read_format(draft: Draft, form: Field, details: Field) -> None:
    """Apply an answer's format. `details` holds the fields that go with `json_schema`."""
    draft.output = None
    if form["type"].read(str, "text") != "text":
        draft.answer_in(details["schema"], details["description"].read(str, ""))


def read_tool_choice(draft: Draft, choice: Field, details: Callable[[Field], Field]) -> None:
    """Apply `tool_choice`. `details` finds the fields that go with an object's `type`."""
    if not isinstance(choice.value, dict):
        draft.choose(choice.one_of(("auto", "required", "none"), "auto"))
    elif choice["type"].value in WEB_TOOLS:
        draft.choose("required", [], web=True)
    elif choice["type"].one_of(("function", "custom", "allowed_tools")) == "allowed_tools":
        mode = details(choice)["mode"].one_of(("auto", "required"), "auto")
        allowed = details(choice)["tools"].items()
        listed = [tool for tool in allowed if tool["type"].value not in WEB_TOOLS]
        for tool in listed:
            tool["type"].one_of(TOOL_TYPES, "function")
        draft.choose(mode, [details(tool) for tool in listed], web=len(listed) < len(allowed))
    else:
        draft.choose("required", [details(choice)])
