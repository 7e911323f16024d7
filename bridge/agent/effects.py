"""What a Turn asks its Attempt to do. The Turn itself does no I/O."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from attrs import frozen

from bridge.model.content import JsonObject
from bridge.model.events import Notice, Source, Text, Thinking
from bridge.pb import run_pb2
from bridge.pb.exec_pb2 import ExecServerMessage

if TYPE_CHECKING:
    from bridge.model.operations import Operation


@frozen
class Send:
    message: bytes

    @classmethod
    def of(cls, **fields: Any) -> Send:
        return cls(run_pb2.AgentClientMessage(**fields).SerializeToString())


@frozen
class CallTool:
    """Have a declared tool run, and give its result to `Turn.answer_call`."""

    exec_id: int
    name: str
    arguments: JsonObject
    builtin: bool = False


@frozen
class Perform:
    """Carry out an operation here, and give its outcome to `Turn.settle`."""

    exec_id: int
    operation: Operation


@frozen
class ShowRefusal:
    operation: Operation
    reason: str


@frozen
class ShowHosted:
    """A tool that the service runs by itself has started, or is done."""

    display_id: str
    name: str
    done: bool
    arguments: JsonObject | None = None
    # What a search has found, or why it failed.
    sources: tuple[Source, ...] = ()
    problem: str | None = None


@frozen
class Withdraw:
    """The service no longer wants this exec's result."""

    exec_id: int


@frozen
class GetBlob:
    kv_id: int
    blob_id: bytes
    metadata: bytes | None

    def answer(self, data: bytes | None) -> Send:
        return _kv_answer(self.kv_id, self.metadata, get_blob_result={"blob_data": data})


@frozen
class SetBlob:
    kv_id: int
    blob_id: bytes
    data: bytes
    metadata: bytes | None

    def answer(self, problem: str | None) -> Send:
        result = {"error": {"message": problem}} if problem else {}
        return _kv_answer(self.kv_id, self.metadata, set_blob_result=result)


@frozen
class ReadServiceFile:
    """Get this blob, and give its data to `service_files.read_answer`."""

    request: ExecServerMessage
    blob_id: bytes


@frozen
class WriteServiceFile:
    """Keep this blob, and give any problem to `service_files.write_answer`."""

    request: ExecServerMessage
    blob_id: bytes
    data: bytes


@frozen
class SteerSettled:
    steer_id: str
    is_delivered: bool


def _kv_answer(kv_id: int, metadata: bytes | None, **result: Any) -> Send:
    return Send.of(kv_client_message={"id": kv_id, "span_context": metadata, **result})


def exec_control(**fields: JsonObject) -> Send:
    return Send.of(exec_client_control_message=fields)


def exec_heartbeat(exec_id: int) -> Send:
    return exec_control(heartbeat={"id": exec_id})


def exec_messages(request: ExecServerMessage, results: Sequence[JsonObject]) -> list[Send]:
    about = {"id": request.id, "exec_id": request.exec_id}
    return [Send.of(exec_client_message=about | result) for result in results]


def exec_answer(request: ExecServerMessage, results: Sequence[JsonObject]) -> list[Send]:
    return [*exec_messages(request, results), exec_control(stream_close={"id": request.id})]


CallEffect = CallTool | Perform | Withdraw | ShowRefusal | ShowHosted
BlobEffect = GetBlob | SetBlob | ReadServiceFile | WriteServiceFile
Action = Send | CallEffect | BlobEffect | SteerSettled
Effect = Text | Thinking | Notice | Action

HEARTBEAT = Send.of(client_heartbeat={})
CANCEL = Send.of(conversation_action={"cancel_action": {}})
