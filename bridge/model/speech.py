"""What a model has said in one turn, and whether that amounts to an answer."""

import io

from bridge.model.events import Notice, Text, Thinking
from bridge.model.failure import Code, failed
from bridge.model.limits import MIB
from bridge.model.markup import Output, OutputSorter

_MAX_KEPT_THOUGHTS = 2 * MIB
SUMMARISING = Notice(
    "summarising", "The conversation fills the model's window, so the service is summarising it."
)


class Speech:
    """Sorts the deltas of one attempt, and judges its last step. The stream's reader owns it."""

    def __init__(self, model: str) -> None:
        self._sorter = OutputSorter(answers_in_thinking=model.startswith("composer-"))
        self.has_used_tool = False
        self.forget()

    def forget(self) -> None:
        """Start a step. The flags are about its output, of which white space does not count."""
        self.has_text = self._has_thinking = False
        self._thoughts = io.StringIO()

    @property
    def is_silent(self) -> bool:
        """Whether the current step has neither text nor thinking."""
        return not (self.has_text or self._has_thinking)

    @property
    def is_empty(self) -> bool:
        """Whether the model has neither said nor done anything."""
        return self.is_silent and not self.has_used_tool

    @property
    def answer_in_thinking(self) -> Notice | None:
        """A notice if the last step was only thinking. Raises FailureError if that is too long."""
        if self.has_text or not self._has_thinking:
            return None
        said = "The model ended its turn with thinking alone, which may hold its answer."
        if self._thoughts.tell() > _MAX_KEPT_THOUGHTS:
            limit = f"It is over {_MAX_KEPT_THOUGHTS // MIB} MiB, too long to be taken for one."
            raise failed(Code.LIMIT_EXCEEDED, f"{said} {limit} Ask for less, or another model.")
        words = self._sorter.unclosed_tag + self._thoughts.getvalue()
        return Notice("answer_in_thinking", said, words)

    def feed(self, text: str, *, thinking: bool) -> list[Output]:
        return self._noted(self._sorter.feed(text, thinking=thinking))

    def flush(self) -> list[Output]:
        """Return what was held back in case it began a tag."""
        return self._noted(self._sorter.flush())

    def use_tool(self) -> list[Output]:
        """End the step at a tool call, and return the output that was held back."""
        held = self._sorter.flush(at_call=True)
        self.has_used_tool = True
        self.forget()
        return held

    def _noted(self, events: list[Output]) -> list[Output]:
        for event in events:
            if isinstance(event, Text) and not event.text.isspace():
                self.has_text = True
            elif isinstance(event, Thinking) and not self.has_text:
                self._has_thinking |= not event.text.isspace()
                if self._thoughts.tell() <= _MAX_KEPT_THOUGHTS:
                    self._thoughts.write(event.text)
        return events
