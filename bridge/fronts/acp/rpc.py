"""JSON-RPC in both directions, with the error codes that ACP adds.

The Dispatcher takes the client's lines. Each request runs in a task of its own and gets exactly
one response, and a bad line gets its error. The Peer sends everything, and matches the client's
responses to our own requests.
"""

from collections.abc import Awaitable, Callable, Container, Mapping
from contextlib import suppress
from enum import IntEnum
from itertools import count

import trio
from attrs import field, frozen
from cachetools import FIFOCache

from bridge.fronts.shared.fields import Field
from bridge.fronts.shared.lines import ID_RULE, Line, usable_id
from bridge.fronts.shared.writer import LineWriter
from bridge.model.content import JsonObject
from bridge.model.events import End, Status
from bridge.model.failure import Code, FailureError, failed, failure_from, first_error
from bridge.model.json_text import encode_json, to_json
from bridge.model.limits import KIB, MAX_OPEN_QUERIES
from bridge.model.structuring import nearest

_MAX_LATE_ANSWERS = 256
_MAX_STREAMED_BYTES = 256 * KIB
_MAX_ERROR_CHARACTERS = 500


class RpcCode(IntEnum):
    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    CANCELLED = -32800
    AUTH_REQUIRED = -32000
    NOT_FOUND = -32002


_CODES = {
    Code.INVALID_REQUEST: RpcCode.INVALID_PARAMS,
    Code.NOT_FOUND: RpcCode.NOT_FOUND,
    Code.UNAUTHENTICATED: RpcCode.AUTH_REQUIRED,
}


class RpcError(Exception):
    """An error of the protocol itself, or the one with which the client answered a request."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def cancelled() -> RpcError:
    return RpcError(RpcCode.CANCELLED, "The request was cancelled.")


def completed(end: End) -> End:
    """Return the End of a job that completed. For any other, raise the request's error."""
    if end.error:
        raise FailureError(end.error)
    if end.status is not Status.COMPLETED:
        raise cancelled()
    return end


def error_object(error: BaseException) -> JsonObject:
    error = first_error(error)
    if isinstance(error, RpcError):
        return {"code": error.code, "message": str(error)}
    failure = failure_from(error)
    code = _CODES.get(failure.code, RpcCode.INTERNAL_ERROR)
    return {"code": code, "message": failure.message, "data": to_json(failure)}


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
    """The client, as we send to it and wait for its answers. It lives as long as the front."""

    def __init__(self, writer: LineWriter) -> None:
        self._writer = writer
        self.wait_for_room = writer.wait_for_room
        self._ids = count()
        self._waiting: dict[object, Callable[[JsonObject], None]] = {}
        # For withdrawn requests, what takes a result that comes all the same.
        self._late = FIFOCache[object, Callable[[Field], None]](_MAX_LATE_ANSWERS)

    async def keep_pace(self) -> None:
        """Wait for room for more updates. They get less than responses, which must still fit."""
        await self.wait_for_room(_MAX_STREAMED_BYTES)

    def send(self, **message: object) -> None:
        self._writer.put(f"{encode_json({'jsonrpc': '2.0', **message})}\n".encode())

    def notify(self, method: str, params: JsonObject) -> None:
        self.send(method=method, params=params)

    def tell(self, method: str, params: JsonObject) -> int:
        """Send a request and return its id. It does not wait, so cleanup can use it."""
        request_id = next(self._ids)
        self.send(id=request_id, method=method, params=params)
        return request_id

    async def ask(
        self, method: str, params: JsonObject, if_late: Callable[[Field], None] | None = None
    ) -> Field:
        """Send a request and return its result. Raises RpcError. The caller sets the deadline.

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


@frozen
class RpcRequest:
    """One request of the client's."""

    id: str | int | None
    params: Field
    # Cancelling it has the request answered with its method's `if_cancelled`.
    scope: trio.CancelScope = field(factory=trio.CancelScope)
    # Called right behind the response, for updates that a client would drop before it.
    afterwards: list[Callable[[], None]] = field(factory=list)


@frozen
class Method:
    """How the requests of one name are answered."""

    answer: Callable[[RpcRequest], Awaitable[JsonObject]]
    # It waits on the user, so it is cancelled when input ends.
    needs_client: bool = False
    if_cancelled: JsonObject = field(factory=lambda: {"error": error_object(cancelled())})


def _rpc_id(value: object) -> str | int | None:
    """Return a usable id, or None. Some encoders write 7 as 7.0."""
    return usable_id(int(value) if isinstance(value, float) and value.is_integer() else value)


def _is_response(message: Container[str]) -> bool:
    return "method" not in message and ("result" in message or "error" in message)


def _problem_with(message: JsonObject) -> str | None:
    if message.get("jsonrpc") != "2.0":
        return 'jsonrpc: must be "2.0".'
    if message.get("id") is not None and _rpc_id(message["id"]) is None:
        return ID_RULE
    if not isinstance(message.get("method"), str):
        return "method: missing, or not a string."
    return None


class Dispatcher:
    """Routes the client's lines, and has its open requests. It lives as long as the front."""

    def __init__(
        self,
        peer: Peer,
        tasks: trio.Nursery,
        methods: Mapping[str, Method],
        notifications: Mapping[str, Callable[[Field], None]],
    ) -> None:
        self._peer = peer
        self._tasks = tasks
        self._methods = methods
        self._notifications = {"$/cancel_request": self._cancel, **notifications}
        self._open: dict[str | int | None, tuple[Method, trio.CancelScope]] = {}

    async def serve(self, line: Line) -> None:
        try:
            message = await line.decode()
        except FailureError as error:
            return await self._undecodable(line, error)
        if not isinstance(message, dict):
            problem = "A message is one JSON object. ACP has no batches."
            return await self._refuse(None, RpcError(RpcCode.INVALID_REQUEST, problem))
        request_id = _rpc_id(message.get("id"))
        params = Field(message.get("params"), "params")
        # JSON-RPC never answers a response or a notification, even a bad one.
        if _is_response(message):
            with suppress(FailureError):
                self._peer.take_response(request_id, message)
        elif fault := _problem_with(message):
            await self._refuse(request_id, RpcError(RpcCode.INVALID_REQUEST, fault))
        elif "id" in message:
            await self._start(message["method"], RpcRequest(request_id, params))
        elif notice := self._notifications.get(message["method"]):
            with suppress(FailureError):
                notice(params)
        return None

    def client_left(self) -> None:
        for method, scope in self._open.values():
            if method.needs_client:
                scope.cancel()

    async def _undecodable(self, line: Line, error: FailureError) -> None:
        """Refuse a line that cannot be read or, if it is a response, fail the wait for it."""
        members: Container[str]
        if error.failure.code is Code.LIMIT_EXCEEDED:
            code, request_id = RpcCode.INVALID_REQUEST, line.leading_id()
            members = [n for n in ("method", "result", "error") if f'"{n}"'.encode() in line.data]
        else:
            members = outline = await line.outline()
            code, request_id = RpcCode.PARSE_ERROR, _rpc_id(outline.get("id"))
        if _is_response(members):
            self._peer.take_response(request_id, {"error": {"message": str(error)}})
        else:
            await self._refuse(request_id, RpcError(code, str(error)))

    async def _refuse(self, request_id: str | int | None, error: Exception) -> None:
        await self._peer.wait_for_room()
        self._peer.send(id=request_id, error=error_object(error))

    async def _start(self, name: str, rpc: RpcRequest) -> None:
        if rpc.id in self._open:
            problem = "id: already open. Wait for its response, or use another."
            await self._refuse(rpc.id, RpcError(RpcCode.INVALID_REQUEST, problem))
        elif name not in self._methods:
            problem = f"Unknown method {name[:80]!r}. {nearest(name, self._methods)}"
            await self._refuse(rpc.id, RpcError(RpcCode.METHOD_NOT_FOUND, problem))
        elif len(self._open) >= MAX_OPEN_QUERIES:
            problem = f"{MAX_OPEN_QUERIES} requests are open. Wait for one to end."
            await self._refuse(rpc.id, failed(Code.LIMIT_EXCEEDED, problem))
        else:
            await self._peer.wait_for_room()
            await self._tasks.start(self._answer, self._methods[name], rpc)

    async def _answer(self, method: Method, rpc: RpcRequest, task_status: trio.TaskStatus) -> None:
        """Answer one request. To keep their order, it runs to its first wait before the next."""
        response = method.if_cancelled
        task_status.started()
        try:
            with rpc.scope:
                self._open[rpc.id] = method, rpc.scope
                response = {"result": await method.answer(rpc)}
        except Exception as error:
            # A bug, too, costs only this request. The spec lets no error hide a cancellation.
            if not rpc.scope.cancel_called:
                response = {"error": error_object(error)}
        finally:
            del self._open[rpc.id]
            self._peer.send(id=rpc.id, **response)
        for send in rpc.afterwards:
            send()

    def _cancel(self, params: Field) -> None:
        if found := self._open.get(_rpc_id(params["requestId"].value)):
            found[1].cancel()
