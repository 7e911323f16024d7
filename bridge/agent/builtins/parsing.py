"""Reads an exec or a query as an Operation. The old and the pi_* forms meet here."""

import base64
import math
from collections.abc import Callable
from typing import Any

from bridge.model import operations as ops
from bridge.model.commands import Needs
from bridge.model.events import Asked, Option
from bridge.pb import computer_pb2, exec_pb2, files_pb2, queries_pb2, shell_pb2

_TO_END, _TO_BACKGROUND = 1, 2
_NO_SANDBOX = 1
_RECORDING_ACTIONS = {1: "start", 2: "save", 3: "discard"}


def _positive(number: Any) -> Any:
    return number if 0 < number < math.inf else None


def _write(args: files_pb2.WriteArgs) -> ops.Write:
    if args.file_bytes:
        return ops.Write(args.path, base64.b64encode(args.file_bytes).decode(), "base64")
    return ops.Write(args.path, args.file_text, edit_id=args.tool_call_id)


def _grep(args: files_pb2.GrepArgs) -> ops.Search:
    shared: dict[str, Any] = {
        "path": args.path or None,
        "limit": _positive(args.head_limit),
        "offset": max(args.offset, 0),
        "sort": args.sort or None,
        "sort_ascending": args.sort_ascending if args.HasField("sort_ascending") else None,
    }
    if args.glob and not args.pattern:
        return ops.Glob(args.glob, **shared)
    return ops.Grep(
        args.pattern,
        glob=args.glob or None,
        type=args.type or None,
        output_mode=args.output_mode or "content",
        ignore_case=args.case_insensitive,
        multiline=args.multiline,
        context_before=max(args.context_before or args.context, 0),
        context_after=max(args.context_after or args.context, 0),
        **shared,
    )


def _pi_grep(args: files_pb2.PiGrepArgs) -> ops.Grep:
    return ops.Grep(
        args.pattern,
        args.path or None,
        _positive(args.limit),
        glob=args.glob or None,
        ignore_case=args.ignore_case,
        literal=args.literal,
        context_before=max(args.context, 0),
        context_after=max(args.context, 0),
    )


def _needs(policy: shell_pb2.SandboxPolicy) -> Needs:
    return Needs(
        no_sandbox=policy.type == _NO_SANDBOX,
        network=policy.network_access,
        writable=tuple(policy.additional_readwrite_paths),
        readable=tuple(policy.additional_readonly_paths),
    )


def _shell(args: shell_pb2.ShellArgs) -> ops.Shell:
    timeout, hard_timeout = _positive(args.timeout / 1000), _positive(args.hard_timeout / 1000)
    outlives_timeout = args.timeout_behavior == _TO_BACKGROUND
    # Disputed: one client takes a hard timeout alone to mean the background, and another does not.
    may_be_meant = bool(hard_timeout and not timeout and args.timeout_behavior != _TO_END)
    return ops.Shell(
        args.command,
        args.working_directory or None,
        # A host may know only this one.
        min(timeout, hard_timeout) if timeout and hard_timeout else timeout,
        args.is_background or (outlives_timeout and not timeout),
        hard_timeout,
        outlives_timeout=outlives_timeout or may_be_meant,
        needs=_needs(args.requested_sandbox_policy),
    )


def _computer(args: computer_pb2.ComputerUseArgs) -> ops.Computer:
    from google.protobuf.json_format import MessageToDict

    return ops.Computer(
        tuple(MessageToDict(action, preserving_proto_field_name=True) for action in args.actions)
    )


def _ask(args: queries_pb2.QuestionQuery.Args) -> ops.Ask:
    return ops.Ask(
        tuple(
            Asked(
                question.id,
                question.prompt,
                tuple(Option(option.id, option.label) for option in question.options),
                question.allow_multiple or None,
            )
            for question in args.questions
        )
    )


_EXECS: dict[str, Callable[[Any], ops.Operation]] = {
    "read_args": lambda a: ops.Read(
        a.path, a.offset or None, a.limit or None, raw=True, edit_id=a.tool_call_id
    ),
    "pi_read_args": lambda a: ops.Read(a.path, a.offset or None, _positive(a.limit)),
    "write_args": _write,
    "pi_write_args": lambda a: ops.Write(a.path, a.content),
    "pi_edit_args": lambda a: ops.Edit(
        a.path, tuple(ops.Replacement(edit.old_text, edit.new_text) for edit in a.edits)
    ),
    "delete_args": lambda a: ops.Delete(a.path),
    "ls_args": lambda a: ops.Ls(a.path or ".", tuple(a.ignore), as_tree=True),
    "pi_ls_args": lambda a: ops.Ls(a.path or ".", limit=_positive(a.limit)),
    "grep_args": _grep,
    "pi_grep_args": _pi_grep,
    "pi_find_args": lambda a: ops.Glob(a.pattern, a.path or None, _positive(a.limit)),
    "shell_args": _shell,
    "shell_stream_args": _shell,
    "mini_swe_agent_bash_args": _shell,
    "pi_bash_args": lambda a: ops.Shell(a.command, timeout=_positive(a.timeout)),
    "background_shell_spawn_args": lambda a: ops.Shell(
        a.command, a.working_directory or None, background=True, needs=_needs(a.sandbox_policy)
    ),
    "write_shell_stdin_args": lambda a: ops.ShellInput(a.shell_id, a.chars),
    "fetch_args": lambda a: ops.Fetch(a.url),
    "diagnostics_args": lambda a: ops.Diagnostics(a.path),
    "computer_use_args": _computer,
    "record_screen_args": lambda a: ops.RecordScreen(
        _RECORDING_ACTIONS.get(a.mode, "start"), a.save_as_filename or None
    ),
    "list_mcp_resources_exec_args": lambda a: ops.ListResources(a.server or None),
    "read_mcp_resource_exec_args": lambda a: ops.ReadResource(a.server, a.uri, a.download_path),
    "subagent_args": lambda a: ops.Delegate(
        a.subagent_type, a.prompt, a.model_id, a.readonly, a.resume_agent_id, a.run_in_background
    ),
}

_QUERIES: dict[str, Callable[[Any], ops.Operation]] = {
    "web_search": lambda a: ops.WebSearch(a.search_term),
    "exa_search": lambda a: ops.WebSearch(a.search_term),
    "web_fetch": lambda a: ops.WebFetch(tuple(a.url)),
    "exa_fetch": lambda a: ops.WebFetch(tuple(a.url)),
    "ask_question": _ask,
    "switch_mode": lambda a: ops.SwitchMode(a.target_mode_id, a.explanation),
    "create_plan": lambda a: ops.Plan(
        a.plan,
        a.name,
        a.overview,
        tuple(todo.content for todo in a.todos),
        tuple(todo.id for todo in a.todos),
    ),
}


def exec_operation(request: exec_pb2.ExecServerMessage) -> ops.Operation | None:
    """Return an exec's operation, or None for a kind that no policy can grant."""
    kind = request.WhichOneof("message") or ""
    return _EXECS[kind](getattr(request, kind)) if kind in _EXECS else None


def query_operation(query: queries_pb2.InteractionQuery) -> ops.Operation | None:
    kind = query.WhichOneof("query") or ""
    return _QUERIES[kind](getattr(query, kind).args) if kind in _QUERIES else None
