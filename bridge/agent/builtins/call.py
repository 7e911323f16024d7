"""One built-in call, MCP call or query, from its request to its answer."""

from attrs import define

from bridge.agent.builtins.from_host import host_outcome
from bridge.agent.builtins.parsing import exec_operation, query_operation
from bridge.agent.builtins.replies import exec_results, query_response
from bridge.agent.builtins.shell_replies import output_events
from bridge.agent.effects import Send, exec_answer, exec_messages
from bridge.model.content import Content, JsonObject
from bridge.model.operations import McpCall, Operation
from bridge.model.outcomes import Problem, ToolOutcome
from bridge.model.policy import Policy
from bridge.model.refusal_loops import RefusalLoops
from bridge.model.settling import note_end
from bridge.model.workspace import ServedTool
from bridge.pb.exec_pb2 import ExecServerMessage
from bridge.pb.queries_pb2 import InteractionQuery


@define
class BuiltinCall:
    """One call that the service has made. The turn keeps it until it is answered."""

    request: ExecServerMessage | InteractionQuery
    operation: Operation
    _has_streamed: bool = False

    @classmethod
    def of(cls, request: ExecServerMessage | InteractionQuery) -> "BuiltinCall | None":
        """Read a request as a call, or return None for a kind that no policy can grant."""
        if isinstance(request, InteractionQuery):
            operation = query_operation(request)
        else:
            operation = exec_operation(request)
        return cls(request, operation) if operation else None

    @classmethod
    def to_server(
        cls, request: ExecServerMessage, served: ServedTool, arguments: JsonObject
    ) -> "BuiltinCall":
        return cls(request, McpCall(served.server, served.tool.name, arguments, served.read_only))

    def outcome_from_host(self, content: Content, *, is_error: bool) -> ToolOutcome:
        return host_outcome(self.operation, content, is_error=is_error)

    def output(self, text: str, *, is_stderr: bool) -> list[Send]:
        request = self.request
        if isinstance(request, InteractionQuery) or not request.HasField("shell_stream_args"):
            return []
        events = output_events(text, is_stderr=is_stderr, is_first=not self._has_streamed)
        self._has_streamed = True
        return exec_messages(request, events)

    def turn_down(self, reason: str, *, for_good: bool = True) -> list[Send]:
        return self._answer(Problem(reason, "refused" if for_good else "failed"))

    def settle(self, outcome: ToolOutcome, policy: Policy, loops: RefusalLoops) -> list[Send]:
        note_end(self.operation, outcome, policy, loops)
        return self._answer(outcome)

    def _answer(self, outcome: ToolOutcome) -> list[Send]:
        request = self.request
        if isinstance(request, InteractionQuery):
            return [Send.of(interaction_response=query_response(request, outcome))]
        results = exec_results(request, self.operation, outcome, has_streamed=self._has_streamed)
        return exec_answer(request, results)
