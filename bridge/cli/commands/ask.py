"""`caret-bridge ask`: one turn, for a person or a shell pipe."""

import argparse
import os
import stat
import sys
from datetime import datetime
from functools import partial
from pathlib import Path

from attrs import evolve

from bridge.cli.arguments import UsageError
from bridge.cli.cloud_flags import add_cloud_arguments, check_cloud_flags, with_cloud
from bridge.cli.output import tell, tell_trouble
from bridge.cli.screen import stream
from bridge.core.bridge import Bridge
from bridge.core.documents import is_meant_as_pdf
from bridge.core.job import follow
from bridge.model.content import (
    PDF,
    DocumentPart,
    FileContext,
    ImageFile,
    JsonSchema,
    Part,
    TextPart,
)
from bridge.model.events import Event
from bridge.model.failure import Code, FailureError, failed
from bridge.model.json_text import decode_json, whole_unicode
from bridge.model.limits import MAX_LINE_BYTES, MIB
from bridge.model.requests import Choices, ConversationList, PlacedRun, Run
from bridge.model.results import ConversationListResult
from bridge.model.settings import Settings
from bridge.model.text import NotTextError, argument_text, decode_text
from bridge.system.files import cause

_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
# After this long, a person is told why nothing happens.
_STDIN_HINT_SECONDS = 3
# A program that spawns us often leaves stdin open and silent, as a socket. That is no shell's pipe,
# which ends when its command does, so the wait for it needs a limit.
_SILENT_SOCKET_SECONDS = 30
_NO_INPUT = "If nothing is piped in, close stdin or add </dev/null"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompt", nargs="*", metavar="PROMPT", help="Piped stdin is added to it")
    which = parser.add_mutually_exclusive_group().add_argument
    which("--conversation", metavar="NAME", help="Store the turn under this name, and go on")
    which(
        "--continue",
        dest="continues",
        action="store_true",
        help="Go on with this folder's latest stored conversation",
    )
    parser.add_argument(
        "--file",
        action="append",
        default=[],
        metavar="PATH",
        help="Attach a text file, a PDF or a picture. Repeatable",
    )
    parser.add_argument(
        "--image", action="append", default=[], metavar="FILE", help="PNG, JPEG, GIF or WebP"
    )
    parser.add_argument("--json", action="store_true", help="Print the protocol's event lines")
    parser.add_argument(
        "--output-schema",
        metavar="FILE",
        help="Answer in JSON that fits this JSON Schema, or fail",
    )
    parser.add_argument(
        "--workspace", metavar="DIR", help="Where the agent's tools work (default: this folder)"
    )
    parser.add_argument(
        "--track-changes", action="store_true", help="Let `conversations undo` take the turn back"
    )
    add_cloud_arguments(parser)


def _stdin_is_ready(seconds: float | None) -> bool:
    if sys.platform == "win32":
        return True
    import select

    return bool(select.select([0], [], [], seconds)[0])


def _read_stdin() -> bytes:
    """Read stdin to its end, however late that comes, or until it is past the limit."""
    if not _stdin_is_ready(_STDIN_HINT_SECONDS):
        tell(f"waiting for stdin to end. {_NO_INPUT}.")
        rest = _SILENT_SOCKET_SECONDS - _STDIN_HINT_SECONDS
        if stat.S_ISSOCK(os.fstat(0).st_mode) and not _stdin_is_ready(rest):
            said = f"stdin is open, and nothing came for {_SILENT_SOCKET_SECONDS} s"
            raise UsageError(f"{said}, so nothing was sent. {_NO_INPUT}")
    data = bytearray()
    # If the parent left it non-blocking, a read gives only what has come so far, or None.
    while len(data) <= MAX_LINE_BYTES and _stdin_is_ready(None):
        if (chunk := sys.stdin.buffer.read(MIB)) == b"":
            break
        data += chunk or b""
    return bytes(data)


def _piped_text() -> str:
    if sys.stdin.isatty():
        return ""
    data = _read_stdin()
    if len(data) > MAX_LINE_BYTES:
        raise UsageError(f"stdin holds more than {MAX_LINE_BYTES // MIB} MiB")
    advice = "Pipe in UTF-8 text, or give a picture with --image, or a PDF with --file"
    try:
        text = decode_text(data, "stdin")
    except NotTextError as error:
        raise UsageError(f"{error.cause} {advice}") from None
    if "\0" in text:
        raise UsageError(f"stdin is not text: it has the byte 0x00. {advice}")
    return text


def _file_bytes(flag: str, name: str) -> bytes:
    try:
        with Path(name).expanduser().open("rb") as file:
            data = file.read(MAX_LINE_BYTES + 1)
    except (OSError, RuntimeError) as error:
        why = cause(error) if isinstance(error, OSError) else "not a valid path"
        raise UsageError(f"{flag}: {name!r} cannot be read: {why}") from None
    if len(data) > MAX_LINE_BYTES:
        raise UsageError(f"{flag}: {name!r} holds more than {MAX_LINE_BYTES // MIB} MiB")
    return data


def _attached(name: str, workspace: str | None) -> Part:
    """Read a --file here, since it may be a pipe, or lie outside the workspace."""
    data = _file_bytes("--file", name)
    path = Path(os.path.abspath(Path(name).expanduser()))  # noqa: PTH100 - a link keeps its name
    if path.suffix.lower() in _PICTURES:
        return ImageFile(str(path))
    try:
        if is_meant_as_pdf(name, data):
            return DocumentPart(PDF, data, whole_unicode(path.name))
        if "\0" in (text := decode_text(data, "It is no PDF, and it")):
            raise failed(Code.INVALID_REQUEST, "It is neither a PDF nor text.")
        if workspace and path.is_relative_to(workspace):
            path = path.relative_to(workspace)
        return FileContext(whole_unicode(str(path)), text)
    except FailureError as error:
        raise UsageError(f"--file: {name!r}: {error}") from None


def _schema(name: str) -> JsonSchema:
    try:
        schema = decode_json(_file_bytes("--output-schema", name))
    except FailureError as error:
        raise UsageError(f"--output-schema: {error}") from None
    if not isinstance(schema, dict):
        raise UsageError("--output-schema: the file must hold a JSON object")
    return JsonSchema(schema)


def _with_tools(run: Run, workspace: str | None, settings: Settings) -> Run:
    """Add the tools of a local run, and say so if they are fewer than the flags suggest."""
    granted = {group for group, access in settings.grants.items() if access != "deny"}
    if "computer" in granted and not settings.computer_command:
        raise UsageError("the group computer needs --computer-command")
    if workspace == "":
        raise UsageError("--workspace: empty. Name a folder, or leave it out for this one")
    if workspace or granted:
        workspace = os.path.realpath(workspace or ".")
        if not Path(workspace).is_dir() or workspace != whole_unicode(workspace):
            raise UsageError("--workspace: not a folder, or its name is not valid Unicode")
        if not granted:
            tell("the agent cannot read or change that workspace without --allow or --ask.")
    return evolve(run, workspace=workspace, builtin_tools=settings.grants, sandbox=settings.sandbox)


def _request(arguments: argparse.Namespace, settings: Settings) -> Run:
    """Build the run from the command line and stdin. `_completed` adds what they leave open."""
    typed = argument_text(" ".join(arguments.prompt), "The prompt")
    flagged, conversation = arguments.flagged, arguments.conversation
    schema_file = arguments.output_schema
    is_stored = conversation is not None or arguments.continues
    if "mirror" in flagged and not is_stored:
        raise UsageError("--mirror needs --conversation or -c, since nothing else is stored")
    # The flags are checked before the wait for stdin, so the prompt is filled in last.
    run = Run(
        prompt=(TextPart("."),),
        model=settings.model if "model" in flagged else None,
        model_params=dict(settings.param) if "param" in flagged else {},
        system=(settings.system or "") if "system" in flagged else "",
        mode=settings.mode,
        conversation=conversation and argument_text(conversation, "--conversation"),
        output_schema=None if schema_file is None else _schema(schema_file),
    )
    check_cloud_flags(arguments)
    if arguments.cloud:
        run = with_cloud(run, arguments)
    else:
        run = _with_tools(run, arguments.workspace, settings)
    if arguments.track_changes and not (is_stored and run.workspace):
        raise UsageError("--track-changes needs --conversation or -c, and tools on this machine")
    files = (_attached(name, run.workspace) for name in arguments.file)
    attached = (*map(ImageFile, arguments.image), *files)
    text = "\n\n".join(filter(None, [typed, _piped_text()]))
    if not text.strip() and not attached:
        raise UsageError("ask needs a prompt, as an argument or on stdin")
    return evolve(run, prompt=(TextPart(text), *attached))


def _folder(run: Run) -> str:
    """Return the folder that the run's conversation is listed under."""
    return run.workspace or whole_unicode(os.path.realpath("."))


async def _latest(folder: str, bridge: Bridge) -> str:
    """Return the folder's latest conversation, and say which it is. Raises FailureError."""
    events: list[Event] = []
    end = await follow(bridge.start(ConversationList(workspace=folder, limit=1)), events.extend)
    found = end.result_as(ConversationListResult).conversations
    for event in events:
        tell_trouble(event)
    if not found:
        problem = "This folder has no conversation to continue, so nothing was sent."
        advice = "A plain `ask` stores nothing: start one with `ask --conversation NAME`."
        raise failed(Code.NOT_FOUND, f"{problem} {advice}")
    # A plain `ask` since then was not stored, so this may not be the one that the user means.
    latest = found[0]
    when = datetime.fromisoformat(latest.updated).astimezone()
    tell(f"continuing {latest.conversation!r}, of {when:%Y-%m-%d %H:%M}: {latest.title}")
    return latest.conversation


async def _completed(
    run: Run, arguments: argparse.Namespace, settings: Settings, bridge: Bridge
) -> Run:
    """Fill in what no flag gave: from the conversation, or for a new one from the settings.

    The runtime fills in a conversation's model.
    """
    kept, flagged = Choices(), set(arguments.flagged)
    if arguments.continues:
        run = evolve(run, conversation=await _latest(_folder(run), bridge))
    if run.conversation is not None and not flagged >= {"model", "mode", "system"}:
        kept = await bridge.services.conversations.choices(run.conversation)
    is_new = kept.model is None and not (run.cloud and run.cloud.agent)
    if is_new and run.model is None:
        run = evolve(run, model=settings.model, model_params=dict(settings.param))
    if "system" not in flagged:
        advice = "Pass --system '' to go on without it."
        if run.runtime == "cloud" and kept.system:
            problem = "The conversation has a system prompt, which a cloud run cannot take."
            raise failed(Code.INVALID_REQUEST, f"{problem} {advice}")
        usual = settings.system if is_new and run.runtime != "cloud" else None
        run = evolve(run, system=kept.system or usual or "")
    if "mode" not in flagged and kept.mode:
        run = evolve(run, mode=kept.mode)
        if kept.mode != "agent":
            said = f"the conversation is in {kept.mode} mode, which is read-only"
            tell(f"{said}. --mode agent ends that.")
    if run.conversation is None:
        return run
    run = evolve(run, track_changes=arguments.track_changes)
    return PlacedRun.of(run, compacts=run.runtime != "cloud", folder=_folder(run))


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    try:
        request = _request(arguments, settings)
    except FailureError as error:
        raise UsageError(str(error)) from None
    return stream(
        settings, request, partial(_completed, request, arguments, settings), as_json=arguments.json
    )
