"""Follows one of the doctor's small turns to its end, and keeps what came of it."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio
from attrs import define, field

from bridge.core.job import Job
from bridge.core.run_job import RunJob
from bridge.model.content import JsonSchema, TextPart, Tool
from bridge.model.events import End, Event, Notice, Status, Text, ToolCall, Usage
from bridge.model.failure import Code, Failure, FailureError
from bridge.model.requests import ToolResult

TURN_SECONDS = 120
_CLEANUP_SECONDS = 3
TOOL = Tool(
    "doctor_probe",
    "Returns a code that shows that tools work.",
    JsonSchema({"type": "object", "properties": {}}),
)
ASK_FOR_WORDS = "Reply with every check word that you have been given, and nothing else."
_KEPT_CHARACTERS = 100_000


@define
class Seen:
    """What came of one small turn."""

    text: str = ""
    called: bool = False
    notices: list[str] = field(factory=list)
    error: Failure | None = None
    link: str = ""
    usage: Usage | None = None

    def take(self, event: Event) -> None:
        if isinstance(event, Text):
            self.text = (self.text + event.text)[-_KEPT_CHARACTERS:]
        elif isinstance(event, Notice):
            self.notices.append(event.code)
            self.text += event.answer
        elif isinstance(event, End):
            self.usage = event.usage
            if event.status is not Status.COMPLETED:
                self.error = event.error or Failure(Code.INTERNAL, "The turn was cancelled.")

    def says(self, word: str) -> bool:
        return not self.error and word in self.text.lower()


def check_word() -> str:
    """Return a word that a model can say only if it has been told it."""
    return f"amber{secrets.randbelow(900_000) + 100_000}"


def described(failure: Failure) -> str:
    request = f" (request {failure.request_id})" if failure.request_id else ""
    return f"{failure.code}{request}: {failure.message}"


async def play(
    job: RunJob, result: str = "", before_result: Callable[[Job], Awaitable[None]] | None = None
) -> Seen:
    """Follow a job to its End, and answer each tool call with `result`. A cancel ends the job."""
    seen = Seen()
    try:
        while events := await job.backlog.next_batch():
            for event in events:
                seen.take(event)
                if isinstance(event, ToolCall):
                    # The run may have ended in the same batch.
                    with suppress(FailureError):
                        if before_result and not seen.called:
                            await before_result(job)
                        job.follow_up(ToolResult(event.call, (TextPart(result),)))
                    seen.called = True
    finally:
        job.shut_down()
        with trio.move_on_after(_CLEANUP_SECONDS, shield=True):
            while await job.backlog.next_batch():
                pass
    seen.link = job.progress.link
    return seen
