"""The routes of a run: Run over HTTP/2, and RunSSE with BidiAppend.

Each run gets a Runner, with two tasks. The route's reader hands it the client's messages, of which
the first chooses the scenario. The other task plays that scenario's steps. If either finds a broken
rule, the script is cancelled between two envelopes, and the client gets a Connect error. The run is
over when the reader returns, which is when the stream has closed.
"""

import contextlib
import re
from collections.abc import Awaitable, Callable, Iterator

import attrs
import trio
from cachetools import FIFOCache
from google.protobuf.message import DecodeError

from bridge.pb.http1_pb2 import BidiAppendRequest, BidiRequestId
from bridge.pb.run_pb2 import AgentClientMessage, RunRequest
from bridge.testing import memory, opening, wire
from bridge.testing.account_routes import SMALL_BODY, UNAUTHENTICATED, AuthRoutes, Routes, bearer
from bridge.testing.call import RunCall
from bridge.testing.http.exchange import Changes, Exchange, GoneError
from bridge.testing.options import Service
from bridge.testing.report import (
    KEPT_ENTRIES,
    Ledger,
    Referee,
    RefusalError,
    RunRecord,
    clip,
    public_headers,
)
from bridge.testing.request import check_call_headers, is_resume, read_request
from bridge.testing.scenario import Director, named_scenario
from bridge.testing.steps import ScenarioStep, play_steps
from bridge.testing.steps.faults import Hang, Headers, Http
from bridge.testing.steps.output import End, Finish

# Some clients cancel with a half-close and then a reset, which is not a breach.
_HALF_CLOSE_GRACE = 0.5
# An append may overtake its RunSSE, which travels on another connection.
_OVERTAKING_SECONDS = 2
_MAX_EARLY_APPENDS = 64
# How long the first append's answer is kept back, in case the script has a status for it.
_VERDICT_SECONDS = 0.25


class Runner:
    """Plays one run, and records how it ended. Its route owns it until the stream closes."""

    def __init__(self, exchange: Exchange, ledger: Ledger, director: Director) -> None:
        record = RunRecord(
            number=ledger.opened("runs"),
            connection=exchange.link.number,
            transport=exchange.version,
            request_id=exchange.headers.get("x-request-id", ""),
            headers=clip(public_headers(exchange.headers)),
        )
        ledger.runs.append(record)
        referee = Referee(ledger, director.scenario.service, record.number)
        self.call = RunCall(exchange, record, referee)
        self._ledger = ledger
        self._director = director
        self._steps: tuple[ScenarioStep, ...] | None = None
        # The Connect error to end with. The exception would tie us to its traceback in a cycle.
        self._refusal: dict[str, str] | None = None

    def preempt(self, steps: tuple[ScenarioStep, ...]) -> None:
        """Play these steps, the first of them without waiting for the run request."""
        if self._steps is None:
            self._steps = steps

    @property
    def preempted(self) -> bool:
        return self._steps is not None

    async def run(self, read_client: Callable[[], Awaitable[None]]) -> None:
        call = self.call
        try:
            with self.judging():
                check_call_headers(call.exchange.headers, wire.STREAM_TYPE, call.referee)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._respond)
                with contextlib.suppress(GoneError):
                    await read_client()
                nursery.cancel_scope.cancel()
        finally:
            self._record_end()

    @contextlib.contextmanager
    def judging(self) -> Iterator[None]:
        """Turn a broken rule inside the block into the run's refusal."""
        try:
            yield
        except wire.WireError as error:
            self._refuse(self.call.referee.fatal("envelope", str(error)))
        except RefusalError as refusal:
            self._refuse(refusal)

    def _refuse(self, refusal: RefusalError) -> None:
        self._refusal = self._refusal or {"code": refusal.code, "message": str(refusal)}
        self.call.changes.announce()

    @property
    def refused(self) -> bool:
        return self._refusal is not None

    def deliver(self, payload: bytes) -> None:
        if self.refused:
            return
        with self.judging():
            try:
                message = AgentClientMessage.FromString(payload)
            except DecodeError:
                raise wire.WireError("a message is not an AgentClientMessage") from None
            if self.call.record.scenario is not None:
                self.call.inbox.receive(message)
            elif message.HasField("run_request"):
                self._begin(message.run_request)
            else:
                raise self.call.referee.fatal("first_message", "run_request must come first")
        if self.call.record.cancel_actions:
            self.call.note_end("cancelled")
        self.call.changes.announce()

    def _begin(self, run: RunRequest) -> None:
        call, record = self.call, self.call.record
        prompt = None if is_resume(run) else run.action.user_message_action.user_message.text
        scenario = self._director.choose(prompt, run.conversation_id)
        record.scenario = scenario.name
        if scenario.run.get("runtime") == "sdk":
            problem = f'fake backend: the scenario "{scenario.name}" needs --runtime sdk'
            raise RefusalError("invalid_argument", problem)
        if scenario.service != Service():
            call.referee.service = scenario.service
        call.inbox.request = request = read_request(run, record, call.referee)
        record.from_checkpoint = memory.is_our_checkpoint(request.state)
        self._director.begin(call)
        if record.root_count > call.service.max_roots and not record.from_checkpoint:
            counts = f"{record.root_count} roots, of {call.service.max_roots}"
            call.referee.breach("replay_limit", f"the replay is too large: {counts}")
        if request.state.pending_tool_calls and request.message:
            call.referee.breach("pending_calls", "a new turn starts from a state with open calls")
        opening.check_account(
            call, self._director.scenario.config, self._director.scenario.catalogue
        )
        memory.note_prepended(call)
        if request.message:
            memory.note_user(call, request.message)
        if self._steps is None:
            own = scenario.steps
            self._steps = named_scenario("default").steps or () if own is None else own

    async def half_closed(self) -> None:
        call, record = self.call, self.call.record
        if not (record.ended or record.turn_ended):
            await call.exchange.pause(_HALF_CLOSE_GRACE)
        if not (record.ended or record.turn_ended):
            with self.judging():
                call.referee.breach("half_close", "the request was ended while the turn was open")
        await call.exchange.wait_closed()

    async def _respond(self) -> None:
        call = self.call
        try:
            async with trio.open_nursery() as call.background:
                call.background.start_soon(self._play)
                await call.changes.until(lambda: self._refusal)
                # With the lock in hand, no envelope is cut short.
                async with call.sending:
                    call.background.cancel_scope.cancel()
            if self._refusal:
                await self._tell(self._refusal)
        except* GoneError:
            # The reader learns of it too, once it has handled what came before.
            pass

    async def _tell(self, error: dict[str, str]) -> None:
        call = self.call
        if not call.exchange.headers.get("content-type", "").startswith(wire.CONNECT_TYPES):
            # As the Connect protocol asks: such a client would take a 200 for success.
            await play_steps([Http(415, body=error)], call)
        elif not (call.over or call.sent_end_stream):
            await call.end_stream({"error": error})
        await call.close()

    async def _play(self) -> None:
        call = self.call
        await call.changes.until(lambda: self._steps is not None and not self.refused)
        with self.judging():
            try:
                steps = self._steps or ()
                is_gzip = call.exchange.headers.get("connect-content-encoding") == "gzip"
                if is_gzip and call.service.gzip_requests == "stall":
                    await opening.stall(call, "the request is compressed")
                await play_steps(steps[:1], call)
                # Only the first step of a preempting script does without the request.
                await call.changes.until(lambda: call.over or call.record.scenario is not None)
                await play_steps(steps[1:], call)
                if call.sent_end_stream:
                    await call.close()
                await play_steps([End() if call.record.turn_ended else Finish()], call)
            finally:
                if call.record.turn_ended:
                    self._director.turn_ended(call)
            call.background.cancel_scope.cancel()

    def _record_end(self) -> None:
        call, record = self.call, self.call.record
        record.reset_code = call.exchange.reset_code
        if record.reset_code is not None:
            record.closed = "reset"
        elif record.ended in ("reset", "goaway", "drop"):
            record.closed = "server"
        else:
            record.closed = "disconnect" if call.exchange.gone else "end"
        # An append can still be on its way when RunSSE ends, so only Run is judged.
        if record.ended == "end" and call.exchange.path.endswith("/Run"):
            with contextlib.suppress(RefusalError):
                call.inbox.judge_closes()
        call.stop("abandoned")
        self._ledger.closed("runs")


@attrs.define
class _Uplink:
    """Puts a run's appends in order: the sequence number sets it, not the arrival."""

    runner: Runner
    next_number: int = 0
    early: dict[int, bytes] = attrs.Factory(dict)

    def add(self, number: int, payload: bytes) -> None:
        referee = self.runner.call.referee
        if number < self.next_number or number in self.early:
            raise referee.fatal("append", f"append_seqno {number} was used before")
        if len(self.early) >= _MAX_EARLY_APPENDS:
            raise referee.fatal("append", f"append_seqno {self.next_number} never came")
        self.early[number] = payload
        while self.next_number in self.early:
            self.runner.deliver(self.early.pop(self.next_number))
            self.next_number += 1


class AgentRoutes:
    """The routes that start runs, and the open runs' uplinks. FakeBackend owns it."""

    def __init__(self, director: Director, ledger: Ledger, auth: AuthRoutes) -> None:
        self._director = director
        self._ledger = ledger
        self._auth = auth
        self._referee = Referee(ledger, director.scenario.service)
        self._uplinks: dict[str, _Uplink] = {}
        self._finished: FIFOCache[str, None] = FIFOCache(KEPT_ENTRIES)
        self._changes = Changes()
        self.on_run: Callable[[RunCall], None] | None = None

    def routes(self) -> Routes:
        handlers = {
            "agent.v1.AgentService/Run": self._run,
            "agent.v1.AgentService/RunSSE": self._run_sse,
            "aiserver.v1.BidiService/BidiAppend": self._append,
        }
        hosts = ("", "/first", "/second")
        return {
            ("POST", f"{host}/{path}"): each for host in hosts for path, each in handlers.items()
        }

    def _new_runner(self, exchange: Exchange) -> Runner:
        runner = Runner(exchange, self._ledger, self._director)
        if self.on_run:
            self.on_run(runner.call)
        if not self._auth.admits(exchange):
            runner.preempt((Http(401, body=UNAUTHENTICATED),))
        return runner

    async def _run(self, exchange: Exchange) -> None:
        if exchange.version != "h2":
            # What the service's load balancer is reported to answer.
            await exchange.reply(464, {}, b"")
            return
        runner = self._new_runner(exchange)
        reader = wire.EnvelopeReader(exchange.headers.get("connect-content-encoding") == "gzip")

        async def read_client() -> None:
            while data := await exchange.receive():
                with runner.judging():
                    for payload in () if runner.refused else reader.feed(data):
                        runner.deliver(payload)
            await runner.half_closed()

        await runner.run(read_client)

    async def _run_sse(self, exchange: Exchange) -> None:
        body = await exchange.body(SMALL_BODY)
        runner = self._new_runner(exchange)
        call, request_id = runner.call, runner.call.record.request_id
        with runner.judging():
            if _named_request(body) != request_id or request_id in self._uplinks:
                message = "RunSSE takes one envelope that holds its own, new, x-request-id"
                raise call.referee.fatal("append", message)
        # A client may wait for the headers before it sends the prompt, so a script that starts
        # by changing or withholding them cannot wait for the prompt in turn.
        steps = self._director.scenario.steps or ()
        if steps and isinstance(steps[0], Http | Hang | Headers):
            runner.preempt(steps)
        if not (runner.preempted or self._director.scenario.connections.hold_sse_head):
            # If the client has left already, the runner is still the one to record that.
            with contextlib.suppress(GoneError):
                call.respond()
        uplink = self._uplinks.setdefault(request_id, _Uplink(runner))
        self._changes.announce()
        try:
            await runner.run(exchange.wait_closed)
        finally:
            if uplink.runner is runner:
                del self._uplinks[request_id]
                self._finished[request_id] = None

    async def _append(self, exchange: Exchange) -> None:
        self._ledger.total["appends"] += 1
        request_id = exchange.headers.get("x-request-id", "")
        check_call_headers(exchange.headers, wire.UNARY_TYPE, self._referee)
        if not bearer(exchange):
            self._referee.fatal("headers", "an append carries the token too")
            await exchange.reply_json(401, UNAUTHENTICATED)
            return
        with trio.move_on_after(_OVERTAKING_SECONDS):
            await self._changes.until(
                lambda: request_id in self._uplinks or request_id in self._finished
            )
        uplink = self._uplinks.get(request_id)
        body = await exchange.body(2 * wire.MAX_CLIENT_MESSAGE)
        if uplink:
            await self._take(uplink, exchange, body)
        elif request_id not in self._finished:
            raise self._referee.fatal("append", "no RunSSE has this append's x-request-id")
        if exchange.status is None:
            await exchange.reply(200, {"content-type": wire.UNARY_TYPE}, b"")

    async def _take(self, uplink: _Uplink, exchange: Exchange, body: bytes) -> None:
        runner, call = uplink.runner, uplink.runner.call
        await call.exchange.wait_for_credit()
        with runner.judging():
            try:
                append = BidiAppendRequest.FromString(body)
            except DecodeError:
                raise call.referee.fatal("append", "the body is no BidiAppendRequest") from None
            if append.request_id.request_id != call.record.request_id:
                raise call.referee.fatal("append", "request_id differs from x-request-id")
            if len(append.data) % 2 or re.search("[^0-9a-f]", append.data):
                raise call.referee.fatal("append", "data must be lower-case hex")
            if append.append_seqno == 0:
                call.first_append = exchange
            uplink.add(append.append_seqno, bytes.fromhex(append.data))
        if call.first_append is exchange:
            with trio.move_on_after(_VERDICT_SECONDS):
                await call.changes.until(lambda: call.accepted)
            call.first_append = None
            if exchange.status is not None:
                await exchange.wait_closed()


def _named_request(body: bytes) -> str | None:
    with contextlib.suppress(DecodeError):
        match list(wire.EnvelopeReader().feed(body)):
            case [payload]:
                return BidiRequestId.FromString(payload).request_id
    return None
