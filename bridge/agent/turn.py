"""One turn on one stream: the service's messages in, effects out."""

from __future__ import annotations

import codecs
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from google.protobuf.message import DecodeError

from bridge.agent.announced import AnnouncedCalls
from bridge.agent.effects import (
    CallTool,
    Effect,
    GetBlob,
    Perform,
    Send,
    SetBlob,
    SteerAccepted,
)
from bridge.agent.exec_ledger import ExecLedger
from bridge.agent.hosted import show_hosted
from bridge.agent.markup import Output, OutputSorter
from bridge.agent.policy import Policy
from bridge.agent.states import ENDINGS, NEXT_PHASE, Ending, Phase, Step, Stop
from bridge.agent.tools import ToolSet
from bridge.agent.usage import UsageMeter
from bridge.connect.envelope import protocol_error
from bridge.model.content import Content
from bridge.model.events import DELTA_BYTES
from bridge.model.quirks import Quirk
from bridge.pb import context_pb2, conversation_pb2, exec_pb2, run_pb2, updates_pb2

if TYPE_CHECKING:
    from bridge.model.outcomes import Outcome

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class Turn:
    def __init__(
        self,
        tools: ToolSet,
        context: context_pb2.RequestContext,
        quirks: Collection[Quirk] = (),
        policy: Policy | None = None,
    ) -> None:
        self._execs = ExecLedger(tools, context, policy or Policy())
        self._sorter = OutputSorter()
        self._utf8 = {False: _Utf8Decoder("replace"), True: _Utf8Decoder("replace")}
        self._echo_metadata = Quirk.ECHO_KV_METADATA in quirks
        self._text_came_last = False
        self.phase = Phase.WAITING
        self.meter = UsageMeter()
        self.announced = AnnouncedCalls()
        self.checkpoint: conversation_pb2.ConversationState | None = None
        # Counters for the watchdog. Progress moves the turn on; activity is any real message.
        self.progress = 0
        self.activity = 0
        # Whether the host has seen something that a second attempt would repeat.
        self.has_output = False
        # Text, then a KV set, then no progress: what one client takes for the turn's end.
        self.stored_after_text = False

    @property
    def accepted(self) -> bool:
        """The handshake does not count: limits and overflow are reported after it."""
        return self.has_output or self.announced.any_seen or self.meter.is_counting

    def receive(self, payload: bytes) -> Sequence[Effect]:
        try:
            message = run_pb2.AgentServerMessage.FromString(payload)
        except DecodeError:
            raise protocol_error("sent a message that cannot be decoded") from None
        match message.WhichOneof("message"):
            case "interaction_update":
                return self._update(message.interaction_update)
            case "exec_server_message":
                return self._exec(message.exec_server_message)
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
                turn_over = self.phase is Phase.DRAINING
                return self._asked(
                    self._execs.query(message.interaction_query, turn_over=turn_over)
                )
        return ()

    def answer_call(self, exec_id: int, content: Content, *, is_error: bool) -> Sequence[Send]:
        sends = self._execs.answer(exec_id, content, is_error=is_error)
        self._after_settling(sends)
        return sends

    def settle(self, exec_id: int, outcome: Outcome) -> Sequence[Send]:
        sends = self._execs.settle(exec_id, outcome)
        self._after_settling(sends)
        return sends

    def stream_output(self, exec_id: int, text: str, *, is_stderr: bool) -> Sequence[Send]:
        return self._execs.stream_output(exec_id, text, is_stderr=is_stderr)

    def ending(self, stop: Stop) -> Ending:
        return ENDINGS[self.phase][stop]

    def flush(self) -> list[Output]:
        """What was held back in case it began a tag or a character. For any ending."""
        events: list[Output] = []
        for thinking, decoder in self._utf8.items():
            if rest := decoder.decode(b"", final=True):
                events += self._sorter.feed(rest, thinking=thinking)
        return events + self._sorter.flush()

    def _step(self, step: Step) -> None:
        self.phase = NEXT_PHASE[self.phase][step]

    def _advance(self) -> None:
        self.progress += 1
        self.activity += 1
        self.stored_after_text = False

    def _after_settling(self, effects: Sequence[Effect]) -> Sequence[Effect]:
        if self.phase is Phase.PAUSED and not self._execs.any_open:
            self._step(Step.CALLS_SETTLED)
            # The service's silence counts from here, however short the pause was.
            self._advance()
        return effects

    def _update(self, update: updates_pb2.InteractionUpdate) -> Sequence[Effect]:
        match update.WhichOneof("message"):
            case "text_delta":
                return self._delta(update.text_delta.text, thinking=False)
            case "thinking_delta":
                return self._delta(update.thinking_delta.text, thinking=True)
            case None | "heartbeat":
                pass
            case "token_delta":
                if update.token_delta.tokens > 0:
                    self._advance()
                    self.meter.add_streamed(update.token_delta.tokens)
            case "turn_ended":
                self._advance()
                self._step(Step.TURN_ENDED)
                self.meter.read_totals(update.turn_ended)
                return [*self.flush(), *self._execs.withdraw_all()]
            case "user_message_appended":
                self._advance()
                return [SteerAccepted(update.user_message_appended.user_message.message_id)]
            case ("tool_call_started" | "partial_tool_call") as kind:
                self._advance()
                self._text_came_last = False
                self.announced.announce(getattr(update, kind))
                return show_hosted(update.tool_call_started, done=False)
            case "tool_call_completed":
                self._advance()
                self.announced.complete(update.tool_call_completed)
                return show_hosted(update.tool_call_completed, done=True)
            case _:
                self._advance()
        return ()

    def _delta(self, raw: bytes, *, thinking: bool) -> Sequence[Effect]:
        if not raw:
            return ()
        self._advance()
        self._step(Step.OUTPUT)
        self.has_output = True
        self._text_came_last = not thinking
        decode, events = self._utf8[thinking].decode, []
        for start in range(0, len(raw), DELTA_BYTES):
            events += self._sorter.feed(decode(raw[start : start + DELTA_BYTES]), thinking=thinking)
        return events

    def _exec(self, request: exec_pb2.ExecServerMessage) -> Sequence[Effect]:
        effects = self._execs.receive(request, turn_over=self.phase is Phase.DRAINING)
        args = request.mcp_args
        if effects and request.HasField("mcp_args") and not args.smart_mode_approval_only:
            self.announced.make(args.tool_call_id)
        return self._asked(effects)

    def _asked(self, effects: Sequence[Effect]) -> Sequence[Effect]:
        if not effects:
            return ()
        self._advance()
        self._text_came_last = False
        if not isinstance(effects[0], CallTool | Perform):
            return effects
        self._step(Step.CALL_OPENED)
        self.has_output = True
        return [*self._sorter.start_step(), *effects]

    def _kv(self, request: conversation_pb2.KvServerMessage) -> Sequence[Effect]:
        self.activity += 1
        echo = self._echo_metadata and request.HasField("span_context")
        metadata = request.span_context if echo else None
        match request.WhichOneof("message"):
            case "get_blob_args":
                return [GetBlob(request.id, request.get_blob_args.blob_id, metadata)]
            case "set_blob_args":
                self.stored_after_text = self._text_came_last
                args = request.set_blob_args
                return [SetBlob(request.id, args.blob_id, args.blob_data, metadata)]
        return [Send.of(kv_client_message={"id": request.id})]
