"""Shows a run as it goes: the answer or its event lines on stdout, and all else on stderr."""

import os
import sys
from collections.abc import Awaitable, Callable

import trio

from bridge.cli.cloud_flags import tell_of_agent
from bridge.cli.output import DIM, printable, show, tell_trouble
from bridge.cli.prompts import ToolConsole
from bridge.cli.terminal import run_job
from bridge.core.bridge import Bridge
from bridge.core.job import Job
from bridge.model.events import Activity, End, Event, Notice, Question, Started, Text, Thinking
from bridge.model.requests import Request, Run
from bridge.model.settings import Settings
from bridge.system.stdio import Output

_SPINNER = "|/-\\"
_STATUS_SECONDS = 0.1
_CLEAR_LINE = "\r\x1b[K"


def _summary(end: End) -> str:
    """Return the model and the tokens, as far as they are known."""
    parts = [end.model] if end.model else []
    if usage := end.usage:
        about = "about " if usage.estimated else ""
        counts = {"in": usage.input_tokens, "out": usage.output_tokens}
        if known := [f"{count:,} {way}" for way, count in counts.items() if count is not None]:
            parts.append(f"tokens: {about}{', '.join(known)}")
        if usage.context_tokens and usage.context_limit:
            parts.append(f"context: {usage.context_tokens:,} of {usage.context_limit:,}")
    return " | ".join(parts)


def _begins_a_call(event: Event) -> bool:
    # A call that was refused has only an end, which then has its arguments.
    is_first = isinstance(event, Activity) and (
        event.status == "started" or event.reason == "refused"
    )
    return is_first or isinstance(event, Question)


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
        # The answer's last two characters, and whether a tool has been called since.
        self._tail = ""
        self._is_after_call = False
        self._is_cut = False
        self.is_unsaved = False
        # Whether a file or a program got text that was corrected later, with no mark between.
        self.has_wrong_text = False

    async def show_line(self, event: Event) -> None:
        """Write the event as the protocol's line, in place of the answer."""
        from bridge.fronts.stdio.writer import event_lines

        self._status = None
        self.clear_status()
        # A signal may cut a write short, and nothing may follow half a line.
        if not self._is_cut:
            self._is_cut = True
            await self.stdout.write(event_lines(1, [event]))
            self._is_cut = False
        self._tell_of(event)

    async def show(self, event: Event) -> None:
        if isinstance(event, Thinking):
            self._status = "thinking"
        elif isinstance(event, Text):
            self._status = None
            await self._write_answer(printable(event.text) if self._to_terminal else event.text)
        elif _begins_a_call(event):
            self._is_after_call = bool(self._tail)
        elif isinstance(event, Notice) and event.code == "waiting":
            self._status = "still waiting for the model"
        elif isinstance(event, Notice | Started | End):
            if isinstance(event, Notice) and event.answer:
                await self.show(Text(event.answer))
            if isinstance(event, Notice) and event.code == "answer_corrected":
                self.has_wrong_text = not self._to_terminal
            if self._in_mid_line and (self._to_terminal or isinstance(event, End)):
                await self._write("\n")
            self.clear_status()
            self._tell_of(event)
            is_seen = self._to_terminal and os.isatty(2)
            if is_seen and isinstance(event, End) and (line := _summary(event)):
                show(line, DIM)

    def _tell_of(self, event: Event) -> None:
        self.is_unsaved = isinstance(event, End) and event.saved is False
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

    async def _write_answer(self, text: str) -> None:
        """Write a piece of the answer. A blank line parts it from what came before a call."""
        if text and self._is_after_call:
            self._is_after_call = False
            ended = len(self._tail) - len(self._tail.rstrip("\n"))
            if self._to_terminal and os.isatty(2):
                # The call's own lines stand between the two.
                ended = int(not self._in_mid_line)
            begun = len(text) - len(text.lstrip("\n"))
            text = "\n" * (2 - ended - begun) + text
        self._tail = (self._tail + text[-2:])[-2:]
        await self._write(text)

    async def _write(self, text: str) -> None:
        if text:
            self.clear_status()
            self._in_mid_line = not text.endswith("\n")
            await self.stdout.write(text.encode())


def stream(
    settings: Settings,
    request: Request,
    complete: Callable[[Bridge], Awaitable[Run]] | None = None,
    *,
    as_json: bool = False,
) -> int:
    """Show a run's answer as it comes, and return the exit status.

    `complete` returns the request with what only the store can add to it.
    """
    screen = _Screen()
    tools = ToolConsole(screen.make_room, settings.grants)

    async def start(bridge: Bridge, _: trio.Nursery) -> Job:
        tools.job = bridge.start(await complete(bridge) if complete else request)
        return tools.job

    async def show_event(event: Event) -> None:
        await (screen.show_line if as_json else screen.show)(event)
        await tools.show(event)

    try:
        status = run_job(
            settings,
            start,
            show_event,
            screen.animate,
            screen.stdout.wait_until_gone,
            shows_the_end=as_json,
        )
        return status or int(screen.is_unsaved or screen.has_wrong_text or tools.lacked_sandbox)
    finally:
        screen.clear_status()
