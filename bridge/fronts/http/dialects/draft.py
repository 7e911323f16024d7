"""Collects what a dialect reads, and makes a well-formed CompletionRequest of it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from attrs import evolve

from bridge.fronts.http.budget import JsonBudget
from bridge.fronts.http.compaction import summary_part
from bridge.fronts.http.completion_request import (
    ClientTool,
    Compaction,
    CompletionRequest,
    SearchOffer,
    Strict,
    ToolKind,
    qualified,
)
from bridge.fronts.http.dialects import parts, records
from bridge.fronts.http.stops import Stops
from bridge.fronts.shared.fields import Field, FieldError
from bridge.model.content import (
    AssistantMessage,
    Content,
    ImagePart,
    JsonObject,
    JsonSchema,
    Message,
    Part,
    PastCall,
    TextPart,
    Tool,
    ToolMessage,
    UserMessage,
    documents_of,
    is_empty,
    text_of,
)
from bridge.model.failure import FailureError
from bridge.model.limits import MIB
from bridge.model.requests import AUTO_MODEL

N = TypeVar("N", int, float)

_MAX_STOPS, _MAX_STOP_LENGTH = 16, 256
# The service is reported to take 120 KB of tools.
_MAX_TOOL_BYTES, _TOOL_OVERHEAD = 2 * MIB, 256
# The service has no use for these, but a bad value is still refused as the client's mistake.
_IGNORED_NUMBERS = ("temperature", "top_p")
_CONTINUE = UserMessage((TextPart("Continue your last message from where it stops."),))
_CUSTOM_SCHEMA = JsonSchema(
    {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
)
# Claude Code's first line has a nonce, which would make each request's system prompt a new one.
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:(?: *\w+=[^;\s]*;?)*\s*")
_MUST_SEARCH = "Search the web before you answer, and answer from what you find."


class Draft:
    """A request that is being read. A dialect's `read` makes one, fills it and finishes it."""

    def __init__(self, body: Field, messages: Field, budget: JsonBudget) -> None:
        self._budget = budget
        self.notices: dict[str, None] = {}
        self._body = body
        self._source = messages
        self._system: list[str] = []
        # Each is a role with its parts and calls, since neighbours of one role become one message.
        self._turns: list[tuple[str, list[Part], list[PastCall]] | ToolMessage] = []
        self._tools: dict[str, ClientTool] = {}
        self._tool_bytes = 0
        self._must_call = False
        self._near = ""
        # What a dialect may set before it finishes.
        self.output: Strict | None = None
        self.compaction: Compaction | None = None
        self.web: SearchOffer | None = None

    def say(self, role: str, said: Content, speaker: str = "") -> None:
        if is_empty(said):
            return
        if role != "user":
            # The service takes an image only from the user or a tool.
            said = tuple(self._no_image(role) if isinstance(p, ImagePart) else p for p in said)
        self._note_losses(said)
        if speaker:
            said = (TextPart(f"[{speaker}]: "), *said)
        if role in ("user", "assistant"):
            self._turn(role)[0].extend(said)
            return
        _refuse_losses(said)
        if (documents := documents_of(said)) or self._turns:
            # Kept in its place: in the system prompt it would lose its order, and the cache.
            self.say("user", (TextPart(f"<system>\n{text_of(said)}\n</system>"), *documents))
        else:
            self._system.append(text_of(said))

    def arguments(self, field: Field) -> JsonObject:
        """Read a past call's arguments. They are never refused, since any model may have written
        them, and the history must still go."""
        if isinstance(field.value, dict):
            return field.value
        text = field.read(str, "")
        with suppress(FailureError):
            if isinstance(value := self._budget.decode(text or "{}"), dict):
                return value
        return {"input": text}

    def call(self, call: Field, name: str, given: JsonObject) -> None:
        self._turn("assistant")[1].append(PastCall(call.name(), name, given))

    def result(self, call: Field, said: Content, *, is_error: bool = False) -> None:
        self._note_losses(said)
        self._turns.append(ToolMessage(call.name(), said, is_error))

    def retell(self, role: str, item: Field) -> None:
        """Pass on what another provider ran by itself. The service has no form for it."""
        said = records.record(item)
        if len(said) == 1 or role == "user":
            self.say(
                role, (TextPart(f"\n[Run by another provider: {text_of(said[:1])}]\n"), *said[1:])
            )
            return
        # The service takes an image only from the user or a tool.
        call = Field(f"past_{len(self._turns)}")
        self.call(call, item["type"].name(), {})
        self.result(call, said)

    def compacted(self, summary: str) -> None:
        """Let a summary stand for all before it, unless the client has kept only its own words."""
        if any(isinstance(turn, ToolMessage) or turn[0] != "user" for turn in self._turns):
            self._turns.clear()
        self.say("user", (summary_part(summary),))

    def answer_in(self, schema: Field, description: str = "") -> None:
        """Ask for an answer in JSON. Without a schema, any object will do."""
        fits = schema.read(JsonSchema, JsonSchema({"type": "object"}))
        if description:
            about = f"{description}\n\n{fits.get('description', '')}".strip()
            fits = JsonSchema(fits | {"description": about})
        self.output = Strict(fits, schema.path)

    def offer_web(self, location: Field, max_uses: int | None = None) -> None:
        self.web = SearchOffer(max_uses=max_uses)
        place = [location[name].read(str, "") for name in ("city", "region", "country", "timezone")]
        if near := ", ".join(filter(None, place)):
            self._near = f"For web searches, the user is near: {near}"

    def withdraw(self, name: str) -> ClientTool | None:
        return self._tools.pop(name, None)

    def restore(self, offered: ClientTool) -> None:
        self._tools[offered.tool.name] = offered

    def function(
        self, spec: Field, schema: str, namespace: str | None = None, note: str = ""
    ) -> None:
        """Offer a function. `note` joins its description: the service has no other place for it."""
        takes = spec[schema].read(JsonSchema, JsonSchema({}))
        strict = Strict(takes, spec[schema].path) if spec["strict"].read(bool, False) else None
        self._offer(spec, "function", takes, namespace, note, strict)

    def search(self, spec: Field) -> None:
        named = Field(spec.value | {"name": "tool_search"}, spec.path)
        self._offer(named, "search", spec["parameters"].read(JsonSchema, JsonSchema({})))

    @contextmanager
    def finding_tools(self) -> Iterator[list[str]]:
        """Let a search's tools replace those of the same name, and list the names afterwards."""
        known, self._tools = self._tools, {}
        names: list[str] = []
        yield names
        names += self._tools
        self._tools = known | self._tools

    def custom(
        self, spec: Field, grammar: Field, namespace: str | None = None, note: str = ""
    ) -> None:
        how = "Give the whole text as the argument `input`."
        syntax, strict = grammar["syntax"].read(str, ""), None
        if rules := grammar["definition"].read(str, ""):
            how += f" It must match this {syntax} grammar:\n{rules}"
        if syntax == "regex":
            whole = {"type": "string", "pattern": f"^(?:{rules})$"}
            schema = JsonSchema(_CUSTOM_SCHEMA | {"properties": {"input": whole}})
            strict = Strict(schema, grammar["definition"].path)
        self._offer(spec, "custom", _CUSTOM_SCHEMA, namespace, f"{how}\n\n{note}", strict)

    def choose(self, mode: str, among: list[Field] | None = None, *, web: bool = False) -> None:
        """Apply `tool_choice`: auto, required or none.

        The objects in `among` name the client's tools, and `web` says that the search is named too.
        """
        if web and not self.web:
            raise self._body["tool_choice"].error("it names the web search, which is not offered.")
        if among is not None:
            self.web = self.web if web else None
            names = [qualified(f["namespace"].read(str, ""), f["name"].name()) for f in among]
            for field, name in zip(among, names, strict=True):
                if name not in self._tools:
                    raise field["name"].error("no tool has this name.")
            self._tools = {name: self._tools[name] for name in names}
        self._must_call = mode == "required" and bool(self._tools)
        if mode == "required" and not (self._tools or self.web):
            raise self._body["tool_choice"].error("it requires a call, but there is no tool.")
        if mode == "required":
            self.require_search()
        if mode == "none":
            self._tools, self.web = {}, None

    def require_search(self) -> None:
        """Take no answer without a web search, if that is the only tool."""
        if self.web and not self._tools:
            self.web = evolve(self.web, required=True)

    def finish(
        self,
        *,
        effort: Field,
        fast: Field | None,
        parallel_calls: bool,
        stop: Stops,
        trail: bytes | None = None,
    ) -> CompletionRequest:
        """Return the request. `fast` is the field that asks for the fast tier, if one does."""
        if fast and self._body["model"].value == AUTO_MODEL:
            raise fast.error(f"the model {AUTO_MODEL} has no known fast tier. Name a model.")
        for name in _IGNORED_NUMBERS:
            _amount(self._body[name], float)
        if self._system and not self._turns and self._source.value:
            # OpenAI answers a lone system message, and the service needs a prompt.
            self.say("user", (TextPart(self._system.pop()),))
        if self.web:
            self._system += filter(None, [self._near, _MUST_SEARCH if self.web.required else ""])
        return CompletionRequest(
            model=self._body["model"].name(),
            effort=effort.read(str, ""),
            fast=fast is not None,
            system=_BILLING_LINE.sub("", "\n\n".join(self._system)),
            messages=self._messages(),
            tools=self._tools,
            must_call=self._must_call,
            parallel_calls=parallel_calls,
            # No stop sequence may cut a JSON answer.
            stop=evolve(stop, sequences=()) if self.output else stop,
            stream=self._body["stream"].read(bool, False),
            notices=tuple(self.notices),
            output=self.output,
            search=self.web,
            compaction=self.compaction,
            trail=trail,
        )

    def _no_image(self, role: str) -> Part:
        return parts.left_out(self._source, f"a message of the {role} cannot hold an image.")

    def _note_losses(self, said: Content) -> None:
        if any(isinstance(part, parts.LeftOut) for part in said):
            self.notices["attachment_left_out"] = None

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
        strict: Strict | None = None,
    ) -> None:
        own_name = spec["name"].name()
        if (name := qualified(namespace, own_name)) in self._tools:
            raise spec["name"].error("another tool has the same name.")
        tool = Tool(name, f"{spec['description'].read(str, '')}\n\n{note}".strip(), schema)
        self._tools[name] = offered = ClientTool(tool, own_name, namespace, kind, strict)
        self._tool_bytes += _TOOL_OVERHEAD + offered.length
        if self._tool_bytes > _MAX_TOOL_BYTES:
            raise spec.error(
                f"the tools are over {_MAX_TOOL_BYTES // MIB} MiB in all. Offer fewer."
            )

    def _messages(self) -> tuple[Message, ...]:
        messages = [t if isinstance(t, ToolMessage) else _message(*t) for t in self._turns]
        if not messages:
            raise self._source.error("missing, or it holds nothing to answer.")
        if self.compaction and self.compaction.threshold is None:
            return tuple(messages)
        # Clients put the files that a tool has read in a user message after its result.
        follows_a_tool = len(messages) > 1 and isinstance(messages[-2], ToolMessage)
        if isinstance(messages[-1], UserMessage) and not follows_a_tool:
            _refuse_losses(messages[-1].content)
        elif isinstance(messages[-1], AssistantMessage):
            messages.append(_CONTINUE)
        return tuple(messages)


def _refuse_losses(said: Content) -> None:
    for part in said:
        if isinstance(part, parts.LeftOut):
            raise FieldError(part.path, part.problem)


def _message(role: str, said: list[Part], calls: list[PastCall]) -> Message:
    if role == "user":
        return UserMessage(tuple(said))
    # One answer, which reasoning may have cut into several blocks.
    text = "".join(part.text for part in said if isinstance(part, TextPart))
    words = (TextPart(text),) if text else ()
    return AssistantMessage((*words, *documents_of(tuple(said))), tuple(calls))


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
