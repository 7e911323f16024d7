"""Matches a client's messages to what the fake asked, and judges them.

The fake asks in three id spaces: execs, KV requests and queries. `note_sent` opens an entry for
each question, and `receive` settles it. A KV request or a query takes one answer. An exec takes one
result or throw, and then one stream_close. Anything else is a breach, for the Referee.
"""

from itertools import islice
from typing import Any

import attrs
from google.protobuf.message import Message

from bridge.pb.conversation_pb2 import KvClientMessage, KvServerMessage, UserMessage
from bridge.pb.exec_pb2 import ExecClientControl, ExecClientMessage, ExecServerMessage
from bridge.pb.queries_pb2 import InteractionQuery, InteractionResponse
from bridge.pb.run_pb2 import AgentClientMessage, AgentServerMessage, ConversationAction
from bridge.pb.tools_pb2 import McpResult
from bridge.testing import wire
from bridge.testing.report import KEPT_ITEMS, Referee, RunRecord, clip, digest, keep
from bridge.testing.request import Request, read_context
from bridge.testing.rules import Rule

_SHELL, _REQUEST_CONTEXT, _MCP, _SHELL_STREAM = 2, 10, 11, 14
# How many execs one run remembers, since a `repeat` can make it endless.
KEPT_EXECS = 10_000
_FIRST_UNLISTED_ID = 3_000_000_000
# The execs whose result has another field number than their arguments.
_RESULT_NUMBERS = {**{number: number + 1 for number in range(45, 52)}, 52: 55, 14: _SHELL}


@attrs.define
class OpenExec:
    """An exec that the fake has sent, and the client's answer so far. `entry` is its report."""

    message: ExecServerMessage
    case: int | None
    entry: dict[str, Any]
    answered: bool = False
    aborted: bool = False
    repeated: bool = False
    closed: bool = False
    # Nothing that the client sends for it counts any more.
    is_stuck: bool = False
    # A `wait` has taken its result.
    settled: bool = False
    result: ExecClientMessage | None = None
    text: str = ""
    is_error: bool = False

    @property
    def is_tool_call(self) -> bool:
        return self.case == _MCP and not self.message.mcp_args.smart_mode_approval_only


@attrs.define
class OpenKv:
    message: KvServerMessage
    answer: KvClientMessage | None = None


@attrs.frozen
class Steer:
    message: UserMessage
    entry: dict[str, Any]
    # None for a steer that came as a plain message.
    injection_id: str | None


class Inbox:
    """What the client owes in one run, and what it has sent. Its RunCall owns it."""

    def __init__(self, record: RunRecord, referee: Referee) -> None:
        self.request = Request()
        self.execs: dict[int, OpenExec] = {}
        self.exec_count = 0
        self.kv: dict[int, OpenKv] = {}
        self.steers: list[Steer] = []
        # The ids of the execs that a handshake adds.
        self.unlisted: set[int] = set()
        self._queries: dict[int, InteractionQuery] = {}
        self._next_ids = {"exec": 0, "kv": 0, "query": 0}
        self._record = record
        self._referee = referee

    def new_id(self, space: str) -> int:
        """Take the next id. They count from 0, which proto3 leaves off the wire."""
        self._next_ids[space] += 1
        return self._next_ids[space] - 1

    def new_unlisted_id(self) -> int:
        self.unlisted.add(number := _FIRST_UNLISTED_ID + len(self.unlisted))
        return number

    def is_answered(self, sent: AgentServerMessage) -> bool:
        match sent.WhichOneof("message"):
            case "exec_server_message":
                known = self.execs.get(sent.exec_server_message.id)
                return known is None or known.answered
            case "kv_server_message":
                return sent.kv_server_message.id not in self.kv
            case "interaction_query":
                return sent.interaction_query.id not in self._queries
            case _:
                return True

    def all_answered(self) -> bool:
        return not (self.kv or self._queries) and all(
            each.answered or each.aborted for each in self.execs.values()
        )

    def all_closed(self) -> bool:
        return all(each.closed or each.aborted for each in self.execs.values())

    def note_sent(self, message: AgentServerMessage) -> None:
        """Note what the client owes for a message that is about to be sent."""
        match message.WhichOneof("message"):
            case "exec_server_message":
                self._note_exec(message.exec_server_message)
            case "kv_server_message":
                self._reserve("kv", message.kv_server_message.id)
                self.kv[message.kv_server_message.id] = OpenKv(message.kv_server_message)
            case "interaction_query":
                self._reserve("query", message.interaction_query.id)
                self._queries[message.interaction_query.id] = message.interaction_query
            case "exec_server_control_message":
                if known := self.execs.get(message.exec_server_control_message.abort.id):
                    known.aborted = known.entry["aborted"] = True
            case "interaction_update" if message.interaction_update.HasField("turn_ended"):
                self._record.turn_ended = True

    def _reserve(self, space: str, used: int) -> None:
        self._next_ids[space] = max(self._next_ids[space], used + 1) % 2**32

    def _note_exec(self, message: ExecServerMessage) -> None:
        if known := self.execs.get(message.id):
            known.repeated = True
            return
        case = wire.case_number(message, "message")
        entry: dict[str, Any] = {
            "id": message.id,
            "kind": message.WhichOneof("message") or case,
            "results": [],
            "throw": None,
            "closes": 0,
            "heartbeats": 0,
            "aborted": False,
        }
        self.execs[message.id] = OpenExec(message, case, entry)
        if message.id in self.unlisted:
            return
        self._reserve("exec", message.id)
        keep(self._record.execs, entry)
        self.exec_count += 1
        closed = (number for number, each in self.execs.items() if each.closed)
        for number in list(islice(closed, max(len(self.execs) - KEPT_EXECS, 0))):
            del self.execs[number]

    def receive(self, message: AgentClientMessage) -> None:
        match message.WhichOneof("message"):
            case "client_heartbeat":
                self._record.heartbeats += 1
            case "exec_client_message":
                self._exec_result(message.exec_client_message)
            case "exec_client_control_message":
                self._exec_control(message.exec_client_control_message)
            case "kv_client_message":
                self._kv_answer(message.kv_client_message)
            case "interaction_response":
                self._query_answer(message.interaction_response)
            case "conversation_action":
                self._action(message.conversation_action)
            case "run_request":
                self._referee.breach("first_message", "run_request was sent a second time")
            case _:
                self._referee.breach("unknown_message", "a message is empty or of an unknown kind")

    def judge_closes(self) -> None:
        unclosed = [n for n, each in self.execs.items() if each.answered and not each.closed]
        if unclosed:
            self._referee.breach("exec_unclosed", f"no stream_close for the execs {unclosed}")

    def _exec(self, number: int) -> OpenExec:
        if number not in self.execs:
            raise self._referee.fatal("exec_answer", f"exec {number} was never sent")
        return self.execs[number]

    def _check_unanswered(self, known: OpenExec) -> None:
        if known.answered or known.closed:
            rule: Rule = "repeat_answered" if known.repeated else "exec_answer"
            self._referee.breach(rule, f"exec {known.message.id} was already answered or closed")

    def _exec_result(self, result: ExecClientMessage) -> None:
        known = self._exec(result.id)
        case = wire.case_number(result, "message")
        if result.id in self.unlisted:
            known.result = result
        else:
            keep(known.entry["results"], _described(result))
        if known.is_stuck:
            return
        self._check_unanswered(known)
        if result.exec_id != known.message.exec_id:
            self._referee.breach("exec_id_echo", f"exec {result.id}: exec_id is not echoed")
        if known.case == case == _SHELL_STREAM:
            stalls = self._referee.service.shell_start == "stalls"
            if stalls and result.shell_stream.HasField("start"):
                self._referee.breach("disputed_form", "the turn stalls: a shell has a start event")
                known.is_stuck = True
            return
        if case != (expected := _RESULT_NUMBERS.get(known.case or 0, known.case)):
            self._referee.breach(
                "exec_answer", f"exec {result.id} takes its result in field {expected}, not {case}"
            )
        known.answered = True
        if known.case == _MCP:
            self._tool_result(known, result.mcp_result)
        elif known.case == _REQUEST_CONTEXT:
            success = result.request_context_result.success
            if not success.HasField("request_context"):
                self._referee.breach("request_context", "the context must be present, if empty")
            read_context(success.request_context, self.request, self._record, self._referee)

    def _tool_result(self, known: OpenExec, result: McpResult) -> None:
        kind = result.WhichOneof("result")
        content = result.success.content
        texts = [item.text.text for item in content if item.HasField("text")]
        images = [item.image for item in content if item.HasField("image")]
        known.text = "\n".join(texts) or result.error.reason or result.rejected.reason
        known.is_error = result.success.is_error or kind not in ("success", "approved")
        entry = {
            "id": known.message.id,
            "name": known.message.mcp_args.tool_name or known.message.mcp_args.name,
            "kind": kind,
            "text": clip(known.text),
            "images": [{"mime_type": image.mime_type, **digest(image.data)} for image in images],
            "is_error": known.is_error,
        }
        keep(self._record.tool_results, entry)
        if kind == ("approved" if known.is_tool_call else "success"):
            wanted = "a result" if known.is_tool_call else "approved or rejected, not a result"
            self._referee.breach("exec_answer", f"exec {known.message.id} takes {wanted}")

    def _exec_control(self, control: ExecClientControl) -> None:
        match control.WhichOneof("message"):
            case "heartbeat":
                self._exec(control.heartbeat.id).entry["heartbeats"] += 1
                self._record.exec_heartbeats += 1
            case "throw":
                known = self._exec(control.throw.id)
                known.entry["throw"] = clip(control.throw.error)
                self._check_unanswered(known)
                known.answered, known.is_error, known.text = True, True, control.throw.error
            case "stream_close":
                self._close(self._exec(control.stream_close.id))
            case _:
                self._referee.breach("unknown_message", "an exec control is of an unknown kind")

    def _close(self, known: OpenExec) -> None:
        known.entry["closes"] += 1
        number = known.message.id
        if known.closed:
            rule: Rule = "repeat_answered" if known.repeated else "exec_close"
            self._referee.breach(rule, f"exec {number} was closed twice")
        known.closed = True
        is_turn_over = self._record.turn_ended or self._record.cancel_actions
        if not (known.answered or known.aborted or known.is_stuck or is_turn_over):
            self._referee.breach("exec_close", f"exec {number} was closed without its result")

    def _kv_answer(self, answer: KvClientMessage) -> None:
        if self._referee.service.kv_metadata == "required" and not answer.span_context:
            self._referee.breach("disputed_form", "the turn stalls: no KV metadata is echoed")
            return
        asked = self.kv.pop(answer.id, None)
        if asked is None:
            self._referee.breach("kv_answer", f"KV request {answer.id} is not open")
            return
        asked.answer = answer
        request = asked.message
        entry: dict[str, Any] = {"id": answer.id, "span_context": answer.span_context.hex()}
        if request.HasField("get_blob_args"):
            found = answer.get_blob_result.HasField("blob_data")
            entry |= {"op": "get", "blob_id": request.get_blob_args.blob_id.hex(), "found": found}
            entry |= digest(answer.get_blob_result.blob_data)
        else:
            stored = answer.set_blob_result
            entry |= {"op": "set", "blob_id": request.set_blob_args.blob_id.hex()}
            entry["error"] = stored.error.message if stored.HasField("error") else None
        keep(self._record.kv, clip(entry))
        is_same = wire.case_number(answer, "message") == wire.case_number(request, "message")
        if request.WhichOneof("message") and not is_same:
            problem = f"KV request {answer.id} got the wrong kind of result"
            self._referee.breach("kv_answer", problem)

    def _query_answer(self, answer: InteractionResponse) -> None:
        query = self._queries.pop(answer.id, None)
        if query is None:
            self._referee.breach("query_answer", f"query {answer.id} is not open")
            return
        case = wire.case_number(query, "query")
        kind = query.WhichOneof("query")
        entry = {"id": answer.id, "kind": kind or case, "answer": _described(answer)}
        keep(self._record.queries, entry)
        # A query that cannot be refused, or is not known, may be answered by its id alone.
        allowed = (case, None) if kind in (None, "setup_vm_environment") else (case,)
        if wire.case_number(answer, "result") not in allowed:
            self._referee.breach("query_answer", f"query {answer.id} is answered in field {case}")

    def _action(self, action: ConversationAction) -> None:
        if action.HasField("cancel_action"):
            self._record.cancel_actions += 1
        elif action.HasField("user_message_action"):
            self._steer(action.user_message_action.user_message, None)
        elif action.HasField("inject_context_action"):
            injection = action.inject_context_action
            if not injection.injection_id or injection.expected_run_id != self.request.run_id:
                self._referee.breach(
                    "run_request", "an injection needs an id, and its run's run_id"
                )
            self._steer(injection.user_context.user_message, injection.injection_id)
        else:
            self._referee.breach("unknown_message", "an action in mid-turn is of an unknown kind")

    def _steer(self, message: UserMessage, injection_id: str | None) -> None:
        form = "message" if injection_id is None else "injection"
        entry = {"text": message.text, "message_id": message.message_id, "acknowledged": False}
        keep(self._record.steers, entry := clip(entry | {"form": form}))
        if not message.message_id:
            self._referee.breach("run_request", "a steering message has no message_id")
        if self._referee.service.steering not in ("either", form):
            self._referee.breach("disputed_form", f"a steer by {form} is ignored")
        elif len(self.steers) < KEPT_ITEMS:
            self.steers.append(Steer(message, entry, injection_id))


def _described(answer: Message) -> Any:
    """Return the answer as JSON, with its bytes for the fields that our schema lacks."""
    described = wire.as_json(answer)
    described.pop("id", None)
    described.pop("exec_id", None)
    return clip({**described, "base64": wire.to_base64(answer.SerializeToString())})
