"""The service's form of each built-in tool, from the name and arguments that a host sees.

Each function in TOOLS is named after its tool, and its parameters are that tool's arguments.
"""

import inspect
from collections.abc import Callable
from typing import Any, Literal

import attrs

from bridge.testing.converter import ScenarioError, need, read, suggestion

# The step that carries the call, its `kind`, and its `args` in protobuf's JSON form.
Form = tuple[Literal["exec", "query"], str, dict[str, Any]]

TOOLS: dict[str, Callable[..., Form]] = {}
_END_AT_TIMEOUT = 1
_RECORDING_MODES = {"start": 1, "save": 2, "discard": 3}


def _tool(function: Callable[..., Form]) -> Callable[..., Form]:
    TOOLS[function.__name__.removeprefix("_")] = function
    return function


def _exec(kind: str, /, **args: Any) -> Form:
    return "exec", kind, args


def _query(kind: str, /, **args: Any) -> Form:
    return "query", kind, {"args": args}


@attrs.frozen
class _Replacement:
    old_text: str
    new_text: str


@attrs.frozen
class _Option:
    id: str
    label: str


@attrs.frozen
class _Asked:
    id: str
    prompt: str
    options: tuple[_Option, ...]
    multiple: bool = False


@_tool
def _read(path: str, offset: Any = None, limit: int | None = None) -> Form:
    # It may be below zero, which no other number in a scenario may.
    need(offset is None or type(offset) is int, '"offset" must be a whole number')
    return _exec("read", path=path, offset=offset, limit=limit)


@_tool
def _ls(path: str, ignore: tuple[str, ...] = (), limit: int | None = None) -> Form:
    if limit is None:
        return _exec("ls", path=path, ignore=list(ignore))
    need(not ignore, 'the service never sends both "ignore" and "limit"')
    return _exec("pi_ls", path=path, limit=limit)


@_tool
def _glob(
    pattern: str,
    *,
    path: str | None = None,
    limit: int | None = None,
    offset: int | None = None,
    sort: str | None = None,
    sort_ascending: bool | None = None,
) -> Form:
    order = {"offset": offset, "sort": sort, "sort_ascending": sort_ascending}
    return _exec("grep", glob=pattern, path=path, head_limit=limit, **order)


@_tool
def _grep(
    pattern: str,
    *,
    path: str | None = None,
    limit: int | None = None,
    offset: int | None = None,
    sort: str | None = None,
    sort_ascending: bool | None = None,
    glob: str | None = None,
    type: str | None = None,
    output_mode: Literal["content", "files_with_matches", "count"] | None = None,
    ignore_case: bool | None = None,
    literal: bool = False,
    multiline: bool | None = None,
    context_before: int | None = None,
    context_after: int | None = None,
) -> Form:
    both = {"pattern": pattern, "path": path, "glob": glob}
    rest: dict[str, Any] = {"offset": offset, "sort": sort, "sort_ascending": sort_ascending}
    rest |= {"type": type, "output_mode": output_mode, "multiline": multiline}
    if not literal:
        rest |= {"context_before": context_before, "context_after": context_after}
        return _exec("grep", **both, **rest, head_limit=limit, case_insensitive=ignore_case)
    for name, value in rest.items():
        need(value is None, f'the service never sends both "literal" and "{name}"')
    need(context_before == context_after, 'with "literal", both contexts must be the same')
    return _exec(
        "pi_grep", **both, literal=True, limit=limit, ignore_case=ignore_case, context=context_after
    )


@_tool
def _write(path: str, content: str, encoding: Literal["base64"] | None = None) -> Form:
    if encoding:
        _checked("content", bytes, content)
    return _exec("write", path=path, **{"file_bytes" if encoding else "file_text": content})


@_tool
def _edit(path: str, edits: tuple[_Replacement, ...]) -> Form:
    return _exec("pi_edit", path=path, edits=[attrs.asdict(edit) for edit in edits])


@_tool
def _delete(path: str) -> Form:
    return _exec("delete", path=path)


@_tool
def _shell(
    command: str,
    cwd: str | None = None,
    timeout: float | None = None,
    background: bool = False,
    hard_timeout: float | None = None,
) -> Form:
    return _exec(
        "shell_stream",
        command=command,
        working_directory=cwd,
        timeout=timeout and round(timeout * 1000),
        is_background=background,
        hard_timeout=hard_timeout and round(hard_timeout * 1000),
        timeout_behavior=hard_timeout and _END_AT_TIMEOUT,
    )


@_tool
def _shell_input(shell_id: int, text: str) -> Form:
    return _exec("write_shell_stdin", shell_id=shell_id, chars=text)


@_tool
def _fetch(url: str) -> Form:
    return _exec("fetch", url=url)


@_tool
def _web_search(query: str) -> Form:
    return _query("web_search", search_term=query)


@_tool
def _web_fetch(urls: tuple[str, ...]) -> Form:
    return _query("web_fetch" if len(urls) == 1 else "exa_fetch", url=list(urls))


@_tool
def _computer(actions: tuple[dict[str, Any], ...]) -> Form:
    return _exec("computer_use", actions=list(actions))


@_tool
def _record_screen(
    action: Literal["start", "save", "discard"], file_name: str | None = None
) -> Form:
    return _exec("record_screen", mode=_RECORDING_MODES[action], save_as_filename=file_name)


@_tool
def _diagnostics(path: str) -> Form:
    return _exec("diagnostics", path=path)


@_tool
def _question(questions: tuple[_Asked, ...]) -> Form:
    asked = [attrs.asdict(question) for question in questions]
    for question in asked:
        question["options"] = list(question["options"])
        question["allow_multiple"] = question.pop("multiple")
    return _query("ask_question", questions=asked)


@_tool
def _plan(plan: str, title: str = "", overview: str = "", todos: tuple[str, ...] = ()) -> Form:
    items = [{"content": todo} for todo in todos]
    return _query("create_plan", plan=plan, name=title, overview=overview, todos=items)


@_tool
def _switch_mode(mode: str, explanation: str | None = None) -> Form:
    return _query("switch_mode", target_mode_id=mode, explanation=explanation)


@_tool
def _subagent(subagent: str, prompt: str, model: str = "", readonly: bool = False) -> Form:
    return _exec(
        "subagent", subagent_type=subagent, prompt=prompt, model_id=model, readonly=readonly
    )


@_tool
def _list_resources(server: str | None = None) -> Form:
    return _exec("list_mcp_resources", server=server)


def signature(name: str) -> str:
    """Name a tool's arguments, with `?` after each optional one."""
    parameters = inspect.signature(TOOLS[name]).parameters.values()
    return ", ".join(each.name + "?" * (each.default is not each.empty) for each in parameters)


def _checked(key: str, kind: Any, value: Any) -> Any:
    try:
        return read(kind, value)
    except ScenarioError as error:
        raise ValueError(f"arguments.{key}{str(error).removeprefix('$')}") from None


def _hint(wrong: str, known: Any) -> str:
    nearest = suggestion(wrong, known)
    return f" ({nearest})" if nearest.endswith("?") else ""


def service_form(name: str, arguments: dict[str, Any]) -> Form:
    """Return the call as the service makes it. A ValueError lists the names that would work."""
    known = ", ".join(TOOLS)
    need(name in TOOLS, f'unknown built-in "{name}"{_hint(name, TOOLS)}; known are: {known}')
    parameters = inspect.signature(TOOLS[name]).parameters
    takes = f"{name} takes: {signature(name)}"
    for key in arguments:
        need(key in parameters, f'unknown argument "{key}"{_hint(key, parameters)}; {takes}')
    given = {key: value for key, value in arguments.items() if value is not None}
    for key, each in parameters.items():
        need(key in given or each.default is not each.empty, f'"{key}" is missing; {takes}')
    typed = {key: _checked(key, parameters[key].annotation, given[key]) for key in given}
    return TOOLS[name](**typed)
