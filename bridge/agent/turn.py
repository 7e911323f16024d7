"""One turn on one stream: the service's messages in, effects out.

`receive` decodes a message and returns what the Attempt must do about it. Deltas go through the
Speech, and execs and queries through the ExecLedger. Both move `phase` along the table in
states.py, which decides what the end of the stream means. A step is the output of one model call: a
tool call ends it, and the call's result starts the next.
"""

from __future__ import annotations

import codecs
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

from google.protobuf.message import DecodeError

from bridge.agent.announced import AnnouncedCalls, show_hosted
from bridge.agent.effects import (
    CallTool,
    Effect,
    GetBlob,
    Perform,
    ReadServiceFile,
    Send,
    SetBlob,
    SteerSettled,
    WriteServiceFile,
)
from bridge.agent.exec_ledger import ExecLedger
from bridge.agent.states import ENDINGS, NEXT_PHASE, Ending, Phase, Stop, Trigger
from bridge.agent.tool_filter import offers
from bridge.agent.tools import ToolSet
from bridge.agent.usage import UsageMeter
from bridge.connect.envelope import protocol_error
from bridge.model.content import Content, JsonObject
from bridge.model.events import Notice, Text
from bridge.model.markup import Output
from bridge.model.policy import Policy
from bridge.model.quirks import Quirk, Quirks
from bridge.model.speech import SUMMARISING, Speech
from bridge.pb import context_pb2, conversation_pb2, exec_pb2, queries_pb2, run_pb2, updates_pb2

if TYPE_CHECKING:
    from bridge.model.outcomes import ToolOutcome

_E = TypeVar("_E", bound=Effect)
_Utf8Decoder = codecs.getincrementaldecoder("utf-8")

# Execs by which the service informs itself. Every other kind is a tool call of the model's.
_BOOKKEEPING = {
    "request_context_args",
    "mcp_state_exec_args",
    "execute_hook_args",
    "smart_mode_classifier_args",
    "shell_allowlist_precheck_args",
    "mcp_allowlist_precheck_args",
    "web_fetch_allowlist_precheck_args",
}
# The service runs these once they are approved, and their display update counts the call.
_HOSTED_QUERIES = {"web_search", "exa_search", "web_fetch", "exa_fetch", "generate_image"}
_SPILLED = Notice(
    "result_in_file",
    "The service moved a long tool result to a file, and the run shows the model no tool to read "
    f"it with. Return less, allow the read tools, or use --quirk {Quirk.NO_TOOL_FILTER}.",
)


def _parse(payload: bytes) -> run_pb2.AgentServerMessage:
    try:
        return run_pb2.AgentServerMessage.FromString(payload)
    except DecodeError:
        raise protocol_error("sent a message that cannot be decoded") from None


class Turn:
    """The protocol state of one attempt, which owns it. It does no I/O."""

    def __init__(
        self,
        tools: ToolSet,
        context: context_pb2.RequestContext,
        quirks: Quirks,
        policy: Policy,
        model: str,
    ) -> None:
        self._execs = ExecLedger(tools, context, policy)
        self.speech = Speech(model)
        self._utf8 = {False: _Utf8Decoder("replace"), True: _Utf8Decoder("replace")}
        self._echo_metadata = Quirk.ECHO_KV_METADATA in quirks
        self._omits_shell_start = Quirk.NO_SHELL_START in quirks
        self.phase = Phase.WAITING
        self.meter = UsageMeter()
        self.announced = AnnouncedCalls()
        self.checkpoint: conversation_pb2.ConversationState | None = None
        # How many additions the transcript had when the checkpoint came. The Attempt sets it.
        self.checkpoint_covers = 0
        # Counters for the watchdog. Progress moves the turn on; activity is any real message.
        self.progress = 0
        self.activity = 0
        # Whether the host has seen something that a second attempt would repeat.
        self.has_output = False
        self._shows_read = offers(policy, "read")

    @property
    def is_resting(self) -> bool:
        return self.phase in (Phase.PAUSED, Phase.DRAINING)

    @property
    def accepted(self) -> bool:
        """Whether the model is at work. Limits and overflow are reported after the handshake."""
        return self.has_output or self.announced.any_seen or self.meter.is_counting

    def arguments_in(self, payload: bytes) -> JsonObject | None:
        """Decode a tool call's arguments. That is slow and changes nothing: a thread may do it."""
        return self._execs.arguments_of(_parse(payload).exec_server_message)

    def receive(self, payload: bytes, arguments: JsonObject | None = None) -> Sequence[Effect]:
        """Return a message's effects. `arguments` are from `arguments_in`, if that was called."""
        message = _parse(payload)
        match message.WhichOneof("message"):
            case "interaction_update":
                return self._update(message.interaction_update)
            case "exec_server_message":
                return self._exec(message.exec_server_message, arguments)
            case "kv_server_message":
                return self._kv(message.kv_server_message)
            case "conversation_checkpoint_update":
                self.activity += 1
                self.checkpoint = message.conversation_checkpoint_update
                self.meter.read_checkpoint(self.checkpoint)
            case "exec_server_control_message":
                control = message.exec_server_control_message
                if control.HasField("abort"):
                    return self._after_settling(self._execs.withdraw(control.abort.id))
            case "interaction_query":
                return self._query(message.interaction_query)
        return ()

    def answer_call(self, exec_id: int, content: Content, *, is_error: bool) -> Sequence[Send]:
        return self._after_settling(self._execs.answer(exec_id, content, is_error=is_error))

    def settle(self, exec_id: int, outcome: ToolOutcome) -> Sequence[Send]:
        return self._after_settling(self._execs.settle(exec_id, outcome))

    def stream_output(self, exec_id: int, text: str, *, is_stderr: bool) -> Sequence[Send]:
        return self._execs.stream_output(exec_id, text, is_stderr=is_stderr)

    def omits(self, send: Send) -> bool:
        """Whether a quirk keeps this message from the service."""
        if not self._omits_shell_start:
            return False
        message = run_pb2.AgentClientMessage.FromString(send.message)
        return message.exec_client_message.shell_stream.HasField("start")

    def ending(self, stop: Stop) -> Ending:
        return ENDINGS[self.phase][stop]

    def flush(self) -> list[Output]:
        """Return what was held back in case it began a tag or a character. Call it at any end."""
        events: list[Output] = []
        for thinking, decoder in self._utf8.items():
            if rest := decoder.decode(b"", final=True):
                events += self.speech.feed(rest, thinking=thinking)
        return self._noted(events + self.speech.flush())

    def _noted(self, events: list[Output]) -> list[Output]:
        # Only new text counts: what came before a call was announced is no answer.
        if self.phase is Phase.WAITING and any(
            isinstance(event, Text) and not event.text.isspace() for event in events
        ):
            self._move(Trigger.TEXT)
        return events

    def _move(self, trigger: Trigger) -> None:
        self.phase = NEXT_PHASE[self.phase][trigger]

    def _advance(self) -> None:
        self.progress += 1
        self.activity += 1

    def _after_settling(self, effects: list[_E]) -> list[_E]:
        if self.phase is Phase.PAUSED and not self._execs.any_open:
            self._move(Trigger.CALLS_SETTLED)
            self.speech.forget()
            if not self.announced.outstanding:
                self.announced.end_step()
            # The service's silence counts from here, however short the pause was.
            self._advance()
        return effects

    def _update(self, update: updates_pb2.InteractionUpdate) -> Sequence[Effect]:
        match kind := update.WhichOneof("message"):
            case "text_delta":
                return self._delta(update.text_delta.text, thinking=False)
            case "thinking_delta":
                return self._delta(update.thinking_delta.text, thinking=True)
            case None | "heartbeat":
                return ()
            case "token_delta" if update.token_delta.tokens <= 0:
                return ()
        self._advance()
        match kind:
            case "token_delta":
                self.meter.add_streamed(update.token_delta.tokens)
            case "turn_ended":
                self._move(Trigger.TURN_ENDED)
                self.meter.read_totals(update.turn_ended)
                return [*self.flush(), *self._execs.withdraw_all()]
            case "summary_started":
                self._move(Trigger.TOOL_USED)
                return [SUMMARISING]
            case "user_message_appended" | "context_injection_state":
                return _steers_settled(update)
            case "tool_requests_listed":
                self.announced.take_count(update.tool_requests_listed.call_count)
                if self.announced.outstanding:
                    self._move(Trigger.TOOL_USED)
            case "tool_call_started" | "partial_tool_call" | "tool_call_completed":
                return self._display(kind, getattr(update, kind))
        return ()

    def _display(self, kind: str, shown: updates_pb2.ToolCallUpdate) -> Sequence[Effect]:
        if kind == "tool_call_completed":
            self.announced.complete(shown)
            return show_hosted(shown, done=True)
        self.announced.announce(shown)
        # A stream that ends here has not given its answer, whether or not an exec would follow.
        self._move(Trigger.TOOL_USED)
        if kind == "tool_call_started" and (hosted := show_hosted(shown, done=False)):
            self.announced.count_call()
            return [*self._use_tool(), *hosted]
        return ()

    def _delta(self, raw: bytes, *, thinking: bool) -> Sequence[Effect]:
        if not raw:
            return ()
        self._advance()
        self.has_output = True
        speech = self.speech
        if speech.has_used_tool and speech.is_silent and self.phase is Phase.WAITING:
            self.announced.end_step()
        return self._noted(speech.feed(self._utf8[thinking].decode(raw), thinking=thinking))

    def _exec(
        self, request: exec_pb2.ExecServerMessage, arguments: JsonObject | None
    ) -> Sequence[Effect]:
        turn_over = self.phase is Phase.DRAINING
        effects = self._execs.receive(request, turn_over=turn_over, arguments=arguments)
        if not effects:
            return ()
        self._advance()
        is_text_file = isinstance(effects[0], WriteServiceFile) and request.write_args.file_text
        if is_text_file and not self._shows_read:
            return [*effects, _SPILLED]
        if (
            request.WhichOneof("message") in _BOOKKEEPING
            or request.mcp_args.smart_mode_approval_only
            or isinstance(effects[0], ReadServiceFile | WriteServiceFile)
        ):
            return effects
        if request.HasField("mcp_args"):
            self.announced.make(request.mcp_args.tool_call_id)
        self.announced.count_call()
        return self._called(effects)

    def _query(self, query: queries_pb2.InteractionQuery) -> Sequence[Effect]:
        effects = self._execs.query(query, turn_over=self.phase is Phase.DRAINING)
        if not effects:
            return ()
        self._advance()
        if query.WhichOneof("query") not in _HOSTED_QUERIES:
            self.announced.count_call()
        return self._called(effects)

    def _called(self, effects: Sequence[Effect]) -> Sequence[Effect]:
        held = self._use_tool()
        if isinstance(effects[0], CallTool | Perform):
            self._move(Trigger.CALL_OPENED)
            self.has_output = True
        return [*held, *effects]

    def _use_tool(self) -> list[Output]:
        """End the model's step at a tool call, and return the output that was held back."""
        if self.phase is Phase.DRAINING:
            return []
        held = self.speech.use_tool()
        self._move(Trigger.TOOL_USED)
        return held

    def _kv(self, request: conversation_pb2.KvServerMessage) -> Sequence[Effect]:
        self.activity += 1
        echo = self._echo_metadata and request.HasField("span_context")
        metadata = request.span_context if echo else None
        match request.WhichOneof("message"):
            case "get_blob_args":
                return [GetBlob(request.id, request.get_blob_args.blob_id, metadata)]
            case "set_blob_args":
                args = request.set_blob_args
                return [SetBlob(request.id, args.blob_id, args.blob_data, metadata)]
        return [Send.of(kv_client_message={"id": request.id})]


def _steers_settled(update: updates_pb2.InteractionUpdate) -> list[SteerSettled]:
    if update.HasField("user_message_appended"):
        return [SteerSettled(update.user_message_appended.user_message.message_id, True)]
    injection = update.context_injection_state
    state = injection.state.WhichOneof("state")
    if state in (None, "queued"):
        return []
    return [SteerSettled(injection.injection_id, state == "delivered")]
