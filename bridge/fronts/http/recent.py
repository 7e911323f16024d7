"""A map that forgets: the oldest entries go when it is full, and any entry once it is old."""

from collections.abc import Hashable
from typing import Generic, TypeVar

import trio

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Recent(Generic[K, V]):
    def __init__(self, capacity: int, seconds: float) -> None:
        """`capacity` bounds the sum of the entries' weights."""
        self._capacity = capacity
        self._seconds = seconds
        self._entries: dict[K, tuple[V, int, float]] = {}
        self._weight = 0

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: K) -> V | None:
        self.prune()
        return self._entries[key][0] if key in self._entries else None

    def put(self, key: K, value: V, weight: int = 1) -> None:
        self.discard(key)
        self._entries[key] = value, weight, trio.current_time() + self._seconds
        self._weight += weight
        self.prune()

    def discard(self, key: K) -> None:
        if key in self._entries:
            self._weight -= self._entries.pop(key)[1]

    def prune(self) -> None:
        while self._entries:
            key, (_, _, expiry) = next(iter(self._entries.items()))
            if self._weight <= self._capacity and expiry > trio.current_time():
                return
            self.discard(key)
