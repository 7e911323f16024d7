"""One try at a turn: one stream, and the tasks that live exactly as long as it does."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import assert_never

import trio
from attrs import frozen

from bridge.agent import effects
from bridge.agent.effects import Effect, Send
from bridge.agent.states import Ending, Phase, Stop
from bridge.agent.turn import Turn
from bridge.connect.envelope import protocol_error
from bridge.connect.errors import ServiceError
from bridge.connect.response import Head, ResponsePart, StreamDecoder
from bridge.model.content import ImageFile
from bridge.model.events import Notice, Text, Thinking
from bridge.model.failure import Failure, FailureError
from bridge.model.limits import KIB, MIB
from bridge.model.log import Log
from bridge.model.quirks import Quirk
from bridge.model.requests import ToolResult
from bridge.model.settings import Settings
from bridge.runtime.backlog import Backlog
from bridge.runtime.calls import OpenCall, OpenCalls
from bridge.runtime.images import load_result_images
from bridge.runtime.steering import Steering
from bridge.runtime.transcript import Transcript
from bridge.runtime.watchdog import Watchdog
from bridge.store.blobs import Blobs
from bridge.transport.call import Call

# Reported: an exec that gets no heartbeat can hang the turn.
_EXEC_HEARTBEAT_SECONDS = 3
# For the trailers after an end-stream message, or the body of an HTTP error.
_LINGER_SECONDS = 0.25
# Past this we stop reading requests whose answers the service does not take.
_MAX_UNSENT_BYTES = 80 * MIB
_HEARTBEATS_WAIT_BYTES = 16 * KIB

_NO_END_STREAM = Notice(
    "no_end_stream", "The turn is complete, but the service did not end its stream cleanly."
)


@frozen
class Completed:
    notice: Notice | None = None


Outcome = Completed | Failure | ServiceError


@frozen
class RunPorts:
    """What an attempt uses of its run. All of it outlives the attempt."""

    settings: Settings
    backlog: Backlog
    calls: OpenCalls
    steering: Steering
    transcript: Transcript
    log: Log


class Attempt:
    def __init__(self, ports: RunPorts, turn: Turn, blobs: Blobs, call: Call) -> None:
        self._ports = ports
        self._turn = turn
        self._blobs = blobs
        self._call = call
        self._decoder = StreamDecoder()
        self._watchdog = Watchdog(ports.settings, turn, ports.calls, ports.backlog.put)
        self._open_calls: dict[int, OpenCall] = {}
        self._scope = trio.CancelScope()
        self._outcome: Outcome | None = None

    async def run(self, request: Send) -> Outcome:
        """Closes the call on every path. If cancelled, it tells the service first."""
        settings = self._ports.settings
        try:
            self._send(request)
            self._ports.steering.attach(self._send)
            with self._scope:
                async with trio.open_nursery() as tasks:
                    tasks.start_soon(self._decide_by, self._watchdog.wait_for_timeout)
                    tasks.start_soon(self._beat)
                    if Quirk.END_AFTER_KV in settings.quirk:
                        tasks.start_soon(self._decide_by, self._quiet_end)
                    await self._decide_by(lambda: self._pump(tasks))
        finally:
            await self._clean_up()
        assert self._outcome is not None
        return self._outcome

    async def _decide_by(self, verdict: Callable[[], Awaitable[Outcome]]) -> None:
        outcome: Outcome
        try:
            outcome = await verdict()
        except ServiceError as error:
            outcome = error
        except FailureError as error:
            outcome = error.failure
        if self._outcome is None:
            self._outcome = outcome
            self._ports.calls.abandon()
            self._scope.cancel()

    async def _clean_up(self) -> None:
        try:
            self._ports.steering.detach()
            self._ports.calls.abandon()
            for event in self._turn.flush():
                self._output(event)
            service_is_done = isinstance(self._outcome, Completed | ServiceError)
            if not service_is_done and self._turn.phase is not Phase.DRAINING:
                self._send(effects.CANCEL)
        finally:
            faulty = isinstance(self._outcome, Failure) or self._outcome == Completed(
                _NO_END_STREAM
            )
            await self._call.close(healthy=not faulty)

    def _output(self, event: Text | Thinking | Notice) -> None:
        self._ports.backlog.put(event)
        if isinstance(event, Text):
            self._ports.transcript.said(event.text)

    def _send(self, send: Send) -> None:
        self._call.send(send.message)

    def _send_heartbeat(self, heartbeat: Send) -> None:
        # Behind an upload it would say nothing new, and they would pile up.
        if self._call.unsent < _HEARTBEATS_WAIT_BYTES:
            self._send(heartbeat)

    async def _beat(self) -> None:
        while True:
            await trio.sleep(self._ports.settings.heartbeat_interval)
            self._send_heartbeat(effects.HEARTBEAT)

    async def _quiet_end(self) -> Outcome:
        await self._watchdog.wait_for_quiet_after_kv()
        return Completed(Notice("quiet_end", "The turn was taken as complete after a quiet time."))

    async def _grace(self) -> Outcome:
        await self._watchdog.wait_out_grace()
        return self._conclude(Stop.SILENCE)

    async def _pump(self, tasks: trio.Nursery) -> Outcome:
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
                if self._turn.phase is Phase.DRAINING and not in_grace and not decoder.decided:
                    in_grace = True
                    tasks.start_soon(self._decide_by, self._grace)
                if decoder.decided:
                    wait = min(_LINGER_SECONDS, self._ports.settings.end_grace)
                    linger.deadline = min(linger.deadline, trio.current_time() + wait)
        return self._conclude(Stop.BODY_ENDED)

    async def _digest(self, parts: Sequence[ResponsePart], tasks: trio.Nursery) -> None:
        backlog, turn = self._ports.backlog, self._turn
        for part in parts:
            if isinstance(part, Head):
                self._ports.log.write("info", "response", http_status=part.status)
            for payload in self._decoder.feed(part):
                if backlog.full:
                    self._watchdog.host_is_behind = True
                    await backlog.wait_for_room()
                    self._watchdog.host_is_behind = False
                for effect in turn.receive(payload):
                    if isinstance(effect, Text | Thinking | Notice):
                        self._output(effect)
                    else:
                        await self._apply(effect, tasks)

    async def _apply(self, effect: Effect, tasks: trio.Nursery) -> None:
        self._ports.log.write("debug", "effect", kind=type(effect).__name__)
        match effect:
            case Text() | Thinking() | Notice():
                self._output(effect)
            case Send():
                self._send(effect)
            case effects.GetBlob():
                self._send(effect.answer(await self._blobs.get(effect.blob_id)))
            case effects.SetBlob():
                self._send(effect.answer(await self._blobs.put(effect.blob_id, effect.data)))
            case effects.CallTool():
                self._ports.log.write("info", "tool_call")
                on_result = partial(self._take_result, effect.exec_id, tasks)
                call = self._ports.calls.open(effect.name, effect.arguments, on_result)
                self._open_calls[effect.exec_id] = call
                tasks.start_soon(self._keep_exec_alive, effect.exec_id, call)
            case effects.Withdraw():
                self._ports.calls.withdraw(self._open_calls.pop(effect.exec_id))
            case effects.SteerAccepted():
                self._ports.steering.confirm(effect.message_id)
            case _:
                assert_never(effect)
        if self._call.unsent > _MAX_UNSENT_BYTES:
            await self._call.wait_until_sent(_MAX_UNSENT_BYTES)

    async def _keep_exec_alive(self, exec_id: int, call: OpenCall) -> None:
        interval = min(_EXEC_HEARTBEAT_SECONDS, self._ports.settings.heartbeat_interval)
        while True:
            with trio.move_on_after(interval):
                await call.settled.wait()
            if call.settled.is_set():
                return
            self._send_heartbeat(effects.exec_heartbeat(exec_id))

    def _take_result(self, exec_id: int, tasks: trio.Nursery, result: ToolResult) -> None:
        # At once where possible, so that results reach the service in the host's order.
        if any(isinstance(part, ImageFile) for part in result.content):
            tasks.start_soon(self._load_and_relay, exec_id, result)
        else:
            self._relay(exec_id, result)

    async def _load_and_relay(self, exec_id: int, result: ToolResult) -> None:
        self._relay(exec_id, await load_result_images(result, self._ports.backlog.put))

    def _relay(self, exec_id: int, result: ToolResult) -> None:
        # It may have been withdrawn meanwhile, and its exec's id put to new use.
        if exec_id not in self._open_calls or self._open_calls[exec_id].id != result.call:
            return
        del self._open_calls[exec_id]
        self._ports.log.write("info", "tool_result")
        self._ports.transcript.answered(result.call, result.content, is_error=result.is_error)
        for send in self._turn.answer_call(exec_id, result.content, is_error=result.is_error):
            self._send(send)

    def _conclude(self, stop: Stop, lost: Failure | None = None) -> Outcome:
        decoder, turn = self._decoder, self._turn
        decoder.close()
        # A clean end-stream is final, whatever the connection does next.
        stop = Stop.END_STREAM if decoder.ended_cleanly else stop
        ending = turn.ending(stop)
        if ending is not Ending.LOST and stop is not Stop.SILENCE:
            decoder.check_whole()
        if ending is Ending.COMPLETED:
            return Completed()
        if ending is Ending.COMPLETED_UNCONFIRMED:
            return Completed(_NO_END_STREAM)
        if lost and ending is Ending.LOST:
            return lost
        when = {
            Phase.WAITING: "without an answer",
            Phase.PAUSED: "while a tool call was open",
        }.get(turn.phase, "before the turn was over, so the answer is cut off")
        return protocol_error(f"ended its stream {when}").failure
