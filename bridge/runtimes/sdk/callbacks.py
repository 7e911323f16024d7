"""The endpoint on loopback to which the child posts the model's calls of our tools.

A callback names its agent and no run, so it is routed by the agent's id. It stays open until the
call has a result, and a closed connection withdraws it.
"""

import base64
import hmac
import secrets
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import trio
from cachetools import FIFOCache

from bridge.model.admission import TURN_OVER
from bridge.model.content import Content, ImagePart, JsonObject, TextPart, UserMessage, weight_of
from bridge.model.failure import Code, FailureError, failed
from bridge.model.limits import MAX_MESSAGE_BYTES, MAX_VALUES, MIB
from bridge.model.log import Log
from bridge.model.long_json import count_values, decode_long_json, dump_long_json
from bridge.runtimes.sdk.child import Child
from bridge.system.files import cause
from bridge.system.threads import aside, import_in_thread

if TYPE_CHECKING:
    from starlette.types import Receive, Scope, Send

_PATH = "/sdk.v1.SdkCustomToolCallbackService/CallCustomTool"
_JSON = b"application/json"
_READ_SECONDS = _WRITE_SECONDS = 60
_REMEMBERED_CALLS = 4096


class Callback(NamedTuple):
    agent_id: str
    # The child's id for the call. It may be empty, hold a line feed, or have been used before.
    its_id: str
    name: str
    arguments: JsonObject
    size: int


class Reply(NamedTuple):
    content: Content
    is_error: bool

    @classmethod
    def error(cls, reason: str) -> "Reply":
        return cls((TextPart(reason),), is_error=True)


def _parse(body: bytes) -> Callback | None:
    try:
        text = body.decode()
        if count_values(text, MAX_VALUES) > MAX_VALUES:
            return None
        given = decode_long_json(text)
    except (FailureError, ValueError):
        return None
    if not isinstance(given, dict):
        return None
    names = [given.get(key) or "" for key in ("agentId", "toolCallId", "toolName")]
    arguments = given.get("args") or {}
    if not (all(isinstance(name, str) for name in names) and isinstance(arguments, dict)):
        return None
    return Callback(names[0], names[1], names[2], arguments, len(body))


def _encoded(reply: Reply) -> bytes:
    """Return the answer. Reported: in any other form, an error passes for a success."""
    parts: list[JsonObject] = []
    for part in reply.content:
        if isinstance(part, TextPart):
            parts.append({"type": "text", "text": part.text})
        elif isinstance(part, ImagePart):
            data = base64.b64encode(part.data).decode()
            parts.append({"type": "image", "data": data, "mimeType": part.mime_type})
    result: JsonObject = {"content": parts or [{"type": "text", "text": ""}]}
    if reply.is_error:
        result["isError"] = True
    return dump_long_json({"result": result}).encode()


def _refusal(code: str, message: str) -> bytes:
    return dump_long_json({"code": code, "message": message}).encode()


async def _body(receive: "Receive") -> bytes | None:
    """Return a request's body, or None if it is cut off, too slow or too long."""
    body = bytearray()
    with trio.move_on_after(_READ_SECONDS):
        while len(body) <= MAX_MESSAGE_BYTES:
            if (message := await receive())["type"] != "http.request":
                break
            body += message.get("body", b"")
            if not message.get("more_body"):
                return bytes(body)
    return None


class Callbacks:
    """The server, from the first run that has a tool until the process ends. SdkRuns owns it."""

    def __init__(self, tasks: trio.Nursery, log: Log) -> None:
        self._tasks = tasks
        self._log = log
        self._token = secrets.token_urlsafe(32)
        self._url = ""
        self._told: Child | None = None
        self._telling = trio.Lock()
        # By the agent's id, while a Send is open.
        self.routes: dict[str, Callable[[Callback], Awaitable[Reply]]] = {}
        # By the agent's id, while its run is being cancelled. An answer before the event is set
        # would start the model's next step, which is billed.
        self.stopping: dict[str, trio.Event] = {}
        # The digests of the calls that were made, since a repeat can outlast its run.
        self.made = FIFOCache[bytes, None](_REMEMBERED_CALLS)

    async def serve(self, child: Child) -> None:
        """See to it that the child knows where to call. Raises FailureError."""
        if self._told is child:
            return
        async with self._telling:
            self._url = self._url or await self._listen()
            if self._told is not child:
                body = {"url": self._url, "authToken": self._token}
                await child.call("SetToolCallback", body, secrets=[self._token])
                self._told = child

    async def _listen(self) -> str:
        server = await import_in_thread("bridge.net.server")
        try:
            listener = server.listen("127.0.0.1", 0)
        except OSError as error:
            problem = f"No port on 127.0.0.1 can be opened for tool calls: {cause(error)}."
            raise failed(Code.UNAVAILABLE, problem) from None

        async def until_cancelled() -> None:
            with listener:
                await server.serve(listener, self._app, self._log, _WRITE_SECONDS)

        self._tasks.start_soon(until_cancelled)
        return str(server.url_of(listener))

    async def _app(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        status, body = await self._answer(scope, receive)
        headers = [(b"content-type", _JSON), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _answer(self, scope: "Scope", receive: "Receive") -> tuple[int, bytes]:
        headers = dict(scope["headers"])
        given = headers.get(b"authorization", b"")
        if not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
            return 401, _refusal("unauthenticated", "Unauthorized")
        if (scope["method"], scope["path"]) != ("POST", _PATH):
            return 501, _refusal("unimplemented", "There is no such method.")
        # Connect specification, "Unary-Request": so a client learns which form to send.
        if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != _JSON:
            return 415, b""
        if headers.get(b"content-encoding", b"identity").lower() != b"identity":
            return 501, _refusal("unimplemented", "The only encoding is identity.")
        body = await _body(receive)
        if not (body and (callback := await aside(partial(_parse, body), len(body)))):
            limits = f"{MAX_MESSAGE_BYTES // MIB} MiB and {MAX_VALUES:,} values"
            return 400, _refusal("invalid_argument", f"Not run: a call is JSON, within {limits}.")
        reply = Reply.error(TURN_OVER)

        async def until_closed() -> None:
            await receive()
            waiting.cancel_scope.cancel()

        if route := self.routes.get(callback.agent_id):
            async with trio.open_nursery() as waiting:
                waiting.start_soon(until_closed)
                reply = await route(callback)
                waiting.cancel_scope.cancel()
        if (stopped := self.stopping.get(callback.agent_id)) is not None:
            await stopped.wait()
        return 200, await aside(partial(_encoded, reply), weight_of([UserMessage(reply.content)]))
