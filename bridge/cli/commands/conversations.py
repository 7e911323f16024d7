"""`caret-bridge conversations`: the stored conversations, for a person."""

import argparse
import json
import os
import re
import sys
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from bridge.cli.arguments import UsageError
from bridge.cli.output import say, tell, tell_trouble
from bridge.cli.terminal import run_query, run_request
from bridge.core.conversations.requests import ConversationJob, Piped
from bridge.model import requests, results
from bridge.model.content import JsonObject
from bridge.model.events import End, Event, Status
from bridge.model.failure import FailureError
from bridge.model.json_text import encode_json, to_json
from bridge.model.limits import MIB
from bridge.model.settings import Settings
from bridge.model.text import argument_text
from bridge.system.stdio import Output

_MAX_STDIN_BYTES = 1024 * MIB
# DEL and the C1 controls, in UTF-8.
_UNESCAPED_CONTROLS = re.compile(rb"\x7f|\xc2[\x80-\x9f]")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    as_json = "Print the result as JSON"
    parser.add_argument("--json", action="store_true", help=as_json)
    actions = parser.add_subparsers(dest="action", metavar="ACTION")

    def action(name: str, help: str) -> argparse.ArgumentParser:
        one = actions.add_parser(name, help=help)
        one.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help=as_json)
        return one

    listing = action("list", "List them, the latest first (the default)")
    searching = action("search", "List those that have all these words in a title or a message")
    searching.add_argument("words", nargs="+", metavar="WORD", type=argument_text)
    for one in (listing, searching):
        one.add_argument("--workspace", dest="folder", metavar="DIR", help="Only this folder's")
        one.add_argument("--limit", metavar="N", type=int, help="Only the latest N")
    named = {
        "show": action("show", "Print one's messages"),
        "rename": action("rename", "Give one another title"),
        "compact": action("compact", "Have the model summarise one, to shrink its context"),
        "undo": action("undo", "Put the files back as they were before a turn"),
        "delete": action("delete", "Delete one, from the mirror too"),
        "export": action("export", "Write one to a JSON file"),
    }
    for one in named.values():
        one.add_argument("name", metavar="NAME", type=argument_text)
    named["rename"].add_argument("title", metavar="TITLE", type=argument_text)
    named["undo"].add_argument("turn", nargs="?", metavar="TURN", type=int, help="If not the last")
    named["undo"].add_argument("--force", action="store_true", help="Also over later changes")
    named["export"].add_argument("file", metavar="FILE", help="Or - for stdout")
    importing = action("import", "Read one from an exported file")
    importing.add_argument("file", metavar="FILE", help="Or - for stdin")
    importing.add_argument(
        "name", nargs="?", metavar="NAME", type=argument_text, help="If not the one in the file"
    )


def _request(arguments: argparse.Namespace) -> requests.Request:
    match arguments.action:
        case "show":
            return requests.ConversationGet(arguments.name)
        case "rename":
            return requests.ConversationRename(arguments.name, arguments.title)
        case "compact":
            return requests.ConversationCompact(arguments.name)
        case "undo":
            return requests.Undo(arguments.name, arguments.turn, arguments.force)
        case "list" | "search":
            query = " ".join(arguments.words) if arguments.action == "search" else None
            folder = arguments.folder and str(Path(arguments.folder).resolve())
            return requests.ConversationList(query, folder, arguments.limit)
        case "delete":
            return requests.ConversationDelete(arguments.name)
        case "export":
            return requests.ConversationExport(arguments.name, arguments.file)
        case "import":
            return requests.ConversationImport(arguments.file, arguments.name)
    return requests.ConversationList()


def _table(conversations: list[results.ConversationSummary]) -> Iterator[str]:
    rows = [("NAME", "LAST TURN", "MESSAGES", "TITLE")]
    for one in conversations:
        name = one.conversation
        when = f"{datetime.fromisoformat(one.updated).astimezone():%Y-%m-%d %H:%M}"
        shown = name if name.isprintable() and name == name.strip() else repr(name)
        rows.append((shown, when, str(one.message_count), one.title))
    width = min(max(len(row[0]) for row in rows), 40)
    for name, when, count, title in rows:
        yield f"{name:<{width}}  {when:<16}  {count:>8}  {title}".rstrip()


def _message_lines(message: JsonObject) -> Iterator[str]:
    yield "tool (error):" if message.get("is_error") else f"{message['role']}:"
    content = message.get("content", [])
    for part in [{"text": content}] if isinstance(content, str) else content:
        if part.get("type") == "file":
            yield f"[file {part['path']}]"
        yield part["text"] if "text" in part else f"[{part['mime_type']}]"
    for call in message.get("tool_calls", ()):
        yield f"[{call['name']} {json.dumps(call['arguments'], ensure_ascii=False)}]"


def _text(request: requests.Request, result: results.Result) -> str:
    match result:
        case results.ConversationGetResult():
            blocks = ["\n".join(_message_lines(message)) for message in result.messages]
            for turn in result.turns:
                if turn.status not in ("completed", "unknown"):
                    last = turn.first_message + turn.message_count - 1
                    blocks[last] += f"\n\n[Turn {turn.turn}: {turn.status}]"
            return "\n\n".join(blocks)
        case results.ConversationExportResult():
            return f"Exported {result.conversation!r} to {result.path}."
        case results.ConversationImportResult():
            return f"Imported {result.conversation!r}."
        case results.UndoResult():
            return "\n".join(f"Restored {path}" for path in result.restored) or "No file changed."
        case results.ConversationSummary() if isinstance(request, requests.ConversationRename):
            return f"The title of {result.conversation!r} is now {result.title!r}."
        case results.ConversationSummary():
            return f"Compacted {result.conversation!r}. Its messages are kept."
        case results.NamedConversation():
            return f"Deleted {result.conversation!r}."
    assert isinstance(result, results.ConversationListResult)
    return "\n".join(_table(result.conversations))


def _export_to_stdout(settings: Settings, request: requests.ConversationExport) -> int:
    piped = Piped()

    async def show(event: Event) -> None:
        if isinstance(event, End) and event.status is Status.COMPLETED:
            data = piped.data
            if os.isatty(1):
                # JSON escapes the other controls itself, and these escapes leave it the same.
                data = _UNESCAPED_CONTROLS.sub(lambda c: b"\\u%04x" % ord(c[0].decode()), data)
            await Output(1).write(data)
        tell_trouble(event)

    return run_request(
        settings, lambda it: ConversationJob(it.services.conversations, request, piped), show
    )


def _stdin() -> Piped:
    if len(data := sys.stdin.buffer.read(_MAX_STDIN_BYTES + 1)) > _MAX_STDIN_BYTES:
        raise UsageError(f"stdin holds more than {_MAX_STDIN_BYTES // MIB} MiB")
    return Piped(data)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    if arguments.action == "undo" and arguments.turn is None:
        found: list[results.ConversationGetResult] = []
        get = requests.ConversationGet(arguments.name)
        if status := run_query(settings, get, results.ConversationGetResult, found.append):
            return status
        arguments.turn = len(found[0].turns) or 1
    try:
        request, is_piped = _request(arguments), getattr(arguments, "file", None) == "-"
    except FailureError as error:
        raise UsageError(error.failure.message) from None
    if is_piped and isinstance(request, requests.ConversationExport):
        if arguments.json:
            raise UsageError("--json: stdout is taken by the export")
        return _export_to_stdout(settings, request)
    piped, is_unsaved = _stdin() if is_piped else None, False

    async def show(event: Event) -> None:
        nonlocal is_unsaved
        if isinstance(event, End) and (result := event.result) and not event.error:
            is_unsaved = isinstance(result, results.ConversationImportResult) and not result.saved
            if arguments.json:
                say(encode_json(to_json(result)))
            elif result == results.ConversationListResult(conversations=[]):
                none = "no conversation is stored. `ask --conversation NAME` starts one."
                tell(none if request == requests.ConversationList() else "no conversation matches.")
            else:
                say(_text(request, result))
        tell_trouble(event)

    if piped and isinstance(importing := request, requests.ConversationImport):
        status = run_request(
            settings, lambda it: ConversationJob(it.services.conversations, importing, piped), show
        )
    else:
        status = run_request(settings, request, show)
    return status or int(is_unsaved)
