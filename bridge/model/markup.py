"""Sorts a model's output into answer and reasoning, however the deltas split its tags.

A step is the output of one model call. Three kinds of markup are known, and anywhere else a tag
is the model's own words:

- A step's text opens with a tag such as <think>. It is reasoning, up to the closing tag.
- The thinking channel has a closing tag and then the answer, and the step has no text. Until the
  step ends, that cannot be told from reasoning that mentions the tag, so the rest is held back.
- An answer opens with a "final" marker, and may end with its twin.

Tool-call syntax that a model writes as text stays text, and draws a notice.
"""

import re
from collections.abc import Iterable
from functools import cache

from bridge.model.events import Notice, Text, Thinking
from bridge.model.limits import MIB

Output = Text | Thinking | Notice

_NAMES = ("think", "thinking", "reasoning", "thought")
_OPENERS = tuple(f"<{name}>" for name in _NAMES)
_CLOSERS = tuple(f"</{name}>" for name in _NAMES)
_FINAL = tuple(f"<{bar}final{bar}>" for bar in "|\uff5c")
_FINAL_ENDS = tuple(f"<{bar}/final{bar}>" for bar in "|\uff5c")
_CALL_MARKUP = (
    *("<tool_call", "<function_calls>", "<function=", "<invoke name="),
    *(f"<{bar}tool{gap}call" for bar in "|\uff5c" for gap in "_\u2581"),
)
_CALL_MARKUP_NOTICE = Notice(
    "tool_markup",
    "The model wrote tool-call markup as text. It was passed on as text, and nothing was run.",
)
# Past these, what is held back is taken for the answer's own text.
_MAX_HELD_SPACE = 64
_MAX_HELD_ANSWER = MIB


def _partial(text: str, tags: Iterable[str]) -> str:
    """Return the end of the text, if more text could turn it into one of the tags."""
    start = text.rfind("<", -20)
    return text[start:] if start >= 0 and any(t.startswith(text[start:]) for t in tags) else ""


@cache
def _tokens_for(tags: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(["`+|~~~+", *map(re.escape, tags)]))


class _Finder:
    """Finds the first of some tags that stands outside Markdown code, in text that is split."""

    def __init__(self, tags: tuple[str, ...]) -> None:
        self._tags = tags
        # The run of ` or ~ that opened the code we are in.
        self._code = ""
        self._unread = ""
        # The start of what may yet be a tag.
        self.held = ""

    def feed(self, text: str) -> tuple[str, str, str]:
        """Return the text before a tag, the tag, and the rest. A possible tag stays in `held`."""
        # On a long text, this check is many times quicker than the pattern.
        if not (self._unread or self._code or "<" in text or "`" in text or "~" in text):
            return text, "", ""
        shown = len(self._unread) - len(self.held)
        text = self._unread + text
        self.held = _partial(text, self._tags)
        end = len(text) - len(self.held) if self.held else len(text.rstrip("`~"))
        end, position = max(end, len(text) - _MAX_HELD_SPACE), 0
        self._unread = text[end:]
        for token in _tokens_for(self._tags).finditer(text):
            if token.start() >= end and token[0] not in self._tags:
                break
            self._pass(text[position : token.start()])
            position = token.end()
            if token[0] not in self._tags:
                self._read_marks(token[0])
            elif not self._code:
                self._unread = self.held = ""
                return text[shown : token.start()], token[0], text[position:]
        self._pass(text[position:end])
        return text[shown : len(text) - len(self.held)], "", ""

    def release(self) -> str:
        held, self.held, self._unread = self.held, "", ""
        return held

    def _pass(self, prose: str) -> None:
        # A stray backtick must not hide the tags of every later line.
        if len(self._code) < 3 and "\n" in prose:
            self._code = ""

    def _read_marks(self, marks: str) -> None:
        if not self._code:
            self._code = marks
        elif marks == self._code or (len(self._code) >= 3 and marks.startswith(self._code)):
            self._code = ""


class _Answer:
    """Splits the text of one step into any reasoning that opens it, and the answer."""

    def __init__(self) -> None:
        # The tags that may still open it. Until that is decided, its start is held.
        self._openers: tuple[str, ...] = (*_OPENERS, *_FINAL)
        self._held = ""
        self._reasoning: _Finder | None = None
        self._is_marked = False
        # The tag that opened reasoning which has not been closed.
        self.open_tag = ""

    def feed(self, text: str) -> list[Output]:
        events: list[Output] = []
        while text:
            if self._reasoning:
                thought, closer, text = self._reasoning.feed(text)
                events.append(Thinking(thought))
                if closer:
                    self._reasoning, self._openers, self.open_tag = None, _FINAL, ""
            elif self._openers:
                text = self._open(self._held + text)
            else:
                return [*events, Text(self._before_end(text) if self._is_marked else text)]
        return events

    def _open(self, text: str) -> str:
        """Take in the start of the text, and return what is left to read."""
        start, self._held = text.lstrip(), ""
        if len(text) - len(start) <= _MAX_HELD_SPACE:
            if tag := next((tag for tag in self._openers if start.startswith(tag)), None):
                self._openers, self._is_marked = (), tag in _FINAL
                self._reasoning = None if self._is_marked else _Finder((f"</{tag[1:]}",))
                self.open_tag = "" if self._is_marked else tag
                return start[len(tag) :]
            if any(tag.startswith(start) for tag in self._openers):
                self._held = text
                return ""
        self._openers = ()
        return text

    def _before_end(self, text: str) -> str:
        text = self._held + text
        words = text.rstrip()
        is_closed = words.endswith(_FINAL_ENDS) and len(text) - len(words) <= _MAX_HELD_SPACE
        self._held = text[words.rfind("<") :] if is_closed else _partial(text, _FINAL_ENDS)
        return text[: len(text) - len(self._held)]

    def flush(self) -> list[Output]:
        if self._reasoning:
            return [Thinking(self._reasoning.release())]
        held, self._held = self._held, ""
        if held.strip():
            self._openers = ()
        return [] if self._is_marked and held.rstrip() in _FINAL_ENDS else [Text(held)]


class OutputSorter:
    """Sorts the deltas of the Turn that owns it. `flush` gives up all that it has held back.

    With `answers_in_thinking`, text after a closing tag in the thinking channel streams at once as
    the answer. That is for models which are known to answer there.
    """

    def __init__(self, *, answers_in_thinking: bool = False) -> None:
        self._trusts_closer = answers_in_thinking
        self._call_markup: _Finder | None = _Finder(_CALL_MARKUP)
        # A tag that opened the last step and was never closed. It may be the answer's first word.
        self.unclosed_tag = ""
        self._begin_step()

    def _begin_step(self) -> None:
        self._answer = _Answer()
        # None once the step has text, or its thinking has turned into the answer.
        self._closers: _Finder | None = _Finder(_CLOSERS)
        self._thinking_is_answer = False
        # A closing tag in the thinking channel, and all that has come after it.
        self._closer = ""
        self._after_closer: list[str] = []
        self._held_characters = 0

    def feed(self, text: str, *, thinking: bool) -> list[Output]:
        if not thinking:
            return self._checked([*self._end_thinking(), *self._answer.feed(text)])
        if self._thinking_is_answer:
            return self._checked(self._answer.feed(text))
        if not self._closers:
            return self._checked([Thinking(text)])
        thought = ""
        if not self._closer:
            thought, self._closer, text = self._closers.feed(text)
        return self._checked([Thinking(thought), *(self._hold(text) if self._closer else ())])

    def flush(self, *, at_call: bool = False) -> list[Output]:
        """End the step. No tag or code block reaches into the next.

        A step that ends in a tool call need have no answer, so its thinking stays thinking.
        """
        held = self._take_as_answer() if self._closer and not at_call else self._end_thinking()
        events = self._checked([*held, *self._answer.flush()])
        self.unclosed_tag = "" if at_call else self._answer.open_tag or self.unclosed_tag
        self._begin_step()
        self._call_markup = self._call_markup and _Finder(_CALL_MARKUP)
        return events

    def _hold(self, text: str) -> list[Output]:
        is_early = self._held_characters < 2 * _MAX_HELD_SPACE
        self._after_closer.append(text)
        self._held_characters += len(text)
        is_marked = is_early and "".join(self._after_closer).lstrip().startswith(_FINAL)
        if self._trusts_closer or is_marked or self._held_characters > _MAX_HELD_ANSWER:
            return self._take_as_answer()
        return []

    def _take_as_answer(self) -> list[Output]:
        text = "".join(self._after_closer)
        self._closers, self._closer, self._after_closer = None, "", []
        self._thinking_is_answer = True
        return self._answer.feed(text)

    def _end_thinking(self) -> list[Output]:
        """Release what is held of the thinking channel as thinking, since it holds no answer."""
        if not self._closers:
            return []
        held = self._closers.release() + self._closer + "".join(self._after_closer)
        self._closers, self._closer, self._after_closer = None, "", []
        return [Thinking(held)]

    def _checked(self, events: list[Output]) -> list[Output]:
        events = [event for event in events if isinstance(event, Notice) or event.text]
        for event in events:
            finder = self._call_markup
            if finder and isinstance(event, Text) and finder.feed(event.text)[1]:
                self._call_markup = None
                return [*events, _CALL_MARKUP_NOTICE]
        return events
