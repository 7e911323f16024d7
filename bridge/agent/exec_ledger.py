"""Sees to it that every exec is answered once and closed once."""

import hashlib
from collections.abc import Sequence

from bridge.agent.effects import CallTool, Effect, Send, Withdraw
from bridge.agent.refusals import Fields, refusal_reason, refuse_exec
from bridge.agent.tools import PROVIDER, ToolSet
from bridge.agent.values import decode_arguments
from bridge.pb import context_pb2, exec_pb2

# Past this, the model is told to wait for results.
MAX_OPEN_EXECS = 256
# How many finished execs a repeat is still recognised among.
_REMEMBERED_EXECS = 4096


def _control(**fields: Fields) -> Send:
    return Send.of(exec_client_control_message=fields)


def _answers(exec_id: int, label: str, results: Sequence[Fields]) -> list[Send]:
    sends = [Send.of(exec_client_message={"id": exec_id, "exec_id": label, **r}) for r in results]
    return [*sends, _control(stream_close={"id": exec_id})]


class ExecLedger:
    def __init__(self, tools: ToolSet, context: context_pb2.RequestContext) -> None:
        self._tools = tools
        self._context = context
        # The service's own label for each open exec, which is echoed with its result.
        self._open: dict[int, str] = {}
        self._seen: dict[bytes, None] = {}
        self.reason = refusal_reason(tools.names)

    @property
    def any_open(self) -> bool:
        return bool(self._open)

    def receive(self, request: exec_pb2.ExecServerMessage, *, turn_over: bool) -> Sequence[Effect]:
        """No effects means that it is a repeat."""
        kind = request.WhichOneof("message")
        if kind == "request_context_args":
            # It recurs, has no side effect, and blocks the turn, so even a repeat is answered.
            results = [{"request_context_result": {"success": {"request_context": self._context}}}]
        elif self._is_repeat(request):
            return []
        elif kind == "mcp_args":
            return self._call(request, turn_over)
        elif kind == "mcp_state_exec_args":
            results = [self._state(request.mcp_state_exec_args.server_identifiers)]
        else:
            results = refuse_exec(request, self.reason)
        if not results:
            throw = {"id": request.id, "error": self.reason, "error_code": "unimplemented"}
            return [_control(throw=throw), _control(stream_close={"id": request.id})]
        return _answers(request.id, request.exec_id, results)

    def answer(self, exec_id: int, result: Fields) -> list[Send]:
        """A result that comes after the exec was withdrawn is dropped."""
        if exec_id not in self._open:
            return []
        return _answers(exec_id, self._open.pop(exec_id), [result])

    def withdraw(self, exec_id: int) -> list[Effect]:
        if self._open.pop(exec_id, None) is None:
            return []
        return [Withdraw(exec_id), _control(stream_close={"id": exec_id})]

    def withdraw_all(self) -> list[Effect]:
        return [effect for exec_id in list(self._open) for effect in self.withdraw(exec_id)]

    def _is_repeat(self, request: exec_pb2.ExecServerMessage) -> bool:
        # A used id with other content is a new exec: ignoring it would hang the turn.
        request.ClearField("span_context")
        fingerprint = hashlib.sha256(request.SerializeToString(deterministic=True)).digest()
        if request.id in self._open or fingerprint in self._seen:
            return True
        self._seen[fingerprint] = None
        if len(self._seen) > _REMEMBERED_EXECS:
            del self._seen[next(iter(self._seen))]
        return False

    def _call(self, request: exec_pb2.ExecServerMessage, turn_over: bool) -> Sequence[Effect]:
        args = request.mcp_args
        name = args.tool_name or args.name
        tool = self._tools.find(name)
        result: Fields
        if args.smart_mode_approval_only:
            result = {"approved": {}} if tool else {"rejected": {"reason": self.reason}}
        elif tool is None:
            result = {"tool_not_found": {"name": name, "available_tools": self._tools.names}}
        elif turn_over:
            result = {"rejected": {"reason": "The turn has already ended."}}
        elif len(self._open) >= MAX_OPEN_EXECS:
            result = {"error": {"reason": "Too many calls at once. Wait for results, then retry."}}
        else:
            self._open[request.id] = request.exec_id
            return [CallTool(request.id, tool.name, decode_arguments(args.args, tool.input_schema))]
        return _answers(request.id, request.exec_id, [{"mcp_result": result}])

    def _state(self, wanted: Sequence[str]) -> Fields:
        server = {
            "server_name": PROVIDER,
            "server_identifier": PROVIDER,
            "tools": self._tools.definitions,
            "status": "connected",
        }
        listed = self._tools.names and (not wanted or PROVIDER in wanted)
        return {"mcp_state_exec_result": {"success": {"servers": [server] if listed else []}}}
