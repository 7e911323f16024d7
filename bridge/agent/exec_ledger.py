"""Sees to it that every exec and query is answered once, and every exec closed once."""

import hashlib
from collections.abc import Sequence

from attrs import define

from bridge.agent.builtins.from_host import host_outcome
from bridge.agent.builtins.parsing import exec_operation, query_operation
from bridge.agent.builtins.replies import exec_results, is_refusal, query_response
from bridge.agent.builtins.shell_replies import output_events
from bridge.agent.effects import CallTool, Effect, Perform, Send, ShowRefusal, Withdraw
from bridge.agent.loops import RefusalLoops
from bridge.agent.policy import Policy
from bridge.agent.refusals import Fields, refusal_reason, refuse_exec, refuse_query
from bridge.agent.tools import PROVIDER, ToolSet, tool_result
from bridge.agent.values import decode_arguments
from bridge.model.content import Content
from bridge.model.operations import McpCall, Operation, SwitchMode
from bridge.model.outcomes import Outcome, Problem
from bridge.pb import context_pb2
from bridge.pb.exec_pb2 import ExecServerMessage
from bridge.pb.queries_pb2 import InteractionQuery

# Past this, the model is told to wait for results.
MAX_OPEN_EXECS = 256
# How many finished execs a repeat is still recognised among.
_REMEMBERED_EXECS = 4096
_TURN_OVER = Problem("The turn has already ended.", "refused")
_TOO_MANY = Problem("Too many calls at once. Wait for results, then retry.")


def is_query(exec_id: int) -> bool:
    """Queries have ids of their own. Here each is filed under the complement of its id."""
    return exec_id < 0


@define
class _Open:
    request: ExecServerMessage | InteractionQuery
    # None for a host's own tool.
    operation: Operation | None
    has_streamed: bool = False


def _control(**fields: Fields) -> Send:
    return Send.of(exec_client_control_message=fields)


def _results(request: ExecServerMessage, results: Sequence[Fields]) -> list[Send]:
    about = {"id": request.id, "exec_id": request.exec_id}
    return [Send.of(exec_client_message=about | result) for result in results]


def _answers(request: ExecServerMessage, results: Sequence[Fields]) -> list[Send]:
    return [*_results(request, results), _control(stream_close={"id": request.id})]


class ExecLedger:
    def __init__(self, tools: ToolSet, context: context_pb2.RequestContext, policy: Policy) -> None:
        self._tools = tools
        self._context = context
        self._policy = policy
        self._open: dict[int, _Open] = {}
        self._seen: dict[bytes, None] = {}
        self._loops = RefusalLoops()
        self._reason = refusal_reason(tools.names, has_builtins=policy.has_builtins)

    @property
    def any_open(self) -> bool:
        return bool(self._open)

    def receive(self, request: ExecServerMessage, *, turn_over: bool) -> Sequence[Effect]:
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
        elif (operation := exec_operation(request)) and (
            operation.group != "mcp" or self._policy.has_servers
        ):
            return self._admit(request.id, request, operation, turn_over)
        else:
            results = refuse_exec(request, self._reason)
        if not results:
            throw = {"id": request.id, "error": self._reason, "error_code": "unimplemented"}
            return [_control(throw=throw), _control(stream_close={"id": request.id})]
        return _answers(request, results)

    def query(self, query: InteractionQuery, *, turn_over: bool) -> Sequence[Effect]:
        if ~query.id in self._open:
            return []
        if operation := query_operation(query):
            return self._admit(~query.id, query, operation, turn_over)
        return [Send.of(interaction_response=refuse_query(query, self._reason))]

    def answer(self, exec_id: int, content: Content, *, is_error: bool) -> list[Send]:
        """The host's result. One that comes after the exec was withdrawn is dropped."""
        entry = self._open.get(exec_id)
        if entry is None:
            return []
        if entry.operation:
            return self.settle(exec_id, host_outcome(entry.operation, content, is_error=is_error))
        del self._open[exec_id]
        self._loops.got_somewhere()
        assert isinstance(entry.request, ExecServerMessage)
        return _answers(entry.request, [{"mcp_result": tool_result(content, is_error=is_error)}])

    def settle(self, exec_id: int, outcome: Outcome) -> list[Send]:
        entry = self._open.pop(exec_id, None)
        if entry is None:
            return []
        if not is_refusal(outcome):
            self._loops.got_somewhere()
        if isinstance(entry.operation, SwitchMode) and not outcome.is_error:
            self._policy.switch_to(entry.operation.mode)
        return self._reply(entry, outcome)

    def stream_output(self, exec_id: int, text: str, *, is_stderr: bool) -> list[Send]:
        entry = self._open.get(exec_id)
        if not entry or not isinstance(entry.request, ExecServerMessage):
            return []
        if not entry.request.HasField("shell_stream_args"):
            return []
        events = output_events(text, is_stderr=is_stderr, is_first=not entry.has_streamed)
        entry.has_streamed = True
        return _results(entry.request, events)

    def withdraw(self, exec_id: int) -> list[Effect]:
        if self._open.pop(exec_id, None) is None:
            return []
        if is_query(exec_id):
            return [Withdraw(exec_id)]
        return [Withdraw(exec_id), _control(stream_close={"id": exec_id})]

    def withdraw_all(self) -> list[Effect]:
        return [effect for exec_id in list(self._open) for effect in self.withdraw(exec_id)]

    def _is_repeat(self, request: ExecServerMessage) -> bool:
        # A used id with other content is a new exec: ignoring it would hang the turn.
        request.ClearField("span_context")
        fingerprint = hashlib.sha256(request.SerializeToString(deterministic=True)).digest()
        if request.id in self._open or fingerprint in self._seen:
            return True
        self._seen[fingerprint] = None
        if len(self._seen) > _REMEMBERED_EXECS:
            del self._seen[next(iter(self._seen))]
        return False

    def _reply(self, entry: _Open, outcome: Outcome) -> list[Send]:
        request, operation = entry.request, entry.operation
        assert operation is not None
        if is_refusal(outcome) and outcome is not _TURN_OVER:
            self._loops.refused(operation.name, operation.arguments)
        if isinstance(request, InteractionQuery):
            return [Send.of(interaction_response=query_response(request, outcome))]
        results = exec_results(request, operation, outcome, has_streamed=entry.has_streamed)
        return _answers(request, results)

    def _obstacle(self, turn_over: bool) -> Problem | None:
        if turn_over:
            return _TURN_OVER
        return _TOO_MANY if len(self._open) >= MAX_OPEN_EXECS else None

    def _admit(
        self,
        exec_id: int,
        request: ExecServerMessage | InteractionQuery,
        operation: Operation,
        turn_over: bool,
    ) -> Sequence[Effect]:
        entry, policy = _Open(request, operation), self._policy
        if obstacle := self._obstacle(turn_over):
            return self._reply(entry, obstacle)
        self._loops.check(operation.name, operation.arguments)
        access = policy.access(operation)
        if access == "deny":
            reason = self._reason
            if policy.is_read_only_for(operation):
                reason = f"The run is in {policy.mode} mode, which is read-only. Change nothing."
            shown = [ShowRefusal(operation, reason)] if policy.has_builtins else []
            return [*self._reply(entry, Problem(reason, "refused")), *shown]
        self._open[exec_id] = entry
        if access == "host":
            return [CallTool(exec_id, operation.name, operation.arguments, builtin=True)]
        return [Perform(exec_id, operation)]

    def _call(self, request: ExecServerMessage, turn_over: bool) -> Sequence[Effect]:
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
            arguments = decode_arguments(args.args, tool.input_schema)
            call = McpCall(served.server, served.tool.name, arguments, served.read_only)
            return self._admit(request.id, request, call, turn_over)
        elif obstacle := self._obstacle(turn_over):
            result = {"rejected" if is_refusal(obstacle) else "error": {"reason": obstacle.text}}
        else:
            self._open[request.id] = _Open(request, None)
            return [CallTool(request.id, tool.name, decode_arguments(args.args, tool.input_schema))]
        return _answers(request, [{"mcp_result": result}])

    def _state(self, wanted: Sequence[str]) -> Fields:
        server = {
            "server_name": PROVIDER,
            "server_identifier": PROVIDER,
            "tools": self._tools.definitions,
            "status": "connected",
        }
        listed = self._tools.names and (not wanted or PROVIDER in wanted)
        return {"mcp_state_exec_result": {"success": {"servers": [server] if listed else []}}}
