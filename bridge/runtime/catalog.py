"""What is known of the account's models: the last listing, and context limits seen in runs.

Its file is only a cache. If it is missing, damaged or cannot be written, nothing fails.
"""

import json
import time
from contextlib import suppress
from fnmatch import fnmatchcase

from attrs import asdict, define, field

from bridge.agent.listing import ListedModel
from bridge.agent.selection import Selection
from bridge.model.content import JsonObject
from bridge.model.requests import AUTO_MODEL, ModelChoice
from bridge.model.settings import Settings
from bridge.transport.files import on_disk, state_folder, write_private

DEFAULT_CONTEXT_LIMIT = 200_000
_FRESH_SECONDS = 600
_MAX_LEARNED_LIMITS = 1024
_READ_SECONDS = 2
# A run's end waits for this.
_WRITE_SECONDS = 0.25
_FILE = "models.json"
_DAMAGE = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)


@define
class _Cache:
    # The account and endpoint that the listing is of.
    owner: str = ""
    listed_at: float = 0
    models: list[ListedModel] = field(factory=list)
    limits: dict[str, int] = field(factory=dict)


class Catalog:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cache = _Cache()
        self._loaded = False

    def _owner(self, account: str) -> str:
        return f"{account} at {'fake' if self._settings.fake else self._settings.endpoint}"

    def _listed(self, account: str | None) -> list[ListedModel]:
        return self._cache.models if account and self._cache.owner == self._owner(account) else []

    def is_fresh(self, account: str) -> bool:
        age = time.time() - self._cache.listed_at
        return self._cache.owner == self._owner(account) and 0 <= age < _FRESH_SECONDS

    def rows(self, account: str | None) -> list[JsonObject]:
        """Auto comes first, whether or not anything was ever listed for this account."""
        models = {AUTO_MODEL: ListedModel(AUTO_MODEL, "Auto")}
        models |= {model.id: model for model in self._listed(account)}
        return [self._row(model) for model in models.values()]

    def known_limit(self, model: str) -> int | None:
        return self._override(model) or self._cache.limits.get(model)

    async def select(self, choice: ModelChoice, account: str) -> Selection:
        """Max mode is copied from the account's row for the model if any. No listing is fetched."""
        await self.load()
        listed = any(row.id == choice.model and row.max_mode for row in self._listed(account))
        return Selection.of(choice, listed_max_mode=listed)

    async def keep_listing(self, account: str, models: list[ListedModel]) -> None:
        self._cache = _Cache(self._owner(account), time.time(), models, self._cache.limits)
        await self._save()

    async def learn(self, model: str, limit: int | None) -> None:
        limits = self._cache.limits
        if limit and limits.get(model) != limit:
            limits[model] = limit
            if len(limits) > _MAX_LEARNED_LIMITS:
                del limits[next(iter(limits))]
            await self._save()

    async def load(self) -> None:
        if not self._loaded:
            with suppress(OSError, *_DAMAGE):
                cache = await on_disk(self._read, _READ_SECONDS)
                self._cache = self._cache if self._loaded else cache
            self._loaded = True

    def _override(self, model: str) -> int | None:
        given = reversed(self._settings.context_limit)
        matches = [(p == "*", tokens) for p, tokens in given if fnmatchcase(model, p)]
        return min(matches, key=lambda match: match[0])[1] if matches else None

    def _row(self, model: ListedModel) -> JsonObject:
        learned = "learned" if model.id in self._cache.limits else "default"
        return {
            # Whatever is false or empty is left out.
            **{name: value for name, value in asdict(model).items() if value},
            "context_limit": self.known_limit(model.id) or DEFAULT_CONTEXT_LIMIT,
            "context_limit_source": "override" if self._override(model.id) else learned,
        }

    def _read(self) -> _Cache:
        raw = json.loads((state_folder(self._settings) / _FILE).read_bytes())
        return _Cache(
            str(raw["owner"]),
            float(raw["listed_at"]),
            [ListedModel.from_json(row) for row in raw["models"]],
            {model: int(limit) for model, limit in raw["limits"].items()},
        )

    async def _save(self) -> None:
        data = json.dumps(asdict(self._cache)).encode()
        with suppress(OSError):
            await on_disk(
                lambda: write_private(state_folder(self._settings) / _FILE, data), _WRITE_SECONDS
            )
