"""The budget of the saved turns, whose blobs are shared along a branch."""

from functools import partial

from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.core.conversations.saved_turns import Layer, SavedTurn, SavedTurns
from bridge.store.records import Record, Upstream

BUDGET = 300_000
MOVES = st.tuples(
    st.sampled_from(["checkpoint", "checkpoint", "agent", "take", "distrust", "restate"]),
    st.integers(0, 30),
    st.integers(0, 150_000),
)


def saved(mark, blobs=None, discard=None):
    upstream = Upstream(id="id", account="", system="", checkpoint=b"state") if blobs else None
    extras = {"agent": mark} if discard else {}
    record = Record(name="c", fingerprint=mark, upstream=upstream, extras=extras)
    return SavedTurn(record, "", True, blobs, discard)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(MOVES, max_size=30))
def test_the_size_is_that_of_what_is_kept_and_each_agent_is_given_up_once(moves):
    turns, made, agents, given_up = SavedTurns(BUDGET), [saved("")], [], []
    for number, (move, pick, size) in enumerate(moves):
        other, mark = made[pick % len(made)], str(size % 7)
        if move == "checkpoint":
            made.append(saved(mark, Layer({b"key": bytes(size)}, other.blobs)))
            turns.add(made[-1])
        elif move == "agent":
            agents.append(number)
            made.append(saved(mark, discard=partial(given_up.append, number)))
            turns.add(made[-1])
        elif move == "take" and (found := turns.find("c", [mark], "")) and found.discard:
            found.discard()
            turns.take_state(found)
        elif move == "distrust":
            turns.distrust(other)
        elif move == "restate":
            turns.restate(other, mark)
        kept = {turns.find("c", [str(each)], "") for each in range(7)} - {None}
        layers = {layer for turn in kept if turn.blobs for layer in turn.blobs.downwards()}
        assert turns.size == sum(each.size for each in kept | layers) <= BUDGET
    turns.clear()
    assert (turns.size, sorted(given_up)) == (0, agents)


def test_a_turn_that_is_over_the_budget_pushes_out_no_other():
    turns = SavedTurns(BUDGET)
    turns.add(small := saved("small", Layer({}, None)))
    turns.add(saved("large", Layer({b"key": bytes(BUDGET)}, None)))
    assert turns.find("c", ["small"], "") is small
    assert turns.find("c", ["large"], "").record.upstream.checkpoint is None
