"""What goes up a run's stream after its request: answers, heartbeats and the host's steers."""

import uuid

import trio

from bridge.agent.effects import HEARTBEAT, Send, exec_heartbeat
from bridge.agent.run_request import steer_message
from bridge.agent.turn import Turn
from bridge.model.failure import Code, failed
from bridge.model.limits import KIB, MAX_PENDING_STEERS
from bridge.model.policy import Policy
from bridge.model.quirks import Quirks
from bridge.net.call import Call

_HEARTBEATS_WAIT_BYTES = 16 * KIB
# Reported: an exec that gets no heartbeat can hang the turn.
_EXEC_HEARTBEAT_SECONDS = 3


class Uplink:
    """The sending side of one attempt's stream. It only queues, so it never waits."""

    def __init__(self, call: Call, turn: Turn, heartbeat_interval: float) -> None:
        self.call = call
        self.turn = turn
        self._interval = heartbeat_interval
        # When the last heartbeat was sent, by an open exec's id. None is for the stream's own.
        self._beaten: dict[int | None, float] = {None: trio.current_time()}

    def send(self, send: Send) -> None:
        if not self.turn.omits(send):
            self.call.send(send.message)

    def start_beating(self, exec_id: int) -> None:
        self._beaten[exec_id] = trio.current_time()

    def stop_beating(self, exec_id: int) -> None:
        self._beaten.pop(exec_id, None)

    def beat(self, until_next: float) -> None:
        """Send each heartbeat that would be late at the next call, which is in so many seconds."""
        now, of_execs = trio.current_time(), min(_EXEC_HEARTBEAT_SECONDS, self._interval)
        for exec_id, last in self._beaten.items():
            if now + until_next - last > (self._interval if exec_id is None else of_execs):
                self._beaten[exec_id] = now
                # Behind an upload, heartbeats would say nothing new, and would pile up.
                if self.call.unsent < _HEARTBEATS_WAIT_BYTES:
                    self.send(HEARTBEAT if exec_id is None else exec_heartbeat(exec_id))


class Steering:
    """The steers that the service has not settled. A LocalExecution keeps them across attempts."""

    def __init__(self) -> None:
        self._pending: dict[str, str] = {}
        self._uplink: Uplink | None = None
        self.any_delivered = False

    def add(self, text: str) -> None:
        if len(self._pending) >= MAX_PENDING_STEERS:
            problem = f"{MAX_PENDING_STEERS} steers are already waiting for the service."
            raise failed(Code.LIMIT_EXCEEDED, problem)
        self._pending[steer_id := str(uuid.uuid4())] = text
        self._send(steer_id)

    def address(self, policy: Policy, run_id: str, quirks: Quirks) -> None:
        """Give the ids and settings for steers on the stream that is attached next."""
        self._policy, self._stream = policy, (run_id, quirks)

    def attach(self, uplink: Uplink) -> None:
        """Send steers on this stream from now on, starting with all that are unsettled."""
        self._uplink = uplink
        for steer_id in self._pending:
            self._send(steer_id)

    def detach(self) -> None:
        self._uplink = None

    def settle(self, steer_id: str, *, is_delivered: bool) -> str | None:
        """Return the steer's text. The service confirms the prompt too, which gives None."""
        text = self._pending.pop(steer_id, None)
        self.any_delivered |= is_delivered and text is not None
        return text

    def give_up(self) -> list[str]:
        texts, self._pending = list(self._pending.values()), {}
        return texts

    def _send(self, steer_id: str) -> None:
        if self._uplink:
            text = self._pending[steer_id]
            self._uplink.send(steer_message(text, steer_id, self._policy.mode, *self._stream))
