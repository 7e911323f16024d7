"""Turns the frames of a run's stream into events, each once, over any number of connections.

A resumed stream may repeat its last few frames, or start again from the first: _RepeatFilter drops
those. A stream may also lose text, which the finished run still has in its last message:
_RecentText works out the part that the host has not had.
"""

import hashlib
import re
from collections import deque
from typing import Any

from cachetools import FIFOCache

from bridge.model.content import member
from bridge.model.events import Activity, Event, Notice, Text, Thinking
from bridge.model.failure import FailureError
from bridge.model.json_text import decode_json
from bridge.model.limits import KIB, MIB
from bridge.runtimes.cloud.objects import ENDED, RunState, malformed, text_at
from bridge.runtimes.cloud.sse import Frame

# `interaction_update` repeats these in another form, so only its id is read.
_CONTENT = ("assistant", "thinking", "tool_call")
_REMEMBERED_EVENTS = 4096
_REMEMBERED_CALLS = 1024
_REMEMBERED_MESSAGES = 8
_MAX_MESSAGE_CHARACTERS = 4 * MIB
_MAX_OUTPUT_CHARACTERS = 16 * KIB
_FIT_FOR_A_HEADER = re.compile(r"[!-~]{1,1000}")
_CORRECTED = Notice(
    "answer_corrected",
    "The streamed text does not end in the answer that the service recorded. That answer follows.",
)


class _RepeatFilter:
    """Knows the frames that a resume sends again. Its StreamTranslator owns it."""

    def __init__(self) -> None:
        self.last_id: str | None = None
        self._recent: FIFOCache[int, None] = FIFOCache(_REMEMBERED_EVENTS)
        self._first: int | None = None
        self._last: int | None = None
        self._replaying = False
        self._anchor: str | None = None
        self._since_anchor = 0

    def connect(self, last_id: str | None) -> None:
        self._anchor, self._since_anchor, self._replaying = last_id, 0, False

    def is_new(self, frame: Frame) -> bool:
        # A frame without an id is known by its distance from the last one with.
        self._anchor = frame.id or self._anchor
        self._since_anchor = 0 if frame.id else self._since_anchor + 1
        key = hash((self._anchor, self._since_anchor, frame.event))
        if self._replaying or (key == self._first and key not in self._recent):
            self._replaying = key != self._last
            return False
        if key in self._recent:
            return False
        self._recent[key] = None
        self._first, self._last = self._first or key, key
        # Resume only from a content frame: its `interaction_update` has the same id, and may
        # come first.
        if frame.id and _FIT_FOR_A_HEADER.fullmatch(frame.id):
            self.last_id = frame.id
        return True


class _RecentText:
    """The latest messages that the host was sent. Its StreamTranslator owns it."""

    def __init__(self) -> None:
        self._messages: deque[list[str]] = deque(maxlen=_REMEMBERED_MESSAGES)
        self._is_open = False
        self._size = 0

    def add(self, text: str) -> None:
        if not self._is_open:
            self._messages.append([])
            self._is_open, self._size = True, 0
        self._size += len(text)
        if self._size <= _MAX_MESSAGE_CHARACTERS:
            self._messages[-1].append(text)

    def interrupt(self) -> None:
        """End the current message, since thinking or a tool call has come between."""
        self._is_open = False

    def missing_from(self, final: str, *, saw_it_all: bool) -> str | None:
        """Return the end of the final message that no delta brought, or None if they differ."""
        messages = ["".join(deltas) for deltas in self._messages]
        if not messages:
            return final
        if self._size > _MAX_MESSAGE_CHARACTERS:
            return final[self._size :] if final.startswith(messages[-1]) else None
        if "".join(messages).rstrip().endswith(final.strip()):
            return ""
        for start in range(len(messages)):
            begun = "".join(messages[start:]).lstrip()
            if begun and final.lstrip().startswith(begun):
                return final.lstrip()[len(begun) :]
        # A stream that was lost between two messages has said nothing wrong.
        return None if saw_it_all or self._is_open else f"\n\n{final}"


def _output(result: Any, *, was_dropped: bool) -> str | None:
    places = [("success", "stdout"), ("success", "stderr"), ("error",), ("error", "message")]
    places += [("error", "errorMessage"), ("failure", "stdout"), ("failure", "stderr")]
    text = "\n".join(filter(None, (text_at(result, *place) for place in places)))
    is_cut = was_dropped or len(text) > _MAX_OUTPUT_CHARACTERS
    return f"{text[:_MAX_OUTPUT_CHARACTERS]}\n[Cut.]".lstrip("\n") if is_cut else text or None


class StreamTranslator:
    """What one run's stream has said so far, over all its connections. Its Follower owns it."""

    def __init__(self) -> None:
        # How many events were new.
        self.progress = 0
        self.result: RunState | None = None
        # What a status frame has said, which is not yet the outcome.
        self.said_ended: str | None = None
        # Whether that frame came after the content. A replay opens with one too.
        self.closed = False
        self._repeats = _RepeatFilter()
        self._text = _RecentText()
        self._open_calls: FIFOCache[str, None] = FIFOCache(_REMEMBERED_CALLS)
        self._opening = True
        self._said_active = False
        self._last_update: str | None = None

    @property
    def unshown_work(self) -> str | None:
        """The id of the latest update if it had no event, as in silent thinking, or else None."""
        return None if self._last_update == self._repeats.last_id else self._last_update

    @property
    def tools_at_work(self) -> bool:
        return bool(self._open_calls)

    def connect(self, *, from_start: bool) -> str | None:
        """Begin a new connection, and return the Last-Event-ID to send."""
        last_id = None if from_start else self._repeats.last_id
        self._repeats.connect(last_id)
        self._opening = True
        return last_id

    def take(self, frame: Frame) -> list[Event]:
        """Return a frame's events. An unreadable one raises FailureError, and stays unseen."""
        opening, self._opening = self._opening, False
        if frame.event == "interaction_update" and frame.id:
            self._last_update = frame.id
        if frame.event not in (*_CONTENT, "status", "result"):
            return []
        try:
            data = decode_json(frame.data)
        except FailureError:
            raise malformed(f"{frame.event} event") from None
        if frame.event == "result":
            state = RunState.read(data)
            self.result = state if state.ended else None
        elif frame.event == "status":
            status = (text_at(data, "status") or "").upper()
            self._said_active = status not in ENDED
            if status in ENDED:
                self.said_ended, self.closed = status, self.closed or not opening
        elif self._repeats.is_new(frame):
            self.progress += 1
            self.closed = False
            if self._said_active:
                self.said_ended = None
            return self._content(frame.event, data)
        return []

    def rest_of(self, state: RunState) -> list[Event]:
        """Return the part of a finished run's last message that the stream did not bring."""
        if state.status != "FINISHED" or not state.text:
            return []
        rest = self._text.missing_from(state.text, saw_it_all=bool(self.result or self.closed))
        if rest is None:
            return [Text("\n\n"), _CORRECTED, Text(state.text)]
        return [Text(rest)] if rest else []

    def _content(self, event: str, data: Any) -> list[Event]:
        if event == "tool_call":
            return self._tool(data)
        if not (text := text_at(data, "text")):
            return []
        if event == "thinking":
            self._text.interrupt()
            return [Thinking(text)]
        self._text.add(text)
        return [Text(text)]

    def _tool(self, data: Any) -> list[Event]:
        # The service's id can hold a newline.
        call = "call_" + hashlib.sha256(repr(member(data, "callId")).encode()).hexdigest()[:16]
        name, arguments = text_at(data, "name") or "tool", member(data, "args")
        path = text_at(arguments, "path")
        events: list[Event] = []
        if call not in self._open_calls:
            self._text.interrupt()
            self._open_calls[call] = None
            shown = arguments if isinstance(arguments, dict) else None
            events.append(Activity(call, name, "started", arguments=shown, path=path))
        if member(data, "status") in ("completed", "error", "failed"):
            self._open_calls.pop(call, None)
            result = member(data, "result")
            # A failure shows only inside the result.
            trouble = member(result, "error") is not None or member(result, "failure") is not None
            worked = member(data, "status") == "completed" and not trouble
            text = _output(result, was_dropped=member(data, "truncated", "result") is True)
            events.append(
                Activity(call, name, "completed" if worked else "failed", text=text, path=path)
            )
        return events
