"""Our built-in tools, as the custom tools that the model is offered on the SDK runtime.

They have the names and the arguments that a host sees in its events.
"""

from collections.abc import Sequence
from typing import Any, get_args

from attrs import evolve

from bridge.model import operations as ops
from bridge.model.content import (
    IMAGE_TYPES,
    Content,
    ImagePart,
    JsonObject,
    JsonSchema,
    TextPart,
    Tool,
)
from bridge.model.events import Asked, TodoStatus
from bridge.model.failure import FailureError
from bridge.model.json_text import encode_json
from bridge.model.outcomes import Binary, Records, ToolOutcome
from bridge.model.policy import Policy
from bridge.model.structuring import nearest, structure
from bridge.model.workspace import Subagent


def _of(kind: str, about: str = "", **more: Any) -> JsonObject:
    return {"type": kind, **({"description": about} if about else {}), **more}


def _list(item: JsonObject, about: str = "") -> JsonObject:
    return _of("array", about, items=item)


def _object(required: JsonObject, **optional: JsonObject) -> JsonObject:
    return _of("object", properties=required | optional, required=list(required))


_TEXT, _SWITCH = _of("string"), _of("boolean")
_PATH = _of("string", "Absolute, or relative to the workspace")
_LIMIT = _of("integer", "The most results to return", minimum=1)
_COUNT = _of("integer", minimum=0)
_SEARCH = {
    "path": _PATH,
    "limit": _LIMIT,
    "offset": _of("integer", "Results to skip", minimum=0),
    "sort": _of("string", enum=["path", "modified", "accessed", "created", "none"]),
    "sort_ascending": _SWITCH,
}
_OPTION = _object({"id": _TEXT, "label": _TEXT})
_QUESTION = _object({"id": _TEXT, "prompt": _TEXT, "options": _list(_OPTION)}, multiple=_SWITCH)
_TODO = _object({"id": _TEXT}, content=_TEXT, status=_of("string", enum=list(get_args(TodoStatus))))
_NEEDS = {
    "network": _of("boolean", "Ask the user to let it use the network"),
    "no_sandbox": _of("boolean", "Ask the user to let it run outside the sandbox"),
    "writable": _list(_TEXT, "Ask the user to let it write these paths"),
    "readable": _list(_TEXT, "Ask the user to let it read these paths"),
}

# Each tool's operation, what the model is told, and its arguments.
_TABLE: tuple[tuple[type[ops.Operation], str, JsonObject], ...] = (
    (
        ops.Read,
        "Read a text file or an image. Of a long file, read a range of lines.",
        _object(
            {"path": _PATH},
            offset=_of("integer", "The first line, from 1. Below 0, it counts from the end"),
            limit=_of("integer", "The number of lines", minimum=1),
        ),
    ),
    (
        ops.Ls,
        "List a folder.",
        _object({"path": _PATH}, ignore=_list(_TEXT, "Globs to leave out"), limit=_LIMIT),
    ),
    (ops.Glob, "Find files by a glob, such as **/*.py.", _object({"pattern": _TEXT}, **_SEARCH)),
    (
        ops.Grep,
        "Search the text of files with a regular expression.",
        _object(
            {"pattern": _TEXT},
            glob=_of("string", "Search only the files that match"),
            type=_of("string", "Search only this type of file, such as py"),
            output_mode=_of("string", enum=["content", "files_with_matches", "count"]),
            ignore_case=_SWITCH,
            literal=_SWITCH,
            multiline=_SWITCH,
            context_before=_COUNT,
            context_after=_COUNT,
            **_SEARCH,
        ),
    ),
    (
        ops.Write,
        "Create a file, or replace all of its content. To change a part, use edit.",
        _object({"path": _PATH, "content": _TEXT}, encoding=_of("string", enum=["base64"])),
    ),
    (
        ops.Edit,
        "Replace pieces of a file. Each old_text must occur in it exactly once.",
        _object({"path": _PATH, "edits": _list(_object({"old_text": _TEXT, "new_text": _TEXT}))}),
    ),
    (ops.Delete, "Delete a file.", _object({"path": _PATH})),
    (
        ops.Shell,
        "Run a shell command, and return its output.",
        _object(
            {"command": _TEXT},
            cwd=_PATH,
            timeout=_of("number", "Seconds", exclusiveMinimum=0),
            background=_of("boolean", "Return at once, with its id and the file of its output"),
            hard_timeout=_of("number", "Seconds, in the background too", exclusiveMinimum=0),
            **_NEEDS,
        ),
    ),
    (
        ops.ShellInput,
        "Send text to the input of a background command.",
        _object({"shell_id": _of("integer"), "text": _TEXT}),
    ),
    (ops.Fetch, "Fetch a web page.", _object({"url": _TEXT})),
    (ops.WebSearch, "Search the web.", _object({"query": _TEXT})),
    (ops.WebFetch, "Fetch web pages.", _object({"urls": _list(_TEXT)})),
    (ops.Diagnostics, "Get the editor's errors and warnings for a file.", _object({"path": _PATH})),
    (
        ops.Computer,
        "Use the screen, mouse and keyboard. Each action is an object with one key, such as "
        '{"screenshot":{}}, {"click":{"coordinate":{"x":1,"y":2}}}, {"mouse_move":{"coordinate":'
        '{"x":1,"y":2}}}, {"type":{"text":"a"}}, {"key":{"key":"Return"}} or '
        '{"wait":{"duration_ms":100}}.',
        _object({"actions": _list(_of("object"))}),
    ),
    (
        ops.RecordScreen,
        "Record the screen.",
        _object({"action": _of("string", enum=["start", "save", "discard"])}, file_name=_TEXT),
    ),
    (ops.Ask, "Ask the user to choose among options.", _object({"questions": _list(_QUESTION)})),
    (
        ops.Plan,
        "Show the user a plan, in Markdown, for their approval.",
        _object({"plan": _TEXT}, title=_TEXT, overview=_TEXT, todos=_list(_TEXT)),
    ),
    (
        ops.SwitchMode,
        "Ask for another mode. plan and ask are read-only.",
        _object({"mode": _of("string", enum=["agent", "plan", "ask"])}, explanation=_TEXT),
    ),
    (
        ops.UpdateTodos,
        "Keep a to-do list that the user sees, for a task of several steps. With merge, give only "
        "the items that change. Without it, the list is replaced.",
        _object({"todos": _list(_TODO)}, merge=_SWITCH),
    ),
    (ops.ListResources, "List the resources of MCP servers.", _object({}, server=_TEXT)),
    (
        ops.ReadResource,
        "Read a resource of an MCP server.",
        _object({"server": _TEXT, "uri": _TEXT}),
    ),
    (
        ops.Delegate,
        "Give a task to a subagent, which sees only your prompt, and get its answer.",
        _object({"subagent": _TEXT, "prompt": _TEXT}, model=_TEXT, readonly=_SWITCH),
    ),
)
# A read of a resource is named after its server, so its class has no name.
_TOOLS = {getattr(row[0], "tool", "read_resource"): row for row in _TABLE}
NAMES = frozenset(_TOOLS)


def _is_offered(kind: type[ops.Operation], policy: Policy) -> bool:
    if kind.group == "mcp":
        return policy.has_servers
    if kind.group == "web":
        # Under `allow`, the work is done by Cursor's own tools.
        return policy.of_group("web") == "host" and policy.offers(kind.group, kind.tool)
    return policy.offers(kind.group, *filter(None, (kind.tool, kind.part_of)))


def declared(policy: Policy, subagents: Sequence[Subagent] = ()) -> tuple[Tool, ...]:
    """Return the built-ins that could be granted at some point of the run.

    To be offered is no leave: each call still needs `policy.access`.
    """
    tools = []
    for name, (kind, about, schema) in _TOOLS.items():
        if kind is ops.Delegate:
            about += "".join(f"\n- {each.name}: {each.description}" for each in subagents)
        if _is_offered(kind, policy) and (subagents or kind is not ops.Delegate):
            tools.append(Tool(name, about, JsonSchema(schema)))
    # A list is of no use without a tool to work through it.
    return () if [tool.name for tool in tools] == [ops.UpdateTodos.tool] else tuple(tools)


def _check(name: str, value: object, known: JsonObject) -> None:
    if not (schema := known.get(name)):
        raise ValueError(f"There is no argument {name[:80]!r}. {nearest(name, known)}")
    if "enum" in schema and value not in schema["enum"]:
        raise ValueError(f"{name}: must be one of {', '.join(schema['enum'])}.")
    if isinstance(value, int | float):
        if value < schema.get("minimum", value):
            raise ValueError(f"{name}: must be at least {schema['minimum']}.")
        if "exclusiveMinimum" in schema and value <= schema["exclusiveMinimum"]:
            raise ValueError(f"{name}: must be more than {schema['exclusiveMinimum']}.")


def _question(given: object) -> Asked:
    if not isinstance(given, dict):
        raise ValueError("questions: each must be an object.")
    asked = structure(given | {"multiple": None}, Asked)
    return evolve(asked, multiple=True) if given.get("multiple") is True else asked


def _check_todo(todo: object) -> None:
    if not isinstance(todo, dict) or not todo.get("id"):
        raise ValueError("todos: each must be an object with an id.")
    for key, value in todo.items():
        _check(key, value, _TODO["properties"])
        if not isinstance(value, str):
            raise ValueError(f"todos: each {key} must be a string.")


def operation_of(name: str, arguments: JsonObject) -> ops.Operation:
    """Return the operation of one of NAMES. Raises ValueError, with words for the model."""
    kind, _, schema = _TOOLS[name]
    given = {key: value for key, value in arguments.items() if value is not None}
    for key, value in given.items():
        _check(key, value, schema["properties"])
    try:
        if kind is ops.Shell:
            given["needs"] = {key: given.pop(key) for key in _NEEDS if key in given}
        elif kind is ops.Ask and isinstance(questions := given.get("questions"), list):
            return ops.Ask(tuple(map(_question, questions)))
        elif kind is ops.UpdateTodos and isinstance(todos := given.get("todos"), list):
            for todo in todos:
                _check_todo(todo)
        return structure(given, kind)
    except FailureError as error:
        problem = error.failure.message
    raise ValueError(problem)


def content_of(outcome: ToolOutcome) -> Content:
    """Return what the model gets for an outcome."""
    if isinstance(outcome, Binary) and outcome.mime_type in IMAGE_TYPES:
        return (ImagePart(outcome.mime_type, outcome.data),)
    if isinstance(outcome, Records) and outcome.records:
        return (TextPart("\n".join(map(encode_json, outcome.records))),)
    return outcome.content
