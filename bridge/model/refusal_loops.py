"""Ends a turn in which the model asks again and again for what it has been refused."""

import hashlib
from collections import Counter

from bridge.model.failure import Code, failed
from bridge.model.limits import MAX_SAME_REFUSALS

_REMEMBERED_CALLS = 1024


class RefusalLoops:
    def __init__(self) -> None:
        self._counts: Counter[bytes] = Counter()

    @staticmethod
    def _key(name: str, arguments: object) -> bytes:
        return hashlib.sha256(repr((name, arguments)).encode()).digest()

    def check(self, name: str, arguments: object) -> None:
        """Each round costs the user a model call, and counts as progress, so no clock ends it."""
        if self._counts and self._counts[self._key(name, arguments)] >= MAX_SAME_REFUSALS:
            raise failed(
                Code.LIMIT_EXCEEDED,
                f"The model kept making the same call to {name[:80]!r} after {MAX_SAME_REFUSALS} "
                "refusals. Allow that tool, offer another, or choose another model.",
            )

    def refused(self, name: str, arguments: object) -> None:
        self._counts[self._key(name, arguments)] += 1
        if len(self._counts) > _REMEMBERED_CALLS:
            del self._counts[next(iter(self._counts))]

    def got_somewhere(self) -> None:
        self._counts.clear()
