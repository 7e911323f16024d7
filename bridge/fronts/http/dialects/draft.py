"""Collects what a dialect reads, and makes a well-formed Inquiry of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from bridge.fronts.http.dialects.parts import LeftOut
from bridge.fronts.http.inquiry import ClientTool, Inquiry, ToolKind, qualified
from bridge.fronts.http.stops import Stops
from bridge.fronts.shared.fields import Field
from bridge.model.content import (
    AssistantMessage,
    Content,
    JsonObject,
    JsonSchema,
    Message,
    Part,
    PastCall,
    TextPart,
    Tool,
    ToolMessage,
    UserMessage,
    is_empty,
    text_of,
)

N = TypeVar("N", int, float)

_MAX_STOPS, _MAX_STOP_LENGTH = 16, 256
# The service has no use for them, but a wrong one shows a mistake in the client.
_IGNORED_NUMBERS = ("temperature", "top_p")
_CONTINUE = UserMessage((TextPart("Continue your last message from where it stops."),))
_CUSTOM_SCHEMA = JsonSchema(
    {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
)


class Draft:
    def __init__(self, body: Field, messages: Field) -> None:
        self._body = body
        self._source = messages
        self._system: list[str] = []
        # Neighbours of one role become one message.
        self._turns: list[tuple[str, list[Part], list[PastCall]] | ToolMessage] = []
        self._tools: dict[str, ClientTool] = {}
        self._must_call = False

    def say(self, role: str, said: Content) -> None:
        if is_empty(said):
            return
        if role in ("user", "assistant"):
            self._turn(role)[0].extend(said)
        elif self._turns:
            # Kept in its place: in the system prompt it would lose its order, and the cache.
            self.say("user", (TextPart(f"<system>\n{text_of(said)}\n</system>"),))
        else:
            self._system.append(text_of(said))

    def call(self, call: Field, name: str, given: JsonObject) -> None:
        self._turn("assistant")[1].append(PastCall(call.name(), name, given))

    def result(self, call: Field, said: Content, *, is_error: bool = False) -> None:
        self._turns.append(ToolMessage(call.name(), said, is_error))

    def function(
        self, spec: Field, schema: str, namespace: str | None = None, note: str = ""
    ) -> None:
        """`note` follows the description: the service has no other place for it."""
        takes = spec[schema].read(JsonSchema, JsonSchema({}))
        self._offer(spec, "function", takes, namespace, note)

    def search(self, spec: Field) -> None:
        named = Field(spec.value | {"name": "tool_search"}, spec.path)
        self._offer(named, "search", spec["parameters"].read(JsonSchema, JsonSchema({})))

    @contextmanager
    def finding_tools(self) -> Iterator[list[str]]:
        """For tools that a search found, perhaps not for the first time. Gives their names."""
        known, self._tools = self._tools, {}
        names: list[str] = []
        yield names
        names += self._tools
        self._tools = known | self._tools

    def custom(
        self, spec: Field, grammar: Field, namespace: str | None = None, note: str = ""
    ) -> None:
        how = "Give the whole text as the argument `input`."
        if rules := grammar["definition"].read(str, ""):
            how += f" It must match this {grammar['syntax'].read(str, '')} grammar:\n{rules}"
        self._offer(spec, "custom", _CUSTOM_SCHEMA, namespace, f"{how}\n\n{note}")

    def choose(self, mode: str, among: list[Field] | None = None) -> None:
        """`mode` is auto, required or none. `among` holds the objects that name the tools."""
        if among is not None:
            names = [qualified(f["namespace"].read(str, ""), f["name"].name()) for f in among]
            for field, name in zip(among, names, strict=True):
                if name not in self._tools:
                    raise field["name"].error("no tool has this name.")
            self._tools = {name: self._tools[name] for name in names}
        self._must_call = mode == "required"
        if self._must_call and not self._tools:
            raise self._body["tool_choice"].error("it requires a call, but there is no tool.")
        if mode == "none":
            self._tools = {}

    def finish(self, *, effort: Field, parallel_calls: bool, stop: Stops) -> Inquiry:
        for name in _IGNORED_NUMBERS:
            _amount(self._body[name], float)
        if self._system and not self._turns and self._source.value:
            # OpenAI answers a lone system message, and the service needs a prompt.
            self.say("user", (TextPart(self._system.pop()),))
        return Inquiry(
            model=self._body["model"].name(),
            effort=effort.read(str, ""),
            system="\n\n".join(self._system),
            messages=self._messages(),
            tools=self._tools,
            must_call=self._must_call,
            parallel_calls=parallel_calls,
            stop=stop,
            stream=self._body["stream"].read(bool, False),
        )

    def _turn(self, role: str) -> tuple[list[Part], list[PastCall]]:
        last = self._turns[-1] if self._turns else None
        if not isinstance(last, tuple) or last[0] != role:
            self._turns.append(last := (role, [], []))
        return last[1:]

    def _offer(
        self,
        spec: Field,
        kind: ToolKind,
        schema: JsonSchema,
        namespace: str | None = None,
        note: str = "",
    ) -> None:
        own_name = spec["name"].name()
        if (name := qualified(namespace, own_name)) in self._tools:
            raise spec["name"].error("another tool has the same name.")
        tool = Tool(name, f"{spec['description'].read(str, '')}\n\n{note}".strip(), schema)
        self._tools[name] = ClientTool(tool, own_name, namespace, kind)

    def _messages(self) -> tuple[Message, ...]:
        messages = [t if isinstance(t, ToolMessage) else _message(*t) for t in self._turns]
        if not messages:
            raise self._source.error("missing, or it holds nothing to answer.")
        if isinstance(messages[-1], UserMessage):
            for part in messages[-1].content:
                if isinstance(part, LeftOut):
                    raise part.error
        elif isinstance(messages[-1], AssistantMessage):
            messages.append(_CONTINUE)
        return tuple(messages)


def _message(role: str, parts: list[Part], calls: list[PastCall]) -> Message:
    if role == "user":
        return UserMessage(tuple(parts))
    # One answer, which reasoning may have cut into several blocks.
    text = "".join(part.text for part in parts if isinstance(part, TextPart))
    return AssistantMessage((TextPart(text),) if text else (), tuple(calls))


def _amount(field: Field, kind: type[N]) -> N:
    if (amount := field.read(kind, kind())) < 0:
        raise field.error("must not be negative.")
    return amount


def token_limit(field: Field) -> int | None:
    return _amount(field, int) if field.given else None


def stop_sequences(field: Field) -> tuple[str, ...]:
    stops = [item.read(str) for item in ([field] if type(field.value) is str else field.items())]
    if len(stops) > _MAX_STOPS or any(len(stop) > _MAX_STOP_LENGTH for stop in stops):
        raise field.error(f"at most {_MAX_STOPS}, of {_MAX_STOP_LENGTH} characters each.")
    return tuple(filter(None, stops))
