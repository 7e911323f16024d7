"""Sees to it that every exec and query is answered once, and every exec closed once.

An exec is the service's request that the client do something, such as call a tool. A query asks for
the user's word. The turn hangs until each has an answer. Bookkeeping and refusals are answered at
once. Any other call stays open, by id, until its result comes or the service withdraws it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cachetools import FIFOCache

from bridge.agent.effects import (
    CallTool,
    Effect,
    Perform,
    Send,
    ShowRefusal,
    Withdraw,
    exec_answer,
    exec_control,
)
from bridge.agent.refusals import Fields, refusal_reason, refuse_exec, refuse_query
from bridge.agent.service_files import service_file
from bridge.agent.tools import PROVIDER, ToolSet, tool_result
from bridge.agent.values import decode_arguments
from bridge.model.admission import (
    MAX_OPEN_CALLS,
    TOO_MANY,
    TURN_OVER,
    goes_straight_to_host,
    refusal_of,
)
from bridge.model.content import Content, JsonObject
from bridge.model.policy import Policy
from bridge.model.refusal_loops import RefusalLoops
from bridge.pb import context_pb2
from bridge.pb.exec_pb2 import ExecServerMessage
from bridge.pb.queries_pb2 import InteractionQuery

if TYPE_CHECKING:
    from bridge.agent.builtins.call import BuiltinCall
    from bridge.model.outcomes import ToolOutcome

# How many finished execs a repeat is still recognised among.
_REMEMBERED_EXECS = 4096


def is_query(exec_id: int) -> bool:
    """Whether this id is a query's. Those are filed as `~id`, since they can clash with execs'."""
    return exec_id < 0


def _builtin_calls() -> type[BuiltinCall]:
    """Import BuiltinCall. Most runs need none, and it would add a tenth to the start-up time."""
    from bridge.agent.builtins.call import BuiltinCall

    return BuiltinCall


class ExecLedger:
    """The open and the recently answered execs of one stream. Its Turn owns it."""

    def __init__(self, tools: ToolSet, context: context_pb2.RequestContext, policy: Policy) -> None:
        self._tools = tools
        self._context = context
        self._policy = policy
        # A call to a host's own tool is kept as its request.
        self._open: dict[int, ExecServerMessage | BuiltinCall] = {}
        self._seen = FIFOCache[bytes, None](_REMEMBERED_EXECS)
        self._loops = RefusalLoops()
        self._reason = refusal_reason(tools.names, has_builtins=policy.has_builtins)

    @property
    def any_open(self) -> bool:
        return bool(self._open)

    def arguments_of(self, request: ExecServerMessage) -> JsonObject | None:
        """Decode the arguments of a call to a declared tool. A thread may do it."""
        args = request.mcp_args
        tool = self._tools.find(args.tool_name or args.name)
        return decode_arguments(args.args, tool.input_schema) if tool else None

    def receive(
        self, request: ExecServerMessage, *, turn_over: bool, arguments: JsonObject | None = None
    ) -> Sequence[Effect]:
        """Return the exec's effects: none for a repeat. `arguments` are from `arguments_of`."""
        kind = request.WhichOneof("message")
        if kind == "request_context_args":
            # It recurs, has no side effect, and blocks the turn, so even a repeat is answered.
            if self._context.tools:
                # An MCP server may have changed its tools since.
                del self._context.tools[:]
                self._context.tools.extend(self._tools.definitions)
            results = [{"request_context_result": {"success": {"request_context": self._context}}}]
        elif self._is_repeat(request):
            return []
        elif own := service_file(request):
            return [own]
        elif kind == "mcp_args":
            return self._call(request, turn_over, arguments)
        elif kind == "mcp_state_exec_args":
            results = [self._state(request.mcp_state_exec_args.server_identifiers)]
        elif (call := _builtin_calls().of(request)) and (
            call.operation.group != "mcp" or self._policy.has_servers
        ):
            return self._admit(request.id, call, turn_over)
        else:
            results = refuse_exec(request, self._reason)
        if not results:
            throw = {"id": request.id, "error": self._reason, "error_code": "unimplemented"}
            return [exec_control(throw=throw), exec_control(stream_close={"id": request.id})]
        return exec_answer(request, results)

    def query(self, query: InteractionQuery, *, turn_over: bool) -> Sequence[Effect]:
        if ~query.id in self._open:
            return []
        if call := _builtin_calls().of(query):
            return self._admit(~query.id, call, turn_over)
        return [Send.of(interaction_response=refuse_query(query, self._reason))]

    def answer(self, exec_id: int, content: Content, *, is_error: bool) -> list[Send]:
        """Answer an exec with the host's result, unless the exec has been withdrawn."""
        entry = self._open.get(exec_id)
        if entry is None:
            return []
        if not isinstance(entry, ExecServerMessage):
            return self.settle(exec_id, entry.outcome_from_host(content, is_error=is_error))
        del self._open[exec_id]
        self._loops.got_somewhere()
        return exec_answer(entry, [{"mcp_result": tool_result(content, is_error=is_error)}])

    def settle(self, exec_id: int, outcome: ToolOutcome) -> list[Send]:
        call = self._open.pop(exec_id, None)
        assert not isinstance(call, ExecServerMessage)
        return call.settle(outcome, self._policy, self._loops) if call else []

    def stream_output(self, exec_id: int, text: str, *, is_stderr: bool) -> list[Send]:
        call = self._open.get(exec_id)
        assert not isinstance(call, ExecServerMessage)
        return call.output(text, is_stderr=is_stderr) if call else []

    def withdraw(self, exec_id: int) -> list[Effect]:
        if self._open.pop(exec_id, None) is None:
            return []
        if is_query(exec_id):
            return [Withdraw(exec_id)]
        return [Withdraw(exec_id), exec_control(stream_close={"id": exec_id})]

    def withdraw_all(self) -> list[Effect]:
        return [effect for exec_id in list(self._open) for effect in self.withdraw(exec_id)]

    def _is_repeat(self, request: ExecServerMessage) -> bool:
        # A used id with other content is a new exec: ignoring it would hang the turn.
        request.ClearField("span_context")
        fingerprint = hashlib.sha256(request.SerializeToString(deterministic=True)).digest()
        if request.id in self._open or fingerprint in self._seen:
            return True
        self._seen[fingerprint] = None
        return False

    def _admit(self, exec_id: int, call: BuiltinCall, turn_over: bool) -> Sequence[Effect]:
        operation, policy = call.operation, self._policy
        if turn_over:
            return call.turn_down(TURN_OVER)
        if len(self._open) >= MAX_OPEN_CALLS:
            return call.turn_down(TOO_MANY, for_good=False)
        if refusal := refusal_of(operation, policy, self._loops, self._reason):
            shown = [ShowRefusal(operation, refusal.for_user)] if refusal.for_user else []
            return [*call.turn_down(refusal.for_model, for_good=refusal.is_for_good), *shown]
        self._open[exec_id] = call
        if goes_straight_to_host(operation, policy):
            return [CallTool(exec_id, operation.name, operation.arguments, builtin=True)]
        return [Perform(exec_id, operation)]

    def _call(
        self, request: ExecServerMessage, turn_over: bool, arguments: JsonObject | None
    ) -> Sequence[Effect]:
        args = request.mcp_args
        name = args.tool_name or args.name
        tool = self._tools.find(name)
        result: Fields
        if args.smart_mode_approval_only:
            result = {"approved": {}} if tool else {"rejected": {"reason": self._reason}}
        elif tool is None:
            given = sorted(args.args.items())
            self._loops.check(name, given)
            self._loops.refused(name, given)
            result = {"tool_not_found": {"name": name, "available_tools": self._tools.names}}
        elif served := self._tools.served.get(tool.name):
            arguments = arguments or decode_arguments(args.args, tool.input_schema)
            call = _builtin_calls().to_server(request, served, arguments)
            return self._admit(request.id, call, turn_over)
        elif turn_over:
            result = {"rejected": {"reason": TURN_OVER}}
        elif len(self._open) >= MAX_OPEN_CALLS:
            result = {"error": {"reason": TOO_MANY}}
        else:
            self._open[request.id] = request
            arguments = arguments or decode_arguments(args.args, tool.input_schema)
            return [CallTool(request.id, tool.name, arguments)]
        return exec_answer(request, [{"mcp_result": result}])

    def _state(self, wanted: Sequence[str]) -> Fields:
        server = {
            "server_name": PROVIDER,
            "server_identifier": PROVIDER,
            "tools": self._tools.definitions,
            "status": "connected",
        }
        listed = self._tools.names and (not wanted or PROVIDER in wanted)
        return {"mcp_state_exec_result": {"success": {"servers": [server] if listed else []}}}
