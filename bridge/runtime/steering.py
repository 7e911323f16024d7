"""Messages that the host adds to a running turn. Each is reported delivered or not, once."""

import uuid
from collections.abc import Callable

from bridge.agent.effects import Send
from bridge.agent.policy import Policy
from bridge.agent.run_request import steer_message
from bridge.model.events import Event, Steered
from bridge.model.failure import Code, failed
from bridge.model.limits import MAX_PENDING_STEERS
from bridge.runtime.transcript import Transcript


class Steering:
    def __init__(
        self, emit: Callable[[Event], None], transcript: Transcript, policy: Policy
    ) -> None:
        self._policy = policy
        self._emit = emit
        self._transcript = transcript
        self._pending: dict[str, str] = {}
        self._send: Callable[[Send], None] | None = None
        self.any_delivered = False

    def add(self, text: str) -> None:
        if len(self._pending) >= MAX_PENDING_STEERS:
            problem = f"{MAX_PENDING_STEERS} steers are already waiting for the service."
            raise failed(Code.LIMIT_EXCEEDED, problem)
        message_id = str(uuid.uuid4())
        self._pending[message_id] = text
        if self._send:
            self._send(steer_message(text, message_id, self._policy.mode))

    def attach(self, send: Callable[[Send], None]) -> None:
        """A stream is open. It gets whatever no earlier stream has confirmed."""
        self._send = send
        for message_id, text in self._pending.items():
            send(steer_message(text, message_id, self._policy.mode))

    def detach(self) -> None:
        self._send = None

    def confirm(self, message_id: str) -> None:
        # The service confirms the prompt in the same way, and that is not a steer.
        if (text := self._pending.pop(message_id, None)) is not None:
            self.any_delivered = True
            self._transcript.steered(text)
            self._emit(Steered(text, "delivered"))

    def give_up(self) -> None:
        while self._pending:
            self._emit(Steered(self._pending.pop(next(iter(self._pending))), "undelivered"))
