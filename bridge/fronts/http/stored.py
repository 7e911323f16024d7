"""Keeps responses in memory, for `previous_response_id` and item references.

An item is kept once, under the digest of its JSON, however many requests repeat it. A response is
its *trail*: the digests of its input and its output, joined.
"""

import hashlib
import json
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from cachetools import LRUCache

from bridge.fronts.http.budget import JsonBudget
from bridge.fronts.http.completion_request import json_length
from bridge.fronts.http.errors import Problem, RefusedError
from bridge.fronts.shared.fields import Field
from bridge.model.content import JsonObject
from bridge.model.failure import Code, failed
from bridge.model.limits import MAX_LINE_BYTES, MIB, STRETCH
from bridge.model.long_json import dump_long_json

_KEPT_BYTES = 128 * MIB
# About what Python needs for an entry, besides its value.
_ENTRY_BYTES = 400
_DIGEST_BYTES = 16
_REASONING_ID = "rs_"
_ENCODER = json.JSONEncoder(ensure_ascii=False)
_encode_long = partial(dump_long_json, ensure_ascii=False)


def _gone(name: Field, code: str) -> RefusedError:
    problem = name.error(
        "not found. The server keeps its own latest responses, in memory, unless `store` is false. "
        "Send the whole history."
    )
    return RefusedError(Problem(400, code, str(problem), param=name.path))


def _is_reference(item: Field) -> bool:
    if item["type"].given:
        return bool(item["type"].value == "item_reference")
    return item["id"].given and not item["role"].given


class ResponseStore:
    """The latest responses, up to a size. The App owns it, and threads may use it."""

    def __init__(self, size: int = _KEPT_BYTES) -> None:
        self._lock = threading.Lock()
        # A digest gives an item's JSON, an item's id its digest, and a response's id its trail.
        self._kept = LRUCache[bytes | tuple[str, str], bytes](
            size, lambda value: len(value) + _ENTRY_BYTES
        )

    def history(self, body: Field, budget: JsonBudget) -> tuple[list[Field], bytes | None]:
        """Return all of a request's items, and their trail unless `store` is false.

        Raises RefusedError or FailureError.
        """
        stores = body["store"].read(bool, True)
        items: list[Field] = []
        trail, room = bytearray(), MAX_LINE_BYTES
        for place, digest in self._entries(body):
            if digest is None:
                items.append(place)
                trail += self._keep(place.value) if stores else b""
                continue
            if (text := self._get(digest)) is None:
                raise self._missing(body, place)
            if (room := room - len(text)) < 0:
                problem = f"Its stored items are over {MAX_LINE_BYTES // MIB} MiB. Send less."
                raise failed(Code.CONTEXT_OVERFLOW, problem)
            items.append(Field(budget.decode(text.decode()), place.path))
            trail += digest
        return items, bytes(trail) if stores else None

    def keep_item(self, item: JsonObject) -> bytes:
        """Keep an item of a response under its id, and return its digest."""
        self._put(("item", item["id"]), digest := self._keep(item))
        return digest

    def keep_response(self, name: str, trail: bytes, output: list[JsonObject]) -> None:
        self._put(("response", name), b"".join([trail, *map(self.keep_item, output)]))

    def _entries(self, body: Field) -> Iterator[tuple[Field, bytes | None]]:
        """Give each item's place in the request, and its digest if it is not there in full."""
        if (previous := body["previous_response_id"]).given:
            if (trail := self._get(("response", previous.name()))) is None:
                raise self._missing(body, previous)
            for start in range(0, len(trail), _DIGEST_BYTES):
                yield previous, trail[start : start + _DIGEST_BYTES]
        if isinstance(said := body["input"].value, str):
            yield Field({"role": "user", "content": said}, "input"), None
            return
        for item in body["input"].items():
            if not _is_reference(item):
                yield item, None
            # Past reasoning is not sent again, so it does not matter whether it is still here.
            elif not (name := item["id"].name()).startswith(_REASONING_ID):
                if (digest := self._get(("item", name))) is None:
                    raise self._missing(body, item)
                yield item, digest

    def _missing(self, body: Field, place: Field) -> RefusedError:
        if place == body["previous_response_id"]:
            return _gone(place, "previous_response_not_found")
        return _gone(place["id"], "item_not_found")

    def _keep(self, item: object) -> bytes:
        # The quick encoder holds every other thread up until it is done.
        encode = _ENCODER.encode if json_length(item) < STRETCH else _encode_long
        text = encode(item).encode()
        if self._get(digest := hashlib.sha256(text).digest()[:_DIGEST_BYTES]) is None:
            self._put(digest, text)
        return digest

    def _get(self, key: bytes | tuple[str, str]) -> bytes | None:
        with self._lock:
            return self._kept.get(key)

    def _put(self, key: bytes | tuple[str, str], value: bytes) -> None:
        # What is larger than the whole store is not kept.
        with self._lock, suppress(ValueError):
            self._kept[key] = value
