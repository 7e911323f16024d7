"""Steps that call the client's tools, and the arguments that the fake model makes up for them."""

import json
import re
from typing import Any, Literal

import attrs
import trio
from google.protobuf.json_format import ParseError

from bridge.pb.exec_pb2 import ExecServerMessage
from bridge.pb.run_pb2 import AgentServerMessage
from bridge.pb.tools_pb2 import McpArgs
from bridge.pb.updates_pb2 import InteractionUpdate, ToolCallUpdate
from bridge.testing import memory, wire
from bridge.testing.call import RunCall
from bridge.testing.converter import bounded
from bridge.testing.inbox import KEPT_EXECS, OpenExec
from bridge.testing.opening import COMBINATORS
from bridge.testing.request import Tool
from bridge.testing.steps.asks import new_exec
from bridge.testing.steps.base import MAX_UINT32, ScenarioStep

_MAX_DEPTH = 6
_MAX_ITEMS = 3
_FORMATS = {
    "date": "2030-01-02",
    "date-time": "2030-01-02T03:04:05Z",
    "duration": "P1D",
    "email": "someone@example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "time": "03:04:05Z",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


@attrs.frozen
class ToolCall:
    """One of the `calls` of `tools`.

    Without `name` it takes the run's tools in turn, those that the prompt names first, and is
    skipped if there are none. Without `arguments` they are made up from the tool's schema.
    `raw_arguments` maps keys to bytes.
    """

    name: str | None = None
    arguments: dict[str, Any] | None = None
    raw_arguments: dict[str, bytes] = attrs.Factory(dict)
    call_id: str | None = None

    def __attrs_post_init__(self) -> None:
        try:
            wire.encode_value([self.arguments, list(self.raw_arguments)])
        except (ParseError, OverflowError, ValueError) as error:
            raise ValueError(f"protobuf cannot carry these arguments: {error}") from None

    def build(self, call: RunCall, position: int) -> McpArgs | None:
        tool = self._tool(call, position)
        if tool is None:
            return None
        arguments = self.arguments
        if arguments is None:
            arguments = {} if self.raw_arguments else made_up_arguments(tool.input_schema)
        minted = f"call_{call.record.number}_{call.inbox.exec_count + position}"
        return McpArgs(
            name=tool.name,
            tool_name=tool.name,
            provider_identifier=tool.provider,
            tool_call_id=minted if self.call_id is None else self.call_id,
            args={key: wire.encode_value(item) for key, item in arguments.items()}
            | self.raw_arguments,
        )

    def _tool(self, call: RunCall, position: int) -> Tool | None:
        tools = call.request.tools
        if self.name is not None:
            return tools.get(self.name, Tool(self.name, "", "fake", {}))
        # Claude Code's subagent reports in a new turn, which would make this call again, for ever.
        usable = [tool for tool in tools.values() if tool.name != "Agent"]
        named = [tool for tool in usable if tool.name in call.request.prompt]
        choices = named or usable
        return choices[position % len(choices)] if choices else None


def _display(case: str, arguments: McpArgs) -> AgentServerMessage:
    shown = ToolCallUpdate(
        call_id=arguments.tool_call_id, tool_call={"mcp_tool_call": {"args": arguments}}
    )
    update = InteractionUpdate()
    getattr(update, case).CopyFrom(shown)
    return AgentServerMessage(interaction_update=update)


def _withdrawal(number: int) -> AgentServerMessage:
    return AgentServerMessage(exec_server_control_message={"abort": {"id": number}})


@attrs.frozen
class Tools(ScenarioStep):
    """Parallel calls of the client's tools, sent in one piece.

    `announce` adds the display updates, `probe` asks for approval first, and `repeat` sends each
    that many times. `listed` first gives the number of the step's calls. With `withdrawn`, the same
    piece takes them back, so that no client can answer in time.
    """

    calls: tuple[ToolCall, ...] = (ToolCall(),)
    announce: bool = True
    probe: bool = False
    repeat: int = 1
    wait: bool = True
    listed: int | None = bounded(None, 0, MAX_UINT32)
    withdrawn: bool = False

    async def play(self, call: RunCall) -> None:
        built = [each.build(call, position) for position, each in enumerate(self.calls)]
        batch = [arguments for arguments in built if arguments is not None]
        if self.probe:
            batch = [arguments for arguments in batch if await _is_approved(call, arguments)]
        messages = []
        if self.listed is not None:
            count = {"tool_requests_listed": {"call_count": self.listed}}
            messages.append(AgentServerMessage(interaction_update=count))
        for arguments in batch:
            if self.announce:
                messages.append(_display("partial_tool_call", arguments))
                messages.append(_display("tool_call_started", arguments))
            asked = new_exec(call, ExecServerMessage(mcp_args=arguments))
            messages += [asked] * self.repeat
            if self.withdrawn:
                messages.append(_withdrawal(asked.exec_server_message.id))
        if messages:
            await call.send(*messages)
        if self.wait:
            await Wait(announce=self.announce).play(call)


async def _is_approved(call: RunCall, arguments: McpArgs) -> bool:
    probe = ExecServerMessage(mcp_args=arguments)
    probe.mcp_args.smart_mode_approval_only = True
    await call.send(new_exec(call, probe))
    asked = call.inbox.execs[probe.id]
    await call.changes.until(lambda: asked.answered)
    return not asked.is_error


@attrs.frozen
class Wait(ScenarioStep):
    """Waits for every answer that is owed; with `closes`, also for each exec's stream_close."""

    closes: bool = False
    announce: bool = False

    async def play(self, call: RunCall) -> None:
        inbox = call.inbox
        await call.changes.until(inbox.all_answered)
        if self.closes:
            await call.changes.until(inbox.all_closed)
        done = [
            each
            for each in inbox.execs.values()
            if not (each.settled or each.aborted) and each.is_tool_call
        ]
        if not done:
            return
        for each in done:
            each.settled = True
        if len(call.turn.results) < KEPT_EXECS:
            _remember(call, done)
        if self.announce:
            await call.send(*(_display("tool_call_completed", e.message.mcp_args) for e in done))
        if call.service.acknowledge_steers:
            await Steers().play(call)


def _remember(call: RunCall, done: list[OpenExec]) -> None:
    calls, results = [], []
    for each in done:
        arguments = each.message.mcp_args
        call_id = f"call_{call.record.number}_{each.message.id}"
        names = {"toolCallId": call_id, "toolName": arguments.tool_name or arguments.name}
        values = {key: _decoded(value) for key, value in sorted(arguments.args.items())}
        calls.append({"type": "tool-call", **names, "args": values})
        result: dict[str, Any] = {"type": "tool-result", **names, "result": each.text}
        result |= {"isError": True} if each.is_error else {}
        results.append({"role": "tool", "id": call_id, "content": [result]})
        call.turn.results.append(each.text)
    memory.file_assistant_message(call, calls)
    call.turn.new += results


def _decoded(value: bytes) -> Any:
    try:
        return wire.decode_value(value)
    except wire.WireError:
        return value.decode(errors="replace")


@attrs.frozen
class Abort(ScenarioStep):
    """Withdraws the exec with this `id`, or all that are unanswered. Ids count from 0."""

    id: int | None = None

    async def play(self, call: RunCall) -> None:
        for number, each in list(call.inbox.execs.items()):
            if number == self.id or (self.id is None and not (each.answered or each.aborted)):
                await call.send(_withdrawal(number))


@attrs.frozen
class Resend(ScenarioStep):
    """Sends the latest exec again, under the same id."""

    async def play(self, call: RunCall) -> None:
        inbox = call.inbox
        listed = (each for n, each in reversed(inbox.execs.items()) if n not in inbox.unlisted)
        if latest := next(listed, None):
            await call.send(AgentServerMessage(exec_server_message=latest.message))


@attrs.frozen
class Steers(ScenarioStep):
    """Answers the steering messages that have come, waiting up to `within` for one.

    `tools` and `wait` do so too, once the results are in.
    """

    within: float = 0
    outcome: Literal["delivered", "queued_for_next_turn", "cancelled", "rejected"] = "delivered"

    async def play(self, call: RunCall) -> None:
        with trio.move_on_after(self.within):
            await call.changes.until(lambda: call.inbox.steers)
        while call.inbox.steers:
            steer = call.inbox.steers.pop(0)
            if self.outcome == "delivered":
                steer.entry["acknowledged"] = True
                memory.note_user(call, steer.message)
                call.turn.steers.append(steer.message.text)
            if steer.injection_id is not None:
                for state in ("queued", self.outcome):
                    update = {"injection_id": steer.injection_id, "state": {state: {}}}
                    await call.update(context_injection_state=update)
            elif self.outcome == "delivered":
                await call.update(user_message_appended={"user_message": steer.message})


def made_up_arguments(schema: Any) -> dict[str, Any]:
    """Make up the required arguments, or all of them where none is required."""
    arguments = _example(schema, schema, 0)
    return arguments if isinstance(arguments, dict) else {}


def made_up_answer(prompt: str) -> str:
    """Make up JSON for the last schema that the prompt shows in a `json_schema` tag."""
    try:
        schema = json.loads(re.findall(r"(?m)^<json_schema\S*>\n(.*)", prompt)[-1])
    except (IndexError, ValueError, RecursionError):
        return "null"
    return json.dumps(_example(schema, schema, 0))


def _get(schema: dict[str, Any], key: str, kind: Any, default: Any) -> Any:
    """Return a keyword's value if it has this type. A client's schema may hold anything."""
    value = schema.get(key)
    return value if isinstance(value, kind) else default


def _example(schema: Any, root: Any, depth: int) -> Any:
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return None
    if reference := _get(schema, "$ref", str, ""):
        target = root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        return _example(target, root, depth + 1)
    for key in ("const", "default"):
        if schema.get(key) is not None:
            return schema[key]
    for key in ("examples", "enum"):
        if choices := _get(schema, key, list, []):
            return choices[0]
    for key in COMBINATORS:
        if (choices := _get(schema, key, list, [])) and "properties" not in schema:
            return _example(choices[0], root, depth + 1)
    return _example_by_type(schema, root, depth)


def _example_by_type(schema: dict[str, Any], root: Any, depth: int) -> Any:
    kind = schema.get("type", "object" if "properties" in schema else "string")
    if isinstance(kind, list):
        kind = next((each for each in kind if each != "null"), "null")
    match kind:
        case "object":
            properties = _get(schema, "properties", dict, {})
            names = _get(schema, "required", list, []) or (properties if depth < 2 else [])
            return {str(n): _example(properties.get(str(n), {}), root, depth + 1) for n in names}
        case "array":
            count = min(_get(schema, "minItems", int, 1), _get(schema, "maxItems", int, _MAX_ITEMS))
            return [_example(schema.get("items", {}), root, depth + 1)] * min(count, _MAX_ITEMS)
        case "integer" | "number":
            above = _get(schema, "exclusiveMinimum", int | float, 0) + 1
            low = _get(schema, "minimum", int | float, above)
            return min(low, _get(schema, "maximum", int | float, low))
        case "boolean":
            return True
        case "null":
            return None
        case _:
            text = _FORMATS.get(_get(schema, "format", str, ""), "example")
            padded = text.ljust(min(_get(schema, "minLength", int, 0), 1000), "x")
            return padded[: _get(schema, "maxLength", int, None)]
