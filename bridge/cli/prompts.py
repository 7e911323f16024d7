"""Shows the tool calls of `ask`, and puts its permissions and questions to the terminal.

The answer is read from the terminal itself, since stdin may be a pipe. A prompt is taken back when
the service withdraws its call, or the run ends.
"""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import trio

from bridge.cli.output import BOLD, DIM, RED, show, tell
from bridge.core.job import Job
from bridge.core.run_job import RunJob
from bridge.model.events import Activity, Event, Permission, Question, Started, Todos
from bridge.model.failure import FailureError
from bridge.model.requests import Answer
from bridge.model.setting_values import TOOL_GROUPS
from bridge.model.text import decode_text
from bridge.model.workspace import Access

_DIFF_COLOURS = {"+": "32", "-": RED, "@": "36"}
_TODO_MARKS = {"pending": " ", "in_progress": ">", "completed": "x", "cancelled": "-"}
_MAX_SUBJECT = 100
# How much of a failed command's output is shown.
_TAIL_LINES, _TAIL_CHARACTERS = 10, 2000
_NOBODY = "Nobody can be asked, since there is no terminal."
# So that a yes which was meant for a withdrawn prompt does not answer the next one.
_AFTER_WITHDRAWAL_SECONDS = 1
_POLL_SECONDS = 0.05


class _WithdrawnError(Exception):
    """What was asked needs no answer any more."""


def _discard_input(terminal: BinaryIO) -> None:
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        with suppress(termios.error):
            termios.tcflush(terminal, termios.TCIFLUSH)


def _has_input(terminal: BinaryIO) -> bool:
    if sys.platform == "win32":
        import msvcrt

        return bool(msvcrt.kbhit())
    import select

    return bool(select.select([terminal], [], [], 0)[0])


async def _line(terminal: BinaryIO, is_open: Callable[[], bool]) -> bytes:
    # It polls, as a thread that was left waiting in a read would take the next prompt's answer.
    while is_open():
        if _has_input(terminal):
            return await trio.to_thread.run_sync(terminal.readline, abandon_on_cancel=True)
        await trio.sleep(_POLL_SECONDS)
    _discard_input(terminal)
    raise _WithdrawnError


async def _typed_line(prompt: str, is_open: Callable[[], bool]) -> str | None:
    """Return a line from the terminal, even where stdin is a pipe. None if there is no terminal.

    Raises _WithdrawnError as soon as `is_open` gives false.
    """
    if not os.isatty(2):
        return None
    name = "CONIN$" if sys.platform == "win32" else "/dev/tty"
    with suppress(OSError), Path(name).open("rb", buffering=0) as terminal:  # noqa: ASYNC230
        # What was typed before the question is no answer to it.
        _discard_input(terminal)
        while True:
            show(prompt, BOLD, end=" ")
            try:
                return decode_text(await _line(terminal, is_open), "The answer").strip()
            except FailureError as error:
                show(error.failure.message)
    return None


def _show_diff(diff: str) -> None:
    for line in diff.removesuffix("\n").split("\n"):
        show(line.removesuffix("\r"), _DIFF_COLOURS.get(line[:1], ""))


def _way_to_allow(asked: Permission) -> str:
    if asked.unconfined:
        return "To run commands unconfined and unasked, pass --sandbox off --allow shell."
    if asked.name == "start_mcp_server":
        return "To start it unasked, name that file with --mcp-config."
    if asked.name == "switch_mode":
        return "Choose the mode with --mode."
    if asked.must_ask:
        return "No flag allows this."
    return f"To allow it unasked, pass --allow {asked.kind} in place of --ask {asked.kind}."


async def _permit(asked: Permission, is_open: Callable[[], bool], *, is_stored: bool) -> Answer:
    if os.isatty(2):
        show(asked.title, BOLD)
        (_show_diff if asked.kind == "write" else show)(asked.detail)
        if asked.covers:
            span = "conversation" if is_stored else "run"
            show(f"a allows {asked.covers} for the rest of this {span}.", DIM)
    prompt = f"Allow? [y, {'a for always, ' if asked.covers else ''}N, or a reason to refuse]"
    while (typed := await _typed_line(prompt, is_open)) and typed.lower() in ("a", "always"):
        if asked.covers:
            return Answer(asked.call, True, remember="conversation" if is_stored else "run")
        show("This is asked about each time.")
    if typed is None:
        title, advice = asked.title.rstrip("."), _way_to_allow(asked)
        show(f"caret-bridge: refused, with no terminal to ask on: {title}. {advice}")
        return Answer(asked.call, False, _NOBODY)
    is_plain = typed.lower() in ("y", "yes", "n", "no")
    return Answer(asked.call, typed.lower() in ("y", "yes"), "" if is_plain else typed)


async def _choose(asked: Question, is_open: Callable[[], bool]) -> Answer:
    answers = {}
    for question in asked.questions:
        options = {str(number): option for number, option in enumerate(question.options, 1)}
        show(question.prompt, BOLD)
        for number, option in options.items():
            show(f"  {number}. {option.label}")
        wanted = "Numbers" if question.multiple else "A number"
        typed = await _typed_line(f"{wanted}, or your own words:", is_open)
        picked = (typed or "").replace(",", " ").split()
        if (
            not picked
            or set(picked) - options.keys()
            or (len(picked) > 1 and not question.multiple)
        ):
            return Answer(asked.call, False, _NOBODY if typed is None else typed)
        answers[question.id] = tuple(options[number].id for number in picked)
    return Answer(asked.call, True, answers=answers)


class ToolConsole:
    """Shows the tool calls of one run, and asks about them. `ask` owns it, for that run.

    It calls `make_room` before it writes anything to the terminal.
    """

    def __init__(self, make_room: Callable[[], None], grants: Mapping[str, Access]) -> None:
        self._make_room = make_room
        self.job: Job | None = None
        self._asked: set[str] = set()
        # The groups that no flag names, until the user has been told that one was wanted.
        self._ungranted = set(TOOL_GROUPS) - {"mcp", *grants}
        # By open call: its first line, and the end of its output so far.
        self._headings: dict[str, str] = {}
        self._tails: dict[str, str] = {}
        # A command did not run for want of a sandbox, and no person chose that. `ask` then fails.
        self.lacked_sandbox = False

    async def show(self, event: Event) -> None:
        # A cloud agent's tools do not run on this machine, so they are not shown.
        if isinstance(event, Started) and event.agent:
            self.job = None
        if not isinstance(job := self.job, RunJob):
            return
        if isinstance(event, Permission | Question):
            await self._answer(job, event)
        elif isinstance(event, Activity) and event.kind != "todos":
            self._follow(event)
        elif isinstance(event, Todos) and os.isatty(2):
            self._make_room()
            for todo in event.items:
                mark = _TODO_MARKS[todo.status]
                show(f"[{mark}] {' '.join(todo.text.split())}", BOLD if mark == ">" else DIM)

    async def _answer(self, job: RunJob, asked: Permission | Question) -> None:
        """Ask, and send the answer. Later events wait, so that none is written over the prompt."""
        is_open = partial(job.awaits, asked.call)
        if not is_open():
            return
        self._make_room()
        self._asked.add(asked.call)
        try:
            if isinstance(asked, Permission):
                answer = await _permit(asked, is_open, is_stored=bool(job.request.conversation))
                self.lacked_sandbox |= bool(asked.unconfined) and answer.reason == _NOBODY
            else:
                answer = await _choose(asked, is_open)
        except _WithdrawnError:
            show("\nWithdrawn: that needs no answer any more.", DIM)
            await trio.sleep(0 if job.finished else _AFTER_WITHDRAWAL_SECONDS)
            return
        # The service may have withdrawn the call in the same moment.
        with suppress(FailureError):
            job.follow_up(answer)

    def _follow(self, event: Activity) -> None:
        """Show a call. With no terminal, show only a failed command, and a flag that is missing."""
        if event.status == "output":
            output = self._tails.get(event.call, "") + (event.text or "")
            self._tails[event.call] = output[-_TAIL_CHARACTERS:]
            return
        if event.status == "started":
            subject = str(next(iter((event.arguments or {}).values()), "")).partition("\n")[0]
            self._headings[event.call] = heading = f"> {event.name} {subject[:_MAX_SUBJECT]}"
            tail = ""
        else:
            heading, tail = self._headings.pop(event.call, ""), self._tails.pop(event.call, "")
        has_failed = event.status == "failed" and event.reason != "cancelled"
        is_failed_command = has_failed and event.kind == "shell" and bool(heading)
        if os.isatty(2) or is_failed_command:
            self._make_room()
            if heading and (event.status == "started" or not os.isatty(2)):
                show(heading, DIM)
            for line in tail.rstrip().splitlines()[-_TAIL_LINES:] if has_failed else ():
                show(f"  {line}", DIM)
            self._show_details(event)
        is_for_lack_of_flag = event.reason == "refused" and event.call not in self._asked
        if is_for_lack_of_flag and event.kind in self._ungranted:
            self._ungranted.remove(event.kind)
            self._make_room()
            tell(f"{event.name} was refused. It needs --allow {event.kind}, or --ask {event.kind}.")
        if event.status != "started":
            self._asked.discard(event.call)

    def _show_details(self, event: Activity) -> None:
        if event.status == "started":
            if event.name == "plan" and event.arguments and event.call not in self._asked:
                show(event.arguments["plan"])
        elif event.status == "failed":
            reason = (event.text or event.reason or "").partition("\n")[0]
            show(f"! {event.name}: {reason}", RED)
        elif event.diff and event.call not in self._asked:
            _show_diff(event.diff)
