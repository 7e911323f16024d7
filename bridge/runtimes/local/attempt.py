"""One try at a turn: one stream, and the tasks that live exactly as long as it does.

The pump reads bytes, has the Turn interpret each message, and carries out the effects. Beside it
run the watchdog, whose ticks also send the heartbeats, and a task for each exec that we carry out.
Whichever of them first has a result decides the attempt, and cancels the others.
"""

import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import trio
from attrs import frozen

from bridge.agent import effects, service_files
from bridge.agent.coalescing import Flow, coalesced
from bridge.agent.effects import Send
from bridge.agent.states import Ending, Phase, Stop
from bridge.agent.turn import Turn
from bridge.connect.envelope import protocol_error
from bridge.connect.errors import ServiceError
from bridge.connect.response import Head, ResponsePart, StreamDecoder
from bridge.core.runtime import RunContext
from bridge.core.watchdog import Watchdog
from bridge.model.events import Notice, Steered, Text, Thinking
from bridge.model.failure import Code, Failure, FailureError
from bridge.model.limits import KIB, MIB
from bridge.model.quirks import PROBE_ADVICE
from bridge.model.settings import Settings
from bridge.net.call import Call
from bridge.pb.run_pb2 import AgentServerMessage
from bridge.runtimes.local.open_execs import OpenExecs
from bridge.runtimes.local.uplink import Steering, Uplink
from bridge.store.blobs import Blobs
from bridge.system.threads import aside

# Past this we stop reading requests whose answers the service does not take.
_MAX_UNSENT_BYTES = 80 * MIB
# After this much computing, the other runs get a turn.
_TURN_SECONDS = 0.005
_LARGE_CALL_BYTES = 16 * KIB
# The first byte of a message that holds an exec: its field's number, and the type for bytes.
_EXEC_TAG = AgentServerMessage.EXEC_SERVER_MESSAGE_FIELD_NUMBER << 3 | 2
_SHOWN = Text | Thinking | Notice
_DELTA_OF: dict[type, str] = {Text: "text_delta", Thinking: "thinking_delta"}

_NO_END_STREAM = Notice(
    "no_end_stream", "The turn is complete, but the service did not end its stream cleanly."
)
_NO_TURN_END = Notice(
    "no_turn_end", "The service ended its stream cleanly, but did not say that the turn was over."
)
_EMPTY_TURN = Failure(
    Code.UPSTREAM_ERROR,
    "The service ended the turn with no text, no thinking and no tool call. It is reported to do "
    f"so when the quota is used up: see `caret-bridge quota`. {PROBE_ADVICE}",
)


@frozen
class Completed:
    notices: tuple[Notice, ...] = ()


AttemptResult = Completed | Failure | ServiceError


class Attempt:
    """One stream of a run. It lives for one call of `run`, which its LocalExecution makes."""

    _scope: trio.CancelScope

    def __init__(
        self,
        context: RunContext,
        settings: Settings,
        turn: Turn,
        steering: Steering,
        blobs: Blobs,
        call: Call,
        flow: Flow,
    ) -> None:
        self._backlog = context.backlog
        self._conversation = context.conversation
        self._transcript = context.conversation.transcript
        self._log = context.log
        self._settings = settings
        self._turn = turn
        self._steering = steering
        self._blobs = blobs
        self._call = call
        self._flow = flow
        self._uplink = Uplink(call, turn, settings.heartbeat_interval)
        self._send = self._uplink.send
        self._decoder = StreamDecoder()
        self._watchdog = Watchdog(settings, turn, context.tools.calls, context.backlog.put)
        self._execs = OpenExecs(context, self._uplink)
        self._outcome: AttemptResult | None = None

    async def run(self, request: Send) -> AttemptResult:
        """Play the stream to its result, and close the call. A cancel is told to the service."""
        try:
            self._send(request)
            self._steering.attach(self._uplink)
            async with trio.open_nursery() as tasks:
                self._scope = tasks.cancel_scope
                tasks.start_soon(self._decide_by, self._keep_time)
                await self._decide_by(lambda: self._pump(tasks))
        finally:
            await self._clean_up()
        assert self._outcome is not None
        return self._outcome

    async def _decide_by(self, verdict: Callable[[], Awaitable[AttemptResult]]) -> None:
        outcome: AttemptResult
        try:
            outcome = await verdict()
        except ServiceError as error:
            # Its traceback holds this frame, and so this attempt.
            outcome = error.with_traceback(None)
        except FailureError as error:
            outcome = error.failure
        if self._outcome is None:
            self._outcome = outcome
            self._execs.abandon()
            self._scope.cancel()

    async def _clean_up(self) -> None:
        try:
            self._steering.detach()
            self._execs.abandon()
            for event in self._turn.flush():
                self._output(event)
            service_is_done = isinstance(self._outcome, Completed | ServiceError)
            if not service_is_done and self._turn.phase is not Phase.DRAINING:
                self._send(effects.CANCEL)
        finally:
            outcome = self._outcome
            is_unconfirmed = isinstance(outcome, Completed) and _NO_END_STREAM in outcome.notices
            faulty = isinstance(outcome, Failure) or is_unconfirmed
            await self._call.close(healthy=not faulty)

    def _output(self, event: Text | Thinking | Notice) -> None:
        self._backlog.put(event)
        if isinstance(event, Text):
            self._transcript.said(event.text)
        self._flow.kind = _DELTA_OF.get(type(event), "")

    async def _keep_time(self) -> AttemptResult:
        return await self._watchdog.wait_for_timeout(self._uplink.beat)

    async def _grace(self) -> AttemptResult:
        await self._watchdog.wait_out_grace()
        return self._conclude(Stop.SILENCE)

    async def _pump(self, tasks: trio.Nursery) -> AttemptResult:
        decoder, in_grace = self._decoder, False
        with trio.CancelScope() as linger:
            while not decoder.body_ended:
                self._watchdog.listening = True
                try:
                    parts = await self._call.receive()
                except FailureError as error:
                    return self._conclude(Stop.LINK_LOST, error.failure)
                self._watchdog.listening = False
                await self._digest(parts, tasks)
                if self._turn.is_resting or not decoder.expects_message:
                    self._flow.kind = ""
                self._backlog.note_progress()
                if self._turn.phase is Phase.DRAINING and not in_grace and not decoder.decided:
                    in_grace = True
                    tasks.start_soon(self._decide_by, self._grace)
                if decoder.decided:
                    # Nobody reads results now, and a late one would make a cut turn look whole.
                    self._execs.abandon()
                    # For the trailers after an end-stream message, or the body of an HTTP error.
                    wait = self._settings.end_grace / 4
                    linger.deadline = min(linger.deadline, trio.current_time() + wait)
        return self._conclude(Stop.BODY_ENDED)

    async def _digest(self, parts: Sequence[ResponsePart], tasks: trio.Nursery) -> None:
        backlog, turn, began = self._backlog, self._turn, time.perf_counter()
        for part in parts:
            if isinstance(part, Head):
                self._log.write("info", "response", http_status=part.status)
            payload = None
            for payload in coalesced(self._decoder.feed(part)):
                if time.perf_counter() - began > _TURN_SECONDS:
                    await trio.lowlevel.cancel_shielded_checkpoint()
                    began = time.perf_counter()
                if backlog.full:
                    self._watchdog.host_is_behind = True
                    await backlog.wait_for_room()
                    self._watchdog.host_is_behind = False
                if self._conversation.is_behind:
                    await self._conversation.catch_up()
                arguments = None
                if len(payload) > _LARGE_CALL_BYTES and payload[0] == _EXEC_TAG:
                    arguments = await aside(partial(turn.arguments_in, payload))
                checkpoint = turn.checkpoint
                for effect in turn.receive(payload, arguments):
                    if isinstance(effect, _SHOWN):
                        self._output(effect)
                    else:
                        await self._apply(effect, tasks)
                if turn.checkpoint is not checkpoint:
                    turn.checkpoint_covers = self._transcript.additions
            if payload is None:
                # A message that is still arriving is not the quiet that ends a grace.
                turn.activity += 1

    async def _apply(self, effect: effects.Action, tasks: trio.Nursery) -> None:
        self._log.write("debug", "effect", kind=type(effect).__name__)
        self._flow.kind = ""
        match effect:
            case Send():
                self._send(effect)
            case effects.GetBlob():
                self._send(effect.answer(await self._blobs.get(effect.blob_id)))
            case effects.SetBlob():
                # Reported: a set with no data can refer to a blob that we hold.
                is_held = not effect.data and await self._blobs.get(effect.blob_id) is not None
                problem = None if is_held else await self._blobs.put(effect.blob_id, effect.data)
                self._send(effect.answer(problem))
            case effects.ReadServiceFile():
                for send in service_files.read_answer(
                    effect, await self._blobs.get(effect.blob_id)
                ):
                    self._send(send)
            case effects.WriteServiceFile():
                problem = await self._blobs.put(effect.blob_id, effect.data)
                for send in service_files.write_answer(effect, problem):
                    self._send(send)
            case effects.SteerSettled():
                self._settle_steer(effect)
            case _:
                self._execs.apply(effect, tasks)
        if self._call.unsent > _MAX_UNSENT_BYTES:
            await self._call.wait_until_sent(_MAX_UNSENT_BYTES)

    def _settle_steer(self, steer: effects.SteerSettled) -> None:
        if text := self._steering.settle(steer.steer_id, is_delivered=steer.is_delivered):
            if steer.is_delivered:
                self._transcript.steered(text)
            self._backlog.put(Steered(text, "delivered" if steer.is_delivered else "undelivered"))

    def _conclude(self, stop: Stop, lost: Failure | None = None) -> AttemptResult:
        decoder, turn = self._decoder, self._turn
        decoder.close()
        # A clean end-stream is final, whatever the connection does next.
        stop = Stop.END_STREAM if decoder.ended_cleanly else stop
        # A broken HTTP frame, or a bug of ours, is no mere loss: it fails even an ended turn.
        if lost and stop is Stop.LINK_LOST and not lost.retryable:
            return lost
        for event in turn.flush():
            self._output(event)
        ending = turn.ending(stop)
        if ending is not Ending.LOST and stop is not Stop.SILENCE:
            decoder.check_whole()
        if ending in (Ending.COMPLETED, Ending.COMPLETED_UNCONFIRMED):
            notices = [_NO_END_STREAM] if ending is Ending.COMPLETED_UNCONFIRMED else []
            if turn.phase is not Phase.DRAINING:
                notices.append(_NO_TURN_END)
            if in_thinking := turn.speech.answer_in_thinking:
                notices.append(in_thinking)
                self._transcript.answered_in_thinking(in_thinking.answer)
            return _EMPTY_TURN if turn.speech.is_empty else Completed(tuple(notices))
        if lost and ending is Ending.LOST:
            return lost
        when = {
            Phase.WAITING: "without an answer",
            Phase.PAUSED: "while a tool call was open",
        }.get(turn.phase, "before the turn was over, so the answer is cut off")
        return protocol_error(f"ended its stream {when}").failure
