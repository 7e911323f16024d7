"""One run in progress: what steps act on."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import attrs
import trio

from bridge.pb.run_pb2 import AgentServerMessage
from bridge.pb.updates_pb2 import InteractionUpdate
from bridge.testing import wire
from bridge.testing.http.exchange import Changes, Exchange
from bridge.testing.inbox import Inbox
from bridge.testing.options import Service
from bridge.testing.report import Referee, RunRecord
from bridge.testing.request import Request


@attrs.define
class ModelTurn:
    """What the fake model knows in one run: the messages of the state's blobs, and the new ones."""

    earlier: list[dict[str, Any]] = attrs.Factory(list)
    new: list[dict[str, Any]] = attrs.Factory(list)
    unfiled_text: str = ""
    output_characters: int = 0
    results: list[str] = attrs.Factory(list)
    steers: list[str] = attrs.Factory(list)
    images: list[bytes] = attrs.Factory(list)
    saved_roots: list[bytes] = attrs.Factory(list)
    saved_turns: list[bytes] = attrs.Factory(list)
    saved_bytes: int = 0
    # All the text, in stretches that calls and steers divide. Only `conform` has it kept.
    said: dict[int, list[str]] | None = None
    # The calls that were only shown, as the service ran them itself.
    shown_calls: int = 0


class RunCall:
    """The server's side of one call of Run or RunSSE: what a scenario's steps act on.

    It frames and sends the response, and its `inbox` tracks what the client owes. Its Runner owns
    it, until the stream closes.
    """

    background: trio.Nursery

    def __init__(self, exchange: Exchange, record: RunRecord, referee: Referee) -> None:
        self.exchange = exchange
        self.record = record
        self.referee = referee
        self.inbox = Inbox(record, referee)
        self.turn = ModelTurn()
        self.changes = Changes()
        # Held for the length of a send, so that nothing lands inside another envelope.
        self.sending = trio.Lock()
        # In captures RunSSE has this content type, though it holds the same envelopes.
        is_sse = exchange.path.endswith("/RunSSE")
        self.response_headers = {
            "content-type": "text/event-stream" if is_sse else wire.STREAM_TYPE
        }
        self.gzip = False
        self.split = 0
        self.split_delay = 0.0
        self.over = False
        self.sent_end_stream = False
        self.is_first_conversation = False
        # Over HTTP/1.1 the response starts before the prompt is known, so a status that a
        # scenario gives later goes to the call that brought the prompt.
        self.first_append: Exchange | None = None
        self.accepted = False
        # `conform` keeps by this a call from reaching a user's own files. The run then fails.
        self.may_ask: Callable[[RunCall, AgentServerMessage], bool] | None = None

    @property
    def request(self) -> Request:
        return self.inbox.request

    @property
    def service(self) -> Service:
        return self.referee.service

    def respond(self) -> None:
        """Send the response's headers, unless they are out already."""
        if self.exchange.status is None:
            if "gzip" in self.exchange.headers.get("connect-accept-encoding", ""):
                self.response_headers.setdefault("connect-content-encoding", "gzip")
            self.exchange.respond(200, self.response_headers)

    def accept(self) -> None:
        """Mark the point after which no HTTP status can refuse the run."""
        self.respond()
        if not self.accepted:
            self.accepted = True
            self.changes.announce()

    def frame(self, payload: bytes, flags: int = 0) -> bytes:
        return wire.envelope(payload, flags, self.gzip)

    async def send_bytes(self, pieces: Iterable[bytes]) -> None:
        async with self.sending:
            if self.over:
                return
            self.accept()
            if not self.split_delay:
                await self.exchange.send(self._cut(pieces))
                return
            for piece in self._cut(pieces):
                await self.exchange.send([piece])
                await trio.sleep(self.split_delay)

    def _cut(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            size = self.split or len(piece) or 1
            for start in range(0, len(piece), size):
                part = piece[start : start + size]
                self.record.sent_bytes += len(part)
                yield part

    def prepare(self, *messages: AgentServerMessage) -> bytes:
        """Return the messages as envelopes, and note the answers that they call for."""
        for message in messages:
            self.inbox.note_sent(message)
        return b"".join(self.frame(message.SerializeToString()) for message in messages)

    async def send(self, *messages: AgentServerMessage) -> None:
        await self.send_bytes([self.prepare(*messages)])

    async def ask(self, message: AgentServerMessage, wait: bool = True) -> None:
        """Send an exec, a KV request or a query, and wait for the client's answer."""
        if self.may_ask and not self.may_ask(self, message):
            await self.end_stream({"error": {"code": "aborted", "message": "Stopped by conform."}})
            return
        await self.send(message)
        if wait:
            await self.changes.until(lambda: self.inbox.is_answered(message))

    async def update(self, **case: Any) -> None:
        await self.send(AgentServerMessage(interaction_update=InteractionUpdate(**case)))

    def note_end(self, how: str) -> None:
        """Record how the run ended, unless either side has ended it already."""
        self.record.ended = self.record.ended or how

    def note_end_stream(self, how: str) -> None:
        self.note_end(how)
        self.sent_end_stream = True

    def stop(self, how: str) -> None:
        """Mark the response as over, so that no later step is played."""
        self.note_end(how)
        self.over = True

    async def end_stream(self, body: dict[str, Any], hold: bool = False) -> None:
        """Send the end-stream envelope. Unless `hold`, also end the response."""
        if not self.record.ended:
            self.record.error = body.get("error")
        self.note_end_stream("error" if body.get("error") else "end")
        await self.send_bytes([self.frame(wire.json_bytes(body), wire.END_STREAM)])
        if not hold:
            await self.close()

    async def close(self, trailers: Mapping[str, str] | None = None) -> None:
        async with self.sending:
            if not self.over:
                self.accept()
                self.stop("close")
                await self.exchange.finish(trailers)
