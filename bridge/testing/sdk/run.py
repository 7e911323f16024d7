"""One run of the fake SDK Bridge: its stream, in the order of the real one, and its tool calls."""

import base64
import contextlib
import json
import re
from collections.abc import Iterable
from typing import Any

import attrs
import trio

from bridge.pb.conversation_pb2 import UserMessage
from bridge.testing import memory, wire
from bridge.testing.call import RunCall
from bridge.testing.http.exchange import Exchange, GoneError
from bridge.testing.report import Referee, RefusalError, RunRecord, clip, digest, keep
from bridge.testing.request import Tool
from bridge.testing.scenario import Scenario
from bridge.testing.sdk import rules
from bridge.testing.sdk.agents import Agent, Agents
from bridge.testing.sdk.callbacks import Callback
from bridge.testing.sdk.journal import Journal

STREAM_TYPE = "application/connect+json"
STATUS = "RUN_LIFECYCLE_STATUS_"
# The bridge's own tools. A step that names no tool never picks one of these. Where a host's
# tool has such a name, the bridge's own is builtin_NAME.
_BUILTINS = {
    *("read", "ls", "glob", "grep", "write", "edit", "delete", "shell", "shell_input", "fetch"),
    *("web_search", "web_fetch", "diagnostics", "computer", "record_screen", "question", "plan"),
    *("switch_mode", "list_resources", "read_resource", "subagent"),
}
# What a client puts before the prompt, since a message is all that it can send.
_TOLD = re.compile(
    r"(?s)<((instructions|tools|environment|note)(?:-\w+)?)[^>\n]*>\n(.*?)\n</\1>\n+"
)
_RECORD = re.compile(r"This is a record of our conversation[^\n]*\n+")
_ENTRY = re.compile(
    r'(?s)<((user|assistant|tool_[a-z]+)(?:-\w+)?)(?: name="([^"]*)")?[^>\n]*>\n(.*?)\n</\1>\n+'
)
_ATTACHED = re.compile(r"(?:Of the \w+ that are attached next[^\n]*\n+)*")
_KEPT_RESULT = 64 << 10


@attrs.define
class ToolUse:
    """One call of a custom tool, from its first callback until the model has seen the result."""

    id: str
    name: str
    arguments: dict[str, Any]
    is_announced: bool = False
    # Its callbacks that are open.
    scopes: list[trio.CancelScope] = attrs.Factory(list)
    result: dict[str, Any] | None = None

    @property
    def shown(self) -> dict[str, Any]:
        names = {"providerIdentifier": "custom-user-tools", "toolName": self.name}
        return names | {"args": self.arguments}


def _message(role: str, text: str) -> dict[str, Any]:
    return {"role": role, "content": [{"type": "text", "text": text}]}


class SdkRun(RunCall):
    """A run, from Send to its final status. As in the real program, it outlives its stream.

    The Service owns it. It is a RunCall so that the steps which know no protobuf play unchanged.
    """

    scenario: Scenario

    def __init__(
        self,
        exchange: Exchange,
        journal: Journal,
        store: Agents,
        agent: Agent,
        callback: Callback | None,
    ) -> None:
        number = journal.opened("runs")
        record = RunRecord(number, exchange.link.number, exchange.version, "", {})
        super().__init__(exchange, record, Referee(journal, Scenario().service, number))
        self.response_headers = {"content-type": STREAM_TYPE}
        self.journal, self.agent, self.callback = journal, agent, callback
        self._store = store
        self.id = ""
        self.scope = trio.CancelScope()
        self.refusal: RefusalError | None = None
        self.sends_keepalives = True
        self.may_call = self.sends_deltas = False
        self.uses: list[ToolUse] = []
        self.latest_use: ToolUse | None = None
        self.custom_tools: list[str] = []
        self.turn.earlier, self._told = list(agent.messages), dict(agent.told)
        self._offset = 0
        self._sent_at = trio.current_time()
        self._is_thinking = False
        self._usage: dict[str, int] | None = None

    @property
    def status(self) -> str:
        return self.agent.runs.get(self.id, "FINISHED")

    def _read_preamble(self, text: str) -> int:
        """Take in the instructions and the history, and return where the prompt starts."""
        start, earlier = 0, self.turn.earlier
        while found := _TOLD.match(text, start):
            start, self._told[found[2]] = found.end(), found[3]
        if heading := _RECORD.match(text, start):
            start = heading.end()
            while found := _ENTRY.match(text, start):
                start, (_, kind, name, said) = found.end(), found.groups()
                if kind == "tool_used":
                    earlier.append(_message("assistant", f"[call {name} {said}]"))
                else:
                    earlier.append(_message(kind.partition("_")[0], said))
            start = found.end() if (found := _ATTACHED.match(text, start)) else start
        return start

    def read(self, send: dict[str, Any], options: dict[str, Any]) -> None:
        """Take in a Send, with the options of its agent."""
        record, request, message = self.record, self.request, send["message"]
        text = message.get("text", "")
        start = self._read_preamble(text)
        request.rules = [self._told["instructions"]] if "instructions" in self._told else []
        record.from_checkpoint = bool(self.agent.messages)
        request.message = UserMessage(text=text[start:])
        self.sends_deltas = send.get("options", {}).get("enableDeltas", False)
        self.may_call = "mcp" in options.get("tools", {}).get("names", [])
        custom = options.get("local", {}).get("customTools", {})
        self.custom_tools = list(custom)
        for name, tool in custom.items():
            if name.removeprefix("builtin_") not in _BUILTINS or f"builtin_{name}" in custom:
                about, schema = tool.get("description", ""), tool.get("inputSchema", {})
                request.sent_tools[name] = Tool(name, about, "custom-user-tools", schema)
        for image in (one["data"] for one in message.get("images", [])):
            self.turn.images.append(data := base64.b64decode(image["data"]))
            keep(record.images, {"mime_type": image["mimeType"], **digest(data)})
        request.model = record.model = options["model"].get("id", "")
        record.params = {p.get("id"): p.get("value") for p in options["model"].get("params", [])}
        record.action, record.prompt, record.rules = "message", request.prompt, request.rules
        record.conversation_id, record.roots = self.agent.id, self.turn.earlier
        record.root_bytes = start
        record.tools = [attrs.asdict(tool) for tool in request.sent_tools.values()]

    def write_down(self) -> None:
        names = ("number", "scenario", "attempt", "model", "params", "prompt", "rules", "images")
        self.journal.write(
            "run",
            **{name: getattr(self.record, name) for name in (*names, "ended")},
            id=self.id,
            agent=self.agent.id,
            status=self.status,
            resumed=self.record.from_checkpoint,
            told=self._told,
            history=memory.transcript(self),
            tools=self.custom_tools,
        )

    async def send_bytes(self, pieces: Iterable[bytes]) -> None:
        # Shielded, as a cancel must not cut a frame. A client that leaves ends the wait.
        with trio.CancelScope(shield=True), contextlib.suppress(GoneError):
            await super().send_bytes(pieces)
        self._sent_at = trio.current_time()
        if self.exchange.gone:
            self.stop("abandoned")
        await trio.lowlevel.checkpoint_if_cancelled()

    def json_frame(self, content: dict[str, Any]) -> bytes:
        self._offset += 1
        return self.frame(wire.json_bytes(content | {"offset": str(self._offset)}))

    def message_frame(self, kind: str, **fields: Any) -> bytes:
        message = {"type": kind, "agent_id": self.agent.id, "run_id": self.id, **fields}
        return self.json_frame({"sdkMessage": {"type": kind, "message": message}})

    def update_frame(self, kind: str, **fields: Any) -> bytes:
        update = {"type": kind, "update": {"type": kind, **fields}}
        return self.json_frame({"interactionUpdate": update}) if self.sends_deltas else b""

    def _end_of_thinking(self) -> bytes:
        if not self._is_thinking:
            return b""
        self._is_thinking = False
        closing = self.update_frame("thinking-completed", thinkingDurationMs=1)
        return closing + self.message_frame("thinking", text="", thinking_duration_ms=1)

    def delta_frames(self, text: str, thinking: bool) -> bytes:
        """Return a delta, and the message that repeats it."""
        if thinking:
            self._is_thinking = True
            delta = self.update_frame("thinking-delta", text=text)
            return delta + self.message_frame("thinking", text=text)
        memory.note_text(self, text)
        delta = self._end_of_thinking() + self.update_frame("text-delta", text=text)
        return delta + self.message_frame("assistant", message=_message("assistant", text))

    async def begin(self) -> None:
        """Send the first frame, and two of kinds that a client cannot know."""
        first = self.message_frame("status", status="RUNNING")
        await self.send_bytes([first, self.json_frame({"later": {}}), self.update_frame("later")])
        self.background.start_soon(self._keep_alive)

    async def _keep_alive(self) -> None:
        while self.sends_keepalives and not self.over:
            quiet_since = self._sent_at
            await trio.sleep_until(quiet_since + self.scenario.sdk.keepalive)
            if self._sent_at == quiet_since and self.sends_keepalives:
                await self.send_bytes([self.frame(b"{}")])

    async def update(self, **case: Any) -> None:
        """Send the twin of one of the private protocol's updates."""
        ((kind, fields),) = case.items()
        if kind == "heartbeat":
            await self.send_bytes([self.frame(b"{}")])
        elif kind == "turn_ended":
            await self._end_turn(fields)
        else:
            await self.send_bytes([self.update_frame(kind.replace("_", "-"), **fields)])

    async def _end_turn(self, counts: dict[str, int | None]) -> None:
        usage = {
            re.sub("_(.)", lambda found: found[1].upper(), name): count
            for name, count in counts.items()
            if count is not None
        }
        # Some versions add the cached tokens a second time.
        usage["totalTokens"] = sum(usage.values())
        before = self._usage or {}
        self._usage = before | {name: before.get(name, 0) + n for name, n in usage.items()}
        self.record.turn_ended = True
        frames = [self._end_of_thinking(), self.update_frame("step-completed")]
        frames.append(self.update_frame("turn-ended", usage=usage))
        await self.send_bytes([*frames, self.message_frame("usage", usage=usage)])

    def settle(self, status: str, how: str) -> None:
        """Give the run its final status, unless it has one. The agent remembers what was said."""
        if self.status == "RUNNING":
            self.agent.runs[self.id] = status
            self.note_end(how)
            said = _message("assistant", self.turn.unfiled_text)
            asked = _message("user", self.request.prompt)
            self.agent.messages = [*self.turn.earlier, asked, *self.turn.new, said]
            self.agent.told = self._told
            self._store.save(self.agent)
            self.write_down()

    async def conclude(
        self, status: str, message: str | None = None, error_code: str | None = None
    ) -> None:
        """End the run and its stream. A failed run is a stream that ends well, too."""
        self.settle(status, "end" if status == "FINISHED" else "error")
        ids = {"agentId": self.agent.id, "runId": self.id}
        outer = (
            ids | {"status": STATUS + status} | ({"errorCode": error_code} if error_code else {})
        )
        # Of a long answer only the start is kept, which would contradict the stream.
        said = self.turn.unfiled_text
        said = said if len(said) < memory.REMEMBERED_CHARACTERS else ""
        inner: dict[str, Any] = outer | {"result": said, "durationMs": "1"}
        inner |= {"model": {"id": self.request.model}}
        inner |= {"errorMessage": message} if message else {}
        if self._usage:
            inner["usage"] = {name: str(count) for name, count in self._usage.items() if count}
        frames = [
            self.message_frame(
                "status", status=status, **({"message": message} if message else {})
            ),
            self.json_frame({"result": outer | {"result": inner}}),
            self.json_frame({"done": ids}),
        ]
        self.sends_keepalives = False
        with trio.CancelScope(shield=True), contextlib.suppress(GoneError):
            await self.send_bytes(frames)
            await self.end_stream({})

    def _use_frames(self, use: ToolUse, update: str, status: str, **more: Any) -> bytes:
        shown = {"args": use.shown, **more}
        frame = self.update_frame(update, callId=use.id, toolCall={"type": "mcp", **shown})
        return frame + self.message_frame(
            "tool_call", call_id=use.id, name="mcp", status=status, **shown
        )

    async def announce(self, uses: list[ToolUse]) -> None:
        frames = [self._end_of_thinking()]
        for use in uses:
            if not use.is_announced:
                use.is_announced = True
                frames.append(self._use_frames(use, "tool-call-started", "running"))
        await self.send_bytes(frames)

    def call_back(self, use: ToolUse) -> None:
        """Start a callback for the call, which may be its second."""
        if use not in self.uses:
            self.uses.append(use)
        self.latest_use = use
        use.scopes.append(scope := trio.CancelScope())
        self.background.start_soon(self._await_answer, use, scope)

    async def post(self, use: ToolUse) -> tuple[int, bytes]:
        request = {"toolName": use.name, "args": use.arguments, "toolCallId": use.id}
        if not self.callback:
            return 0, b""
        return await self.callback.post(request | {"agentId": self.agent.id})

    async def _await_answer(self, use: ToolUse, scope: trio.CancelScope) -> None:
        with scope:
            try:
                self._take_answer(use, *await self.post(use))
            except RefusalError as error:
                self.refusal = error
                self.scope.cancel()
        use.scopes.remove(scope)
        self.changes.announce()

    def _take_answer(self, use: ToolUse, status: int, body: bytes) -> None:
        # As in the real program, a callback that fails is a failure of the tool.
        said = {"type": "text", "text": f"The callback failed, with the status {status}."}
        result: dict[str, Any] = {"content": [said], "isError": True}
        faults = ["the callback's own token was refused"] if status == 401 else []
        if status == 200:
            try:
                faults += rules.result_faults(answer := json.loads(body))
            except ValueError:
                faults.append("the answer to a callback is not JSON")
            if not faults and use.result not in (None, result := answer["result"]):
                faults.append("a repeated callback got another answer")
        if faults:
            raise self.journal.violation("tool_result", faults[0], self.record.number)
        if use.result is None:
            use.result = result
            images = [part for part in result["content"] if part["type"] == "image"]
            entry = {"id": use.id, "name": use.name, "text": _text_of(result), "status": status}
            entry |= {"images": len(images), "is_error": result.get("isError", False)}
            keep(self.record.tool_results, clip(entry))
            self.journal.write("tool_result", run=self.record.number, **entry)

    async def await_results(self) -> None:
        """Wait for every open callback, and let the model see the results."""
        await self.announce(self.uses)
        await self.changes.until(lambda: not any(use.scopes for use in self.uses))
        frames, uses, self.uses = [], self.uses, []
        for use in uses:
            if use.result is None:
                continue
            memory.file_assistant_message(self)
            self.turn.results.append(text := _text_of(use.result))
            called = f"[call {use.name} {json.dumps(use.arguments)}]"
            self.turn.new += [_message("assistant", called), _message("tool", text[:_KEPT_RESULT])]
            result = {"status": "success", "value": use.result}
            frames.append(self._use_frames(use, "tool-call-completed", "completed", result=result))
        await self.send_bytes(frames)


def _text_of(result: dict[str, Any]) -> str:
    return "".join(part.get("text", "") for part in result["content"])
