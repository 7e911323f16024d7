"""`caret-bridge conversations`: the stored conversations, for a person."""

import argparse
import json
from collections.abc import Iterator
from datetime import datetime

from bridge.cli.terminal import run_query, say, tell
from bridge.model import requests
from bridge.model.content import JsonObject
from bridge.model.json_text import encode_json, whole_unicode
from bridge.model.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    as_json = "Print the result as JSON"
    parser.add_argument("--json", action="store_true", help=as_json)
    actions = parser.add_subparsers(dest="action", metavar="ACTION")

    def action(name: str, help: str, *aliases: str) -> argparse.ArgumentParser:
        one = actions.add_parser(name, help=help, aliases=aliases, allow_abbrev=False)
        one.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help=as_json)
        one.set_defaults(action=name)
        return one

    action("list", "List them, the latest first (the default)")
    named = {
        "get": action("get", "Print one's messages", "show"),
        "delete": action("delete", "Delete one, from the mirror too"),
        "export": action("export", "Write one to a JSON file"),
    }
    for one in named.values():
        one.add_argument("name", metavar="NAME", type=whole_unicode)
    named["export"].add_argument("file", metavar="FILE")
    importing = action("import", "Read one from an exported file")
    importing.add_argument("file", metavar="FILE")
    importing.add_argument(
        "name", nargs="?", metavar="NAME", type=whole_unicode, help="If not the one in the file"
    )


def _request(arguments: argparse.Namespace) -> requests.ConversationRequest:
    match arguments.action:
        case "get":
            return requests.ConversationGet(arguments.name)
        case "delete":
            return requests.ConversationDelete(arguments.name)
        case "export":
            return requests.ConversationExport(arguments.name, arguments.file)
        case "import":
            return requests.ConversationImport(arguments.file, arguments.name)
    return requests.ConversationList()


def _table(conversations: list[JsonObject]) -> Iterator[str]:
    rows = [("NAME", "LAST TURN", "MESSAGES", "TITLE")]
    for one in conversations:
        name = one["conversation"]
        when = f"{datetime.fromisoformat(one['updated']).astimezone():%Y-%m-%d %H:%M}"
        shown = name if name.isprintable() and name == name.strip() else repr(name)
        rows.append((shown, when, str(one["message_count"]), one["title"]))
    width = min(max(len(row[0]) for row in rows), 40)
    for name, when, count, title in rows:
        yield f"{name:<{width}}  {when:<16}  {count:>8}  {title}".rstrip()


def _spoken(message: JsonObject) -> Iterator[str]:
    yield "tool (error):" if message.get("is_error") else f"{message['role']}:"
    content = message.get("content", [])
    for part in [{"text": content}] if isinstance(content, str) else content:
        yield part["text"] if "text" in part else f"[{part['mime_type']}]"
    for call in message.get("tool_calls", ()):
        yield f"[{call['name']} {json.dumps(call['arguments'], ensure_ascii=False)}]"


def _text(action: str | None, result: JsonObject) -> str:
    match action:
        case "get":
            return "\n\n".join("\n".join(_spoken(message)) for message in result["messages"])
        case "delete":
            return f"Deleted {result['conversation']!r}."
        case "export":
            return f"Exported {result['conversation']!r} to {result['path']}."
        case "import":
            return f"Imported {result['conversation']!r}."
    return "\n".join(_table(result["conversations"]))


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    def show(result: JsonObject) -> None:
        if arguments.json:
            say(encode_json(result))
        elif result.get("conversations") == []:
            tell("no conversation is stored. `ask --conversation NAME` starts one.")
        else:
            say(_text(arguments.action, result))

    return run_query(settings, _request(arguments), show)
