"""The ends of turns in memory, for hosts that keep their own transcript.

A saved turn is found by the fingerprint of the transcript up to its end, so the turns of a session
form a tree, and any number of runs can branch from one. Each run adds a layer of blobs over those
of the turn that it went on from. No layer ever changes, so no branch can read another's. Nothing
expires: past the budget, the turns that were used longest ago go. To lose one costs a rebuild.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Reversible

from attrs import define, evolve

from bridge.model.limits import KIB
from bridge.store.records import Record

# What Python's own objects take, about.
_TURN_OVERHEAD, _BLOB_OVERHEAD = 2 * KIB, 200
# A runtime's own state is kept elsewhere, and grows with the context.
_STATE_BYTES, _BYTES_PER_TOKEN = 64 * KIB, 4


class Layer:
    """The blobs that one run added, by key. It lives while a saved turn or a run builds on it."""

    def __init__(self, blobs: dict[bytes, bytes], below: "Layer | None") -> None:
        self._blobs = blobs
        self._below = below
        self.size = _TURN_OVERHEAD + sum(map(len, blobs.values())) + _BLOB_OVERHEAD * len(blobs)
        self.total: int = self.size + (below.total if below else 0)
        # The saved turns, and the layers with holders, that lie directly on it.
        self.holders = 0

    def downwards(self) -> Iterator["Layer"]:
        layer: Layer | None = self
        while layer:
            yield layer
            layer = layer._below

    def flattened(self) -> dict[bytes, bytes]:
        """Return its blobs and all those below it."""
        blobs: dict[bytes, bytes] = {}
        for layer in reversed(list(self.downwards())):
            blobs |= layer._blobs
        return blobs


@define(eq=False)
class SavedTurn:
    """What a run needs to go on from the end of one turn. SavedTurns owns it."""

    record: Record
    # The digest of the system prompt.
    system: str
    had_tools: bool
    blobs: Layer | None
    # Frees what `record.extras` names.
    discard: Callable[[], None] | None = None

    @property
    def place(self) -> tuple[str, str]:
        return self.record.name, self.record.fingerprint

    @property
    def size(self) -> int:
        """Its bytes, without the blobs, which it may share."""
        record = self.record
        checkpoint = record.upstream and record.upstream.checkpoint
        state = _STATE_BYTES + _BYTES_PER_TOKEN * (record.context_tokens or 0)
        return _TURN_OVERHEAD + len(checkpoint or b"") + (state if record.extras else 0)

    def drop_checkpoint(self) -> None:
        upstream = self.record.upstream and evolve(self.record.upstream, checkpoint=None)
        self.record, self.blobs = evolve(self.record, upstream=upstream), None


class SavedTurns:
    """All the saved turns of transient conversations, within one budget. The process has one."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.size = 0
        # The least recently used comes first.
        self._turns: OrderedDict[SavedTurn, None] = OrderedDict()
        # By place, then by system prompt: a title request can have its session's very messages.
        self._places: dict[tuple[str, str], dict[str, SavedTurn]] = {}

    def __len__(self) -> int:
        return len(self._turns)

    def find(self, name: str, marks: Reversible[str], system: str) -> SavedTurn | None:
        """Return the latest turn of a history that has these fingerprints.

        One with another system prompt is the last resort. It tells a runtime why it must rebuild.
        """
        other = None
        for mark in reversed(marks):
            if rivals := self._places.get((name, mark)):
                if turn := rivals.get(system):
                    self._turns.move_to_end(turn)
                    return turn
                other = other or next(iter(rivals.values()))
        return other

    def add(self, turn: SavedTurn) -> None:
        if turn.blobs and turn.size + turn.blobs.total > self.budget:
            # It would push out all the others, and then itself.
            turn.drop_checkpoint()
        if rival := self._places.get(turn.place, {}).get(turn.system):
            self._drop(rival)
        self._turns[turn] = None
        self._places.setdefault(turn.place, {})[turn.system] = turn
        self._count(turn, 1)
        while self.size > self.budget:
            self._drop(next(iter(self._turns)))

    def take_state(self, turn: SavedTurn) -> None:
        """Note that a run has taken the turn's `extras`, which no other may then have."""
        if self._remove(turn):
            turn.record, turn.discard = evolve(turn.record, extras={}), None
            self.add(turn)

    def distrust(self, turn: SavedTurn) -> None:
        """Have the runs that go on from this turn rebuilt."""
        if self._remove(turn):
            turn.drop_checkpoint()
            self.add(turn)

    def restate(self, turn: SavedTurn, mark: str) -> None:
        """Have the turn found by another fingerprint."""
        if self._remove(turn):
            upstream = turn.record.upstream and evolve(turn.record.upstream, covers=mark)
            turn.record = evolve(turn.record, fingerprint=mark, upstream=upstream)
            self.add(turn)

    def clear(self) -> None:
        for turn in list(self._turns):
            self._drop(turn)

    def _drop(self, turn: SavedTurn) -> None:
        self._remove(turn)
        if turn.discard:
            turn.discard()

    def _remove(self, turn: SavedTurn) -> bool:
        if turn not in self._turns:
            return False
        del self._turns[turn], self._places[turn.place][turn.system]
        if not self._places[turn.place]:
            del self._places[turn.place]
        self._count(turn, -1)
        return True

    def _count(self, turn: SavedTurn, sign: int) -> None:
        """Add or subtract the turn's size, and that of the layers which only it needs."""
        self.size += sign * turn.size
        for layer in turn.blobs.downwards() if turn.blobs else ():
            was_held = bool(layer.holders)
            layer.holders += sign
            if was_held and layer.holders:
                break
            self.size += sign * layer.size
