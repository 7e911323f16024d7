"""One open session: its options, its open prompt, and the updates that it sends."""

import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager

import trio
from attrs import define, field

from bridge.fronts.acp.content import text_chunks
from bridge.fronts.acp.rpc import Peer
from bridge.fronts.acp.setup import ClientOffers, Defaults, Setup
from bridge.fronts.shared.fields import Field
from bridge.model.content import Content, JsonObject
from bridge.model.events import Notice, Todo
from bridge.model.failure import Code, failed
from bridge.model.requests import AUTO_MODEL, EFFORT_NAMES, Choices, ParamValue, PlacedRun, Run
from bridge.model.results import ModelParameter, ModelRow
from bridge.model.workspace import Access, Mode, mode_named

MODES: Mapping[Mode, str] = {
    "agent": "Reads, edits and runs commands",
    "plan": "Reads, and proposes a plan",
    "ask": "Reads, and answers questions",
}
# These report no loss, so they are shown only where the client has a place for notices.
_ROUTINE_NOTICES = ("waiting", "retrying", "no_end_stream", "history_rebuilt")
# The id and category, and the name, of the option for a parameter that ACP has a category for.
_KNOWN_PARAMETERS = dict.fromkeys(EFFORT_NAMES, ("thought_level", "Effort")) | {
    "fast": ("speed", "Fast")
}
# Leaves a parameter to the model, whose own choice the listing does not give.
_UNSET = "default"


def _select(name: str, current: str, options: list[JsonObject]) -> JsonObject:
    head = {"id": name, "name": name.title(), "category": name, "type": "select"}
    return head | {"currentValue": current, "options": options}


def _spellings(parameter: ModelParameter) -> tuple[str, ...]:
    return EFFORT_NAMES if parameter.id in EFFORT_NAMES else (parameter.id,)


def _modes(key: str) -> list[JsonObject]:
    return [{key: mode, "name": mode.title(), "description": text} for mode, text in MODES.items()]


@define(eq=False)
class OpenPrompt:
    """What a session knows of the prompt that it is answering."""

    # That of the prompt's request, so `session/cancel` and `$/cancel_request` do the same.
    scope: trio.CancelScope
    # The session's mode can be another, since a change holds from the next prompt on.
    mode: Mode
    over: trio.Event = field(factory=trio.Event)

    @property
    def is_cancelled(self) -> bool:
        return self.scope.cancel_called

    async def stop(self) -> None:
        self.scope.cancel()
        await self.over.wait()


@define(kw_only=True)
class AcpSession:
    """A conversation that the client has open. The Agent keeps it until it is closed.

    Its id is the name of the conversation.
    """

    id: str
    setup: Setup
    peer: Peer
    offers: ClientOffers
    defaults: Defaults
    # The account's listing, by id. It is only a cache or a guess unless `is_listed`.
    models: dict[str, ModelRow]
    is_listed: bool
    model: str
    mode: Mode
    # They last until the model changes.
    model_params: dict[str, ParamValue] = field(factory=dict)
    system: str
    has_turns: bool = False
    # For /retry: the last prompt, and the number of its turn if that was stored.
    last_prompt: Content = ()
    last_turn: int | None = None
    prompt: OpenPrompt | None = None
    # The kind of update and the id of the message that more chunks would continue.
    _message: tuple[str, str] | None = None

    @asynccontextmanager
    async def prompting(self, scope: trio.CancelScope) -> AsyncIterator[OpenPrompt]:
        """Open a prompt, once a cancelled one has ended. Raises FailureError if one is at work."""
        if (previous := self.prompt) and not previous.is_cancelled:
            raise failed(Code.BUSY, "That session has a prompt open. Wait for it, or cancel it.")
        prompt = self.prompt = OpenPrompt(scope, self.mode)
        try:
            if previous:
                # Its own cleanup has the deadlines.
                with trio.CancelScope(shield=True):
                    await previous.stop()
            await trio.lowlevel.checkpoint_if_cancelled()
            yield prompt
        finally:
            if self.prompt is prompt:
                self.prompt = None
            self._message = None
            prompt.over.set()

    def update(self, kind: str, /, **fields: object) -> None:
        if kind == "tool_call":
            self._message = None
        update = {"sessionUpdate": kind, **fields}
        self.peer.notify("session/update", {"sessionId": self.id, "update": update})

    def say(self, kind: str, text: str) -> None:
        if not self._message or self._message[0] != kind:
            self._message = kind, str(uuid.uuid4())
        for block in text_chunks(text):
            self.update(kind, content=block, messageId=self._message[1])

    def show_notice(self, notice: Notice) -> None:
        is_routine = notice.code in _ROUTINE_NOTICES
        if self.offers.notices:
            self.update(
                "notice", severity="info" if is_routine else "warning", title=notice.message
            )
        elif not is_routine:
            # Never as a message, which would pass for the model's answer.
            self.say("agent_thought_chunk", f"\n[caret-bridge] {notice.message}\n")

    @property
    def choices(self) -> Choices:
        return Choices(
            model=self.model,
            model_params=self.model_params,
            mode=self.mode,
            system=self.system,
        )

    def take_over(self, kept: Choices) -> None:
        """Go on as the conversation did, but under the client's system prompt if it gave one."""
        self.model, self.model_params = kept.model or self.model, kept.model_params
        self.mode = kept.mode or self.mode
        if self.setup.system is None:
            self.system = kept.system

    def show_usage(self, used: int | None, limit: int | None = None) -> None:
        row = self.models.get(self.model) or self.models.get(AUTO_MODEL)
        if used is not None and (size := limit or (row and row.context_limit)):
            self.update("usage_update", used=used, size=size)

    def show_todos(self, todos: Iterable[Todo]) -> None:
        """Show the model's to-do list as the plan. ACP has no status for a cancelled entry."""
        entries = [
            {"content": todo.text, "priority": "medium", "status": todo.status}
            for todo in todos
            if todo.status != "cancelled"
        ]
        self.update("plan", entries=entries)

    def _parameters(self) -> dict[str, ModelParameter]:
        """Return the model's parameters that leave a choice, by the id of their option."""
        row = self.models.get(self.model)
        return {
            _KNOWN_PARAMETERS[it.id][0] if it.id in _KNOWN_PARAMETERS else f"model_{it.id}": it
            for it in (row and row.parameters) or ()
            if len(it.values) > 1
        }

    def _parameter_option(self, option: str, parameter: ModelParameter) -> JsonObject:
        # The conversation may have been given a value outside ACP, in any spelling.
        given = (self.model_params.get(name) for name in _spellings(parameter))
        value = next((each for each in given if each is not None), _UNSET)
        current = str(value).lower() if isinstance(value, bool) else str(value)
        values = dict.fromkeys([_UNSET, *parameter.values, current])
        usual = "model_config", parameter.id.replace("_", " ").capitalize()
        category, name = _KNOWN_PARAMETERS.get(parameter.id, usual)
        options = [{"value": each, "name": each.capitalize()} for each in values]
        return _select(option, current, options) | {"name": name, "category": category}

    def config_options(self) -> list[JsonObject]:
        names = {AUTO_MODEL: "Auto", self.model: self.model}
        names |= {model: row.name for model, row in self.models.items()}
        models = [{"value": model, "name": name} for model, name in names.items()]
        return [
            _select("mode", self.mode, _modes("value")),
            _select("model", self.model, models),
            *(self._parameter_option(*each) for each in self._parameters().items()),
        ]

    def options(self) -> JsonObject:
        """Return what can be chosen. `modes` is for the clients that predate `configOptions`."""
        modes = {"currentModeId": self.mode, "availableModes": _modes("id")}
        return {"modes": modes, "configOptions": self.config_options()}

    def choose(self, option: Field, value: Field, real_model: Callable[[str], str]) -> None:
        parameters = self._parameters()
        match name := option.one_of(("mode", "model", *parameters)):
            case "mode":
                self.choose_mode(value)
            case "model":
                self._choose_model(value, real_model)
            case _:
                self._choose_parameter(parameters[name], value)

    def _choose_parameter(self, parameter: ModelParameter, value: Field) -> None:
        chosen, names = value.one_of((_UNSET, *parameter.values)), _spellings(parameter)
        params = {name: each for name, each in self.model_params.items() if name not in names}
        if chosen in parameter.values:
            params[parameter.id] = chosen
        self.model_params = params

    def _choose_model(self, value: Field, real_model: Callable[[str], str]) -> None:
        model = value.name()
        is_known = model in (*self.models, self.model, self.defaults.model)
        if self.is_listed and not is_known and real_model(model) == model:
            raise value.error(f"the account has no model {model[:80]!r}.")
        if model != self.model:
            self.model, self.model_params = model, {}

    def choose_mode(self, value: Field) -> None:
        name = value.one_of(MODES)
        is_writing = self.prompt and self.prompt.mode == "agent" and not self.prompt.is_cancelled
        if name != "agent" and is_writing:
            problem = f"The open prompt would go on writing in spite of {name} mode."
            raise failed(Code.BUSY, f"{problem} Cancel it, or wait for its end.")
        self.enter_mode(mode_named(name))

    def enter_mode(self, mode: Mode) -> None:
        if mode != self.mode:
            self.mode = mode
            self.update("current_mode_update", currentModeId=mode)
            self.update("config_option_update", configOptions=self.config_options())

    def run_for(self, prompt: Content) -> Run:
        asks: dict[str, Access] = {
            "plan": "ask",
            "question": "ask" if self.offers.forms else "deny",
        }
        return PlacedRun(
            prompt=prompt,
            model=self.model,
            model_params=self.model_params,
            mode=self.mode,
            system=self.system,
            conversation=self.id,
            workspace=self.setup.cwd,
            builtin_tools={**asks, **self.defaults.access},
            track_changes=self.defaults.track_changes,
            sandbox=self.defaults.sandbox,
            mcp_servers=self.setup.servers,
            mcp_reads_unasked=self.defaults.mcp_reads_unasked,
            compacts=True,
        )
