"""`caret-bridge conversations`: the stored conversations, for a person."""

import argparse
import json
import os
import re
import sys
from collections.abc import Iterator
from datetime import datetime

from bridge.cli.arguments import UsageError
from bridge.cli.output import say, tell, tell_trouble
from bridge.cli.terminal import run_request
from bridge.core.conversations.requests import ConversationJob, Piped
from bridge.model import requests, results
from bridge.model.content import JsonObject
from bridge.model.events import End, Event, Status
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

    action("list", "List them, the latest first (the default)")
    named = {
        "show": action("show", "Print one's messages"),
        "delete": action("delete", "Delete one, from the mirror too"),
        "export": action("export", "Write one to a JSON file"),
    }
    for one in named.values():
        one.add_argument("name", metavar="NAME", type=argument_text)
    named["export"].add_argument("file", metavar="FILE", help="Or - for stdout")
    importing = action("import", "Read one from an exported file")
    importing.add_argument("file", metavar="FILE", help="Or - for stdin")
    importing.add_argument(
        "name", nargs="?", metavar="NAME", type=argument_text, help="If not the one in the file"
    )


def _request(arguments: argparse.Namespace) -> requests.ConversationRequest:
    match arguments.action:
        case "show":
            return requests.ConversationGet(arguments.name)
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
        yield part["text"] if "text" in part else f"[{part['mime_type']}]"
    for call in message.get("tool_calls", ()):
        yield f"[{call['name']} {json.dumps(call['arguments'], ensure_ascii=False)}]"


def _text(result: results.Result) -> str:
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
    request, is_piped = _request(arguments), getattr(arguments, "file", None) == "-"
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
                tell("no conversation is stored. `ask --conversation NAME` starts one.")
            else:
                say(_text(result))
        tell_trouble(event)

    status = run_request(
        settings, lambda it: ConversationJob(it.services.conversations, request, piped), show
    )
    return status or int(is_unsaved)
