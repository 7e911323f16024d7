"""A history of any shape and size is replayed within the service's limits, losing least first."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.agent.history import MAX_ROOT_BYTES, MAX_ROOTS, replay
from bridge.model.content import Message
from bridge.model.fingerprint import fingerprint
from bridge.model.structuring import structure
from tests.conversations.talk import (
    FACT,
    MEMORY,
    QUESTION,
    assistant,
    call,
    heard,
    image,
    last,
    notice,
    result,
    user,
)


def parsed(history):
    return structure(history, tuple[Message, ...])


def replayed(history, system=""):
    built = replay(system, parsed(history), ())
    roots = [built.blobs[blob_id] for blob_id in built.state.root_prompt_messages_json]
    assert len(roots) <= MAX_ROOTS
    assert sum(map(len, roots)) <= MAX_ROOT_BYTES
    return b"\n".join(roots).decode(), built.notice.message if built.notice else ""


def chat(turns, size=0):
    pairs = ([user(f"Ask {n}." + "u" * size), assistant(f"Say {n}.")] for n in range(turns))
    return [message for pair in pairs for message in pair]


def test_odd_but_valid_shapes_lose_no_text(backend, reuse):
    fake = backend(MEMORY, allow_warnings=False)
    parts = [{"type": "text", "text": "part one"}, {"type": "text", "text": "part two"}]
    history = [
        user([*parts, image()]),
        user("a title, please"),
        assistant(None, call("fc_1|call\n2", q="007"), call("unanswered")),
        result("fc_1|call\n2", "foreign result"),
        result("nobody's", "orphan result"),
        assistant(),
    ]
    assert reuse(fake).run("go", history=history, model="gpt-x").outcome == "completed"
    for text in ("part one", "part two", "a title", "foreign result", "orphan result", '"007"'):
        assert text in heard(fake)
    assert "data:image/png;base64," in heard(fake)


def test_a_hosts_long_history_is_folded_and_only_what_cannot_fit_is_named(backend, reuse):
    fake = backend("recall")
    host = reuse(fake)
    run = host.run(QUESTION, history=[user(FACT), *chat(600)])
    assert (run.text, run.notices) == (f"User: {FACT}", [])
    run = host.run(QUESTION, history=[*chat(600, 2000), user(FACT)])
    assert run.text == FACT
    assert "the oldest" in notice(run, "history_trimmed")
    assert last(fake)["root_bytes"] > 0.99 * MAX_ROOT_BYTES


def test_folding_keeps_every_message_in_order_and_the_same_roots_for_a_while():
    text, said = replayed(chat(300))
    places = [text.index(f"{word} {n}.") for n in range(300) for word in ("Ask", "Say")]
    assert (places, said) == (sorted(places), "")
    assert replayed(chat(301))[0].startswith(text)


def test_old_images_go_first_and_one_that_can_never_fit_costs_no_other():
    pictures = [user([image(150_000 + n)]) for n in range(3)]
    history = [user(FACT), assistant(None, call("k")), result("k", "r" * 50_000), *pictures]
    text, said = replayed([*history, user([image(600_000)])])
    assert "does not get 2 images." in said
    assert "r" * 50_000 in text
    assert [image(150_000 + n)["data"] + '"' in text for n in range(3)] == [False, True, True]


def test_long_old_tool_results_are_shortened_before_any_text_is_dropped():
    history = [user(FACT)]
    for n in range(8):
        history += [assistant(None, call(f"k{n}")), result(f"k{n}", f"<{str(n) * 100_000}>")]
    text, said = replayed(history)
    assert "long tool results or arguments in 3 steps." in said
    assert FACT in text
    assert [str(n) * 100_000 in text for n in range(8)] == [False] * 3 + [True] * 5
    assert all(f"<{n}" in text and f"{n}>" in text for n in range(8))


def test_one_huge_message_does_not_push_out_the_others():
    for huge in ([user("é" * 900_000)], [assistant(None, call("k")), result("k", "é" * 900_000)]):
        text, said = replayed([user(FACT), *huge], system="s" * 600_000)
        assert FACT in text
        assert "é" * 100_000 in text
        assert "the middle of" in said


SIZES = st.sampled_from([0, 5, 3000, 90_000, 600_000])
PIECES = st.one_of(
    st.builds(lambda size, letter: [user(letter * size)], SIZES, st.sampled_from('a"\x01語')),
    st.builds(
        lambda size: [assistant("a", call("k", a="x" * size)), result("k", "y" * size)], SIZES
    ),
    st.builds(lambda size: [result("orphan", [image(size)])], SIZES),
    st.builds(lambda n: [assistant(None, *(call(f"k{i}") for i in range(n)))], st.integers(1, 250)),
    st.builds(chat, st.integers(0, 120), st.sampled_from([0, 2500])),
)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(PIECES, max_size=6))
def test_any_history_fits_and_keeps_its_last_message(pieces):
    text, _ = replayed([*(message for piece in pieces for message in piece), user(FACT)])
    assert json.loads(text.rpartition("\n")[2])["content"][-1]["text"].endswith(FACT)


def test_every_change_of_meaning_changes_the_fingerprint():
    def history(ask="ask", text="say", code="007", first="one", second="two", size=16, note="."):
        return [
            user([{"type": "text", "text": ask}, image(size)]),
            assistant(text, call("a", code=code), call("b")),
            result("a", first),
            result("b", second),
            user([{"type": "text", "text": note}, image()]),
        ]

    edits = [{}, {"ask": "a sk"}, {"text": "said"}, {"code": 7}, {"first": "two", "second": "one"}]
    edits += [{"size": 17}, {"note": "Stop, and look at this."}]
    assert len({fingerprint(parsed(history(**edit))) for edit in edits}) == len(edits)


def test_tools_that_the_bridge_ran_need_not_be_in_a_hosts_history():
    own = [assistant("So", call("ran_1")), result("ran_1", "text"), assistant(" it is.")]
    assert fingerprint(parsed([user("a"), *own])) == fingerprint(
        parsed([user("a"), assistant("So it is.")])
    )
