"""Steps that ask the client for something, and wait for its answer."""

import hashlib
import uuid
from typing import Any, TypeVar

import attrs
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from google.protobuf.message import Message as Protobuf

from bridge.pb.conversation_pb2 import KvServerMessage
from bridge.pb.exec_pb2 import ExecServerMessage
from bridge.pb.queries_pb2 import InteractionQuery
from bridge.pb.run_pb2 import AgentServerMessage
from bridge.testing import wire
from bridge.testing.call import RunCall
from bridge.testing.converter import bounded, need, refuse_unused, suggestion
from bridge.testing.opening import check_schemas, open_turn
from bridge.testing.report import clip, keep
from bridge.testing.steps.base import ScenarioStep

_MAX_FIELD_NUMBER = 2**29 - 1
_Built = TypeVar("_Built", bound=Protobuf)


def _from_json(fields: dict[str, Any], message: _Built) -> _Built:
    """Fill a message from JSON, or raise ValueError, which gets the step's path."""
    try:
        return json_format.ParseDict(fields, message)
    except (json_format.ParseError, TypeError) as error:
        raise ValueError(" ".join(str(error).split())) from None


def new_exec(call: RunCall, message: ExecServerMessage) -> AgentServerMessage:
    message.id = call.inbox.new_id("exec")
    message.exec_id = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{call.record.number}/{message.id}"))
    return AgentServerMessage(exec_server_message=message)


@attrs.frozen
class _Case(ScenarioStep):
    """What `exec` and `query` share: one case of a oneof, from JSON or from raw bytes."""

    kind: str | int = bounded(attrs.NOTHING, 2, _MAX_FIELD_NUMBER)
    args: dict[str, Any] = attrs.Factory(dict)
    raw: bytes = b""
    wait: bool = True

    def _filled(self, message: _Built, oneof: str) -> _Built:
        kind = self.kind
        if isinstance(kind, str):
            cases = {
                field.name.removesuffix("_args").removesuffix("_exec"): field
                for field in message.DESCRIPTOR.oneofs_by_name[oneof].fields
            }
            case = cases.get(kind.removesuffix("_args").removesuffix("_exec"))
            if case is None:
                raise ValueError(f'unknown kind "{kind}"; {suggestion(kind, cases)}')
            _from_json({case.name: self.args}, message)
            kind = case.number
        elif self.args:
            raise ValueError('a kind given by number takes "raw", not "args"')
        try:
            message.MergeFromString(wire.field(kind, self.raw))
        except DecodeError:
            raise ValueError('"raw" is not a protobuf message of that kind') from None
        return message


@attrs.frozen
class Exec(_Case):
    """An exec of any kind of `proto/`, by name or by field number.

    `args` is JSON, and `raw` adds protobuf bytes for what the schema lacks.
    """

    def __attrs_post_init__(self) -> None:
        self._filled(ExecServerMessage(), "message")

    def message(self, call: RunCall) -> AgentServerMessage:
        return new_exec(call, self._filled(ExecServerMessage(), "message"))

    async def play(self, call: RunCall) -> None:
        await call.ask(self.message(call), self.wait)


@attrs.frozen
class Query(_Case):
    """An interaction query, likewise."""

    def __attrs_post_init__(self) -> None:
        self._filled(InteractionQuery(), "query")

    def message(self, call: RunCall) -> AgentServerMessage:
        query = self._filled(InteractionQuery(), "query")
        query.id = call.inbox.new_id("query")
        return AgentServerMessage(interaction_query=query)

    async def play(self, call: RunCall) -> None:
        await call.ask(self.message(call), self.wait)


@attrs.frozen
class Builtin(ScenarioStep):
    """A call of a built-in tool, by the name and the arguments that a host sees in its events."""

    name: str
    arguments: dict[str, Any] = attrs.Factory(dict)
    wait: bool = True

    def __attrs_post_init__(self) -> None:
        self._as_sent()

    def _as_sent(self) -> Exec | Query:
        # Imported here, since most scenarios have no such step.
        from bridge.testing.builtin_forms import service_form

        step, kind, args = service_form(self.name, self.arguments)
        return (Exec if step == "exec" else Query)(kind, args)

    async def play(self, call: RunCall) -> None:
        message = self._as_sent().message(call)
        is_query = message.HasField("interaction_query")
        sent = message.interaction_query if is_query else message.exec_server_message
        entry = {"name": self.name, "arguments": clip(self.arguments)}
        keep(call.record.builtins, entry | {"query" if is_query else "exec": sent.id})
        await call.ask(message, self.wait)


@attrs.frozen
class Message(ScenarioStep):
    """Any AgentServerMessage, as JSON or as its bytes. Waits if it calls for an answer."""

    json: dict[str, Any] | None = None
    base64: bytes | None = None
    wait: bool = True

    def __attrs_post_init__(self) -> None:
        need((self.json is None) != (self.base64 is None), 'give either "json" or "base64"')
        self._payload()

    def _payload(self) -> bytes:
        return self.base64 or _from_json(self.json or {}, AgentServerMessage()).SerializeToString()

    async def play(self, call: RunCall) -> None:
        payload = self._payload()
        try:
            message = AgentServerMessage.FromString(payload)
        except DecodeError:
            # A recording may hold the very message that broke a run.
            message = AgentServerMessage()
        call.turn.shown_calls += message.interaction_update.HasField("tool_call_started")
        call.inbox.note_sent(message)
        await call.send_bytes([call.frame(payload)])
        if self.wait:
            await call.changes.until(lambda: call.inbox.is_answered(message))


@attrs.frozen
class RequestContext(ScenarioStep):
    """Asks for the request context."""

    async def play(self, call: RunCall) -> None:
        await call.ask(new_exec(call, ExecServerMessage(request_context_args={})))
        check_schemas(call)


@attrs.frozen
class Handshake(ScenarioStep):
    """Starts as the service does: the request context, the state's blobs, tools and images.

    Start with it to get rules and history into the report.
    """

    async def play(self, call: RunCall) -> None:
        await RequestContext().play(call)
        await open_turn(call)


@attrs.frozen
class KvGet(ScenarioStep):
    """Asks for a blob: by `id`, or by the hash of `data`. A miss is only recorded."""

    id: str | None = None
    id_base64: bytes | None = None
    data: str = ""
    repeat: int = 1
    size: int | None = bounded(None, 1, 256 << 20)
    span_context: bytes | None = None
    wait: bool = True

    def __attrs_post_init__(self) -> None:
        refuse_unused(self, self.id_base64, 'beside "id_base64"', "id")
        is_named_get = type(self) is KvGet and (self.id or self.id_base64)
        refuse_unused(self, is_named_get, "on a blob that is fetched by its id", "data", "size")

    def _request(self, blob_id: bytes, data: bytes) -> KvServerMessage:
        return KvServerMessage(get_blob_args={"blob_id": blob_id})

    async def play(self, call: RunCall) -> None:
        for number in range(self.repeat):
            data = self.data.replace("{{n}}", str(number)).encode()
            if self.size:
                data = ((data or b".") * (self.size // (len(data) or 1) + 1))[: self.size]
            named = (self.id or "").replace("{{n}}", str(number)).encode()
            request = self._request(self.id_base64 or named or hashlib.sha256(data).digest(), data)
            request.id = call.inbox.new_id("kv")
            if self.span_context is not None:
                request.span_context = self.span_context
            await call.ask(AgentServerMessage(kv_server_message=request), self.wait)


class KvSet(KvGet):
    """Stores `data` on the client: under `id`, or under its SHA-256. Both may hold `{{n}}`."""

    def _request(self, blob_id: bytes, data: bytes) -> KvServerMessage:
        return KvServerMessage(set_blob_args={"blob_id": blob_id, "blob_data": data})
