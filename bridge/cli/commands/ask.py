"""`caret-bridge ask`: one turn, for a person or a shell pipe."""

import argparse
import os
import stat
import sys
from collections.abc import Awaitable, Callable, Set
from functools import partial
from pathlib import Path

import trio
from attrs import evolve

from bridge.cli.arguments import UsageError
from bridge.cli.cloud_flags import add_cloud_arguments, check_cloud_flags, tell_of_agent, with_cloud
from bridge.cli.output import printable, tell, tell_trouble
from bridge.cli.prompts import ToolConsole
from bridge.cli.terminal import run_job
from bridge.core.bridge import Bridge
from bridge.core.documents import attached_file
from bridge.core.job import Job
from bridge.model.content import ImageFile, JsonSchema, Part, TextPart
from bridge.model.events import End, Event, Notice, Started, Text, Thinking
from bridge.model.failure import Code, FailureError, failed
from bridge.model.json_text import decode_json, whole_unicode
from bridge.model.limits import MAX_LINE_BYTES, MIB
from bridge.model.requests import Choices, Request, Run
from bridge.model.settings import Settings
from bridge.model.text import NotTextError, argument_text, decode_text
from bridge.system.files import cause
from bridge.system.stdio import Output

_SPINNER = "|/-\\"
_STATUS_SECONDS = 0.1
_CLEAR_LINE = "\r\x1b[K"
# After this long, a person is told why nothing happens.
_STDIN_HINT_SECONDS = 3
# A program that spawns us often leaves stdin open and silent, as a socket. That is no shell's pipe,
# which ends when its command does, so the wait for it needs a limit.
_SILENT_SOCKET_SECONDS = 30
_NO_INPUT = "If nothing is piped in, close stdin or add </dev/null"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompt", nargs="*", metavar="PROMPT", help="Piped stdin is added to it")
    parser.add_argument(
        "--conversation",
        metavar="NAME",
        help="Go on with this conversation, and its model, mode and system prompt, or start it",
    )
    parser.add_argument(
        "--image", action="append", default=[], metavar="FILE", help="PNG, JPEG, GIF or WebP"
    )
    parser.add_argument(
        "--document", action="append", default=[], metavar="FILE", help="A PDF or a text file"
    )
    parser.add_argument(
        "--output-schema",
        metavar="FILE",
        help="A JSON Schema. The answer is JSON that is valid against it, or the command fails",
    )
    parser.add_argument(
        "--workspace", metavar="DIR", help="Where the agent's tools work (default: this folder)"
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
    advice = "Pipe in UTF-8 text, or give a picture with --image, or a PDF with --document"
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


def _document(name: str) -> Part:
    try:
        return attached_file(whole_unicode(Path(name).name), _file_bytes("--document", name))
    except FailureError as error:
        raise UsageError(f"--document: {name!r}: {error}") from None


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
    if "mirror" in flagged and conversation is None:
        raise UsageError("--mirror needs --conversation, since nothing else is stored")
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
    attached = (*map(ImageFile, arguments.image), *map(_document, arguments.document))
    check_cloud_flags(arguments)
    if arguments.cloud:
        run = with_cloud(run, arguments)
    else:
        run = _with_tools(run, arguments.workspace, settings)
    text = "\n\n".join(filter(None, [typed, _piped_text()]))
    if not text.strip() and not attached:
        raise UsageError("ask needs a prompt, as an argument or on stdin")
    return evolve(run, prompt=(TextPart(text), *attached))


async def _completed(run: Run, flagged: Set[str], settings: Settings, bridge: Bridge) -> Run:
    """Fill in what no flag gave: from the conversation, or for a new one from the settings.

    The runtime fills in a conversation's model.
    """
    kept = Choices()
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
    return run


class _Screen:
    """Shows one run's answer and status line. `stream` owns it, for that run.

    The answer goes to stdout. The status line goes to stderr, and never shares a row with it.
    """

    def __init__(self) -> None:
        self.stdout = Output(1)
        self._to_terminal = os.isatty(1)
        self._has_status = os.isatty(2) and os.environ.get("TERM") != "dumb"
        self._status: str | None = "waiting for the model"
        self._status_is_drawn = False
        self._in_mid_line = False
        self.is_unsaved = False

    async def show(self, event: Event) -> None:
        if isinstance(event, Thinking):
            self._status = "thinking"
        elif isinstance(event, Text):
            self._status = None
            await self._write(printable(event.text) if self._to_terminal else event.text)
        elif isinstance(event, Notice) and event.code == "waiting":
            self._status = "still waiting for the model"
        elif isinstance(event, Notice | Started | End):
            if isinstance(event, Notice) and event.answer:
                await self.show(Text(event.answer))
            self.is_unsaved = isinstance(event, End) and event.saved is False
            if self._in_mid_line and (self._to_terminal or isinstance(event, End)):
                await self._write("\n")
            self.clear_status()
            tell_of_agent(event)
            tell_trouble(event)

    async def animate(self) -> None:
        began, frame = trio.current_time(), 0
        while self._has_status:
            await trio.sleep(_STATUS_SECONDS)
            frame += 1
            if self._status and not self._in_mid_line:
                line = f"{_SPINNER[frame % 4]} {self._status} ({trio.current_time() - began:.0f} s)"
                print(_CLEAR_LINE + line, end="", file=sys.stderr, flush=True)
                self._status_is_drawn = True
        await trio.sleep_forever()

    def clear_status(self) -> None:
        if self._status_is_drawn:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
            self._status_is_drawn = False

    def make_room(self) -> None:
        """Clear the status and end the line, so that something else can be written."""
        self.clear_status()
        self._status = None
        if self._in_mid_line and self._to_terminal:
            self._in_mid_line = False
            print(file=sys.stderr, flush=True)

    async def _write(self, text: str) -> None:
        if text:
            self.clear_status()
            self._in_mid_line = not text.endswith("\n")
            await self.stdout.write(text.encode())


def stream(
    settings: Settings,
    request: Request,
    complete: Callable[[Bridge], Awaitable[Run]] | None = None,
) -> int:
    """Show a run's answer as it comes, and return the exit status.

    `complete` returns the request with what only the store can add to it.
    """
    screen = _Screen()
    tools = ToolConsole(screen.make_room)

    async def start(bridge: Bridge, _: trio.Nursery) -> Job:
        tools.job = bridge.start(await complete(bridge) if complete else request)
        return tools.job

    async def show(event: Event) -> None:
        await screen.show(event)
        await tools.show(event)

    try:
        status = run_job(settings, start, show, screen.animate, screen.stdout.wait_until_gone)
        return status or int(screen.is_unsaved or tools.lacked_sandbox)
    finally:
        screen.clear_status()


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    try:
        request = _request(arguments, settings)
    except FailureError as error:
        raise UsageError(str(error)) from None
    return stream(settings, request, partial(_completed, request, set(arguments.flagged), settings))
