"""One upstream run, across all the requests of its tool loop.

A call of the model's is `waiting` until a response ends with it, and then `shown` until a request
brings its result. That request resumes the run only if the model would read the same as in a new
run: the history before the calls, the model, the system prompt and the tools must be unchanged.
"""

from collections import deque
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from functools import partial

from attrs import evolve, frozen

from bridge.core.bridge import Bridge
from bridge.fronts.http.builtins.claude_code import ClaudeCode
from bridge.fronts.http.builtins.codex import Codex
from bridge.fronts.http.builtins.opencode import Opencode
from bridge.fronts.http.builtins.relays import Relay, Relays, Translator
from bridge.fronts.http.caller import Caller, Client
from bridge.fronts.http.completion_request import ClientTool, CompletionRequest, Strict
from bridge.fronts.http.pieces import ClientCall, ResponseMeter
from bridge.fronts.shared.fields import FieldError
from bridge.model.content import (
    AssistantMessage,
    Content,
    JsonObject,
    Message,
    TextPart,
    ToolMessage,
    UserMessage,
    attachments_of,
    text_of,
)
from bridge.model.events import CallCancelled, End, Event, Status, Steered, ToolCall
from bridge.model.failure import FailureError
from bridge.model.fingerprint import OWN_CALL_PREFIX, fingerprint, holds_moved_images
from bridge.model.limits import MIB
from bridge.model.requests import Cancel, Run, Steer, ToolResult
from bridge.system.threads import aside

_MUST_CALL = "Begin your reply by calling one of these tools, and do not answer in text first: "
# In characters, about a million tokens. No context holds more, so no turn can build on it.
_MAX_KNOWN_ANSWER = 4 * MIB
# A request with more new messages than this is cheaper to rebuild than to take in.
_MAX_NEWS = 2048
# Ends the id of the second call, for a built-in that takes two of the client's.
_SECOND_CALL = "_2"
# The clients whose real output we know. For any other, every built-in stays denied.
_TRANSLATORS: dict[Client, Callable[[Mapping[str, ClientTool]], Translator]] = {
    Client.OPENCODE: Opencode,
    Client.CODEX: Codex,
    Client.CLAUDE_CODE: ClaudeCode,
}
# Claude Code marks `/btw` and its suggestions for the next prompt only by how they begin.
_SIDE_OPENINGS = (
    "<system-reminder>This is a side question from the user.",
    "This is a side question from the user.",
    "[SUGGESTION MODE:",
)


@frozen
class _OpenCall:
    made: ToolCall
    shown: ClientCall
    relay: Relay


def is_side_request(request: CompletionRequest, caller: Caller) -> bool:
    """Whether the request is about its history, which will go on without it."""
    last = request.messages[-1]
    if caller.client is Client.CLAUDE_CODE and isinstance(last, UserMessage):
        texts = (part.text for part in last.content if isinstance(part, TextPart))
        if any(text.startswith(_SIDE_OPENINGS) for text in texts):
            return True
    return caller.is_side_request or bool(request.compaction)


def run_for(
    request: CompletionRequest, conversation: str | None, relays: Relays, reminder: str = ""
) -> Run:
    """Return the Run that gives the model the request's whole history."""
    *history, last = request.messages
    prompt: Content = ()
    if isinstance(last, UserMessage):
        prompt = last.content
    else:
        history.append(last)
    if reminder:
        prompt += (TextPart(reminder),)
    demand = _MUST_CALL + ", ".join(request.demanded) if request.demanded else ""
    return Run(
        prompt=prompt,
        history=tuple(history),
        model=request.model,
        model_params=request.model_params,
        system="\n\n".join(filter(None, [request.system, demand])),
        tools=tuple(offered.tool for offered in request.tools.values()),
        output_schema=request.output_schema,
        builtin_tools=relays.access | {"web": request.web_access},
        disallowed_tools=(*relays.disallowed, "builtin/web_fetch"),
        conversation=conversation,
    )


def _is_the_models_own(message: Message) -> bool:
    """Whether this is the model's, or the result of a call that the run has made by itself."""
    if isinstance(message, ToolMessage):
        return message.call.startswith(OWN_CALL_PREFIX)
    return isinstance(message, AssistantMessage)


def _misfit(strict: Strict, arguments: JsonObject) -> str | None:
    from bridge.fronts.http.strict import misfit

    return misfit(strict, arguments)


async def _problem(tool: ClientTool, arguments: JsonObject) -> str | None:
    if tool.strict:
        return await aside(partial(_misfit, tool.strict, arguments))
    if tool.custom and not isinstance(arguments.get("input"), str):
        return "It takes one string, `input`."
    return None


def _news(
    messages: Sequence[Message], built_in: Container[str]
) -> tuple[list[ToolMessage], list[UserMessage]]:
    """Return the results and the user's remarks.

    On Chat a result cannot hold an image, so clients send it in a message of its own. It is put
    back, but a `built_in` call gets it only if its result announces one.
    """
    results = [message for message in messages if isinstance(message, ToolMessage)]
    remarks = [message for message in messages if isinstance(message, UserMessage)]
    if remarks != [messages[-1]] or not holds_moved_images(remarks[0], results[-1]):
        return results, remarks
    pictured = [r for r in results if "image" in text_of(r.content)[:40].lower()]
    pictured = pictured or [r for r in results if r.call not in built_in]
    images = attachments_of(remarks[0].content)
    if len(pictured) == len(images) > 1:
        added: list[Content] = [(image,) for image in images]
        added[-1] += (TextPart(text_of(remarks[0].content)),)
    elif len(pictured) == 1:
        added = [remarks[0].content]
    else:
        return results, remarks
    by_call = dict(zip((result.call for result in pictured), added, strict=True))
    return [evolve(r, content=r.content + by_call.get(r.call, ())) for r in results], []


class ToolLoop:
    """One run and its open calls. A Segment drives it, and the LoopRouter keeps it while paused."""

    def __init__(
        self, bridge: Bridge, request: CompletionRequest, caller: Caller, reminder: str = ""
    ) -> None:
        """`reminder` is said to the model after the request's own messages."""
        # The latest request that the run has taken in.
        self.request = request
        self._demanded = request.demanded
        self.caller = caller
        self.meter = ResponseMeter()
        translator = _TRANSLATORS.get(caller.client)
        self._relays = Relays(request.tools, translator(request.tools) if translator else None)
        session = f"session:{caller.session}"
        self.run = bridge.start_transient(run_for(request, session, self._relays, reminder))
        if is_side_request(request, caller):
            self.run.conversation.mark_dead_end()
        self._unread: deque[Event] = deque()
        # Calls that the client has yet to see, and those that it owes a result for.
        self.waiting: dict[str, _OpenCall] = {}
        self.shown: dict[str, _OpenCall] = {}
        # Calls whose arguments break their schema, with what the model is to be told.
        self.misfits: dict[str, tuple[ToolCall, str]] = {}
        self.unconfirmed_steers = 0
        # Whether the model has had just what the client's transcript holds.
        self.in_step = not reminder

    def cancel(self) -> None:
        self.run.follow_up(Cancel())

    def unread(self) -> deque[Event]:
        """Return the events that have come and are not dealt with. Take them from the left."""
        self._unread += self.run.backlog.take()
        return self._unread

    def has_failed(self) -> bool:
        """Whether a paused run has ended badly. One that completed still has an answer to give."""
        if self.run.backlog.closed:
            self._unread += self.run.backlog.take()
        end = self._unread[-1] if self._unread else None
        return isinstance(end, End) and end.status is not Status.COMPLETED

    async def take_call(self, made: ToolCall) -> None:
        """Queue a call for the client, or refuse it. A cancel leaves the call untaken.

        Raises FailureError if the model keeps asking for what cannot be done.
        """
        tool = None if made.builtin else self.request.tools.get(made.name)
        if tool and (problem := await _problem(tool, made.arguments)):
            self.misfits[made.call] = made, problem
            return
        self._pass_on(made, made.call, self._relays.relay(made, self.request.tools))

    def _pass_on(self, made: ToolCall, name: str, step: Relay | ToolResult) -> None:
        """Queue a call for the client under the id `name`, or give the model its result."""
        if isinstance(step, Relay):
            self.waiting[name] = _OpenCall(made, ClientCall(name, step.tool, step.arguments), step)
        else:
            self._answer(step)

    def withdraw(self, withdrawn: CallCancelled) -> None:
        self.waiting.pop(withdrawn.call, None)
        self.waiting.pop(withdrawn.call + _SECOND_CALL, None)
        self.misfits.pop(withdrawn.call, None)

    def send_back_misfits(self) -> None:
        misfits, self.misfits = self.misfits, {}
        for call, (_, problem) in misfits.items():
            said = f"Not run: the arguments break the tool's schema. {problem}\nCall it again."
            self._answer(ToolResult(call, (TextPart(said),), is_error=True))

    async def mark_with(self, answer: list[str]) -> str | None:
        """Return the fingerprint of the client's transcript once it holds this answer.

        Return None if the run's checkpoint does not stand for that transcript.
        """
        if not self.in_step or (size := sum(map(len, answer))) > _MAX_KNOWN_ANSWER:
            return None
        whole = (*self.request.messages, AssistantMessage((TextPart("".join(answer)),)))
        return await aside(partial(fingerprint, whole), self.request.size + size)

    def show_calls(self) -> list[ClientCall]:
        ids = list(self.waiting)[: None if self.request.parallel_calls else 1]
        self.shown = {call: self.waiting.pop(call) for call in ids}
        return [call.shown for call in self.shown.values()]

    def resume(self, request: CompletionRequest) -> bool:
        """Give the run this request's results, or return False if only a new run can take it.

        Raises FieldError if a result is missing.
        """
        # Some clients put each result right after its call, so the news may span several rounds.
        start = request.first_mention(self.shown)
        if len(request.messages) - start > _MAX_NEWS:
            return False
        built_in = {name for name, call in self.shown.items() if call.made.builtin}
        results, remarks = _news(request.messages[start:], built_in)
        answered = {result.call for result in results}
        if not remarks and (owed := sorted(self.shown.keys() - answered)):
            raise FieldError("", f"the call {owed[0]} has no result. Send all results together.")
        fits = answered == self.shown.keys() and len(results) == len(answered)
        if not (fits and self._follows(request, start) and self._can_take(request, remarks)):
            return False
        try:
            # Reported: a steer sent ahead of the results takes effect right after them.
            for remark in remarks:
                self.run.follow_up(Steer(text_of(remark.content)))
        except FailureError:
            return False
        # A runtime that cannot steer says so at once. Its next step would be paid for in vain.
        if any(isinstance(e, Steered) and e.outcome == "undelivered" for e in self.unread()):
            return False
        # A checkpoint that came during the pause does not count these results.
        self.meter.observe(self.run.progress.usage, self.request.estimated_tokens)
        self.request, self.unconfirmed_steers = request, len(remarks)
        for result in results:
            call = self.shown.pop(result.call)
            step = self._relays.result(call.made, call.relay, result, request.tools)
            self._pass_on(call.made, call.made.call + _SECOND_CALL, step)
        return True

    def _follows(self, request: CompletionRequest, start: int) -> bool:
        """Whether all before `start` is what the run has had, and then the model's own words."""
        known = len(self.request.messages)
        between = request.messages[known:start]
        return (
            start >= known
            and request.marks[known] == self.request.marks[known]
            and all(map(_is_the_models_own, between))
        )

    def _can_take(self, request: CompletionRequest, remarks: list[UserMessage]) -> bool:
        before = self.request
        # A steer is text, and comes after the results.
        can_steer = tuple(remarks) == request.messages[-1:] and not attachments_of(
            remarks[0].content
        )
        declared = {name: known.tool for name, known in self._relays.tools.items()}
        return (
            (request.model, request.model_params) == (before.model, before.model_params)
            and all(declared.get(name) == t.tool for name, t in request.tools.items())
            and all(call.shown.tool in request.tools.values() for call in self.waiting.values())
            and request.system == before.system
            and request.output_schema == before.output_schema
            and request.web_access == before.web_access
            and request.demanded in ([], self._demanded)
            and (can_steer or not remarks)
        )

    def _answer(self, result: ToolResult) -> None:
        with suppress(FailureError):
            self.run.follow_up(result)
            return
        # The service has withdrawn the call. The next turn will be built from the transcript.
        self.in_step = False
