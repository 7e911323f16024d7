"""Collects the messages that a run adds to its conversation, as they happen."""

import io
import secrets

import trio

from bridge.model.content import (
    AssistantMessage,
    Content,
    JsonObject,
    Message,
    PastCall,
    TextPart,
    ToolMessage,
    UserMessage,
    size_of,
)
from bridge.model.events import Notice
from bridge.model.fingerprint import OWN_CALL_PREFIX
from bridge.model.json_text import encode_json
from bridge.model.limits import MIB

# For one turn, in characters of text and bytes of images.
MAX_TURN_SIZE = 64 * MIB
# A transient turn is kept only to be recognised, and one that is cut costs only a rebuild.
MAX_TRANSIENT_TURN_SIZE = 4 * MIB
TURN_CUT = Notice("transcript_cut", "The turn is too long to keep whole, so its end is not stored.")
_CUT = UserMessage((TextPart("[The rest of this turn was too long to keep.]"),))


class Transcript:
    """The messages of one turn. Its ConversationView owns it.

    With `enabled` false it keeps nothing, so a long answer costs no memory.
    """

    def __init__(self, *, enabled: bool, transient: bool) -> None:
        self._enabled = enabled
        self._transient = transient
        self._limit = MAX_TRANSIENT_TURN_SIZE if transient else MAX_TURN_SIZE
        # The messages that are complete, which can be saved before the turn is over.
        self.settled: list[Message] = []
        # Set when that list grows. Whoever waits for it puts a new event here.
        self.grown = trio.Event()
        self._text = io.StringIO()
        self._calls: list[PastCall] = []
        self.size = 0
        # Counts what was added, so that a checkpoint can be known to lack some of it.
        self.additions = 0

    @property
    def is_cut(self) -> bool:
        return self.size > self._limit

    def said(self, text: str) -> None:
        if self._enabled and self._takes(len(text)):
            if self._calls:
                self._close_step()
            self._text.write(text)

    def retract(self) -> None:
        """Drop the text of the current step, which has turned out to be wrong."""
        self._text = io.StringIO()

    def answered_in_thinking(self, text: str) -> None:
        """Add an answer that came as thinking. It is no addition: the checkpoint holds it."""
        if self._enabled and not self.is_cut:
            self._text.write(text)

    def called(self, call: PastCall) -> None:
        if self._enabled and self._takes(len(call.name) + len(encode_json(call.arguments))):
            self._calls.append(call)

    def answered(self, call: str, content: Content, *, is_error: bool) -> None:
        self._add(ToolMessage(call, content, is_error))

    def ran(self, name: str, arguments: JsonObject, content: Content, *, is_error: bool) -> None:
        """Add a call that the bridge ran itself, with an id that a host's `history` may lack."""
        call = OWN_CALL_PREFIX + secrets.token_hex(12)
        self.called(PastCall(call, name, arguments))
        self.answered(call, content, is_error=is_error)

    def steered(self, text: str) -> None:
        self._add(UserMessage((TextPart(text),)))

    def messages(self) -> list[Message]:
        if self.is_cut and self._transient:
            return [_CUT]
        self._close_step()
        return [*self.settled, _CUT] if self.is_cut else self.settled

    def _takes(self, size: int) -> bool:
        self.size += size
        self.additions += 1
        return not self.is_cut

    def _add(self, message: Message) -> None:
        if self._enabled and self._takes(size_of(message)):
            self._close_step()
            self._settle(message)

    def _close_step(self) -> None:
        if (text := self._text.getvalue()) or self._calls:
            content = (TextPart(text),) if text else ()
            self._settle(AssistantMessage(content, tuple(self._calls)))
            self._text, self._calls = io.StringIO(), []

    def _settle(self, message: Message) -> None:
        self.settled.append(message)
        self.grown.set()
