"""What we send to the client, and our requests that wait for its answer."""

from collections.abc import Callable
from itertools import count

import trio

from bridge.fronts.acp.errors import RpcCode, RpcError
from bridge.fronts.shared.fields import Field
from bridge.fronts.shared.writer import LineWriter
from bridge.model.content import JsonObject
from bridge.model.json_text import encode_json
from bridge.model.limits import KIB

_MAX_LATE_ANSWERS = 256
_MAX_STREAMED_BYTES = 256 * KIB
_MAX_ERROR_CHARACTERS = 500


def _client_error(error: object) -> RpcError:
    fields = error if isinstance(error, dict) else {}
    code = fields.get("code")
    # The official SDKs put the cause in `data`, under a message that says "Internal error".
    said = [fields.get("message") or "an error", fields.get("data")]
    text = ": ".join(part if isinstance(part, str) else encode_json(part) for part in said if part)
    return RpcError(
        code if isinstance(code, int) else RpcCode.INTERNAL_ERROR, text[:_MAX_ERROR_CHARACTERS]
    )


class Peer:
    def __init__(self, writer: LineWriter) -> None:
        self._writer = writer
        self.wait_for_room = writer.wait_for_room
        self._ids = count()
        self._waiting: dict[object, Callable[[JsonObject], None]] = {}
        self._late: dict[object, Callable[[Field], None]] = {}

    async def keep_pace(self) -> None:
        """For a stream of updates. It stops early, so that responses still have room."""
        await self.wait_for_room(_MAX_STREAMED_BYTES)

    def send(self, **message: object) -> None:
        self._writer.put(f"{encode_json({'jsonrpc': '2.0', **message})}\n".encode())

    def notify(self, method: str, params: JsonObject) -> None:
        self.send(method=method, params=params)

    def tell(self, method: str, params: JsonObject) -> int:
        """A request whose answer is not waited for, so that cleanup can send it."""
        request_id = next(self._ids)
        self.send(id=request_id, method=method, params=params)
        return request_id

    async def ask(
        self, method: str, params: JsonObject, if_late: Callable[[Field], None] | None = None
    ) -> Field:
        """Raises RpcError. The deadline is the caller's.

        Cancelling withdraws the request, and `if_late` gets a result that comes all the same.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        answers: list[JsonObject] = []
        answered = trio.Event()

        def take(response: JsonObject) -> None:
            answers.append(response)
            answered.set()

        request_id = self.tell(method, params)
        self._waiting[request_id] = take
        try:
            await answered.wait()
        except trio.Cancelled:
            if if_late:
                self._late[request_id] = if_late
                if len(self._late) > _MAX_LATE_ANSWERS:
                    del self._late[next(iter(self._late))]
            if self._waiting.pop(request_id, None):
                self.notify("$/cancel_request", {"requestId": request_id})
            else:
                self.take_response(request_id, answers[0])
            raise
        if answers[0].get("error") is not None:
            raise _client_error(answers[0]["error"])
        return Field(answers[0].get("result"), "result")

    def take_response(self, request_id: object, response: JsonObject) -> None:
        if take := self._waiting.pop(request_id, None):
            take(response)
        elif (if_late := self._late.pop(request_id, None)) and "result" in response:
            if_late(Field(response["result"], "result"))
