"""Sorts a model's output into answer and reasoning, however the deltas split its tags.

Some models write reasoning between tags in the text channel, some put the answer after a
closing tag in the thinking channel, and some write their tool-call syntax as text.
"""

import re

from bridge.model.events import Notice, Text, Thinking

Output = Text | Thinking | Notice

_NAMES = ("think", "thinking", "reasoning", "thought")
_OPENERS = tuple(f"<{name}>" for name in _NAMES)
_CLOSERS = tuple(f"</{name}>" for name in _NAMES)
_CALL_MARKUP = re.compile(
    r"<tool_call|<function_calls>|<function=|<invoke name=|<[|\uff5c]tool.call"
)
_LONGEST_CALL_MARKUP = 16
_CALL_MARKUP_NOTICE = Notice(
    "tool_markup",
    "The model wrote tool-call markup as text. It was passed on as text, and nothing was run.",
)

# The characters that can start a tag, or start or end code.
_SPECIAL = re.compile(r"[<`~\n]")
_LIST_MARKERS = " \t>-*+.0123456789"
_LONGEST_INDENT = 40


class _Channel:
    """One stream of deltas, which switches sides at a tag outside Markdown code."""

    def __init__(self, *, reasoning: bool, reopens: bool) -> None:
        self._reasoning = reasoning
        self._reopens = reopens
        self._closers: tuple[str, ...] = _CLOSERS if reasoning else ()
        # What may yet turn out to be a tag.
        self._held = ""
        # The run of ` or ~ being read, and the one that opened the code we are in.
        self._mark, self._marks, self._marks_start_line = "", 0, False
        self._code, self._fenced = ("", 0), False
        # How many more characters may precede a fence on this line; negative once none can come.
        self._indent_left = _LONGEST_INDENT
        # The latest prose from a "<" on, kept to spot call markup.
        self._suspect = ""
        self.saw_call_markup = False

    def feed(self, text: str) -> list[Output]:
        # Many times quicker than the pattern on a long text.
        is_plain = not ("\n" in text or "<" in text or "`" in text or "~" in text)
        if is_plain and not self._held:
            if text:
                self._read_plain(text)
            return [self._event(text)]
        text, self._held = self._held + text, ""
        events: list[Output] = []
        start = position = 0
        while position < len(text):
            found = _SPECIAL.search(text, position)
            index = found.start() if found else len(text)
            if index > position:
                self._read_plain(text[position:index])
            position = index + 1
            if found and self._read_special(found.group()):
                tags = self._closers or (_OPENERS if self._reopens else ())
                if tag := next((tag for tag in tags if text.startswith(tag, index)), None):
                    events.append(self._event(text[start:index]))
                    start = position = index + len(tag)
                    self._switch(tag)
                elif any(tag.startswith(text[index : index + len(tag)]) for tag in tags):
                    text, self._held = text[:index], text[index:]
        events.append(self._event(text[start:]))
        return events

    def flush(self) -> list[Output]:
        held, self._held = self._held, ""
        return [self._event(held)]

    def _event(self, text: str) -> Output:
        return Thinking(text) if self._reasoning else Text(text)

    def _switch(self, tag: str) -> None:
        self._closers = () if self._reasoning else (f"</{tag[1:]}",)
        self._reasoning = not self._reasoning
        self._suspect, self._indent_left = "", _LONGEST_INDENT

    def _read_plain(self, text: str) -> None:
        self._end_marks()
        is_indent = len(text) <= self._indent_left and not text.strip(_LIST_MARKERS)
        self._indent_left = self._indent_left - len(text) if is_indent else -1
        if self._suspect:
            self._suspect += text[:_LONGEST_CALL_MARKUP]
            self.saw_call_markup |= bool(_CALL_MARKUP.match(self._suspect))
            if len(self._suspect) >= _LONGEST_CALL_MARKUP:
                self._suspect = ""

    def _read_special(self, character: str) -> bool:
        """Whether this is a "<" outside code."""
        self._suspect = ""
        if character != self._mark:
            self._end_marks()
        if character in "`~":
            if not self._marks:
                self._mark, self._marks_start_line = character, self._indent_left >= 0
            self._marks += 1
        elif character == "\n" and not self._fenced:
            # A stray backtick must not hide the tags of every later line.
            self._code = ("", 0)
        self._indent_left = _LONGEST_INDENT if character == "\n" else -1
        if character != "<" or self._code[1]:
            return False
        self._suspect = "" if self._reasoning else "<"
        return True

    def _end_marks(self) -> None:
        mark, count, starts_line = self._mark, self._marks, self._marks_start_line
        self._mark, self._marks = "", 0
        if not count:
            return
        if not self._code[1]:
            self._fenced = count >= 3 and (starts_line or mark == "`")
            if self._fenced or mark == "`":
                self._code = (mark, count)
        elif mark == self._code[0] and (
            count >= self._code[1] if self._fenced else count == self._code[1]
        ):
            self._code, self._fenced = ("", 0), False


class OutputSorter:
    """Holds back only what could be the start of a tag, and at most until `flush`."""

    def __init__(self) -> None:
        self._text = _Channel(reasoning=False, reopens=True)
        self._thinking = _Channel(reasoning=True, reopens=False)
        self._last = self._text
        self._warned = False

    def feed(self, text: str, *, thinking: bool) -> list[Output]:
        channel = self._thinking if thinking else self._text
        events = channel.feed(text)
        if channel is not self._last:
            events = self.flush() + events
            self._last = channel
        if channel.saw_call_markup and not self._warned:
            self._warned = True
            events.append(_CALL_MARKUP_NOTICE)
        return [event for event in events if isinstance(event, Notice) or event.text]

    def flush(self) -> list[Output]:
        return [event for event in self._last.flush() if isinstance(event, Notice) or event.text]

    def start_step(self) -> list[Output]:
        """A tool call ends one model call, and no tag or code block reaches into the next."""
        held = self.flush()
        self._text = self._last = _Channel(reasoning=False, reopens=True)
        self._thinking = _Channel(reasoning=True, reopens=False)
        return held
