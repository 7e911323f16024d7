"""What is known of the account's models: its listing, its catalogue, and windows seen in runs.

Its file is only a cache. If it is missing, damaged or cannot be written, nothing fails.
"""

import base64
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import trio
from attrs import evolve
from cachetools import FIFOCache

from bridge.agent import rpc
from bridge.agent.listing import (
    CATALOGUE_REQUEST,
    CatalogueModel,
    ListedModel,
    parse_catalogue,
    parse_listing,
)
from bridge.agent.selection import find_in_catalogue, forms_of, needs_listing
from bridge.auth.credentials import Credential
from bridge.model.choosing import DEFAULT_CONTEXT_LIMIT, Selection, Wish, users_window
from bridge.model.content import JsonObject
from bridge.model.events import Notice
from bridge.model.failure import Failure, FailureError
from bridge.model.requests import AUTO_MODEL
from bridge.model.results import LimitSource, ModelParameter, ModelRow
from bridge.runtimes.local.lookup import Caller, Lookup
from bridge.system.files import on_disk, state_folder, write_private

_MAX_LEARNED_LIMITS = 1024
_READ_SECONDS = 2
# A run's end waits for this.
_WRITE_SECONDS = 0.25
_FILE = "models.json"
_DAMAGE = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)


def no_catalogue(failure: Failure) -> Notice:
    lost = "The model catalogue could not be fetched, so windows and parameters may not be known"
    return Notice("no_catalogue", f"{lost} ({failure.code}). {failure.message}")


class AccountModels:
    """The listing and the catalogue of one account. The Catalog keeps the latest account's."""

    def __init__(self, caller: Caller, owner: str) -> None:
        self.owner = owner
        self.listing = Lookup(caller, rpc.LIST_MODELS, b"", parse_listing)
        self.catalogue = Lookup(caller, rpc.CATALOGUE, CATALOGUE_REQUEST, parse_catalogue)
        self._selected: tuple[object, list[list[Selection]]] = None, []

    @property
    def lookups(self) -> dict[str, Lookup[Any]]:
        return {"listing": self.listing, "catalogue": self.catalogue}

    @property
    def known(self) -> tuple[Sequence[CatalogueModel], Sequence[ListedModel]]:
        return self.catalogue.value or (), self.listing.value or ()

    async def warm(self, credential: Credential, wishes: Sequence[Wish]) -> None:
        """Fetch what it takes to select these models, within one connect timeout."""
        if all(wish.model == AUTO_MODEL and not wish.parameters for wish in wishes):
            return

        def listing_is_needed() -> bool:
            return any(needs_listing(wish, self.catalogue.value or ()) for wish in wishes)

        async with trio.open_nursery() as tasks:
            if listing_is_needed():
                tasks.start_soon(self.listing.warm, credential)
            await self.catalogue.warm(credential)
            if not listing_is_needed():
                tasks.cancel_scope.cancel()

    async def select(self, credential: Credential, wishes: Sequence[Wish]) -> list[list[Selection]]:
        """Return the forms of each wish. Before one is refused, an old catalogue is renewed."""
        try:
            # To look through a long listing takes longer than to see that nothing has changed.
            if (given := (wishes, self.known)) != self._selected[0]:
                self._selected = given, [forms_of(wish, *self.known) for wish in wishes]
            return self._selected[1]
        except FailureError:
            if not self.catalogue.is_fresh:
                with suppress(FailureError):
                    await self.catalogue.fetch(credential)
        return [forms_of(wish, *self.known) for wish in wishes]


class Catalog:
    """The models of the latest account, also kept on disk. The LocalRuntime has one."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._models = AccountModels(caller, "")
        self._limits = FIFOCache[str, int](_MAX_LEARNED_LIMITS)
        self._is_loaded = False
        self._saved: object = None

    async def of(self, account: str) -> AccountModels:
        if not self._is_loaded:
            with suppress(OSError, FailureError, *_DAMAGE):
                models, limits = await on_disk(self._read, _READ_SECONDS)
                if not self._is_loaded:
                    self._models = models
                    self._limits.update(limits)
                    self._saved = self._version()
            self._is_loaded = True
        owner = self._caller.owner(account)
        if self._models.owner != owner:
            self._models = AccountModels(self._caller, owner)
        return self._models

    def rows(self, models: AccountModels | None) -> list[ModelRow]:
        """Return a row for auto, each listed id, each other catalogue name and each plain alias."""
        catalogue, listing = models.known if models else ((), ())
        rows = {AUTO_MODEL: ListedModel(AUTO_MODEL, "Auto")} | {row.id: row for row in listing}
        for entry in catalogue:
            if entry.is_shown and entry.id not in rows:
                rows[entry.id] = ListedModel(entry.id, entry.name, entry.aliases, entry.reasoning)
        settings = self._caller.settings
        aliases = [pattern for pattern, _ in settings.model_alias if "*" not in pattern]

        def shown(name: str) -> ModelRow:
            """Return an id's row. An alias is described as the model that would run."""
            real = settings.real_model(name)
            row = self._row(rows.get(real) or ListedModel(real, real), catalogue)
            if real != name:
                row = evolve(row, id=name, name=f"{name} (runs {real})", aliases=None)
            return row

        return list(map(shown, dict.fromkeys([*rows, *aliases])))

    def limit_of(self, model: str, known: int | None) -> int | None:
        """Return a model's window: the user's figure, or the service's `known`, or an old one."""
        return users_window(self._caller.settings, model) or known or self._limits.get(model)

    def learn(self, model: str, limit: int | None) -> None:
        if limit:
            self._limits[model] = limit

    async def save(self) -> None:
        """Write the file, if anything has changed."""
        if (version := self._version()) == self._saved:
            return
        self._saved = version
        cache: JsonObject = {"owner": self._models.owner, "limits": dict(self._limits)}
        for name, lookup in self._models.lookups.items():
            if lookup.body is not None:
                body = base64.b64encode(lookup.body).decode()
                cache[name] = {"at": lookup.answered_at, "body": body}
        folder = state_folder(self._caller.settings)
        with suppress(OSError):
            await on_disk(
                lambda: write_private(folder / _FILE, json.dumps(cache).encode()), _WRITE_SECONDS
            )

    def _version(self) -> object:
        times = [lookup.answered_at for lookup in self._models.lookups.values()]
        return (times, dict(self._limits)) if self._limits or any(times) else None

    def _row(self, model: ListedModel, catalogue: Sequence[CatalogueModel]) -> ModelRow:
        entry, *_ = find_in_catalogue(model.id, catalogue) or (None,)
        usual, *_ = forms_of(Wish(model.id, {}, None, False), [entry] if entry else [], [model])
        figures: list[tuple[LimitSource, int | None]] = [
            ("override", users_window(self._caller.settings, model.id)),
            ("listed", usual.window),
            ("learned", self._limits.get(model.id)),
            ("default", DEFAULT_CONTEXT_LIMIT),
        ]
        source, limit = next((name, figure) for name, figure in figures if figure)
        parameters = entry.parameters.items() if entry else ()
        thinks = entry and entry.reasoning and usual.parameters.get("thinking") != "false"
        return ModelRow(
            id=model.id,
            name=model.name,
            aliases=list(model.aliases) or None,
            reasoning=bool(model.reasoning or thinks) or None,
            max_mode=usual.max_mode or None,
            context_limit=limit,
            context_limit_source=source,
            parameters=[ModelParameter(id=name, values=list(values)) for name, values in parameters]
            or None,
            images=entry.images if entry else None,
        )

    def _read(self) -> tuple[AccountModels, dict[str, int]]:
        raw = json.loads((state_folder(self._caller.settings) / _FILE).read_bytes())
        models = AccountModels(self._caller, str(raw["owner"]))
        for name, lookup in models.lookups.items():
            if name in raw:
                lookup.restore(base64.b64decode(raw[name]["body"]), float(raw[name]["at"]))
        return models, {model: int(limit) for model, limit in raw["limits"].items()}
