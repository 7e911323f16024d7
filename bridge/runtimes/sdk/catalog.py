"""The models that the child lists, and the `model` option that a host's choice comes to."""

import math
from collections.abc import Mapping
from typing import Any

import trio
from attrs import evolve, frozen

from bridge.core.runtime import Notify
from bridge.model.choosing import (
    DEFAULT_CONTEXT_LIMIT,
    Selection,
    Spelling,
    Wish,
    demands_of,
    stale_models,
    users_window,
    window_in,
)
from bridge.model.content import JsonObject
from bridge.model.failure import Code, Failure, FailureError, failed
from bridge.model.json_text import whole_unicode
from bridge.model.requests import AUTO_MODEL, EFFORT_NAMES, WIRE_AUTO
from bridge.model.results import ModelParameter, ModelRow
from bridge.model.settings import Settings
from bridge.runtimes.sdk.child import Child
from bridge.runtimes.sdk.errors import DOCTOR

REFUSALS = (Code.UNAUTHENTICATED, Code.PERMISSION_DENIED)
_NO_RUN_EITHER = (*REFUSALS, Code.CONNECT_FAILED, Code.CONNECTION_LOST)
_FRESH_SECONDS = 600
# After a failure, runs make do for this long with the old listing, or with none.
_RETRY_SECONDS = 30


@frozen
class _Model:
    id: str
    name: str
    # The allowed values of each parameter.
    parameters: dict[str, list[str]]
    # Sets of parameters that are known to go together. The default one is first.
    variants: list[dict[str, str]]

    @classmethod
    def of(cls, row: Any) -> "_Model":
        variants = [
            {_word(one["id"]): _word(one.get("value", "")) for one in variant.get("params", ())}
            for variant in sorted(row.get("variants", ()), key=lambda one: not one.get("isDefault"))
        ]
        parameters = {
            _word(one["id"]): [_word(value.get("value", "")) for value in one.get("values", ())]
            for one in row.get("parameters", ())
        }
        for name, value in (pair for variant in variants for pair in variant.items()):
            if value not in parameters.setdefault(name, []):
                parameters[name].append(value)
        return cls(
            _word(row["id"]), _word(row.get("displayName") or row["id"]), parameters, variants
        )


def _word(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return whole_unicode(value)


def _parse(answer: JsonObject) -> dict[str, _Model]:
    try:
        return {model.id: model for model in map(_Model.of, answer.get("items", ()))}
    except (AttributeError, KeyError, TypeError):
        problem = f"Cursor's SDK Bridge listed models in a form that is not known. Run {DOCTOR}."
        raise failed(Code.PROTOCOL_ERROR, problem) from None


def _find(wish: Wish, models: Mapping[str, _Model]) -> tuple[_Model | None, Wish]:
    """Return the wish's model, and the wish with the parameters that its id spells out."""
    if wish.model == AUTO_MODEL:
        return models.get(AUTO_MODEL) or models.get(WIRE_AUTO), wish
    spelling = Spelling.of(wish.model)
    if wish.model in models or spelling.base not in models:
        return models.get(wish.model), wish
    # An id of the local runtime, such as gpt-5.5-high-fast, which a conversation may bring along.
    spelled = {name: "true" for name in ("thinking", "fast") if getattr(spelling, name)}
    if spelling.effort and (wish.effort_is_hint or not wish.effort):
        wish, spelled = wish.without_effort(), spelled | {"effort": spelling.effort}
    return models[spelling.base], evolve(wish, parameters=spelled | wish.parameters)


def _select(wish: Wish, models: Mapping[str, _Model]) -> Selection:
    asked = wish.model
    model, wish = _find(wish, models)
    # The listing has no aliases, so only the service can judge an id that is not in it.
    known = model.parameters if model else {}
    if wish.effort_is_hint and not any(name in known for name in EFFORT_NAMES):
        wish = wish.without_effort()
    if wish.max_mode is not None and "max_mode" in known:
        wish = evolve(wish, parameters=wish.parameters | {"max_mode": str(wish.max_mode).lower()})
    elif wish.max_mode is not None:
        problem = "the sdk runtime cannot set max_mode: Cursor turns it on where a model needs it."
        raise failed(Code.INVALID_REQUEST, f"model_params: {problem} Leave it out.")
    if model is None:
        if wish.parameters:
            problem = f"{asked[:80]} is not listed, so its parameters cannot be checked."
            advice = "Pick one from `caret-bridge models --runtime sdk`."
            raise failed(Code.MODEL_UNAVAILABLE, f"{problem} {advice}")
        return Selection(asked)
    # Reported: a model's own default can be the dearer fast tier.
    demands = {"fast": "false"} if "false" in known.get("fast", ()) else {}
    demands |= demands_of(wish, model.id, known)
    usual = model.variants[0] if model.variants else {}
    fitting = [one for one in model.variants if demands.items() <= one.items()]
    nearest = min(fitting, key=lambda one: len(one.items() - usual.items()), default=usual)
    parameters = nearest | demands
    name = AUTO_MODEL if asked == AUTO_MODEL else model.id
    return Selection(model.id, parameters, known_as=name, window=window_in(parameters))


def model_option(selection: Selection) -> JsonObject:
    params = [{"id": name, "value": value} for name, value in selection.parameters.items()]
    return {"id": selection.model_id, "params": params}


class Catalog:
    """The listing of the latest key. The SdkRuntime has one, which outlives each child."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._key = ""
        self._models: dict[str, _Model] = {}
        self._fresh_until = -math.inf
        self._no_fetch_until = -math.inf
        self._fetching = trio.Lock()
        self._failure: Failure | None = None

    async def fetch(self, child: Child, key: str, *, refresh: bool = False) -> int:
        """Have a fresh listing, and return its length. Raises FailureError."""
        if refresh or not self._is_fresh(key):
            earlier = self._failure
            async with self._fetching:
                # Those who waited for a fetch share its failure, or their waits would add up.
                if self._failure and self._failure is not earlier:
                    raise FailureError(self._failure)
                if refresh or not self._is_fresh(key):
                    await self._fetch(child, key)
        return len(self._models)

    async def select(self, child: Child, key: str, wish: Wish, notify: Notify) -> Selection:
        """Return what the wish comes to, or raise FailureError if that cannot be had."""
        is_checked = wish.max_mode is not None or bool(
            (wish.without_effort() if wish.effort_is_hint else wish).parameters
        )
        needs_first = is_checked and key != self._key
        try:
            if needs_first or trio.current_time() >= self._no_fetch_until:
                await self.fetch(child, key)
        except FailureError as error:
            if needs_first or error.failure.code in _NO_RUN_EITHER:
                raise
            self._no_fetch_until = trio.current_time() + _RETRY_SECONDS
            notify(stale_models(error.failure))
        if key == self._key:
            return _select(wish, self._models)
        # Reported: without this, the bare id gets the dearer fast tier.
        tier = {"fast": "false"} if wish.model == "composer-2.5" else {}
        return Selection(WIRE_AUTO if wish.model == AUTO_MODEL else wish.model, tier)

    def limit_of(self, model: str, known: int | None = None) -> int | None:
        """Return a model's window: the user's figure, or else the selection's `known` one."""
        return users_window(self._settings, model) or known

    def rows(self, key: str) -> list[ModelRow]:
        """Return a row for auto, each listed model and each plain alias."""
        models = self._models if key == self._key else {}
        listed = (name for name in models if name != WIRE_AUTO)
        aliases = (pattern for pattern, _ in self._settings.model_alias if "*" not in pattern)
        return [self._row(name, models) for name in dict.fromkeys([AUTO_MODEL, *listed, *aliases])]

    def _is_fresh(self, key: str) -> bool:
        return key == self._key and trio.current_time() < self._fresh_until

    async def _fetch(self, child: Child, key: str) -> None:
        try:
            body, seconds = {"options": {"apiKey": key}}, self._settings.connect_timeout
            models = _parse(await child.call("ListModels", body, seconds=seconds))
        except FailureError as error:
            self._failure = evolve(error.failure)
            raise
        self._key, self._models = key, models
        self._fresh_until = trio.current_time() + _FRESH_SECONDS

    def _row(self, name: str, models: Mapping[str, _Model]) -> ModelRow:
        real = self._settings.real_model(name)
        model, _ = _find(Wish(real, {}, None, False), models)
        known = model.parameters if model else {}
        override = users_window(self._settings, real)
        listed = window_in(model.variants[0]) if model and model.variants else None
        shown = model.name if model else "Auto" if real == AUTO_MODEL else real
        return ModelRow(
            id=name,
            name=shown if real == name else f"{name} (runs {real})",
            reasoning=any(one in known for one in (*EFFORT_NAMES, "thinking")) or None,
            context_limit=override or listed or DEFAULT_CONTEXT_LIMIT,
            context_limit_source="override" if override else "listed" if listed else "default",
            parameters=[ModelParameter(id=one, values=list(known[one])) for one in known] or None,
        )
