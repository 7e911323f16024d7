"""What a run with an `output_schema` does differently, on any runtime.

The schema goes at the end of the prompt, since a changed system prompt would cost the checkpoint.
The model's text is held back from the host and from the transcript. When a turn has completed, the
runtime asks for a `review`, and sends any correction as the next message. So the host and the
stored conversation see one turn, whose only text is the validated JSON.
"""

import io
import json
from functools import partial
from typing import Any

from attrs import asdict, evolve, frozen

from bridge.core.backlog import Backlog
from bridge.core.conversations.transcript import Transcript
from bridge.core.json_reading import UnreadableError, read_answer
from bridge.model.content import (
    AssistantMessage,
    Content,
    JsonObject,
    Message,
    TextPart,
    UserMessage,
    is_empty,
)
from bridge.model.events import DELTA_BYTES, Activity, End, Event, Notice, Text, ToolCall
from bridge.model.failure import Code, failed
from bridge.model.limits import MAX_ANSWER_TEXT, MIB
from bridge.model.requests import Run
from bridge.model.results import CloudOutputResult, CloudRunResult, OutputResult
from bridge.model.retelling import tagged
from bridge.system.threads import aside

_TRIES = 3
_SHOWN_MISFITS = 5
_FORM = "exactly one JSON value that is valid against this JSON Schema, with no other text"


class HoldingBacklog(Backlog):
    """A backlog that keeps the model's text to itself. It holds that since the last tool call."""

    def __init__(self) -> None:
        super().__init__()
        self._held = io.StringIO()

    def put(self, event: Event) -> None:
        if isinstance(event, Text):
            if self._held.tell() <= MAX_ANSWER_TEXT:
                self._held.write(event.text)
        elif isinstance(event, Notice) and event.code == "answer_in_thinking":
            self._held = self._held if self._held.tell() else io.StringIO(event.answer)
        elif isinstance(event, Notice) and event.code == "answer_corrected":
            self.take_held()
        else:
            is_start = isinstance(event, Activity) and event.status == "started"
            if is_start or isinstance(event, ToolCall):
                self.take_held()
            super().put(event)

    def take_held(self) -> str:
        held, self._held = self._held, io.StringIO()
        return held.getvalue()

    def release(self, text: str) -> None:
        for start in range(0, len(text), DELTA_BYTES):
            super().put(Text(text[start : start + DELTA_BYTES]))


class _QuietTranscript(Transcript):
    """A transcript that has the tool calls, and of the model's text only the accepted answer."""

    def said(self, text: str) -> None:
        self.additions += 1

    def answered_in_thinking(self, text: str) -> None:
        pass

    def conclude(self, answer: str) -> None:
        super().answered_in_thinking(answer)


@frozen
class _Accepted:
    value: Any
    text: str


@frozen
class _Rejected:
    # For the host, with nothing that the model wrote.
    reason: str
    for_model: str


def _judge(schema: JsonObject, text: str | None) -> _Accepted | _Rejected | None:
    """Judge a final text, or with None only the schema. Raises FailureError for a bad schema."""
    from bridge.model import schemas

    try:
        if text is None:
            schemas.vet(schema)
            # Only a check finds a schema that is nothing but a reference to itself.
            schemas.misfits(schema, {}, 1)
            return None
        if len(text) > MAX_ANSWER_TEXT:
            raise UnreadableError(f"it is longer than {MAX_ANSWER_TEXT // MIB} MiB")
        value, compact = read_answer(text, wants_object=schema.get("type") == "object")
        # If every property is optional, a schema is valid against itself.
        if "properties" in schema and value == schema:
            raise UnreadableError("it is the schema itself, and not a value that fits it")
        misfits = schemas.misfits(schema, value, _SHOWN_MISFITS)
    except UnreadableError as error:
        return _Rejected(str(error), str(error))
    except schemas.UncheckableError as error:
        problem = f"output_schema: an answer cannot be checked against this, as {error}."
        raise failed(Code.INVALID_REQUEST, problem) from None
    if not misfits:
        return _Accepted(value, compact)
    details = "".join(f"\n- {misfit.detail}" for misfit in misfits)
    return _Rejected(f"it breaks the schema at {misfits[0].rule}", f"it is not valid:{details}")


class JsonAnswer:
    """The answer of one run, over all its tries. Its RunJob owns it."""

    def __init__(self, schema: JsonObject) -> None:
        self._schema = schema
        self._tries = 0
        self._message: Content = ()
        self._accepted: _Accepted | None = None
        self._steps_told = 0
        self.backlog = HoldingBacklog()
        # Kept even without a conversation, since a later try may have to be told of the calls.
        self.transcript = _QuietTranscript(enabled=True, transient=False)
        # The turn as the model saw it, up to the last rejected answer.
        self.exchange: list[Message] = []

    @property
    def is_accepted(self) -> bool:
        return self._accepted is not None

    async def vet(self) -> None:
        """Raises FailureError if no answer could be checked against the schema."""
        await aside(partial(_judge, self._schema, None))

    def _asking(self, lead: str) -> TextPart:
        return TextPart(
            f"{lead}\n{tagged('json_schema', json.dumps(self._schema, ensure_ascii=False))}"
        )

    def shown_in(self, run: Run) -> Run:
        """Return the run as its runtime gets it, with the schema at the end of the prompt."""
        lead = "Continue from the tool results above." if is_empty(run.prompt) else ""
        asking = self._asking(f"{lead}\nYour final message in this turn must be {_FORM}.")
        self._message = (*run.prompt, asking)
        return evolve(run, prompt=self._message)

    async def review(self) -> Content | None:
        """Judge the final text, as `RunContext.review` says."""
        text = self.backlog.take_held()
        verdict = await aside(partial(_judge, self._schema, text))
        self._tries += 1
        if not isinstance(verdict, _Rejected):
            self._accepted = verdict
            return None
        if self._tries == _TRIES:
            problem = f"None of the model's {_TRIES} answers fits the schema. The last was refused,"
            advice = "Simplify the schema, or choose another model."
            raise failed(Code.INVALID_OUTPUT, f"{problem} as {verdict.reason}. {advice}")
        said = f"The model's answer is refused, as {verdict.reason}. It is asked again."
        self.backlog.put(Notice("output_rejected", said))
        steps = self.transcript.messages()[self._steps_told :]
        self._steps_told += len(steps)
        self.exchange += [UserMessage(self._message), *steps, AssistantMessage((TextPart(text),))]
        lead = f"Your last message was refused, as {verdict.for_model}\nAnswer again, with {_FORM}."
        self._message = (self._asking(lead),)
        return self._message

    def record(self) -> None:
        """Add the accepted answer to the transcript."""
        assert self._accepted
        self.transcript.conclude(self._accepted.text)

    def deliver(self, end: End) -> End:
        """Give the host the accepted answer as text, and return the End that has its value."""
        assert self._accepted
        self.backlog.release(self._accepted.text)
        output = self._accepted.value
        if isinstance(end.result, CloudRunResult):
            fields = asdict(end.result, recurse=False)
            return evolve(end, result=CloudOutputResult(**fields, output=output))
        return evolve(end, result=OutputResult(output=output))
